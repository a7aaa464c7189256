"""A first load checks in a process of its own, so the caller's neither matters nor changes."""

import importlib
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
from accelerate import init_empty_weights
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

import samebits
from samebits.build import build, default_backend, store
from samebits.errors import VerificationError
from samebits.formats.record import read_record
from samebits.hosts.torch_settings import kernel_settings
from samebits.loading import child, child_main
from samebits.loading.trust import Checker
from samebits.packages.registry import Registry
from samebits.spec import Draw
from samebits.support.cache import cache_dir
from samebits.verify import library_code
from samebits.verify.settings import check_settings

OP = "adaln-row-gather"
LOAD = f"import samebits; samebits.get_kernel({OP!r}, registry='.')"


@contextmanager
def switched(switch, on, off):
    switch(on)
    try:
        yield
    finally:
        switch(off)


class Doubling(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return 2 * result if func is torch.Tensor.index_select else result


def refuse(*_, **__):
    raise AssertionError("the check ran the caller's code")


SETTINGS = {
    "bfloat16": partial(switched, torch.set_default_dtype, torch.bfloat16, torch.float32),
    "meta": partial(torch.device, "meta"),
    "empty weights": init_empty_weights,
    "inference": torch.inference_mode,
    "autocast": partial(torch.autocast, default_backend()),
    "anomaly": partial(switched, torch.autograd.set_detect_anomaly, True, False),
    "deterministic": partial(switched, torch.use_deterministic_algorithms, True, False),
    "flush": partial(switched, torch.set_flush_denormal, True, False),
    "tf32": partial(switched, torch.set_float32_matmul_precision, "medium", "highest"),
    "math attention": partial(sdpa_kernel, SDPBackend.MATH),
    "another attention": partial(
        mock.patch, "torch.nn.functional.scaled_dot_product_attention", refuse
    ),
    "warnings as errors": partial(warnings.catch_warnings, action="error"),
    "a function mode": Doubling,
    "a hook on every module": partial(torch.nn.modules.module.register_module_forward_hook, refuse),
    "saved tensor hooks": partial(torch.autograd.graph.saved_tensors_hooks, refuse, refuse),
}


@pytest.fixture
def load(unchecked):
    return partial(samebits.get_kernel, OP, registry=unchecked.root)


@pytest.fixture
def started(monkeypatch):
    """The processes that checks have started."""
    found, popen = [], subprocess.Popen

    def start(command, **options):
        process = popen(command, **options)
        found.extend([process] if child._PROGRAM in command else [])
        return process

    monkeypatch.setattr(subprocess, "Popen", start)
    return found


@pytest.fixture
def in_the_check(unchecked):
    """Has the op's spec run a statement, in any process but the one that loads the op."""

    def add(statement):
        with (unchecked.op / "evidence/spec.py").open("a") as spec:
            spec.write("\nimport os, sys, time\n")
            spec.write(f"if sys.argv[0] == '-c' and sys.flags.safe_path:\n    {statement}\n")

    return add


def shared_state():
    return (
        kernel_settings("cpu") | kernel_settings("cuda"),
        torch.is_anomaly_enabled(),
        torch.utils.deterministic.fill_uninitialized_memory,
        torch.nn.Module.register_parameter,
        dict(torch.nn.modules.module._global_forward_hooks),
        warnings.filters[0],
    )


@contextmanager
def another_thread_undisturbed():
    """That thread draws noise all the while, and must get what the seed alone would give."""
    device, stop, drawn = default_backend(), threading.Event(), []

    def draw():
        return torch.rand(2, device=device, dtype=torch.float32).tolist()

    def work():
        before = shared_state()
        while not stop.wait(0.005):
            drawn.append(draw())
            assert shared_state() == before

    torch.manual_seed(0)
    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        try:
            yield
        finally:
            stop.set()
        working.result()
    torch.manual_seed(0)
    assert len(drawn) > 10
    assert drawn == [draw() for _ in drawn]


@pytest.mark.slow
def test_a_first_load_passes_under_any_setting_and_disturbs_no_thread(load, gather):
    with ExitStack() as stack:
        for setting in SETTINGS.values():
            stack.enter_context(setting())
        with another_thread_undisturbed():
            assert load() is gather
    (cached,) = (cache_dir() / "checks").iterdir()
    assert "could not be poisoned" not in cached.read_text()


@pytest.mark.slow
def test_a_first_patch_starts_one_process_and_a_second_none(registry, unchecked, started):
    case = registry.op("minimax-h3").spec.function("layers").cases[0]
    model = case.make(Draw("", torch.device(default_backend()), portable=True))["setting"].model
    samebits.patch(model, verify=False)  # Imports add filters of their own.
    # No record has the swapped function, so there is a check.
    with (
        SETTINGS["deterministic"](),
        SETTINGS["math attention"](),
        SETTINGS["another attention"](),
    ):
        with another_thread_undisturbed():
            first = samebits.patch(model)
        assert samebits.patch(model).left == first.left
    assert "differs" not in str(first)
    assert [process.returncode for process in started] == [-signal.SIGKILL]


@pytest.mark.slow
def test_the_process_starts_beside_the_compiler(load, started, monkeypatch, tmp_path):
    def compile_variant(*arguments):
        wait_until(lambda: started)
        stock(*arguments)

    stock = store.compile_variant
    monkeypatch.setattr(store, "compile_variant", compile_variant)
    monkeypatch.setenv("SAMEBITS_CACHE", str(tmp_path / "empty"))
    load()
    assert (len(started), len(list(cache_dir().glob("checks/*")))) == (1, 1)


@pytest.mark.slow
def test_two_processes_share_the_checks_and_a_crash_costs_only_its_own(
    registry, unchecked, in_the_check, started, monkeypatch
):
    monkeypatch.setattr(child, "_CORES_FOR_TWO", 1)
    in_the_check("os.kill(os.getpid(), 11)")
    crashing = Registry(unchecked.root).op(OP)
    ops = [crashing, *map(registry.op, ["transpose", "tensor-digest"])]
    built = {op: build(op.package, default_backend()) for op in ops}
    for op in ops[1:]:
        monkeypatch.setitem(vars(op), "records", [])
    with Checker(default_backend()) as checker:
        checker.warm_up(ops)
        for op, variant in built.items():
            checker.check_early(op, variant)
        with pytest.raises(VerificationError, match="killed by signal 11"):
            checker.confirm(crashing, built.pop(crashing))
        for op, variant in built.items():
            checker.confirm(op, variant)
    assert (len(started), len(list(cache_dir().glob("checks/*")))) == (3, 2)


def test_the_warm_up_runs_every_case_on_a_gpu_and_only_imports_on_a_cpu(
    registry, device, monkeypatch
):
    def run(subject, case, *autocast):
        stock(subject, case, *autocast)
        ran.add(case.name)

    op, ran, stock = registry.op("flux"), set(), child_main._run
    monkeypatch.setattr(child_main, "_run", run)
    with check_settings():
        child_main.warm_up(device, [op])
    cases = [case for case in op.spec.function("layers").cases if not case.full]
    first = next(case for case in cases if case.probe)
    assert ran == {case.name for case in (cases if device == "cuda" else [first])}


@pytest.mark.slow
def test_the_check_sees_the_callers_path_and_ignores_its_variables(
    load, in_the_check, tmp_path, monkeypatch, gather
):
    (tmp_path / "only_on_the_path.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    monkeypatch.setenv("PYTHONWARNINGS", "error::UserWarning")
    in_the_check("import only_on_the_path")
    assert load() is gather


def test_a_kernel_that_crashes_costs_only_its_own_process(load, in_the_check):
    in_the_check("os.kill(os.getpid(), 11)")
    with pytest.raises(VerificationError, match="that checked it was killed by signal 11"):
        load()


def test_a_process_that_cannot_start_is_no_verdict(load, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError('not this torch')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(samebits.SamebitsError, match=r"could not start: .*not this torch") as error:
        load()
    assert not isinstance(error.value, VerificationError)


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.slow
def test_a_pass_does_not_cover_a_kernel_that_the_caller_has_replaced(load):
    load()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("index_select", refuse, default_backend().upper())
        with pytest.raises(VerificationError, match="index_select kernel, which has been replaced"):
            load()


@pytest.mark.slow
def test_a_library_that_has_changed_since_its_import_is_not_checked(load, in_the_check):
    in_the_check("import torch; torch.__version__ = '2.99.0'")
    with pytest.raises(samebits.SamebitsError, match=r"in a new one torch is 2\.99\.0, not "):
        load()
    assert not list(cache_dir().glob("checks/*"))


def test_an_edited_file_is_told_from_a_function_replaced_at_run_time(tmp_path, monkeypatch):
    source = tmp_path / "edited_library.py"
    source.write_text("def kept(x): return x\ndef swapped(x): return x\ndef edited(x): return x")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module(source.stem).swapped = lambda x: -x
    source.write_text(source.read_text() + " + 1")
    names = ["kept", "swapped", "edited"]
    assert [x for x in names if library_code.is_outdated(f"{source.stem}:{x}")] == ["edited"]


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_still_loads(load, gather, capsys):
    (cache_dir() / "checks").touch()
    try:
        assert load() is gather
    finally:
        (cache_dir() / "checks").unlink()
    assert "passed, but it will run again next time" in capsys.readouterr().err


@pytest.mark.gpu
def test_the_check_takes_the_callers_gpu_and_gives_its_memory_back(load, monkeypatch):
    torch.zeros(1, device="cuda")
    assert torch.cuda.device_count()  # torch keeps the count from here on.
    free = torch.cuda.mem_get_info()[0]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # This process has read it already.
    load()
    (cached,) = (cache_dir() / "checks").iterdir()
    assert read_record(cached).environment.device == torch.cuda.get_device_name()
    assert free - torch.cuda.mem_get_info()[0] < 64 * 2**20


IN_A_WORKER = f"""
print("the script ran", flush=True)
import multiprocessing

def load():
    {LOAD}

worker = multiprocessing.get_context("fork").Process(target=load, daemon=True)
worker.start()
worker.join()
raise SystemExit(worker.exitcode)
"""


@pytest.mark.slow
def test_a_daemonic_worker_of_an_unguarded_script_loads_under_torchrun(unchecked):
    Path("script.py").write_text(IN_A_WORKER)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run([*torchrun, *loopback, "script.py"], capture_output=True, text=True)
    counts = done.stdout.count("the script ran"), done.stderr.count("Checking")
    assert (done.returncode, counts) == (0, (2, 1)), done.stderr


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def has_ended(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    return True


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_the_process_ends_with_its_parent(in_the_check, sent):
    in_the_check("os.mkdir(f'pid {os.getpid()}'); time.sleep(600)")
    default = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", f"{default}; {LOAD}"]) as parent:
        try:
            (mark,) = wait_until(lambda: list(Path().glob("pid *")))
            os.kill(parent.pid, sent)
            assert parent.wait(60) == -sent
        finally:
            parent.kill()
    assert wait_until(partial(has_ended, mark.name.split()[1]))
