"""What only one or two families have: a second package, a cache, a rounding point of their own."""

import diffusers
import pytest
import torch
from diffusers.models.attention_dispatch import attention_backend
from diffusers.models.transformers.transformer_qwenimage21 import QwenImage21KVCache
from patched import patch, same
from test_family_training import count_attentions
from tiny_families import FIRST, Tiny, counted

import samebits

pytestmark = [
    pytest.mark.usefixtures("without_grad"),
    pytest.mark.filterwarnings("ignore:`FluxPosEmbed` is deprecated", "ignore:Mismatch dtype"),
]


@pytest.mark.parametrize(("name", "counts"), [("chroma", (6, 5, 4, 1)), ("wan-vace", (12, 8, 16))])
def test_two_packages_serve_a_model_whole_and_make_it_repeatable(tiny_of, name, counts):
    tiny = tiny_of(name)
    model = tiny.model()
    expected, attentions = count_attentions(lambda: tiny.run(model))
    report = patch(model, repeatable=True)
    output, ran = tiny.fusions(model)
    assert (same(output, expected), ran) == (True, counted(*counts))
    assert (report.left, report.unfused, len(report.attention)) == ({}, {}, attentions)


def test_repeatable_is_refused_where_no_package_has_the_attention():
    sizes = {"dim": 128, "n_heads": 1, "n_kv_heads": 1, "n_refiner_layers": 0}
    controlnet = diffusers.ZImageControlNetModel([0], control_in_dim=16, **sizes)
    with pytest.raises(samebits.SamebitsError, match="no attention module to replace"):
        patch(controlnet, repeatable=True)


@pytest.mark.slow
def test_a_package_that_fails_as_a_whole_leaves_the_other_its_layers(tiny_of, monkeypatch):
    tiny = tiny_of("wan-vace")
    model = tiny.model()
    kind = type(model.vace_blocks[0])
    stock = kind.forward
    monkeypatch.setattr(kind, "forward", lambda *given: stock(*given))
    report = samebits.patch(model)
    assert (list(report.left), "blocks.0" in report.swapped) == (
        ["vace_blocks.0", "vace_blocks.1"],
        True,
    )
    assert same(tiny.run(model), tiny.run(tiny.model()))


def test_two_packages_count_each_step_once(tiny_of):
    tiny = tiny_of("wan-vace")
    model, first = tiny.model(), tiny.fixed["timestep"]
    report = patch(model, attention="int8", exact_steps=2)
    for step, kind in enumerate(["exact", "exact", "int8"]):
        tiny.run(model, timestep=first - step)
        assert report.last_call == {"": f"{kind} attention; step {step}"}


def test_int8_refuses_chromas_mask(tiny_of):
    tiny = tiny_of("chroma")
    model = tiny.model()
    patch(model, attention="int8")
    assert tiny.run(model, attention_mask=None).isfinite().all()
    with pytest.raises(RuntimeError, match="a mask that is not of the keys alone"):
        tiny.run(model)


def test_sd3_calls_the_hook_of_a_norm_with_two_modulations_once(tiny_of):
    tiny, calls = tiny_of("sd3"), []
    model = tiny.patched()
    model.get_submodule(f"{FIRST}.norm1.norm").register_forward_hook(lambda *_: calls.append(1))
    assert (same(tiny.run(model), tiny.run(tiny.model())), calls) == (True, [1])


def test_sd3_still_runs_its_feed_forwards_in_chunks(tiny_of):
    tiny, batches = tiny_of("sd3"), []
    stock, model = tiny.model(), tiny.patched()
    for each in (stock, model):
        each.enable_forward_chunking(1)
    model.get_submodule(f"{FIRST}.ff").register_forward_hook(lambda *c: batches.append(len(c[2])))
    assert (same(tiny.run(model), tiny.run(stock)), batches) == (True, [1, 1])


def test_sd3_refuses_int8(tiny_of):
    with pytest.raises(samebits.SamebitsError, match="sd3 does not offer"):
        patch(tiny_of("sd3").model(), attention="int8")


def test_krea2_rotates_by_tables_whose_pairs_differ(tiny_of):
    def unpaired(module, inputs, tables):
        return tuple(each * torch.linspace(0.5, 1, 128, device=each.device) for each in tables)

    tiny = tiny_of("krea2")
    stock, model = tiny.model(), tiny.patched()
    for each in (stock, model):
        each.rotary_emb.register_forward_hook(unpaired)
    output, ran = tiny.fusions(model)
    assert (same(output, tiny.run(stock)), ran) == (True, tiny.every_fusion)


