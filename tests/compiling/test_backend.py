"""torch.compile(backend="samebits") gives eager's bytes, or says why it runs eager."""

import copy
import gc
import weakref
from functools import partial

import pytest
import torch
from patched import same
from torch import distributed, nn
from torch._dynamo.utils import counters
from torch._inductor import config, lowering
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import samebits

compiled = partial(torch.compile, backend="samebits", options={"strict": True})


def drawn(*shape, device="cpu", dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(device, dtype)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up = nn.LayerNorm(16, elementwise_affine=False), nn.Linear(16, 32)

    def forward(self, x, shift, scale):
        value, gate = self.up(self.norm(x) * (1 + scale) + shift).chunk(2, -1)
        return x + value * functional.silu(gate) * 0.3


def test_a_dynamic_graph_has_eagers_bytes_at_each_size_and_under_grad(device):
    block = Block().to(device, torch.bfloat16)
    fast = compiled(block, dynamic=True, fullgraph=True)
    for rows in (5, 23):
        x, vectors = drawn(2, rows, 16, device=device), drawn(2, 2, 1, 16, device=device)
        # A checkpoint counts the tensors that a call saves, and the first call makes three runs.
        ours, eagers = checkpoint(fast, x, *vectors, use_reentrant=False), block(x, *vectors)
        assert same(ours, eagers)
        grads = (torch.autograd.grad(out.sum(), block.up.weight) for out in (ours, eagers))
        torch.testing.assert_close(*grads, rtol=0.05, atol=0.1)

    (graph,) = samebits.compile_report().graphs
    assert (graph.checked, graph.registry) == (True, {"norm-modulate": 1})
    assert graph.fused == {"mul": 2, "silu": 1, "add": 1}
    assert graph.eager == {("addmm", "it is not on the list"): 1}
    assert "Eager, since it is not on the list: addmm (1)" in str(graph)


def test_the_first_call_writes_and_draws_once(device):
    """Tracing would put other formulas in place of the dropout and the interpolation."""

    def step(model, x, cache):
        cache[:, :1] += 1
        model.average.data = model.average * 0.5
        return functional.interpolate(
            model(x.float()).to(x.dtype), scale_factor=1.5, mode="bilinear"
        )

    model = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(0.3)).to(device)
    model.register_buffer("average", torch.ones(2, device=device))
    results = []
    for run in (step, compiled(step, fullgraph=True)):
        own, cache = copy.deepcopy(model), torch.zeros(2, 2, device=device)
        torch.manual_seed(0)
        # cuDNN's batch norm would run as eager.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=False):
            out = run(own, drawn(2, 3, 4, 6, device=device), cache)
        results.append([out, cache, own.average, own[0].running_mean, torch.rand(2, device=device)])
    assert all(map(same, *results))


def test_interpolation_stays_dynamic():
    def enlarged(x):
        nearest = functional.interpolate(x, scale_factor=2.0)
        return nearest, functional.interpolate(x, size=nearest.shape[2:], mode="bilinear")

    fast = compiled(enlarged, dynamic=True, fullgraph=True)
    for x in (drawn(2, 3, 4, 5), drawn(2, 3, 7, 6)):
        assert all(map(same, fast(x), enlarged(x)))
    assert len(samebits.compile_report().graphs) == 1


def test_inputs_that_overlap_only_later_get_eagers_values():
    def written(a, b):
        return a.neg_() * b

    fast = compiled(written)
    fast(drawn(4, 16), drawn(4, 16))
    ours, eagers = drawn(5, 16), drawn(5, 16)
    assert same(fast(ours[:4], ours[1:]), written(eagers[:4], eagers[1:]))


def test_a_second_compilation_comes_from_the_cache_and_keeps_no_input():
    hits = []
    for _ in range(2):
        torch.compiler.reset()
        hits.append(counters["inductor"]["fxgraph_cache_hit"])
        x = drawn(8).requires_grad_()
        compiled(torch.func.grad(lambda x: x.sin().sum()))(x.detach())
        compiled(lambda x: x.sin())(x).sum().backward()
    assert counters["inductor"]["fxgraph_cache_hit"] > hits[1]
    held = weakref.ref(x)
    del x
    gc.collect()
    assert held() is None


