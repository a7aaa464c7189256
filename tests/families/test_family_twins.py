"""A class with a served one's code gets its layer and its guards. One with other code gets none."""

import importlib
import inspect
import sys
from functools import partial

import diffusers
import pytest
import torch
from diffusers.models import normalization
from diffusers.models.transformers import transformer_ltx2, transformer_wan
from patched import count_ops, patch, same
from test_family_relatives import FLUX, ONE_HEAD, WAN, flux_image, normal, prepared, run, video
from tiny_families import OPS, counted, fusions

import samebits
from samebits.stock.twins import shared_code

BLOCK, ATTENTION, NORM = "blocks.0", "blocks.0.attn1", "blocks.0.norm1"
WHOLE = counted(3, 2, 4)


def wan_animate():
    motion = {"motion_encoder_channel_sizes": {"4": 8, "8": 8}, "motion_encoder_size": 8}
    motion |= {"motion_style_dim": 8, "motion_dim": 4, "motion_encoder_dim": 8}
    face = {"face_encoder_hidden_dim": 8, "inject_face_latents_blocks": 1}
    model = diffusers.WanAnimateTransformer3DModel(**WAN, **motion, **face, image_dim=None)
    given = {"hidden_states": normal(2, 36, 2, 4, 4), "pose_hidden_states": normal(2, 16, 1, 4, 4)}
    return model, video() | given | {"face_pixel_values": normal(2, 3, 4, 8, 8)}


def chrono_edit():
    return diffusers.ChronoEditTransformer3DModel(**WAN), video()


def h3_image():
    sizes = {"hidden_size": 128, "ffn_dim": 32, "time_embed_hidden_dim": 16, "time_embed_dim": 16}
    model = diffusers.MiniMaxH3ImageTransformer2DModel(**ONE_HEAD, **sizes, text_dim=16)
    place = torch.arange(9)
    return model, {
        "hidden_states": normal(1, 6, 96),
        "encoder_hidden_states": normal(1, 3, 16),
        "timestep": torch.tensor([0.3, 0.6]),
        "timestep_indices": place % 2,
        "token_tags": (place < 3).long(),
        "position_ids": 8 * torch.rand(9, 3),
        "image_indices": place[3:],
        "text_indices": place[:3],
        "pdd_step_index": 0,
    }


def longcat():
    return diffusers.LongCatImageTransformer2DModel(**FLUX), flux_image()


def ovis():
    return diffusers.OvisImageTransformer2DModel(**FLUX), flux_image()


def fibo():
    model = diffusers.BriaFiboTransformer2DModel(**FLUX, text_encoder_dim=8)
    return model, flux_image() | {"text_encoder_layers": [normal(2, 5, 8)] * 3}


def hunyuan_video():
    depths = {"num_single_layers": 1, "num_refiner_layers": 1}
    model = diffusers.HunyuanVideoTransformer3DModel(**ONE_HEAD, **depths, text_embed_dim=16)
    given = {"pooled_projections": normal(2, 768), "guidance": normal(2)}
    return model, video() | given | {"encoder_attention_mask": torch.ones(2, 5, dtype=torch.bool)}


def z_image_controlnet():
    sizes = {"dim": 128, "n_heads": 1, "n_kv_heads": 1, "n_refiner_layers": 1}
    base = diffusers.ZImageTransformer2DModel(**sizes, n_layers=1, cap_feat_dim=16)
    model = diffusers.ZImageControlNetModel([0], [0], control_in_dim=16, **sizes)
    inputs = {name: [normal(16, 1, 4, 4)] for name in ("x", "control_context")}
    inputs |= {"t": torch.tensor([0.3]), "cap_feats": [normal(5, 16)]}
    return model.from_transformer(model, base), inputs


@pytest.mark.parametrize(
    ("make", "package", "twins"),
    [
        (wan_animate, "wan", [BLOCK, ATTENTION]),
        (chrono_edit, "wan", [BLOCK, ATTENTION]),
        (h3_image, "minimax-h3", ["transformer_blocks.0", "transformer_blocks.0.attn", "norm_out"]),
        (longcat, "flux", ["transformer_blocks.0", "single_transformer_blocks.0"]),
        (ovis, "flux", ["transformer_blocks.0"]),
        (fibo, "flux", ["transformer_blocks.0"]),
        (hunyuan_video, "hunyuan-video15", ["transformer_blocks.0"]),
        (z_image_controlnet, "z-image", ["control_noise_refiner.0", "control_layers.0.attention"]),
    ],
)
def test_diffusers_own_twins_run_fused_with_their_bytes(kernel, make, package, twins):
    model, inputs = prepared(make)
    expected = run(model, inputs)
    report = samebits.patch(model, family=kernel(package).FAMILY)
    output, ran = count_ops(partial(run, model, inputs), OPS)
    assert same(output, expected)
    assert ran["norm_modulate"] > 1
    assert [name for name in twins if name not in report.swapped] == []
    assert [name for name in report.unfused if name.removesuffix(".processor") in twins] == []


