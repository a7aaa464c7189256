"""The linear op in every family: its launches, LoRAs inside them, and Linears that are called."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from patched import same
from tiny_families import EVERY_FAMILY, IN_FULL
from torch import nn
from user_features import gguf_weights, linears_in_blocks, lora, torchao_weights

import samebits

QUERIES = "transformer_blocks.0.attn.to_q"


@pytest.fixture
def launching(tiny_of, monkeypatch):
    """Makes a tiny model whose steps launch at any size, and a list that gets each product.

    Where the op's kernel does not serve a launch, the op's definition in torch's own ops does.
    """

    def make(name):
        tiny, products = tiny_of(name), []
        op = tiny.layers.required["linear"]

        def launch(given):
            if torch.is_grad_enabled():
                return None
            products.extend(given)
            return op.linears(given, even_if_slower=True)

        def linears(given):
            products.extend(given)
            return op.linears(given, even_if_slower=True)

        def why_not(x):
            is_recorded = x.requires_grad and torch.is_grad_enabled()
            return "it is wide, or recorded" if x.element_size() > 2 or is_recorded else None

        own = {"launch": launch, "linears": linears, "why_not": why_not}
        required = {**tiny.layers.required, "linear": SimpleNamespace(**vars(op) | own)}
        package = tiny.layers.layers[0].forward.__module__.partition(".")[0]
        for module in [each for n, each in sys.modules.items() if n.startswith(f"{package}.")]:
            if hasattr(module, "DEVICES"):
                monkeypatch.setattr(module, "DEVICES", ("cpu", "cuda"))
        tiny.layers = replace(tiny.layers, required=required)
        return tiny, products

    return make


def adapted(tiny, scales, dtype=None):
    """A stock and a patched model, with an adapter of each scale."""
    models = tiny.model(), tiny.patched()
    for model in models:
        targets, names = linears_in_blocks(model), list("abc"[: len(scales)])
        for seed, name in enumerate(names):
            lora(model, targets, name=name, seed=seed)
        for module in model.modules():
            if hasattr(module, "lora_A"):
                module.set_adapter(names)
                module.scaling.update(zip(names, scales, strict=True))
                module.lora_A.to(dtype), module.lora_B.to(dtype)
    return models


def weights_of(products):
    sides = (side for each in products for side in (each, each.times) if side)
    return {id(side.weight) for side in sides}


@pytest.mark.usefixtures("without_grad")
@pytest.mark.parametrize(
    "name", sorted({*EVERY_FAMILY, "stable-diffusion"} - {"z-image-controlnet"})
)
def test_each_family_launches_with_an_epilogue_and_keeps_its_bytes(launching, name):
    tiny, products = launching(name)
    assert same(tiny.run(tiny.patched()), tiny.run(tiny.model()))
    assert any(each.activation for each in products)


@pytest.mark.usefixtures("without_grad")
def test_a_flux_block_launches_all_but_its_modulations_and_gates_inside_them(launching):
    tiny, products = launching("flux")
    model = tiny.patched()
    assert "gate_residual" not in tiny.fusions(model)[1]
    names = [name for name in linears_in_blocks(model) if ".norm" not in name]
    assert weights_of(products) == {id(model.get_submodule(name).weight) for name in names}


@pytest.mark.usefixtures("without_grad")
@pytest.mark.parametrize(
    ("name", "scales"),
    [("flux", [0.7]), ("flux", [0.7, 1, 1.3]), ("flux2", [0.7, 1.3]), ("wan", [0.7])],
)
def test_loras_are_added_inside_the_launches(launching, name, scales):
    tiny, products = launching(name)
    stock, model = adapted(tiny, scales)
    assert same(tiny.run(model), tiny.run(stock))
    assert any(each.lora and each.activation for each in products)
    assert any(each.lora and each.residual is not None for each in products)


@pytest.mark.usefixtures("without_grad")
def test_float32_adapters_and_each_change_of_adapters_keep_pefts_bytes(launching):
    tiny, _ = launching("flux")
    models = adapted(tiny, [0.7, 1.3], torch.float32)
    changes = [
        lambda model: None,
        lambda model: model.set_adapters(["b"], [0.4]),
        lambda model: model.disable_adapters(),
        lambda model: (model.enable_adapters(), model.fuse_lora()),
        lambda model: model.disable_adapters(),
    ]
    for change in changes:
        stock, ours = [(change(model), tiny.run(model))[1] for model in models]
        assert same(ours, stock)


def hooked(model, **_):
    model.get_submodule(QUERIES).register_forward_hook(lambda _module, _in, out: 2 * out)


def wrapped(model, **_):
    module = model.get_submodule(QUERIES)
    module.forward = lambda x: 2 * nn.Linear.forward(module, x)


def subclassed(model, **_):
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model.get_submodule(QUERIES).__class__ = Doubling


def hooked_in_a_lora(model, **_):
    lora(model)
    model.get_submodule(f"{QUERIES}.lora_B.default").register_forward_hook(lambda *c: 2 * c[2])


@pytest.mark.usefixtures("without_grad")
@pytest.mark.parametrize(
    "own", [hooked, wrapped, subclassed, hooked_in_a_lora, gguf_weights, torchao_weights]
)
def test_a_linear_that_another_owns_is_called(launching, device, own):
    tiny, products = launching("flux")
    stock, model = tiny.model(), tiny.model()
    report = tiny.patch(model)
    assert report.called == {}
    own(stock, device=device), own(model, device=device)
    assert (same(tiny.run(model), tiny.run(stock)), QUERIES in report.called) == (True, True)
    assert id(model.get_submodule(QUERIES).weight) not in weights_of(products)


@pytest.mark.usefixtures("without_grad")
def test_a_replaced_forward_of_all_linears_is_called(launching, monkeypatch):
    tiny, products = launching("flux")
    model, forward = tiny.patched(), nn.Linear.forward
    monkeypatch.setattr(nn.Linear, "forward", lambda module, x: forward(module, x) * 1.01)
    assert (same(tiny.run(model), tiny.run(tiny.model())), products) == (True, [])


@pytest.mark.usefixtures("without_grad")
def test_placed_weights_are_lent_to_the_launches(launching, device):
    tiny, products = launching("flux")
    model = tiny.patched().to("cpu")
    size = sum(weight.nbytes for weight in model.parameters())
    samebits.place(model, max_memory=int(0.9 * size), device=device)
    assert same(tiny.run(model), tiny.run(tiny.model()))
    lent = weights_of(products) - set(map(id, model.parameters()))
    assert len(lent) > 4


@pytest.mark.usefixtures("without_cudnn")
@pytest.mark.parametrize(("name", "scales"), list(zip(IN_FULL, ([0.7], [0.7, 1.3]), strict=True)))
def test_a_checkpointed_lora_step_has_pefts_output_and_as_good_gradients(launching, name, scales):
    def step(model, **inputs):
        model.train().enable_gradient_checkpointing()
        out = tiny.run(model, **inputs)
        trained = [weight for n, weight in model.named_parameters() if ".lora_" in n]
        grads = torch.autograd.grad(out.float().square().sum(), trained, materialize_grads=True)
        return out.detach(), torch.cat([each.flatten() for each in grads]).float()

    tiny, products = launching(name)
    stock, model = adapted(tiny, scales)
    (out, grads), (expected, stocks) = step(model), step(stock)
    exact = step(nn.Module.float(stock), **tiny.inputs_in(torch.float32))[1]
    assert (same(out, expected), any(each.lora for each in products)) == (True, True)
    assert (grads - exact).norm() <= 1.2 * (stocks - exact).norm()
