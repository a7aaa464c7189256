"""`samebits.get_kernel`."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import samebits
from samebits.build import default_backend
from samebits.errors import VerificationError
from samebits.formats.record import Verdict, read_record
from samebits.verify import describe_environment


@pytest.fixture
def unchecked(checkout, cli, gather):
    """A registry with no records, and a cache with the build but no earlier check."""
    shutil.rmtree(checkout.op / "evidence/records")
    shutil.rmtree(Path(os.environ["SAMEBITS_CACHE"], "checks"), ignore_errors=True)
    cli("sync")
    return checkout


def test_the_name_and_the_repo_id_give_the_op(gather, hub_requests):
    assert samebits.get_kernel("adaln-row-gather") is gather
    assert samebits.get_kernel("samebits/adaln-row-gather", version=1) is gather
    assert hub_requests == []
    assert "LOCAL_KERNELS" not in os.environ


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "adaln_row_gather"}, "did you mean 'adaln-row-gather'"),
        ({"name": "stranger/adaln-row-gather"}, "has no op 'stranger/adaln-row-gather'"),
        ({"name": "adaln-row-gather", "version": 9}, r"no version 9; it has \[1\]"),
        ({"name": "adaln-row-gather", "registry": "nowhere.yaml"}, "nowhere.yaml: No such file"),
    ],
)
def test_what_the_registry_lacks_is_an_error_and_never_a_download(arguments, message, hub_requests):
    with pytest.raises(samebits.SamebitsError, match=message):
        samebits.get_kernel(**arguments)
    assert hub_requests == []


def test_the_check_runs_once_and_again_if_its_result_is_damaged(unchecked, capsys):
    def checks():
        samebits.get_kernel("adaln-row-gather", registry=unchecked.root)
        return capsys.readouterr().err.count("Checking")

    assert (checks(), checks()) == (1, 0)
    (cached,) = Path(os.environ["SAMEBITS_CACHE"], "checks").iterdir()
    cached.write_text("{")
    assert checks() == 1


def test_the_check_runs_inside_the_callers_modes_and_leaves_them(unchecked, capsys):
    device = default_backend()

    def state():
        generators = [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]
        return (
            [generator.tolist() for generator in generators],
            torch.is_inference_mode_enabled(),
            torch.is_grad_enabled(),
            torch.is_autocast_enabled(device),
            torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(),
        )

    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.inference_mode(), torch.autocast(device), torch.device("meta"):
            before = state()
            samebits.get_kernel("adaln-row-gather", registry=unchecked.registry)
            assert state() == before
    finally:
        torch.set_default_dtype(torch.float32)
    assert "Checking" in capsys.readouterr().err


@pytest.mark.parametrize("state", ["anomaly", "checkpoint", "deterministic", "flush"])
def test_the_check_passes_whatever_the_caller_is_doing(unchecked, gather, state):
    def load(*_):
        return samebits.get_kernel("adaln-row-gather", registry=unchecked.root)

    switches = {
        "anomaly": torch.autograd.set_detect_anomaly,
        "deterministic": torch.use_deterministic_algorithms,
        "flush": torch.set_flush_denormal,
    }
    switch = switches.get(state, lambda on: None)
    switch(True)
    try:
        loaded = checkpoint(load, use_reentrant=False) if state == "checkpoint" else load()
    finally:
        switch(False)
    assert loaded is gather
    (cached,) = Path(os.environ["SAMEBITS_CACHE"], "checks").iterdir()
    assert "could not be poisoned" not in cached.read_text()


def test_a_recorded_failure_outweighs_a_quick_check(checkout, cli, package):
    failure = Verdict(function="row_gather", check="size", status="failed", detail="it wrapped")
    here = describe_environment(package.spec, default_backend())
    record = read_record(checkout.cpu_record)
    record.model_copy(update={"environment": here, "faults": [failure]}).write(
        checkout.cpu_record.parent
    )
    cli("sync")
    with pytest.raises(VerificationError, match="it wrapped"):
        samebits.get_kernel("adaln-row-gather", registry=checkout.root)


def test_a_record_of_this_very_build_spares_the_check(unchecked, cli, capsys):
    assert cli("verify", "--record").code == 0
    assert cli("check").code == 0
    samebits.get_kernel("adaln-row-gather", registry=unchecked.root)
    assert "Checking" not in capsys.readouterr().err


def test_a_cached_build_needs_no_compiler(gather, monkeypatch):
    monkeypatch.setenv("CXX", "/nonexistent")
    assert samebits.get_kernel("adaln-row-gather", verify=False) is gather


def test_a_wrong_kernel_is_never_returned(checkout, cli, edit, gather):
    functions = checkout.op / "torch-ext/adaln_row_gather/functions.py"
    edit(functions, "return rows", "return rows + 0.0")
    for _ in range(2):
        with pytest.raises(VerificationError, match="row_gather: values: signed zeros: case bf16"):
            samebits.get_kernel("adaln-row-gather", registry=checkout.root)
    result = cli("verify", "--quick")
    assert result.code == 1
    assert "FAILED row_gather: values: signed zeros" in result.out

    # Two builds of one op live side by side.
    wrong = samebits.get_kernel("adaln-row-gather", registry=checkout.root, verify=False)
    call = (torch.tensor([[-0.0]]), torch.tensor([0]))
    assert [op.row_gather(*call).signbit().item() for op in (gather, wrong)] == [True, False]
