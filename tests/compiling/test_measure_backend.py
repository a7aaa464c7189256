"""`samebits.measure` on what has no package, where the compile backend stands in for the patch."""

import gc
import weakref

import diffusers
import pytest
import torch
from torch import nn

import samebits
from samebits.measuring import turns


@pytest.fixture(autouse=True)
def _two_turns(monkeypatch):
    monkeypatch.setattr(turns, "_ENOUGH", [(2, 0)])


class Gate(nn.Module):
    def forward(self, x):
        return x * 0.3 + x


class Stack(nn.Module):
    _repeated_blocks = ("Gate",)

    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Gate(), Gate())

    def forward(self, x):
        return self.blocks(x)


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.decoder = Gate()

    def decode(self, x):
        return self.decoder(x)


class Unserved(diffusers.DiffusionPipeline):
    def __init__(self, text_encoder, unet, vae, unused):
        self.register_modules(text_encoder=text_encoder, unet=unet, vae=vae, unused=unused)

    def __call__(self, x):
        return self.vae.decode(self.unet(self.unet(self.text_encoder(x))))


def never(graph, inputs):
    raise AssertionError("the user's own backend has run")


def attributes(*models):
    return [dict(vars(module)) for model in models for module in model.modules()]


@pytest.fixture
def x(device):
    return torch.linspace(-3, 3, 64, device=device).bfloat16()


@pytest.fixture
def graph_calls(monkeypatch):
    from samebits.compiling.backend import _Graph

    calls, call = [], _Graph.__call__
    monkeypatch.setattr(_Graph, "__call__", lambda *args: calls.append(None) or call(*args))
    return calls


@pytest.mark.parametrize("compiled", ["not", "wrapped", "in place", "its forward"])
def test_a_model_is_measured_eager_and_compiled_and_left_as_it_was(x, graph_calls, compiled):
    model = torch.compile(Gate(), backend=never) if compiled == "wrapped" else Gate()
    if compiled == "in place":
        model.compile(backend=never)
    if compiled == "its forward":
        model.forward = torch.compile(model.forward, backend=never)
    before = attributes(model)
    result = samebits.measure(model, x)
    assert (result.differ, result.elements, result.compiled) == (0, 64, {"": "all of it"})
    assert 'no package for it, so this measures torch.compile(backend="samebits")' in str(result)
    assert "and compiled " in str(result)
    (graph,) = samebits.compile_report().graphs
    assert (graph.checked, graph.fused.total(), len(graph_calls)) == (True, 2, 1 + 2)
    assert attributes(model) == before


def test_each_model_of_a_pipeline_is_compiled_as_the_docs_advise(x, graph_calls):
    models = nn.Sequential(nn.ReLU()), torch.compile(Stack(), backend=never), Codec(), Gate()
    models[2].decode = torch.compile(models[2].decode, backend=never)
    pipeline, before = Unserved(*models), attributes(*models)
    result = samebits.measure(pipeline, x)
    assert str(result).splitlines()[1:3] == [
        "Compiled: text_encoder (all of it), unet (its repeated blocks), vae (its decoder).",
        "0 of 64 output elements differ from stock.",
    ]
    assert [each.calls for each in result.components.values()] == [1, 2, 1]
    assert len(graph_calls) == (1 + 2) * (1 + 2 * 2 + 1)
    assert attributes(*models) == before


@pytest.mark.parametrize("in_a_pipeline", [False, True])
def test_a_placed_model_is_compiled_too(x, device, in_a_pipeline):
    model = nn.Sequential(nn.Linear(64, 64), Gate()).to(x)
    given = Unserved(model, Stack(), Codec(), None) if in_a_pipeline else model
    samebits.place(given, device=device)
    before = len(samebits.compile_report().graphs)
    assert samebits.measure(given, x).differ == 0
    assert len(samebits.compile_report().graphs) > before
    assert "forward" not in vars(model)


@pytest.mark.slow
def test_torchs_cache_of_graphs_does_not_keep_the_model_alive(x):
    model = Stack()
    model.blocks.append(nn.Linear(64, 64).to(x))
    held = [weakref.ref(each) for each in (model, *model.parameters())]
    assert samebits.measure(model, x).differ == 0
    del model
    gc.collect()
    assert [each() for each in held] == [None] * 3
