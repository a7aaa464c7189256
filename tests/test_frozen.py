"""An earlier version loads from its zip, or from a checkout that has it."""

import json
import shutil

import pytest
import torch

import samebits
from samebits.packages.registry import Registry

MODULE = "torch-ext/adaln_row_gather/functions.py"


@pytest.fixture
def moved_on(checkout, cli, edit):
    assert cli("freeze").code == 0
    edit(checkout.manifest, "version = 1", "version = 2")
    edit(checkout.op / MODULE, "return rows", "return -rows")
    assert cli("sync").code == 0
    return checkout


def test_an_earlier_version_loads_beside_the_newest(moved_on, cli, hub_requests):
    old = samebits.get_kernel("adaln-row-gather", version=1, registry=moved_on.root)
    new = samebits.get_kernel("adaln-row-gather", registry=moved_on.root, verify=False)
    call = torch.ones(1, 1), torch.tensor([0])
    assert (old.row_gather(*call), new.row_gather(*call), hub_requests) == (1, -1, [])
    assert {"device": "cpu", "status": "verified"} in json.loads(cli("list", "--json").out)[0][
        "records"
    ]


def test_a_version_with_no_zip_and_no_pin_is_not_offered_and_loads_from_its_checkout(
    checkout, cli, edit, tmp_path
):
    before = shutil.copytree(checkout.root, tmp_path / "before", symlinks=True)
    edit(checkout.manifest, "version = 1", "version = 2")
    cli("sync")
    assert [op["version"] for op in json.loads(cli("list", "--json").out)] == [2]
    assert "version 1" not in cli("list", "--all").out
    cure = "loads from its pin, or from a checkout that has it, given as registry="
    assert cure in cli("list", "adaln-row-gather@1").err
    with pytest.raises(samebits.SamebitsError, match=f"it has no pin\n.*{cure}"):
        samebits.get_kernel("adaln-row-gather", version=1, registry=checkout.root)
    with pytest.raises(samebits.SamebitsError, match=r"no version 3; it has \[2\]"):
        samebits.get_kernel("adaln-row-gather", version=3, registry=checkout.root)
    old = samebits.get_kernel("adaln-row-gather", version=1, registry=before)
    assert old.row_gather(torch.ones(1, 1), torch.tensor([0])) == 1


def test_every_shipped_version_that_is_listed_has_its_sources(registry, cli, monkeypatch):
    monkeypatch.chdir(registry.root)
    for each in json.loads(cli("list", "--json").out):
        assert registry.op(each["name"], each["version"]).package.version == each["version"]


def test_a_frozen_version_may_not_change_its_bytes(checkout, cli):
    assert cli("freeze").code == 0
    record = json.loads(checkout.cpu_record.read_text())
    record["cases"][0]["tensors"]["shift_msa"]["fingerprint"] = "0"
    for path in checkout.cpu_record.parent.iterdir():
        path.unlink()
    checkout.cpu_record.write_text(json.dumps(record))
    cli("sync")
    for command in ("check", "freeze"):
        assert "is frozen, and there shift_msa of case bf16 has other bytes" in cli(command).err


def test_only_a_proved_version_is_frozen(checkout, cli, edit):
    edit(checkout.op / MODULE, "return rows", "return -rows")
    assert "has no current record" in cli("freeze").err


@pytest.mark.parametrize(
    ("content", "message"), [(None, "it has no pin"), (b"PK", r"v1\.zip is damaged")]
)
def test_a_lost_or_damaged_zip_is_named(moved_on, content, message):
    path = moved_on.op / "evidence/releases/v1.zip"
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(samebits.SamebitsError, match=message):
        samebits.get_kernel("adaln-row-gather", version=1, registry=moved_on.root)
    assert Registry(moved_on.root).op("adaln-row-gather").package.version == 2
