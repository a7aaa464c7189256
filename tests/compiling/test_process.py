"""The backend leaves the process's generators, settings and memory as eager would."""

import gc
import os
import threading
import weakref
from contextlib import contextmanager, nullcontext

import pytest
import torch
from patched import same
from test_backend import compiled, drawn
from torch import nn
from torch._inductor import config as inductor_config
from torch._inductor import lowering
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import samebits


@contextmanager
def meanwhile(work):
    """Has another thread do that again and again, and yields the list of its results."""
    results, stop = [], threading.Event()

    def repeat():
        while not stop.wait(0.001):
            results.append(work())

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield results
    finally:
        stop.set()
        thread.join()


@pytest.fixture(scope="module", autouse=True)
def _checked_compiler():
    samebits.get_kernel("exact-inductor")


@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_another_threads_noise_never_repeats_and_fools_no_trial(rate, device):
    fast, x = compiled(lambda x: functional.dropout(x.sin(), rate).sum(0)), drawn(512, 512)
    with meanwhile(lambda: tuple(torch.rand(4, device=device).tolist())) as noise:
        fast(x.to(device))
    assert len(set(noise)) == len(noise) > 10
    assert [graph.checked for graph in samebits.compile_report().graphs] == [True]


def test_another_thread_sees_none_of_the_compilers_settings():
    def settings():
        dynamo = torch._dynamo.config
        ours = dynamo.trace_numpy, dynamo.skip_nnmodule_hook_guards
        inductors = inductor_config.fallback_random, inductor_config.emulate_precision_casts
        return *ours, *inductors, bool(torch.compiler.is_compiling())

    before = settings()
    with meanwhile(settings) as seen:
        compiled(lambda x: x.sin().cos())(drawn(8).requires_grad_()).sum().backward()
    assert {*seen, settings()} == {before}


@torch.library.custom_op("of_a_user::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    """It does not declare that it draws."""
    return x + torch.rand_like(x)


noisy.register_fake(torch.empty_like)


def many_draws(x):
    heads = x.view(1, 2, 8, 32)
    return (
        functional.dropout(x, 0.3),
        torch.randn(3, device=x.device),
        noisy(x),
        torch.empty_like(x).uniform_(2, 3),
        torch.empty_like(x.t()).normal_(),
        torch.randint_like(x, 9),
        torch.bernoulli(x.sigmoid()),
        torch.multinomial(x.exp(), 2),
        functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.2),
    )


def unused_draw(x):
    torch.rand(3, device=x.device)
    return (x.sin(),)


def transposed_draw(x):
    return (functional.dropout(x.t(), 0.3),)


def draw_that_writes_its_noise(x):
    return functional.rrelu(x, training=True), functional.rrelu(x * 2, training=True, inplace=True)


def two_calls(function, x):
    torch.manual_seed(0)
    return [*function(x), *function(x), torch.rand(2, device=x.device)]


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
def test_each_call_draws_what_eager_draws(mode, device):
    x = drawn(16, 32, device=device, dtype=torch.float32)
    with mode():
        ours = two_calls(compiled(many_draws, fullgraph=True), x)
        assert all(map(same, ours, two_calls(many_draws, x)))


@pytest.mark.filterwarnings("ignore:samebits.*runs as eager")
@pytest.mark.parametrize("function", [unused_draw, transposed_draw, draw_that_writes_its_noise])
def test_draws_that_a_compiler_may_change_stay_eagers(function, device):
    x = drawn(16, 32, device=device, dtype=torch.float32)
    ours = two_calls(torch.compile(function, backend="samebits"), x)
    assert all(map(same, ours, two_calls(function, x)))


@pytest.mark.filterwarnings("ignore:samebits.*runs as eager")
@pytest.mark.parametrize("where", ["inside", "outside", "inside, as eager"])
def test_a_checkpoint_draws_the_same_noise_for_its_backward(where, device):
    def dropped(x):
        return functional.dropout(x, 0.5)

    def inside(x):
        if where == "inside, as eager":
            x = x + torch.empty_like(x).t().bernoulli_().t() * 0
        return checkpoint(dropped, x, use_reentrant=False)

    fast = torch.compile(dropped if where == "outside" else inside, backend="samebits")
    for _ in range(2):
        x = torch.ones(8, 64, device=device, requires_grad=True)
        out = checkpoint(fast, x, use_reentrant=False) if where == "outside" else fast(x)
        assert same(torch.autograd.grad(out.sum(), x)[0], out)
    assert bool(samebits.compile_report().refused) == (where == "inside, as eager")


def test_neither_the_report_nor_a_graph_keeps_a_model():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout()), drawn(3, 8, dtype=torch.float32)
    fast = compiled(model)
    fast(x)
    report, held = samebits.compile_report(), list(map(weakref.ref, (model, model[0].weight, x)))
    del model, fast, x
    gc.collect()  # torch.compile's own wrapper of a module is a cycle.
    assert ([each() for each in held], len(report.graphs)) == ([None] * 3, 1)


def test_triton_keeps_its_own_math_library(monkeypatch):
    knobs = pytest.importorskip("triton.knobs")
    lower = lowering.lowerings[torch.ops.aten.add.Tensor]

    def as_newer_inductors_do(*operands):
        knobs.nvidia.libdevice_path = os.environ["TRITON_LIBDEVICE_PATH"] = "of the toolkit"
        return lower(*operands)

    monkeypatch.delenv("TRITON_LIBDEVICE_PATH", raising=False)
    monkeypatch.setitem(lowering.lowerings, torch.ops.aten.add.Tensor, as_newer_inductors_do)
    with inductor_config.patch(fx_graph_cache=False):
        compiled(lambda x: x + x)(drawn(8))
    assert (knobs.nvidia.libdevice_path, os.environ.get("TRITON_LIBDEVICE_PATH")) == (None, None)
