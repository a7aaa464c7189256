"""Files as people and Windows save them read as clean ones do; broken ones name their cause."""

import json
import re

import pytest

from samebits.formats.documents import SIZE_LIMIT

SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "quoted numbers": lambda text: re.sub(
        r'((?:format|version|edition)"?(?::| =) )(\d+)',
        r'\1"\2"',
        text.replace("    1:", '    "1":'),
    ).encode(),
}
BOMB = "format: 2\na0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", ["registry", "manifest", "cpu_record"])
def test_a_resaved_file_reads_the_same(checkout, cli, name, saved_as):
    clean = cli("list", "--json").out
    path = getattr(checkout, name)
    resaved = SAVED_AS[saved_as](path.read_text())
    assert resaved != path.read_bytes()
    path.write_bytes(resaved)
    assert cli("list", "--json").out == clean
    assert {"device": "cpu", "status": "verified"} in json.loads(clean)[0]["records"]
    assert cli("check").code == 0


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("registry", "format: 2", "format: 2\nformat: 2", "duplicate key 'format'"),
        ("registry", "    versions:\n", "    versions:\n      '1': {}\n", "duplicate key '1'"),
        ("manifest", "version = 1", "version = 1\nversion = 2", "duplicate key"),
        ("manifest", "[torch]", "[general.hub]\n[torch]", "duplicate key"),
        ("cpu_record", '"format": 2,', '"format": 2, "op": "x",', "duplicate key 'op'"),
        ("registry", "format: 2", "format: 4\nnovelty: 1", "format 4 is newer"),
        ("manifest", "edition = 6", "edition = 7\nnovelty = 1", "edition 7 is newer"),
        ("cpu_record", '"format": 2,', '"format": 3, "novelty": 1,', "format 3 is newer"),
        ("registry", "format: 2\n", "", "format: missing"),
        ("registry", "path: kernels/", "path: ../kernels/", "is outside"),
        ("registry", "path: kernels/", "path: /kernels/", "is outside"),
        ("registry", "kernels/adaln-row-gather/evidence", "../evidence", "is outside"),
        ("manifest", '"csrc/gather.h"', '"../_shared/core/scalar.h"', "is outside"),
        ("manifest", 'include = ["csrc"]', 'include = ["/usr/include"]', "is outside"),
        ("manifest", "version = 1", "version = true", "expected a whole number"),
        ("manifest", "version = 1", "version = 1\nverison = 1", "general.verison: unknown key"),
        ("manifest", '["-O3"]', '["--use_fast_math"]', "--use_fast_math changes results"),
        ("manifest", '["-O3"]', '["--ftz=true"]', "--ftz=true changes results"),
        ("manifest", '"csrc/gather.h"', '"csrc/gone.h"', "lacks csrc/gone.h"),
        ("registry", "ops:", "ops: [", "line "),
        ("registry", "ops:", "loop: &loop [*loop]\nops:", "refers to itself"),
        ("registry", "format: 2\n", BOMB, "expands past the limit of 8 MiB"),
        ("cpu_record", "{", " " * SIZE_LIMIT + "{", "larger than the limit of 8 MiB"),
        ("cpu_record", "{", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_file_is_named_with_its_cause(checkout, cli, edit, name, old, new, cause):
    path = getattr(checkout, name)
    edit(path, old, new)
    damaged = path.read_bytes()
    for command in ("list", "sync"):
        result = cli(command)
        assert result.code == 1
        assert result.err.startswith(f"error: {path}: ")
        assert cause in result.err
        assert result.err.count("\n") == 1
    assert path.read_bytes() == damaged


def test_a_link_out_of_the_registry_is_refused(checkout, cli, tmp_path):
    header = checkout.op / "csrc/vendor/core/scalar.h"
    (tmp_path / "scalar.h").write_bytes(header.read_bytes())
    header.unlink()
    header.symlink_to(tmp_path / "scalar.h")
    assert "'csrc/vendor/core/scalar.h' is outside" in cli("list").err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- a\n" * 2_000_000, "past the limit of 8 MiB"),
        ("[" * 2**22, "nest"),
        ("&a [x, *a]", "refers to itself"),
    ],
    ids=["long", "deep", "endless"],
)
def test_a_file_of_very_many_values_is_refused_before_any_is_built(
    checkout, cli, monkeypatch, text, cause
):
    monkeypatch.delattr("yaml.compose")
    checkout.registry.write_text(text)
    assert cause in cli("list").err
