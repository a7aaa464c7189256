"""Steps out of the caller's modes and settings, so that a check's result depends on none."""

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from inspect import getclosurevars, isfunction
from typing import Any, TypeVar

import torch

from ..support import threads
from ..support.forks import LOADING
from ..support.torch_private import SDPA_BACKENDS, STOCK_ATTENTION, global_module_hooks

T = TypeVar("T")
Setting = tuple[Callable[[], Any], Callable[[Any], object], object]  # Read, write, the default.

_this_thread = threading.local()


def in_fresh_thread(work: Callable[[], T]) -> T:
    """Autocast, the default device, the stream, and every grad, function and dispatch mode belong
    to a thread, and a new one has none of them. It keeps the caller's GPU."""
    if getattr(_this_thread, "is_fresh", False):
        return work()
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None

    def run() -> T:
        _this_thread.is_fresh = True
        with LOADING:
            torch.set_flush_denormal(False)  # The one that a thread inherits.
            if gpu is not None:
                torch.cuda.set_device(gpu)
            return work()

    running = threads.start(run)
    try:
        return running.result()
    finally:
        wait([running])  # Even after Ctrl-C, the caller must find its settings restored.


@contextmanager
def plain_modes(device: str) -> Iterator[None]:
    """Gives the process's settings their defaults, and afterwards leaves all as it was."""
    gpus = [torch.cuda.current_device()] if device == "cuda" else []
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for read, write, default in _settings(device):
            if (before := read()) != default:
                stack.callback(write, before)
                write(default)
        for hooks in global_module_hooks():
            stack.callback(hooks.update, dict(hooks))
            hooks.clear()
        with (
            _full_precision_products(),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast(device, enabled=False),
            torch.random.fork_rng(gpus),
            torch.autograd.set_detect_anomaly(False),  # Some checks feed it NaN.
        ):
            yield


def _settings(device: str) -> Iterator[Setting]:
    def attribute(owner: object, name: str, default: object) -> Setting:
        return partial(getattr, owner, name), partial(setattr, owner, name), default

    cuda = torch.backends.cuda
    yield torch.get_default_dtype, torch.set_default_dtype, torch.float32
    yield lambda: torch.Tensor().type(), torch.set_default_tensor_type, "torch.FloatTensor"
    yield torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, 0
    # Where a check turns deterministic mode on, that would paint over the poison in fresh memory.
    yield attribute(torch.utils.deterministic, "fill_uninitialized_memory", False)
    # Libraries of approximate attention put theirs here.
    yield attribute(torch.nn.functional, "scaled_dot_product_attention", STOCK_ATTENTION)
    # accelerate's init_empty_weights sends every new weight to the meta device.
    register = _beneath_wrappers(torch.nn.Module.register_parameter)
    yield attribute(torch.nn.Module, "register_parameter", register)
    yield attribute(torch.backends.mkldnn, "enabled", True)
    yield attribute(torch.backends.cudnn, "enabled", True)
    yield attribute(torch.backends.cudnn, "deterministic", False)
    for backend in SDPA_BACKENDS:
        yield getattr(cuda, f"{backend}_sdp_enabled"), getattr(cuda, f"enable_{backend}_sdp"), True
    yield cuda.fp16_bf16_reduction_math_sdp_allowed, cuda.allow_fp16_bf16_reduction_math_sdp, False
    if device == "cuda":
        yield torch.cuda.get_sync_debug_mode, torch.cuda.set_sync_debug_mode, 0


def _beneath_wrappers(function: Any) -> Any:
    """A wrapper keeps the function that it has replaced in its closure."""
    kept = getclosurevars(function).nonlocals.values() if isfunction(function) else ()
    inner = next(filter(isfunction, kept), None)
    return _beneath_wrappers(inner) if inner else function


@contextmanager
def _full_precision_products() -> Iterator[None]:
    """torch has an old switch and new ones for TF32, and raises where they disagree."""
    switches: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    new, old = [switch.fp32_precision for switch in switches], "highest"
    if set(new) <= {"none", "ieee"}:
        yield
        return
    with suppress(RuntimeError):
        old = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(old)
        for switch, precision in zip(switches, new, strict=True):
            switch.fp32_precision = precision
