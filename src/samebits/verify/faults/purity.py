"""An op changes nothing that it is given, and writes all of what it returns."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ...spec import Case, Inputs
from ..compare import require_same
from ..measure import require_as_good
from ..outcome import Failure, Skip, during
from ..subject import Results, Subject, changed, tensors_of

_POISONS = (0x5A, 0xC3)  # Finite in every dtype, since any two NaNs would match.
_M_PERTURB = -6


def _inputs_unchanged(subject: Subject) -> None:
    def check(case: Case, inputs: Inputs) -> None:
        before = tensors_of(changed(inputs, Tensor.clone))
        subject.run(inputs)
        with during("an input or incoming gradient changed"):
            require_same(tensors_of(inputs), before, before)

    subject.on_each_probe(check)


def _results_not_shared(subject: Subject) -> None:
    """Checks that no buffer is reused, which would also make any two runs compare equal."""

    def check(case: Case, inputs: Inputs) -> None:
        first, second = subject.run(inputs), subject.run(changed(inputs, Tensor.clone))
        held = {result.untyped_storage().data_ptr() for result in first.values()}
        for name, result in second.items():
            if result.numel() and result.untyped_storage().data_ptr() in held:
                raise Failure(f"{name} shares its memory with a result of an earlier call")

    subject.on_each_probe(check)


@contextmanager
def _poisoned_heap(byte: int) -> Iterator[None]:
    """Has glibc fill what it hands out with `byte`, the complement of M_PERTURB."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None:
        raise Skip("this C library cannot poison fresh memory")
    mallopt(_M_PERTURB, byte ^ 0xFF)
    try:
        yield
    finally:
        mallopt(_M_PERTURB, int(os.environ.get("MALLOC_PERTURB_") or 0))


@contextmanager
def _poisoned_cache(byte: int) -> Iterator[None]:
    """Takes every free block of torch's cache, the largest first, fills it and gives it back."""
    if torch.cuda.get_allocator_backend() != "native":
        raise Skip("only torch's native allocator can be poisoned")
    torch.cuda.synchronize()
    here = (torch.cuda.current_device(), torch.cuda.current_stream().cuda_stream, (0, 0))
    sizes: list[int] = []
    for segment in torch.cuda.memory_snapshot():
        if (segment["device"], segment["stream"], tuple(segment["segment_pool_id"])) == here:
            for size in (b["size"] for b in segment["blocks"] if b["state"] == "inactive"):
                # A request of over 1 MiB would not be served from a segment for small ones.
                halve = segment["segment_type"] == "small" and size > 2**20
                sizes += [2**20, size - 2**20] if halve else [size]
    blocks = [
        torch.full((size,), byte, dtype=torch.uint8, device="cuda")
        for size in sorted(sizes, reverse=True)
    ]
    del blocks
    yield


def _run_poisoned(subject: Subject, inputs: Inputs, byte: int) -> Results:
    # A first run leaves blocks of the right sizes in the cache.
    largest = max(result.nbytes for result in subject.run(inputs).values())
    with (_poisoned_cache if subject.device.type == "cuda" else _poisoned_heap)(byte):
        fresh = torch.empty(largest, dtype=torch.uint8, device=subject.device)
        if not fresh.cpu().eq(byte).all():
            raise Skip("this allocator's fresh memory could not be poisoned")
        del fresh
        return subject.run(inputs)


def _every_element_written(subject: Subject) -> None:
    def check(case: Case, inputs: Inputs) -> None:
        first, second = (_run_poisoned(subject, inputs, byte) for byte in _POISONS)
        with during("the result depends on what its memory held"):
            require_as_good(subject, case, inputs, second, first)

    subject.on_each_probe(check)


CHECKS: dict[str, Callable[[Subject], str | None]] = {
    "inputs unchanged": _inputs_unchanged,
    "results not shared": _results_not_shared,
    "every element written": _every_element_written,
}
