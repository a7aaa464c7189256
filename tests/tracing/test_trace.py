"""`samebits.trace` changes nothing, whatever the model is wrapped in."""

import copy
import pickle
import weakref

import pytest
import torch
from patched import same
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from traced import flip_output, inputs, model, step

import samebits
from samebits import SamebitsError


def test_outputs_and_gradients_keep_their_bytes(device):
    plain, traced = model(device).bfloat16(), model(device).bfloat16()
    x = inputs(device=device).detach().bfloat16()
    plain(x).square().sum().backward()
    step(traced, x)
    assert all(
        same(a.grad, b.grad) for a, b in zip(plain.parameters(), traced.parameters(), strict=True)
    )


@pytest.mark.gpu
def test_the_host_never_waits():
    traced, x = model("cuda"), inputs(device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        run = step(traced, x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert samebits.diff(run, step(traced, x)) is None


def test_nothing_stays_behind_even_after_an_error():
    traced = model()
    before = [set(vars(module)) for module in traced.modules()]
    with pytest.raises(RuntimeError, match="shapes"), samebits.trace(traced) as run:  # noqa: PT012
        loss = traced(inputs()).sum()
        traced(torch.ones(7))
    loss.backward()
    assert [set(vars(module)) for module in traced.modules()] == before
    assert run.trace.gradients == ()
    with pytest.warns(match="Only the second run has a backward"):
        assert samebits.diff(run, step(model()), calls=(0, 0)) is None
    with pytest.raises(SamebitsError, match='Not compared: output in "embed"'):
        samebits.diff(run, run)


def test_a_run_holds_neither_the_model_nor_its_tensors(without_collector):
    traced = model()
    with samebits.trace(traced) as run:
        out = traced(inputs())
        out.sum().backward()
        held = weakref.ref(out)
        del out
        assert held() is None
    held = weakref.ref(traced.head.weight)
    del traced
    assert held() is None
    assert run.trace.calls


def test_a_copy_made_meanwhile_is_an_ordinary_model():
    with samebits.trace(traced := model()) as run:
        copies = copy.deepcopy(traced), pickle.loads(pickle.dumps(traced))
        for each in copies:
            each.head.bias.data += 1
            assert not same(each(inputs()), model()(inputs()))
    assert run.trace.calls == ()
    assert samebits.diff(step(copies[0]), step(copies[1])) is None


def test_a_wrapper_changes_no_name():
    wrapped = model()
    wrapped.blocks[0] = checkpoint_wrapper(wrapped.blocks[0])
    assert samebits.diff(step(model()), step(wrapped)) is None
    flip_output(wrapped.blocks[0].q)
    assert samebits.diff(step(wrapped), step(model())).module == "blocks.0.q"


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_block_stays_one_graph_and_counts_as_one_module(in_place):
    graphs, compiled = [], model()

    def backend(graph, _):
        graphs.append(graph)
        return lambda *args: [out * 2 for out in graph(*args)]

    torch.compiler.reset()
    if in_place:
        compiled.blocks[1].compile(backend=backend, fullgraph=True)
    else:
        compiled.blocks[1] = torch.compile(compiled.blocks[1], backend=backend, fullgraph=True)
    expected = compiled(inputs())
    found = samebits.diff(step(model()), step(compiled))
    assert (found.module, found.settings, len(graphs)) == (
        "blocks.1",
        {"compiled": ("off", "on")},
        1,
    )
    assert same(compiled(inputs()), expected)


def test_a_compiled_caller_does_not_break():
    with samebits.trace(traced := model()) as run:
        out = torch.compile(lambda x: traced(x), backend="eager", fullgraph=True)(inputs())
    assert same(out, traced(inputs()))
    assert run.trace.calls == ()


def test_torchs_own_fast_path_stays_on():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    with torch.inference_mode(), samebits.trace(layer) as run:
        layer(torch.ones(2, 3, 8))
    assert [call.module for call in run.trace.calls] == [""]


def test_unusual_modules_and_tensors_pass_through():
    def run():
        torch.manual_seed(0)
        odd = nn.Sequential(
            nn.Embedding(9, 4, sparse=True),
            nn.LazyLinear(4),
            nn.ReLU(inplace=True),
            nn.BatchNorm1d(3),
            nn.LSTM(4, 4),
        )
        with samebits.trace(odd) as run:
            out, (_, cell) = odd(torch.arange(6).view(2, 3))
            (out.sum() + cell.sum()).backward()
            torch.vmap(odd[2])(torch.ones(2, 2))
        return run

    with pytest.raises(SamebitsError, match=r"No difference in .*\nNot compared"):
        samebits.diff(run(), run())


def test_what_runs_untraced_runs_traced():
    class Lenient(nn.Linear):
        def forward(self, x, extra=None):
            return super().forward(x)

    layer, cyclic = Lenient(4, 4), {}
    cyclic["self"] = cyclic
    with samebits.trace(layer) as run:
        with torch.no_grad():
            stale = layer.weight[:2]
            layer.weight.add_(1)
            layer(stale, cyclic)
        jacobian = torch.autograd.functional.jacobian(layer, torch.ones(4), vectorize=True)
    assert same(jacobian, layer.weight)
    assert len(run.trace.calls) == 2


def test_misuse_is_refused_and_leaves_the_first_trace_running():
    with pytest.raises(SamebitsError, match=r"expected a torch\.nn\.Module"):
        samebits.trace(lambda x: x)
    with samebits.trace(traced := model()) as run:
        with pytest.raises(SamebitsError, match="traced already"), samebits.trace(traced.head):
            pass
        traced(inputs()).square().sum().backward()
    assert run.trace == step(model()).trace
    with pytest.raises(SamebitsError, match="records once"), run:
        pass
