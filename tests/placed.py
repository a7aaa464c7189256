"""For tests of placed models: budgets, and counting what happens to weights."""

import re
import sys
from collections import Counter
from contextlib import contextmanager
from functools import partial

import pytest
import torch

import samebits
from samebits.placing.link import Link
from samebits.placing.prefetch import Prefetcher
from samebits.placing.sizes import parse_size
from samebits.placing.weight import Form, Weight


def size_of(*models):
    return sum(t.nbytes for model in models for t in (*model.parameters(), *model.buffers()))


def least_budget(attempt):
    """The budget that the error of `attempt` names."""
    with pytest.raises(samebits.SamebitsError, match="needs at least") as caught:
        attempt()
    return parse_size(re.search("at least (.*)", str(caught.value))[1])


def forms(model):
    return Counter(p.weight.form.name for p in model.parameters() if hasattr(p, "weight"))


@contextmanager
def traffic():
    """Counts the weights that come from the host, ahead or on demand, and those that move."""
    counts, (upload, read, hold) = Counter(), (Link.upload, Weight.read, Weight._hold)

    def counted(name, function, when=lambda _: True):
        def run(self, *args, **kwargs):
            counts[name] += when(self)
            return function(self, *args, **kwargs)

        return run

    def take(self, used, take=Prefetcher._take):
        upload = take(self, used)
        counts["used"] += bool(upload) and sys._getframe(1).f_code.co_name == "fetch"
        return upload

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Link, "upload", counted("ahead", upload))
        patch.setattr(Weight, "read", counted("late", read, lambda w: w.form is Form.HOST))
        patch.setattr(Prefetcher, "_take", take)
        patch.setattr(Weight, "_hold", counted("moved", hold))
        yield counts


def peak_beyond_now(call, device):
    """The most that is allocated at once during a call, by the allocator's own count."""
    if torch.device(device).type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, _ = torch.cuda.memory_allocated(), call()
        return torch.cuda.max_memory_allocated() - before
    profile = partial(torch.profiler.profile, activities=[torch.profiler.ProfilerActivity.CPU])
    with profile(profile_memory=True) as profiler:
        call()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    sizes = torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())])
    return int(sizes.cumsum(0).max())
