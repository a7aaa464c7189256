"""Whole tiny pipelines, from embeddings to pixels, with guidance."""

import diffusers
import pytest
import torch
from patched import patch, same
from tiny_families import fusions

import samebits

NO_TEXT = {"tokenizer": None, "text_encoder": None}
IMAGE_VAE = {
    "block_out_channels": (4,),
    "down_block_types": ("DownEncoderBlock2D",),
    "up_block_types": ("UpDecoderBlock2D",),
    "layers_per_block": 1,
    "norm_num_groups": 2,
}
FLUX_VAE = IMAGE_VAE | {"latent_channels": 16, "shift_factor": 0.1}
VIDEO_VAE = {"base_dim": 4, "dim_mult": [1, 1, 1, 1], "num_res_blocks": 1}


def flow():
    return diffusers.FlowMatchEulerDiscreteScheduler()


def prompts(normal):
    return {"prompt_embeds": normal(1, 7, 16), "negative_prompt_embeds": normal(1, 7, 16)}


def wan(tiny, normal):
    """2.2, whose second expert takes the last step."""
    second = tiny.model()
    second.proj_out.weight.neg_()
    pipeline = diffusers.WanPipeline(
        **NO_TEXT,
        vae=diffusers.AutoencoderKLWan(**VIDEO_VAE),
        scheduler=flow(),
        transformer=tiny.model(),
        transformer_2=second,
        boundary_ratio=0.5,
    )
    return pipeline, prompts(normal) | {"num_frames": 5}, 4


def flux(tiny, normal):
    vae = diffusers.AutoencoderKL(**FLUX_VAE).bfloat16()
    pipeline = diffusers.FluxPipeline(
        flow(), vae, **NO_TEXT, text_encoder_2=None, tokenizer_2=None, transformer=tiny.model()
    )
    pooled = {f"{sign}pooled_prompt_embeds": normal(1, 768) for sign in ("", "negative_")}
    return pipeline, prompts(normal) | pooled | {"true_cfg_scale": 2.0}, 4


def flux2(tiny, normal):
    vae = diffusers.AutoencoderKLFlux2(**IMAGE_VAE).bfloat16()
    pipeline = diffusers.Flux2Pipeline(flow(), vae, **NO_TEXT, transformer=tiny.model())
    return pipeline, {"prompt_embeds": normal(1, 7, 16)}, 2


def qwen_image(tiny, normal):
    vae = diffusers.AutoencoderKLQwenImage(**VIDEO_VAE).bfloat16()
    pipeline = diffusers.QwenImagePipeline(flow(), vae, **NO_TEXT, transformer=tiny.model())
    mask = torch.arange(7, device=tiny.device)[None] < 5
    masks = {"prompt_embeds_mask": mask, "negative_prompt_embeds_mask": mask}
    return pipeline, prompts(normal) | masks, 4


def z_image(tiny, normal):
    """Its guidance is one batch, here of prompts that are padded to different lengths."""
    vae = diffusers.AutoencoderKL(**FLUX_VAE).bfloat16()
    pipeline = diffusers.ZImagePipeline(flow(), vae, **NO_TEXT, transformer=tiny.model())
    inputs = {"prompt_embeds": [normal(40, 16)], "negative_prompt_embeds": [normal(3, 16)]}
    return pipeline, inputs, 2


PIPELINES = {"wan": wan, "flux": flux, "flux2": flux2, "qwen-image": qwen_image, "z-image": z_image}


def patched_components(pipeline):
    models = {n: c for n, c in pipeline.components.items() if isinstance(c, torch.nn.Module)}
    return {n for n, c in models.items() if any("forward" in vars(m) for m in c.modules())}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_keeps_its_pixels(tiny_of, name):
    tiny = tiny_of(name)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        pipeline, inputs, forwards = PIPELINES[name](
            tiny, lambda *shape: torch.randn(shape).to(tiny.device, torch.bfloat16)
        )
    pipeline.to(tiny.device).set_progress_bar_config(disable=True)
    transformers, called = {n for n in pipeline.components if "transformer" in n}, set()
    for each in transformers:
        getattr(pipeline, each).register_forward_hook(lambda *_, each=each: called.add(each))

    def pixels():
        options = {"height": 16, "width": 16, "num_inference_steps": 2, "output_type": "pt"}
        return pipeline(**inputs, **options, generator=torch.Generator().manual_seed(0))[0]

    expected = pixels()
    assert expected.std() > 0.01
    report = patch(pipeline)
    output, ran = fusions(pixels)
    assert same(output, expected)
    assert ran == {op: count * forwards for op, count in tiny.every_fusion.items()}
    assert (patched_components(pipeline), called, report.unfused) == (
        transformers | {"vae"},
        transformers,
        {},
    )
    samebits.unpatch(pipeline)
    assert patched_components(pipeline) == set()
