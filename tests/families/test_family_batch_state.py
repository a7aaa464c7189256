"""`batch_invariant=True` beside code of the user's: each sample's own bytes, or an error."""

import itertools
from contextvars import ContextVar
from dataclasses import make_dataclass
from functools import partial
from types import MethodType, SimpleNamespace

import pytest
import torch
from patched import same
from test_family_batches import chosen, invariant, sample
from tiny_families import fusions
from torch import nn
from user_features import linears_in_blocks, lora

from samebits.patching import together

pytestmark = pytest.mark.usefixtures("without_grad")


@pytest.fixture
def flux(tiny_of, monkeypatch):
    """Any trial passes here, so that only what samebits knows keeps the samples apart."""
    monkeypatch.setattr(together, "DEVICES", ("cpu", "cuda"))
    monkeypatch.setattr(together, "_trial", lambda *_: {})
    tiny = tiny_of("flux")
    tiny.inputs = partial(chosen, tiny.fixed | tiny.values)

    def forwards(model):
        ran = fusions(lambda: model(**tiny.inputs([0, 1, 1])))[1]
        return ran["gate_residual"] // tiny.every_fusion["gate_residual"]

    tiny.forwards = forwards
    return tiny


def lora_in_the_forward(model):
    """As some trainers add one. Returns its second matrices, which begin as zeros."""
    ups = []
    for linear in map(model.get_submodule, linears_in_blocks(model)):
        down, up = linear.weight[:2].clone(), torch.zeros_like(linear.weight[:, :2])
        linear.forward = lambda x, f=linear.forward, a=down, b=up: f(x) + x @ a.T @ b.T
        ups.append(up)
    return ups


def test_a_lora_in_the_forwards_keeps_the_samples_apart_as_it_learns(flux):
    stock, model = flux.model(), invariant(flux)
    ups = lora_in_the_forward(stock) + lora_in_the_forward(model)
    assert flux.forwards(model) == 3
    for up in ups:
        up.fill_(0.1)
    assert same(sample(model, flux.inputs([0, 0, 1]), 2), sample(stock, flux.inputs([1]), 0))


class Own(nn.Identity):
    pass


def scales_for_each_sample(model):
    lora(model, ["to_q"])
    layer = model.transformer_blocks[0].attn.to_q
    layer.scaling["default"] = torch.ones(3, 1, 1).to(layer.weight)


@pytest.mark.parametrize(
    ("change", "forwards"),
    [
        (lambda model: None, 1),
        (lambda model: lora(model, ["to_q"]), 1),
        (lambda model: model.transformer_blocks[0].ff.net.append(Own()), 3),
    ],
)
def test_a_batch_runs_at_once_only_through_known_modules(flux, change, forwards):
    model = invariant(flux)
    change(model)
    assert flux.forwards(model) == forwards


def cache_on_the_class(model, monkeypatch):
    stock = type(model).forward

    def forward(self, *args, **kwargs):
        self.count = getattr(self, "count", 0) + 1
        if self.count % 2:
            self.kept = stock(self, *args, **kwargs)
        return self.kept

    monkeypatch.setattr(type(model), "forward", forward)


class CachedBlock(nn.Module):
    """As cache-dit has one: its state lies in an object beside it."""

    def __init__(self, block):
        super().__init__()
        self.block, self.manager = (
            block,
            SimpleNamespace(contexts={"a": SimpleNamespace(kept=None)}),
        )

    def forward(self, *args, **kwargs):
        context = self.manager.contexts["a"]
        context.kept = None if context.kept else self.block(*args, **kwargs)
        return context.kept or self.block(*args, **kwargs)


def blocks_swapped_in_for_each_call(model, monkeypatch):
    inner, cached = model.forward, nn.ModuleList(map(CachedBlock, model.transformer_blocks))

    def forward(self, *args, **kwargs):
        with pytest.MonkeyPatch.context() as changes:
            changes.setattr(self, "transformer_blocks", cached)
            return inner(*args, **kwargs)

    model.forward = MethodType(forward, model)


def cache_around_the_model(model, monkeypatch):
    inner, kept = model.forward, []

    def forward(*args, **kwargs):
        kept.extend([] if kept else [inner(*args, **kwargs)])
        return kept[0]

    model.forward = forward


def cache_in_a_hook(model, monkeypatch):
    kept = {}
    block = model.transformer_blocks[1]
    block.register_forward_hook(lambda module, given, out: kept.get(0) or kept.setdefault(0, out))


def cache_in_a_processor(model, monkeypatch):
    attention = model.single_transformer_blocks[0].attn

    class Keeping:
        inner, kept = attention.processor, None

        def __call__(self, attn, *given):
            self.kept = self.inner(attn, *given) if self.kept is None else self.kept
            return self.kept

    attention.set_processor(Keeping())


def cache_that_writes_into_the_output(model, monkeypatch):
    kept = {}

    def hook(module, given, out):
        out[1][:] = kept.setdefault(0, out[1].clone())

    model.transformer_blocks[0].register_forward_hook(hook)


def cache_that_changes_the_keywords(model, monkeypatch):
    kept = {}

    def hook(module, given, keywords):
        keywords["temb"] = kept.setdefault(0, keywords["temb"])

    model.transformer_blocks[0].register_forward_pre_hook(hook, with_kwargs=True)


