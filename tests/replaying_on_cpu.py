"""Stands in for CUDA graphs on the CPU: a launch repeats the recorded ops, and nothing else."""

import ctypes
import threading

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from samebits.support.torch_private import TorchDispatchMode, mode_of_this_thread


class _Recorder(TorchDispatchMode):
    """Keeps each op with aliases of its tensors, as a graph keeps their addresses."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        given = tree_map_only(torch.Tensor, _alias, (args, kwargs or {}))
        out = op(*args, **(kwargs or {}))
        made = [_alias(x) for x in tree_leaves(out) if isinstance(x, torch.Tensor)]
        # In inference mode `reshape` and `to` arrive whole, and they may copy.
        is_view = op.is_view and made[0].untyped_storage() is args[0].untyped_storage()
        if not (is_view or op.__name__.startswith(("empty", "set_"))):
            self.ops.append((op, given, made))
        elif op.__name__.startswith("empty"):
            self.ops.append((None, None, _alias(out)))
        return out


def _alias(x):
    with torch.inference_mode(False):
        empty = torch.empty(0, dtype=x.dtype)
        return empty.set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())


class CpuLane:
    """Its device never falls behind the host, unless `lags` is set. Replays take `seconds`."""

    def __init__(self):
        self.turn, self.captures, self.launches, self.lags = threading.Lock(), 0, 0, False
        self.copy, self.seconds = ctypes.memmove, 0.0

    def current(self, device):
        return self

    def mark(self, device):
        return lambda: not self.lags

    def timed(self, run):
        return run(), lambda: self.seconds

    def capture(self, enqueue):
        recorder = _Recorder()
        with mode_of_this_thread(recorder):
            enqueue()
        self.captures += 1

        def launch():
            self.launches += 1
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                for op, given, made in recorder.ops:
                    out = op(*given[0], **given[1]) if op else ()
                    fresh = [x for x in tree_leaves(out) if isinstance(x, torch.Tensor)]
                    for target, source in zip(made, fresh, strict=True) if op else ():
                        target.copy_(source)

        return launch
