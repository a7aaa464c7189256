"""The gradients of patched models, and the work that a LoRA run is spared."""

import weakref
from collections import defaultdict
from functools import partial

import pytest
import torch
from patched import same, weight_gradients
from tiny_families import ATTENDING, EVERY_FAMILY, IN_FULL, Real, fusions
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from user_features import lora

import samebits

# Where a family has one, the case with the most forms of modulation.
RICHEST = {"wan": "a timestep per row", "qwen-image": "editing", "ltx2": "2.3"}


def gradients(tiny, model, **inputs):
    return weight_gradients(model, partial(tiny.run, **inputs))


@pytest.mark.parametrize("name", EVERY_FAMILY)
@pytest.mark.usefixtures("without_cudnn")
def test_float32_gradients_are_close_to_stock(tiny_of, name):
    tiny = tiny_of(name, RICHEST.get(name, "fp32"))
    inputs, model = tiny.inputs_in(torch.float32), tiny.model().float()
    expected = gradients(tiny, model, **inputs)
    tiny.patch(model)
    ours, ran = fusions(lambda: gradients(tiny, model, **inputs))
    assert ran == tiny.every_fusion
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", IN_FULL)
def test_checkpointing_changes_no_gradient(tiny_of, name):
    tiny = tiny_of(name, "fp32")
    model = tiny.patched()
    expected = gradients(tiny, model)
    model.enable_gradient_checkpointing()
    torch.testing.assert_close(gradients(tiny, model), expected, rtol=1e-4, atol=1e-6)


class Calls(TorchDispatchMode):
    """By op, the last arguments of its calls. `branches` has the y of each gate_residual."""

    __module__ = "samebits.tests"  # Under another's mode, the stock code would run.

    def __init__(self):
        super().__init__()
        self.last, self.branches, self.residuals = defaultdict(set), [], 0

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        name = op.overloadpacket.__name__
        if op.namespace.startswith("_") and name.endswith("_backward"):
            self.last[name.removesuffix("_backward")].add(arguments[-1])
        if name == "norm_modulate_backward":
            self.residuals += arguments[9] is not None
        if name == "gate_residual":
            self.branches.append(weakref.ref(arguments[1].untyped_storage()))
        return op(*arguments, **(keywords or {}))


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_the_norms_add_the_gradients_of_the_residuals(tiny_of, name):
    tiny = tiny_of(name)
    model = tiny.patched()
    with Calls() as calls:
        gradients(tiny, model)
    assert calls.residuals == tiny.family.residuals


@pytest.mark.parametrize("name", [*IN_FULL, "flux2"])
def test_a_lora_run_asks_only_for_the_gradients_of_activations(tiny_of, name):
    tiny = tiny_of(name)
    model = tiny.patched()
    lora(model, ["to_q", "to_k"])
    with Calls() as calls:
        loss = tiny.run(model).float().square().mean()
        kept = [branch for branch in calls.branches if branch() is not None]
        loss.backward()
    wanted = {op: {0b1} for op in tiny.every_fusion}
    if name == "flux2":
        wanted["gated_activation"] = {0b11}  # The value is an activation too.
    assert (dict(calls.last), kept) == (wanted, [])
    assert len(calls.branches) == tiny.every_fusion.get("gate_residual", 0)


@pytest.mark.parametrize("name", ATTENDING)
def test_a_loras_dropout_draws_the_masks_of_stock(tiny_of, name):
    """It does only if the projections are called in the same order."""
    tiny = tiny_of(name, RICHEST.get(name, "bf16"))
    model = tiny.model()
    lora(model, dropout=0.5)

    def run():
        with torch.random.fork_rng(), torch.no_grad():
            torch.manual_seed(0)
            return tiny.run(model.train())

    expected = run()
    tiny.patch(model)
    assert same(run(), expected)


@pytest.mark.parametrize("name", [*ATTENDING, "sd3"])
def test_a_repeatable_model_keeps_its_bytes_and_gives_every_attention_to_the_op(
    tiny_of, name, monkeypatch
):
    tiny = tiny_of(name, RICHEST.get(name, "bf16"))
    model, asked = tiny.model(), []
    expected, stock_calls = count_attentions(lambda: tiny.run(model))
    op = tiny.layers.required["attention"].attention

    def noting(*arguments, **options):
        asked.append(options["repeatable"])
        return op(*arguments, **options)

    monkeypatch.setattr(tiny.layers.required["attention"], "attention", noting)
    report = samebits.patch(model, family=tiny.layers, repeatable=True)
    assert same(tiny.run(model), expected)
    assert (asked, set(report.attention.values())) == ([True] * stock_calls, {"exact, repeatable"})


def count_attentions(call):
    calls = []

    class Counting(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            calls.append(function is torch.nn.functional.scaled_dot_product_attention)
            return function(*arguments, **(keywords or {}))

    with Counting():
        return call(), sum(calls)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*ATTENDING, "sd3"])
def test_at_a_real_size_repeatable_gradients_repeat(kernel, name):
    real = Real(name)
    model = real.model()
    samebits.patch(model, family=kernel(name).FAMILY, repeatable=True)
    names, first = [name for name, _ in model.named_parameters()], gradients(real, model)
    for _ in range(2):
        again = zip(names, first, gradients(real, model), strict=True)
        assert [name for name, a, b in again if not same(a, b)] == []
