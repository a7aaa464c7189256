"""Other models of diffusers' that are made of a family's classes, and so are patched too."""

from functools import partial

import diffusers
import pytest
import torch
from diffusers.models.condition_embedders.condition_embedder_ltx2 import LTX2TextConnectors
from patched import patch, same
from tiny_families import counted, fusions
from torch.utils._pytree import tree_leaves

normal = partial(torch.randn, dtype=torch.bfloat16)
ONE_HEAD = {"num_layers": 1, "num_attention_heads": 1}
WAN = ONE_HEAD | {"ffn_dim": 32, "text_dim": 16}
FLUX = ONE_HEAD | {"num_single_layers": 2, "joint_attention_dim": 16}


def video():
    values = {"hidden_states": normal(2, 16, 2, 4, 4), "encoder_hidden_states": normal(2, 5, 16)}
    return values | {"timestep": torch.tensor([700, 600])}


def image():
    values = {"hidden_states": normal(2, 16, 64), "encoder_hidden_states": normal(2, 5, 16)}
    return values | {"timestep": torch.tensor([0.7, 0.6])}


def flux_image():
    ids = torch.cartesian_prod(*map(torch.arange, (1, 4, 4)))
    return image() | {"img_ids": ids, "txt_ids": torch.zeros_like(ids[:5])}


def wan_vace():
    model = diffusers.WanVACETransformer3DModel(**WAN, vace_layers=[0])
    return model, video() | {"control_hidden_states": normal(2, 96, 2, 4, 4)}, (3, 2, 8)


def wan_without_a_cross_attention_norm():
    return diffusers.WanTransformer3DModel(**WAN, cross_attn_norm=False), video(), (2, 2, 4)


def flux_controlnet():
    inputs = {"controlnet_cond": normal(2, 16, 64), "pooled_projections": normal(2, 768)}
    return diffusers.FluxControlNetModel(**FLUX), flux_image() | inputs, (6, 6, 6, 2)


def chroma():
    model = diffusers.ChromaTransformer2DModel(**FLUX, approximator_hidden_dim=16)
    mask = (torch.arange(21) != 4).expand(2, -1).bfloat16()
    return model, flux_image() | {"attention_mask": mask}, (0, 0, 6)


def qwen_controlnet():
    inputs = {"controlnet_cond": normal(2, 16, 64), "img_shapes": [[(1, 4, 4)]] * 2}
    model = diffusers.QwenImageControlNetModel(**ONE_HEAD, joint_attention_dim=16)
    return model, image() | inputs, (4, 4, 2)


@pytest.mark.filterwarnings("ignore:`FluxPosEmbed` is deprecated")
@pytest.mark.parametrize(
    "make",
    [
        wan_vace,
        wan_without_a_cross_attention_norm,
        flux_controlnet,
        chroma,
        qwen_controlnet,
    ],
)
def test_it_keeps_its_bytes(make):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model, inputs, counts = make()
        for weight in model.eval().requires_grad_(False).parameters():
            # A ControlNet's last layers start as zeros, and norms as ones.
            weight.data = (weight + 0.05 * torch.randn_like(weight)).bfloat16()

    def run():
        return torch.cat([out.flatten().float() for out in tree_leaves(model(**inputs))])

    expected = run()
    patch(model)
    output, ran = fusions(run)
    assert (same(output, expected), ran) == (True, counted(*counts))


class WithConnectors(diffusers.DiffusionPipeline):
    def __init__(self, connectors, transformer):
        self.register_modules(connectors=connectors, transformer=transformer)


def test_the_text_connectors_of_ltx2_get_none_of_the_denoisers_options(tiny_of):
    sizes = {"num_attention_heads": 1, "num_layers": 1}
    config = {f"{s}_connector_{k}": v for s in ("video", "audio") for k, v in sizes.items()}
    connectors = LTX2TextConnectors(caption_channels=128, text_proj_in_factor=2, **config)
    report = patch(WithConnectors(connectors, tiny_of("ltx2").model()), batch_invariant=True)
    assert {name.partition(".")[0] for name in report.swapped} == {"transformer"}


def test_the_report_names_a_head_size_that_the_op_does_not_take():
    model = diffusers.WanTransformer3DModel(**WAN, attention_head_dim=24)
    assert patch(model).unfused["blocks.0.attn1.norm_q"] == "its head size is 24"