def test_the_twin_of_a_refiner_is_left_as_the_refiner_is(kernel):
    model, _ = prepared(h3_image)
    report = samebits.patch(model, family=kernel("minimax-h3").FAMILY)
    assert "no rotary embedding" in report.left["token_refiner.refiner_blocks.0.attn"]


def test_h3s_image_model_gives_each_sample_its_bytes_alone():
    model, first = prepared(h3_image)
    second = first | {"hidden_states": -first["hidden_states"]}
    alone = torch.cat([run(model, each) for each in (first, second)])
    patch(model, batch_invariant=True)
    names = "hidden_states", "encoder_hidden_states"
    assert same(run(model, first | {n: torch.cat([first[n], second[n]]) for n in names}), alone)


def test_animates_face_adapter_has_a_package_of_its_own():
    model, inputs = prepared(wan_animate)
    model.to(torch.bfloat16)
    inputs = {name: x.to(torch.bfloat16) for name, x in inputs.items()}
    expected = run(model, inputs)
    report = patch(model, repeatable=True)
    assert {BLOCK, ATTENTION, "face_adapter.0"} <= report.swapped.keys()
    assert same(run(model, inputs), expected)


def test_an_attention_with_no_layer_cannot_be_repeatable(kernel):
    model, _ = prepared(wan_animate)
    with pytest.raises(samebits.SamebitsError, match=r"face_adapter\.0 cannot be repeatable"):
        samebits.patch(model, family=kernel("wan").FAMILY, repeatable=True)


@pytest.fixture
def copy_of(tmp_path, monkeypatch):
    """Imports one of diffusers' files as a user's own, with each key of `edits` replaced."""
    monkeypatch.syspath_prepend(tmp_path)

    def load(module, edits=(), more=""):
        text = inspect.getsource(module).replace("from ...", "from diffusers.")
        text = text.replace("from ..", "from diffusers.models.") + more
        for old, new in dict(edits).items():
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "copied.py").write_text(text)
        return importlib.import_module("copied")

    yield load
    sys.modules.pop("copied", None)


def tiny(module):
    return prepared(lambda: (module.WanTransformer3DModel(**WAN), video()))


def test_a_twin_is_found_whatever_its_classes_helpers_and_variables_are_called(copy_of):
    names = ["WanTransformerBlock", "WanAttention", "WanAttnProcessor", "_get_qkv", "gate_msa"]
    model, inputs = tiny(copy_of(transformer_wan, {name: f"My{name}" for name in names}))
    expected = run(model, inputs)
    report = samebits.patch(model)
    output, ran = fusions(partial(run, model, inputs))
    assert (same(output, expected), ran) == (True, WHOLE)
    assert (report.swapped[BLOCK], report.unserved) == ("WanTransformerBlock", {})
    assert set(patch(model, repeatable=True).attention) == {ATTENTION, "blocks.0.attn2"}
    samebits.unpatch(model)
    assert fusions(partial(run, model, inputs))[1] == {}


@pytest.mark.parametrize(
    ("old", "new", "refused"),
    [
        ("(1 + c_scale_msa)", "(1 - c_scale_msa)", BLOCK),
        ("(1 + c_scale_msa)", "(1.5 + c_scale_msa)", BLOCK),
        ("attn_output * gate_msa", "attn_output * c_gate_msa", BLOCK),
        ("self.norm3(hidden_states", "self.norm1(hidden_states", BLOCK),
        ("torch.randn(1, 6, dim)", "torch.randn(6, dim)", BLOCK),
        ("x1 * cos - x2 * sin", "x1 * cos + x2 * sin", ATTENTION),
        ("key = attn.to_k(", "key = -attn.to_k(", ATTENTION),
        ("attn_mask=attention_mask,\n            dropout_p", "attn_mask=None,\n scale", ATTENTION),
        ("is_causal=False", "enable_gqa=False", ATTENTION),
        (
            "\nlogger =",
            "\ndispatch_attention_fn = lambda q, k, v, **_: q\nlogger =",
            ATTENTION,
        ),
    ],
)
def test_one_change_to_the_code_costs_a_twin_its_layer(copy_of, kernel, old, new, refused):
    model, inputs = tiny(copy_of(transformer_wan, {old: new}))
    expected = run(model, inputs)
    report = samebits.patch(model, family=kernel("wan").FAMILY)
    assert {BLOCK, ATTENTION} - set(report.swapped) == {refused}
    assert refused in report.unserved
    assert same(run(model, inputs), expected)


def test_a_model_with_the_names_but_not_the_code_has_no_package(copy_of):
    edits = {"(1 + c_scale_msa)": "(1 - c_scale_msa)", "x1 * cos - x2": "x1 * cos + x2"}
    with pytest.raises(samebits.SamebitsError, match="there is no model package"):
        patch(tiny(copy_of(transformer_wan, edits))[0])