def scaled(a, b):
    summed = a + b
    return (summed * a).sum(0)


@pytest.fixture
def planted(monkeypatch):
    """A product with more roundings than eager's."""
    samebits.get_kernel("exact-inductor")  # Its own check would find that first.
    multiply = lowering.lowerings[torch.ops.aten.mul.Tensor]

    def in_two_steps(a, b):
        return multiply(multiply(multiply(a, 5.0), b), 0.2)

    monkeypatch.setitem(lowering.lowerings, torch.ops.aten.mul.Tensor, in_two_steps)


@config.patch(fx_graph_cache=False)
def test_a_lowering_that_changes_a_rounding_is_caught_and_named(planted, device):
    a, b = drawn(2, 8, 16, device=device, dtype=torch.float32)
    line = scaled.__code__.co_firstlineno + 2
    message = rf"first operation that differs is mul at .*test_backend.py:{line}"
    fast = torch.compile(scaled, backend="samebits")
    with pytest.warns(UserWarning, match=message) as caught:
        assert all(same(fast(a, b), scaled(a, b)) for _ in range(2))
    assert len(caught) == len(samebits.compile_report().refused) == 1

    strict = compiled(scaled)
    for _ in range(2):
        with pytest.raises(samebits.VerificationError, match=message):
            strict(a, b)


@config.patch(fx_graph_cache=False)
def test_a_first_call_on_zeros_hides_no_difference(planted, device):
    a, b = drawn(2, 8, 16, device=device, dtype=torch.float32)
    fast = torch.compile(scaled, backend="samebits")
    with pytest.warns(UserWarning, match="with noise in place of its blank inputs"):
        assert not fast(torch.zeros_like(a), torch.zeros_like(b)).any()
    assert same(fast(a, b), scaled(a, b))


@config.patch(fx_graph_cache=False)
def test_a_graph_that_does_not_compile_runs_as_eager(monkeypatch):
    monkeypatch.setitem(lowering.lowerings, torch.ops.aten.add.Tensor, None)
    a, b = drawn(2, 8, 16)
    with pytest.warns(UserWarning, match="runs as eager: it did not compile"):
        assert same(torch.compile(scaled, backend="samebits")(a, b), scaled(a, b))


def test_a_graph_that_prints_is_not_run_three_times(capfd):
    def printing(x):
        torch.ops.aten._print("once")
        return x.sum()

    with pytest.warns(UserWarning, match="a check would repeat"):
        torch.compile(printing, backend="samebits")(drawn(4))
    assert capfd.readouterr().out == "once\n"


def test_the_models_own_error_is_raised_as_it_is():
    with pytest.raises(IndexError):
        compiled(functional.embedding)(torch.tensor([9]), drawn(3, 2))


@pytest.mark.parametrize(
    "options", [{"mode": "max-autotune"}, {"options": {"fast": 1}}, {"options": {"strict": "no"}}]
)
def test_inductors_options_are_refused(options):
    with pytest.raises(Exception, match="samebits takes no"):
        torch.compile(scaled, backend="samebits", **options)(*drawn(2, 8, 16))


@pytest.mark.gpu
def test_a_cuda_graph_of_later_calls_replays_eagers_bytes():
    block = Block().to("cuda", torch.bfloat16).requires_grad_(False)
    x, vectors = drawn(2, 23, 16, device="cuda"), drawn(2, 2, 1, 16, device="cuda")
    fast, graph = compiled(block), torch.cuda.CUDAGraph()
    fast(x, *vectors)
    with torch.cuda.graph(graph):
        out = fast(x, *vectors)
    x.mul_(3).add_(vectors[0])
    graph.replay()
    assert same(out, block(x, *vectors))


def test_each_part_of_a_graph_that_ddp_splits_is_checked(monkeypatch):
    class Wide(nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x).sin())

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        model, x = Wide(nn.Linear(8, 1024), nn.Linear(1024, 512)), drawn(3, 8).float()
        shared = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1.5)
        assert same(compiled(shared)(x), model(x))
    finally:
        distributed.destroy_process_group()
    assert [graph.checked for graph in samebits.compile_report().graphs] == [True, True]
