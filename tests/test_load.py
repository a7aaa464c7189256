"""`samebits.get_kernel`."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
import torch

import samebits
from samebits.build import default_backend
from samebits.errors import VerificationError
from samebits.formats.record import Verdict, read_record
from samebits.loading import open_registry
from samebits.loading.child import Child
from samebits.packages import registry as registry_module
from samebits.verify import describe_environment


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


@pytest.mark.slow
def test_the_check_runs_once_and_again_if_its_result_is_damaged(unchecked, capsys):
    def checks():
        samebits.get_kernel("adaln-row-gather", registry=unchecked.root)
        return capsys.readouterr().err.count("Checking")

    assert (checks(), checks()) == (1, 0)
    (cached,) = Path(os.environ["SAMEBITS_CACHE"], "checks").iterdir()
    cached.write_text("{")
    assert checks() == 1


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


@pytest.mark.slow
def test_of_ranks_that_start_at_once_one_checks(unchecked):
    script = "import samebits; samebits.get_kernel('adaln-row-gather', registry='.')"
    command = [sys.executable, "-c", script]
    ranks = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(8)]
    printed = "".join(rank.communicate(timeout=300)[1] for rank in ranks)
    assert ([rank.returncode for rank in ranks], printed.count("Checking")) == ([0] * 8, 1)


@pytest.mark.slow
def test_the_check_runs_again_once_torch_has_another_kernel(unchecked, capsys):
    samebits.get_kernel("adaln-row-gather", registry=unchecked.root)
    capsys.readouterr()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_fused_rms_norm", lambda *given: None, "CUDA")
        samebits.get_kernel("adaln-row-gather", registry=unchecked.root)
    assert "Checking" in capsys.readouterr().err


@pytest.mark.skipif(torch.cuda.is_available(), reason="a forked process cannot use CUDA")
@pytest.mark.slow
def test_a_process_that_is_forked_during_a_load_can_load(unchecked, monkeypatch):
    checking, forking, receive = threading.Event(), threading.Event(), Child.receive

    def slow(*arguments, **options):
        checking.set()
        forking.wait()
        return receive(*arguments, **options)

    def load():
        return samebits.get_kernel("adaln-row-gather", registry=unchecked.root)

    monkeypatch.setattr(Child, "receive", slow)
    with ThreadPoolExecutor() as pool:
        loading, child = pool.submit(load), get_context("fork").Process(target=load, daemon=True)
        assert checking.wait(60)
        forking.set()
        child.start()
        child.join(60)
        child.kill()
    assert (child.exitcode, bool(loading.result())) == (0, True)


def test_a_fork_inherits_no_lock_from_a_thread_that_is_reading_records(monkeypatch, gather):
    reading, done, read = threading.Event(), threading.Event(), registry_module.read_record

    def slow(path):
        if threading.current_thread().name.startswith("reader"):
            reading.set()
            done.wait()
        return read(path)

    def records():
        return open_registry(None).op("adaln-row-gather").records

    monkeypatch.setattr(registry_module, "read_record", slow)
    with ThreadPoolExecutor(thread_name_prefix="reader") as pool:
        pool.submit(records)
        assert reading.wait(60)
        child = get_context("fork").Process(target=records, daemon=True)
        child.start()
        done.set()
        child.join(30)
        child.kill()
    assert child.exitcode == 0


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_one_can_load(unchecked):
    script = """
import threading, samebits, torch._dynamo

def load():
    threading.main_thread().join()
    print(samebits.get_kernel("adaln-row-gather", registry=".").__all__)

threading.Thread(target=load).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "row_gather" in done.stdout, done.stderr