def cache_on_a_child(model, monkeypatch):
    class Cached(type(model.transformer_blocks[0])):
        def forward(self, *args, **kwargs):
            self.attn.kept = getattr(self.attn, "kept", None) or super().forward(*args, **kwargs)
            return self.attn.kept

    model.transformer_blocks[0].__class__ = Cached


def cache_in_slots(model, monkeypatch):
    state = make_dataclass("State", ["kept"], slots=True)(None)

    def hook(module, given, out):
        state.kept = state.kept or out
        return state.kept

    model.transformer_blocks[0].register_forward_hook(hook)


def cache_in_a_context_variable(model, monkeypatch):
    kept = ContextVar("kept", default=None)

    def hook(module, given, out):
        kept.set(kept.get() or out)
        return kept.get()

    model.transformer_blocks[0].register_forward_hook(hook)


def count_in_an_iterator(model, monkeypatch):
    calls = itertools.count(1)
    model.proj_out.register_forward_hook(lambda module, given, out: out * next(calls))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    "enable",
    [
        cache_on_the_class,
        blocks_swapped_in_for_each_call,
        cache_around_the_model,
        cache_in_a_hook,
        cache_in_a_processor,
        cache_that_writes_into_the_output,
        cache_that_changes_the_keywords,
        cache_on_a_child,
        cache_in_slots,
        cache_in_a_context_variable,
        count_in_an_iterator,
    ],
)
def test_a_cache_of_any_make_raises(flux, monkeypatch, enable, is_compiled):
    if is_compiled and enable is not cache_on_the_class:
        pytest.skip("compiling takes seconds, and one kind shows that it changes nothing")
    model = invariant(flux)
    enable(model, monkeypatch)
    torch.compiler.reset()
    run = torch.compile(model, backend="eager") if is_compiled else model
    with pytest.raises(RuntimeError, match=r"cannot be batch-invariant: .*(in each call|state)"):
        run(**flux.inputs([0, 1]))


def test_a_cache_raises_too_once_the_patch_has_gone_around_it(flux, monkeypatch):
    model = invariant(flux)
    cache_around_the_model(model, monkeypatch)
    flux.patch(model)
    with pytest.raises(RuntimeError, match=r"forward changes kept\[0\].* in each call"):
        model(**flux.inputs([0, 1]))


def test_a_cache_that_was_on_the_class_before_the_patch_raises(flux, monkeypatch):
    model = flux.model()
    cache_on_the_class(model, monkeypatch)
    with pytest.raises(RuntimeError, match=r"cannot be batch-invariant: .*in each call"):
        invariant(flux, model)(**flux.inputs([0, 1]))


def test_a_class_forward_that_names_no_argument_is_split_by_keywords(flux, monkeypatch):
    model, inputs = flux.model(), flux.inputs([0, 1])
    alone, stock = sample(model, flux.inputs([1]), 0), type(model).forward
    monkeypatch.setattr(type(model), "forward", lambda self, *a, **k: stock(self, *a, **k))
    invariant(flux, model)
    assert same(sample(model, inputs, 1), alone)
    assert fusions(lambda: model(**inputs))[1]["gate_residual"] == 2 * 10
    with pytest.raises(RuntimeError, match="use keywords"):
        model(inputs.pop("hidden_states"), **inputs)


def test_a_flag_that_is_set_on_the_first_call_is_no_obstacle(flux):
    class Lazy(nn.Linear):
        is_ready = False

        def forward(self, x):
            self.is_ready = True
            return super().forward(x)

    model = invariant(flux)
    model.proj_out.__class__ = Lazy
    assert same(sample(model, flux.inputs([0, 1]), 1), sample(flux.model(), flux.inputs([1]), 0))


def test_hooks_that_only_log_are_no_obstacle(flux):
    model, seen = invariant(flux), {"outputs": []}

    def count(module, given):
        seen["calls"] = seen.get("calls", 0) + 1

    model.transformer_blocks[0].register_forward_pre_hook(count)
    model.proj_out.register_forward_hook(lambda *call: seen["outputs"].append(call[2]))
    assert same(sample(model, flux.inputs([0, 1]), 1), sample(flux.model(), flux.inputs([1]), 0))
    assert (seen["calls"], len(seen["outputs"])) == (2, 2)


def test_a_setting_for_each_sample_raises(flux):
    model = invariant(flux)
    scales = torch.ones(3, 1, 1).to(model.proj_out.weight)
    model.proj_out.register_forward_hook(lambda module, given, out: out * scales)
    with pytest.raises(RuntimeError, match="returns 3 results for one sample"):
        model(**flux.inputs([0, 1, 1]))


def test_a_loras_scale_for_each_sample_raises(flux):
    model = invariant(flux)
    scales_for_each_sample(model)
    with pytest.raises(RuntimeError):
        model(**flux.inputs([0, 1, 1]))


@pytest.mark.parametrize("shape", [(23, 23), (1, 23, 23), (1, 1, 23, 23), (2, 23), (2, 1, 23, 23)])
def test_a_mask_is_split_only_if_it_has_the_samples(flux, monkeypatch, shape):
    monkeypatch.setattr(together, "DEVICES", ())
    mask = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(flux.device) < 0.8

    def masked(samples, mask):
        return flux.inputs(samples) | {"joint_attention_kwargs": {"attention_mask": mask}}

    alone = masked([1], mask[1:] if len(mask) == 2 else mask)
    assert same(sample(invariant(flux), masked([0, 1], mask), 1), sample(flux.model(), alone, 0))
