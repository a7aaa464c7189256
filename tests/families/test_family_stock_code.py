"""Code that a user has put in the place of stock code runs, and the report says so."""

import importlib

import pytest
import torch
from patched import patch, same, skipped_functions
from tiny_families import EVERY_FAMILY
from torch import nn

MODELS, F = "diffusers.models", "torch.nn.functional"
HOME = f"{MODELS}.transformers.transformer_"


def doubled(function):
    def replacement(*arguments, **keywords):
        result = function(*arguments, **keywords)
        return [2 * each for each in result] if isinstance(result, tuple) else 2 * result

    return replacement


def replace(monkeypatch, module, path):
    *classes, name = path.split(".")
    owner = importlib.import_module(module)
    owner = getattr(owner, *classes) if classes else owner
    monkeypatch.setattr(owner, name, doubled(getattr(owner, name)))


@pytest.mark.parametrize(
    ("name", "module", "path", "op"),
    [
        ("wan", F, "layer_norm", "norm_modulate"),
        ("wan", F, "rms_norm", "norm_rotary"),
        ("wan", f"{MODELS}.normalization", "FP32LayerNorm.forward", "norm_modulate"),
        ("wan", f"{HOME}wan", "_get_qkv_projections", "norm_rotary"),
        ("flux", F, "layer_norm", "norm_modulate"),
        ("flux", "torch", "stack", "norm_rotary"),
        ("flux", "torch", "Tensor.__neg__", "norm_rotary"),
        ("flux", F, "gelu", "gated_activation"),
        ("flux", f"{HOME}flux", "apply_rotary_emb", "norm_rotary"),
        ("flux2", f"{HOME}flux2", "apply_rotary_emb", "norm_rotary"),
        ("flux2", f"{HOME}flux2", "Flux2SwiGLU.forward", "gated_activation"),
        ("qwen-image", f"{HOME}qwenimage", "apply_rotary_emb_qwen", "norm_rotary"),
        ("z-image", f"{MODELS}.normalization", "RMSNorm.forward", "norm_modulate"),
        ("z-image", F, "silu", "gated_activation"),
        ("ltx2", f"{HOME}ltx2", "apply_split_rotary_emb", "norm_rotary"),
        ("hunyuan-video15", f"{MODELS}.embeddings", "apply_rotary_emb", "norm_rotary"),
    ],
)
def test_a_function_that_is_replaced_after_the_patch_runs(
    tiny_of, monkeypatch, name, module, path, op
):
    tiny = tiny_of(name)
    model = tiny.model()
    report = tiny.patch(model)
    replace(monkeypatch, module, path)
    output, ran = tiny.fusions(model)
    assert same(output, tiny.run(tiny.model()))
    assert op not in ran
    assert report.unfused
    assert all(f"{path} has been replaced" in reason for reason in report.unfused.values())


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_the_layers_name_every_function_that_they_keep_from_running(tiny_of, name):
    tiny = tiny_of(name)
    skipped, unnamed = skipped_functions(tiny.model(), tiny.run, tiny.layers)
    assert (bool(skipped), unnamed) == (True, set())


def test_a_function_that_was_replaced_before_the_patch_runs(tiny_of, monkeypatch):
    tiny = tiny_of("flux")
    replace(monkeypatch, f"{HOME}flux", "apply_rotary_emb")
    model = tiny.model()
    report = patch(model)
    output, ran = tiny.fusions(model)
    assert (same(output, tiny.run(tiny.model())), ran) == (True, tiny.all_but(norm_rotary=8))
    assert "apply_rotary_emb has been replaced" in report.left["transformer_blocks.0.attn"]


@pytest.mark.parametrize("where", ["instance", "subclass"])
@pytest.mark.parametrize(
    ("name", "path", "method"),
    [
        ("qwen-image", "transformer_blocks.0", "_modulate"),
        ("ltx2", "transformer_blocks.0", "get_mod_params"),
        ("z-image", "layers.0.feed_forward", "_forward_silu_gating"),
    ],
)
def test_a_modules_own_helper_method_runs(tiny_of, name, path, method, where):
    tiny = tiny_of(name)
    model = tiny.model()
    module = model.get_submodule(path)
    own = doubled(getattr(module, method))
    if where == "instance":
        setattr(module, method, own)
    else:
        module.__class__ = type("Own", (type(module),), {method: staticmethod(own)})
    expected = tiny.run(model)
    report = tiny.patch(model)
    assert same(tiny.run(model), expected)
    assert report.unfused == {path: f"it has its own {method}"}


class GeGLU(nn.Module):
    def forward(self, x):
        gate, value = x.chunk(2, dim=-1)
        return torch.nn.functional.gelu(gate) * value


@pytest.mark.parametrize(
    ("name", "path", "activation", "part"),
    [
        ("flux", "single_transformer_blocks.0.act_mlp", nn.GELU, ".act_mlp"),
        ("flux2", "single_transformer_blocks.0.attn.mlp_act_fn", GeGLU, ".mlp_act_fn"),
        ("flux2", "transformer_blocks.0.ff.act_fn", GeGLU, ".act_fn"),
    ],
)
def test_another_activation_runs(tiny_of, name, path, activation, part):
    tiny = tiny_of(name)
    model = tiny.model()
    model.set_submodule(path, activation())
    expected = tiny.run(model)
    report = tiny.patch(model)
    assert same(tiny.run(model), expected)
    assert list(report.unfused) == [path.rpartition(".")[0] + part]
