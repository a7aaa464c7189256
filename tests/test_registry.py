"""Status, `check` and `sync`."""

import json
import subprocess
import sys

import pytest

from samebits import SamebitsError
from samebits.formats.record import Verdict, read_record
from samebits.packages.registry import Registry
from samebits.support.files import write_atomic


def statuses(cli, version=1):
    (entry,) = (op for op in json.loads(cli("list", "--json").out) if op["version"] == version)
    return {record["device"]: record["status"] for record in entry["records"]}


def rewrite(path, change, to=None):
    record = json.loads(path.read_text())
    change(record)
    (to or path).write_text(json.dumps(record))


def test_importing_and_listing_do_not_import_torch(checkout):
    script = """
import sys, samebits.cli
try:
    samebits.cli.main(["list", "--all"])
finally:
    assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "table.grad: repeatable, portable" in done.stdout


def test_the_list_fits_a_screen_and_a_name_shows_the_rest(registry, cli, monkeypatch):
    monkeypatch.chdir(registry.root)
    lines = cli("list").out.splitlines()
    assert (len(lines) <= 24, max(map(len, lines)) <= 100) == (True, True)
    assert {
        word for line in lines for word in line.replace(",", " ").split()
    } > registry.contents.ops.keys()
    one = cli("list", "swiglu").out
    assert ("x.grad: bitwise" in one, "rotary" in one) == (True, False)
    (entry,) = json.loads(cli("list", "swiglu", "--json").out)
    assert list(entry) == ["name", "version", "repo_id", "records", "unproved"]


def test_the_nearest_registry_is_used(checkout, cli, edit, monkeypatch):
    edit(checkout.registry, "repo_id: samebits/", "repo_id: nearest/")
    monkeypatch.chdir(checkout.op / "csrc")
    assert "nearest/adaln-row-gather" in cli("list", "--all").out
    monkeypatch.chdir(checkout.root.parent)
    assert "samebits/adaln-row-gather" in cli("list", "--all").out
    assert "run this in a checkout" in cli("sync").err
    assert "run this in a checkout" in cli("verify", "--record").err


def test_an_op_without_records_is_untested(checkout, cli):
    for record in checkout.cpu_record.parent.iterdir():
        record.unlink()
    assert "out of date; run `samebits sync`" in cli("check").err
    assert cli("sync").code == 0
    assert statuses(cli) == {"cpu": "untested", "cuda": "untested"}


def test_a_failed_record_fails_the_check(checkout, cli):
    rewrite(checkout.cpu_record, lambda r: r["faults"][3].update(status="failed", detail="oops"))
    assert statuses(cli)["cpu"] == "failed"
    assert "oops" in cli("check").err
    assert "failed" in cli("list").out


def test_a_failure_is_kept_beside_the_last_pass_until_the_next(checkout):
    good, folder = read_record(checkout.cpu_record), checkout.root / "records"

    def with_case(status):
        verdict = Verdict(function="f", check="case 131072", status=status, detail="no memory")
        return good.model_copy(update={"claims": [verdict, *good.claims]})

    path = good.write(folder)
    assert with_case("failed").write(folder) != path
    with pytest.raises(SamebitsError, match="needs every case"):
        with_case("skipped").write(folder)
    assert read_record(path) == good
    good.write(folder)
    assert list(folder.iterdir()) == [path]


def test_a_stale_record_fails_the_check_on_cpu_only(checkout, cli):
    def stale_gpu(record):
        record["environment"]["device"], record["code_hash"] = "Old GPU", "0"

    rewrite(checkout.cpu_record, stale_gpu, to=checkout.cpu_record.with_name("old.json"))
    cli("sync")
    result = cli("check")
    assert (result.code, statuses(cli)["Old GPU"]) == (0, "stale")
    assert "stale on Old GPU" in result.out

    rewrite(checkout.cpu_record, lambda record: record.update(code_hash="0"))
    assert "the CPU record is stale" in cli("check").err


def test_records_that_disagree_fail_the_check(checkout, cli):
    def other_bytes(record):
        record["environment"]["device"] = "Odd GPU"
        record["cases"][0]["tensors"]["table.grad"]["fingerprint"] = "0"

    rewrite(checkout.cpu_record, other_bytes, to=checkout.cpu_record.with_name("odd.json"))
    cli("sync")
    assert "table.grad of case bf16 on Odd GPU: the bytes differ" in cli("check").err


def test_sync_restores_a_missing_link(checkout, cli):
    link = checkout.op / "csrc/vendor/core/warp.cuh"
    link.unlink()
    assert "warp.cuh is missing" in cli("check").err
    assert cli("sync").code == 0
    assert link.resolve() == checkout.root / "kernels/_shared/core/warp.cuh"
    assert cli("sync").out == "nothing to change\n"


def test_sync_refreshes_a_package_of_real_copies_with_copies(checkout, cli, edit):
    for link in [path for path in checkout.op.rglob("*") if path.is_symlink()]:
        content = link.read_bytes()
        link.unlink()
        link.write_bytes(content)
    original = checkout.root / "kernels/_shared/core/scalar.h"
    edit(original, "#pragma once", "#pragma once  // edited")
    (checkout.op / "csrc/vendor/core/warp.cuh").unlink()
    result = cli("check")
    assert result.code == 1
    assert "scalar.h differs from" in result.err
    assert "warp.cuh is missing" in result.err

    assert cli("sync").code == 0
    assert (checkout.op / "csrc/vendor/core/scalar.h").read_text() == original.read_text()
    assert [path for path in checkout.op.rglob("*") if path.is_symlink()] == []


def test_a_new_version_keeps_the_earlier_entry(checkout, cli, edit):
    edit(checkout.manifest, "version = 1", "version = 2")
    assert "run `samebits sync`" in cli("build").err
    cli("sync")
    assert dict(Registry(checkout.root).op("adaln-row-gather", 1).statuses())["cpu"] == "verified"
    assert statuses(cli, version=2)["cpu"] == "untested"
    assert cli("check").code == 0


def test_a_new_op_is_a_new_folder(checkout, cli, edit):
    for record in checkout.cpu_record.parent.iterdir():
        record.unlink()
    folder = checkout.op.rename(checkout.op.with_name("other-op"))
    (folder / "torch-ext/adaln_row_gather").rename(folder / "torch-ext/other_op")
    assert "name its folder so" in cli("sync").err
    edit(folder / "build.toml", '"adaln-row-gather"', '"other-op"')
    assert "adaln-row-gather has no package; restore its folder" in cli("sync").err
    checkout.registry.unlink()
    assert "has packages but no registry.yaml" in cli("list").err
    cli("sync")
    assert [op["name"] for op in json.loads(cli("list", "--json").out)] == ["other-op"]


def test_a_spec_that_does_not_run_is_named(checkout, cli, edit):
    edit(checkout.op / "evidence/spec.py", "HIDDEN = 5376", "HIDDEN = 1 / 0")
    assert "spec.py: ZeroDivisionError" in cli("check").err


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError("no space")

    path = tmp_path / "file"
    path.write_text("old")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        write_atomic(path, "new")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("file", "old")]


def test_a_claim_whose_check_was_skipped_is_not_listed_as_proved(checkout, cli):
    record = json.loads(checkout.cpu_record.read_text())
    for path in checkout.cpu_record.parent.iterdir():
        path.unlink()
    (verdict,) = (each for each in record["claims"] if each["check"] == "bitwise: out")
    verdict["status"] = "skipped"
    checkout.cpu_record.write_text(json.dumps(record))
    cli("sync")
    skipped = "(NOT PROVED on cpu)"
    assert (
        f"out: bitwise {skipped}, batch-invariant, repeatable, portable {skipped}"
        in cli("list", "adaln-row-gather").out
    )
    assert "partly verified" in cli("list").out
    unproved = json.loads(cli("list", "--json").out)[0]["unproved"]
    assert {
        "function": "row_gather",
        "kind": "bitwise",
        "tensor": "out",
        "devices": ["cpu"],
    } in unproved
