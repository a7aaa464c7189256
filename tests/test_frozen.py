"""A released version loads, with no hub, after its package has moved on."""

import json

import pytest
import torch

import samebits
from samebits.packages import upkeep
from samebits.packages.registry import Registry

MODULE = "torch-ext/adaln_row_gather/functions.py"


@pytest.fixture
def moved_on(checkout, cli, edit):
    assert cli("freeze").code == 0
    edit(checkout.manifest, "version = 1", "version = 2")
    edit(checkout.op / MODULE, "return rows", "return -rows")
    assert cli("sync").code == 0
    return checkout


def test_every_shipped_version_is_frozen_and_keeps_its_bytes(registry):
    for op in registry.all_versions():
        frozen = op.package.frozen(op.version)
        assert getattr(frozen, "code_hash", None) == op.code_hash, (
            f"run `samebits freeze {op.name}`"
        )
    assert upkeep.check(registry) == []


def test_an_earlier_version_loads_beside_the_newest(moved_on, cli, hub_requests):
    old = samebits.get_kernel("adaln-row-gather", version=1, registry=moved_on.root)
    new = samebits.get_kernel("adaln-row-gather", registry=moved_on.root, verify=False)
    call = torch.ones(1, 1), torch.tensor([0])
    assert (old.row_gather(*call), new.row_gather(*call), hub_requests) == (1, -1, [])
    assert {"device": "cpu", "status": "verified"} in json.loads(cli("list", "--json").out)[0][
        "records"
    ]


def test_version_1_of_the_model_package_has_what_it_was_released_with():
    kernel = samebits.get_kernel("minimax-h3", version=1, verify=False)
    assert kernel.__all__ == ["attention", "layers", "obstacles"]


def test_a_frozen_version_may_not_change_its_bytes(checkout, cli):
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
    ("content", "message"), [(None, "run `samebits freeze"), (b"PK", r"v1\.zip is damaged")]
)
def test_a_lost_or_damaged_zip_is_named(moved_on, content, message):
    path = moved_on.op / "evidence/releases/v1.zip"
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(samebits.SamebitsError, match=message):
        samebits.get_kernel("adaln-row-gather", version=1, registry=moved_on.root)
    assert Registry(moved_on.root).op("adaln-row-gather").package.version == 2