@pytest.mark.parametrize(("eps", "norms"), [("self.eps", 3), ("self.eps * 1000", 0)])
def test_a_skipped_part_must_be_a_twin_too(copy_of, kernel, eps, norms):
    own = inspect.getsource(normalization.FP32LayerNorm).replace("self.eps", eps)
    model, inputs = tiny(copy_of(transformer_wan, more=f"\n\n{own}"))
    expected = run(model, inputs)
    report = samebits.patch(model, family=kernel("wan").FAMILY)
    output, ran = fusions(partial(run, model, inputs))
    assert (same(output, expected), ran.get("norm_modulate", 0)) == (True, norms)
    assert report.unfused.get(NORM) == (None if norms else "it is not a plain FP32LayerNorm")


def negated(function):
    def call(*given, **more):
        out = function(*given, **more)
        return -out if isinstance(out, torch.Tensor) else [-each for each in out]

    return call


@pytest.mark.parametrize(
    "name",
    [
        "WanTransformerBlock.forward",
        "WanAttention.forward",
        "WanAttnProcessor.__call__",
        "FP32LayerNorm.forward",
        "_get_qkv_projections",
        "dispatch_attention_fn",
    ],
)
def test_a_twins_function_that_is_replaced_later_runs(copy_of, kernel, monkeypatch, name):
    copied = copy_of(transformer_wan, more=f"\n\n{inspect.getsource(normalization.FP32LayerNorm)}")
    (model, inputs), (stock, _) = tiny(copied), tiny(copied)
    before = run(stock, inputs)
    samebits.patch(model, family=kernel("wan").FAMILY)
    monkeypatch.setattr(f"copied.{name}", negated(eval(name, vars(copied))))
    expected = run(stock, inputs)
    assert (same(run(model, inputs), expected), same(expected, before)) == (True, False)


def test_hooks_processors_and_subclasses_keep_running_in_a_twin(copy_of, kernel):
    copied = copy_of(transformer_wan)
    (model, inputs), (stock, _) = tiny(copied), tiny(copied)
    report = samebits.patch(model, family=kernel("wan").FAMILY)
    processor, block = copied.WanAttnProcessor, copied.WanTransformerBlock
    changes = {
        NORM: lambda m: m.blocks[0].norm1.register_forward_hook(lambda _, given, out: out / 2),
        f"{ATTENTION}.processor": lambda m: m.blocks[0].attn1.set_processor(
            type("Own", (processor,), {"__call__": negated(processor.__call__)})()
        ),
        BLOCK: lambda m: setattr(
            m.blocks[0], "__class__", type("Own", (block,), {"forward": negated(block.forward)})
        ),
    }
    for name, change in changes.items():
        before = run(stock, inputs)
        change(model), change(stock)
        expected = run(stock, inputs)
        assert (same(run(model, inputs), expected), same(expected, before)) == (True, False)
        assert name in report.unfused


@pytest.mark.parametrize(("name", "is_served"), [("LTX2Perturbed", True), ("Renamed", False)])
def test_a_processor_that_a_layer_knows_by_name_must_keep_it(copy_of, tiny_of, name, is_served):
    copied, ltx2 = copy_of(transformer_ltx2, {"LTX2Perturbed": name}), tiny_of("ltx2", "perturbed")
    model = ltx2.model()
    expected, attention = ltx2.run(model), model.transformer_blocks[0].attn1
    attention.set_processor(getattr(copied, f"{name}AttnProcessor")())
    report = ltx2.patch(model)
    assert ("transformer_blocks.0.attn1.processor" not in report.unfused) == is_served
    assert same(ltx2.run(model), expected)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("LIMIT = 0.0", "LIMIT = -0.0"),
        ("scale=2", "scale=2.0"),
        ("x, scale", "x, *, scale"),
        ("return x + 1", "return x + 2"),
        ("factor = 3", "factor = 4"),
        ("decorated(1)", "decorated(2)"),
        ("(torch.nn.Module)", "(torch.nn.Identity)"),
        ("self.size = 1", "self.size = 2"),
    ],
)
def test_all_that_a_forward_reaches_counts(tmp_path, monkeypatch, old, new):
    source = """import torch
LIMIT = 0.0
def decorated(by):
    return lambda function: lambda *given: function(*given) * by
class Block(torch.nn.Module):
    factor = 3
    def __init__(self):
        self.size = 1
    @staticmethod
    def helper(x):
        return x + 1
    @decorated(1)
    def forward(self, x, scale=2):
        return self.helper(x).clamp(LIMIT) * scale * self.factor
"""
    classes = []
    for name, text in {"one": source, "other": source.replace(old, new)}.items():
        (tmp_path / f"{name}.py").write_text(text)
        spec = importlib.util.spec_from_file_location(name, tmp_path / f"{name}.py")
        monkeypatch.setitem(sys.modules, name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[name])
        classes.append(sys.modules[name].Block)
    assert (shared_code(tuple(classes)) is not None) == (old == new)