@pytest.mark.parametrize(("name", "op"), [("krea2", "norm_modulate"), ("flux3", "norm_rotary")])
def test_float32_norms_that_were_cast_run_as_stock_and_are_named(tiny_of, name, op):
    tiny = tiny_of(name)
    model = torch.nn.Module.to(tiny.model(), torch.bfloat16)
    expected = tiny.run(model)
    report = tiny.patch(model)
    output, ran = tiny.fusions(model)
    assert (same(output, expected), op in ran) == (True, False)
    assert "its weight is" in report.unfused[f"{tiny.family.attention}.norm_q"]


@pytest.mark.parametrize("has_image", [False, True])
def test_hunyuan_orders_its_conditioning_as_stock_does_under_any_masks(tiny_of, has_image):
    tiny, generator = tiny_of("hunyuan-video15"), torch.Generator().manual_seed(0)
    changed = {"image_embeds": tiny.fixed["image_embeds"] + has_image}
    for name in ("encoder_attention_mask", "encoder_attention_mask_2"):
        mask = tiny.fixed[name]
        changed[name] = (torch.rand(mask.shape, generator=generator) < 0.6).to(mask)
    seen = []
    for model in (tiny.model(), tiny.patched()):
        model.transformer_blocks[0].register_forward_pre_hook(lambda _, given: seen.append(given))
        tiny.run(model, **changed)
    assert (same(seen[0][1], seen[1][1]), torch.equal(seen[0][3], seen[1][3])) == (True, True)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["hunyuan-video15", "ltx2"])
def test_a_video_models_forward_never_waits_for_the_gpu(kernel, name):
    tiny = Tiny(name, "bf16", "cuda", kernel(name).FAMILY)
    model = tiny.patched()
    tiny.run(model)
    torch.cuda.set_sync_debug_mode("error")
    try:
        output = tiny.run(model)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert same(output, tiny.run(tiny.model()))


def two_steps(tiny, model):
    """The outputs of a step that fills the cache and of one that reads it, and its content."""
    cache = QwenImage21KVCache(1)
    outputs = [
        tiny.run(model, kv_cache=cache, kv_cache_mode=each) for each in ("extract", "cached")
    ]
    return *outputs, *cache.get_layer(0).get()


def test_qwen_image21_fills_and_reads_its_cache_as_stock_does(tiny_of):
    tiny = tiny_of("qwen-image21")
    pairs = zip(two_steps(tiny, tiny.patched()), two_steps(tiny, tiny.model()), strict=True)
    assert [same(a, b) and a.stride() == b.stride() for a, b in pairs] == [True] * 4


def test_qwen_image21_approximates_only_the_targets_rows(tiny_of):
    tiny = tiny_of("qwen-image21")
    model = tiny.model()
    expected = tiny.run(model).view(2, -1, 64)
    patch(model, attention="int8")
    found = tiny.run(model).view(2, -1, 64)
    assert same(found[:, :-16], expected[:, :-16])
    assert not same(found[:, -16:], expected[:, -16:])


def test_qwen_image21_takes_the_default_backend_for_its_segments(tiny_of):
    tiny = tiny_of("qwen-image21", "fp32")
    stock, model = tiny.model(), tiny.patched()
    native = tiny.run(stock)
    with attention_backend("_native_math"):
        expected = tiny.run(stock)
        assert (same(tiny.run(model), expected), same(expected, native)) == (True, False)
        samebits.patch(model, family=tiny.layers, repeatable=True)
        with pytest.raises(RuntimeError, match="which is _native_math, and not native"):
            tiny.run(model)


def test_qwen_image21_names_the_norms_whose_float32_result_stock_rounds(tiny_of):
    tiny = tiny_of("qwen-image21", "fp32")
    model = tiny.model()
    report = tiny.patch(model)
    with torch.autocast(tiny.device.type, torch.bfloat16):
        assert same(tiny.run(model), tiny.run(tiny.model()))
        assert list(report.unfused) == [f"{FIRST}.attn.norm_q", f"{FIRST}.attn.norm_k"]


def test_qwen_image21_is_not_batch_invariant_with_a_cache(tiny_of):
    tiny = tiny_of("qwen-image21", "cached keys")
    model = tiny.model()
    samebits.patch(model, family=tiny.layers, batch_invariant=True)
    with pytest.raises(RuntimeError, match="whether kv_cache has a part for each sample"):
        tiny.run(model)
