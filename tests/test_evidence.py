"""The committed registry and records hold for this checkout, on this machine."""

import pytest
import torch

from samebits.build.importer import open_kernel
from samebits.packages import upkeep
from samebits.packages.locate import shipped_path
from samebits.packages.registry import Registry
from samebits.verify import verify

OPS = Registry(shipped_path()).select(None)
# Of the ops that call torch on the CPU.
GPU_KERNELS = {
    "linear": "linear",
    "convolution": "convolution",
    "channel_norm": "pixels",
    "group_norm": "moments",
}


def test_the_registry_is_up_to_date(registry):
    assert upkeep.check(registry) == []


@pytest.mark.claims
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_every_claim_and_fault_check_holds(op, device):
    record = verify(op, *open_kernel(op.package, device, None), device, quick=device == "cuda")
    assert record.failures == []
    assert op.status(record) == "verified"
    assert "passed" in {verdict.status for verdict in record.controls}

    # With a current GPU record, the CPU has just reproduced that record's fingerprints.
    on_gpu = any(other.environment.device != "cpu" for other in op.verified_records())
    portable = {v.status for v in record.claims if v.check.startswith("portable")}
    assert portable <= {"passed" if on_gpu or device == "cuda" else "skipped"}


@pytest.mark.parametrize("threads", [1, 3])
def test_a_cpu_record_is_reproduced_with_any_number_of_threads(registry, request, threads):
    op, before = registry.op("attention"), torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    record = verify(op, *open_kernel(op.package, "cpu", None), "cpu", quick=True)
    assert (record.failures, torch.get_num_threads()) == ([], threads)


@pytest.mark.parametrize("op", [op for op in OPS if op.entry.model], ids=lambda op: op.name)
def test_a_models_record_ran_each_of_its_ops(op):
    # torch's own attention serves the small cases, and some real ones.
    needed = {package.python_name for package in op.package.dependencies} - {"attention"}
    records = op.verified_records()
    assert "cpu" in {record.environment.device for record in records}
    for record in records:
        ran = " ".join(name for names in record.dispatched_to.values() for name in names)
        if record.environment.device == "cpu":
            signs = [f"_{name}_cpu_" for name in needed - GPU_KERNELS.keys()]
        else:
            signs = [f"samebits::{GPU_KERNELS[name]}" for name in needed & GPU_KERNELS.keys()]
        assert [sign for sign in signs if sign not in ran] == []
