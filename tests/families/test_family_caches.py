"""diffusers' caches and layer skipping, which hook the very modules that are patched."""

import pytest
import torch
from diffusers import hooks
from patched import same
from tiny_families import IN_FULL, fusions

STEPS = 4


def cache(config, **options):
    return lambda model, _: model.enable_cache(config(**options))


def skipping(**options):
    def enable(model, family):
        blocks = family.attention.partition(".")[0]
        hooks.apply_layer_skip(model, hooks.LayerSkipConfig([0], blocks, **options))

    return enable


def timed_cache(config, **options):
    """Its first two steps are out of the range of timesteps in which it may skip."""

    def enable(model, _):
        done = []
        model.register_forward_hook(lambda *_: done.append(None))
        now = {"current_timestep_callback": lambda: 900 if len(done) < 2 else 500}
        model.enable_cache(config(spatial_attention_block_skip_range=2, **now, **options))

    return enable


SHORTCUTS = {
    "first block": cache(hooks.FirstBlockCacheConfig, threshold=10.0),
    "PAB": timed_cache(hooks.PyramidAttentionBroadcastConfig),
    "FasterCache": timed_cache(hooks.FasterCacheConfig, is_guidance_distilled=True),
    "TaylorSeer": cache(
        hooks.TaylorSeerCacheConfig,
        disable_cache_before_step=1,
        cache_identifiers=[r".*\.attn1?", r".*\.attention"],
    ),
    "a skipped block": skipping(),
    "skipped scores": skipping(skip_attention=False, skip_attention_scores=True, skip_ff=False),
}
CROSS = [
    *((name, each) for name in IN_FULL for each in SHORTCUTS if each != "skipped scores"),
    ("qwen-image", "skipped scores"),  # diffusers cannot do that in Wan or Flux.
]


def denoise(tiny, model):
    outputs = []
    for step in range(STEPS):
        values = {name: value * (1 + step / 8) for name, value in tiny.values.items()}
        with torch.no_grad(), model.cache_context("cond"):
            outputs.append(tiny.run(model, **values))
    return torch.cat(outputs)


@pytest.mark.parametrize(("name", "which"), CROSS)
def test_a_shortcut_is_taken_with_the_bytes_of_stock(tiny_of, name, which):
    tiny = tiny_of(name)
    stock, model = tiny.model(), tiny.model()
    SHORTCUTS[which](stock, tiny.family)
    steps = [tiny.patch, lambda model: SHORTCUTS[which](model, tiny.family)]
    for step in reversed(steps) if name == "wan" else steps:  # So both orders are covered.
        step(model)
    output, ran = fusions(lambda: denoise(tiny, model))
    assert same(output, denoise(tiny, stock))
    assert ran.keys() == tiny.every_fusion.keys()
    assert ran["norm_rotary"] < STEPS * tiny.every_fusion["norm_rotary"]
