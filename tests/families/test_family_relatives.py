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


def prepared(make):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model, *others = make()
        for weight in model.eval().requires_grad_(False).parameters():
            # A ControlNet's last layers start as zeros, and norms as ones.
            weight.data = (weight + 0.05 * torch.randn_like(weight)).bfloat16()
    return model, *others


@torch.no_grad()
def run(model, inputs):
    return torch.cat([out.flatten().float() for out in tree_leaves(model(**inputs))])


def sd3_controlnet():
    sizes = {"joint_attention_dim": 16, "caption_projection_dim": 64, "pooled_projection_dim": 8}
    given = {name: normal(2, 16, 4, 4) for name in ("hidden_states", "controlnet_cond")}
    model = diffusers.SD3ControlNetModel(**ONE_HEAD, **sizes)
    return model, image() | given | {"pooled_projections": normal(2, 8)}, ()


def sd_controlnet():
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "block_out_channels": (32,)}
    sizes = {"cross_attention_dim": 16, "conditioning_embedding_out_channels": (8,)}
    given = {"sample": normal(2, 4, 4, 4), "controlnet_cond": normal(2, 3, 4, 4)}
    given |= {"timestep": torch.tensor([7, 6]), "encoder_hidden_states": normal(2, 5, 16)}
    return diffusers.ControlNetModel(**blocks, **sizes), given, ()


@pytest.mark.filterwarnings("ignore:`FluxPosEmbed` is deprecated")
@pytest.mark.parametrize("make", [flux_controlnet, qwen_controlnet, sd3_controlnet, sd_controlnet])
@pytest.mark.usefixtures("without_grad")
def test_a_controlnet_gives_each_sample_its_residuals_alone(make):
    model, inputs, _ = prepared(make)
    samples = [
        {name: x if name.endswith("_ids") else x[i : i + 1] for name, x in inputs.items()}
        for i in (0, 1)
    ]
    alone = [tree_leaves(model(**each)) for each in samples]
    patch(model, batch_invariant=True)
    pairs = zip(tree_leaves(model(**inputs)), *alone, strict=True)
    assert all(same(both, torch.cat(each)) for both, *each in pairs)


@pytest.mark.filterwarnings("ignore:`FluxPosEmbed` is deprecated")
@pytest.mark.parametrize(
    ("make", "package"),
    [
        (wan_vace, "wan"),
        (wan_without_a_cross_attention_norm, "wan"),
        (flux_controlnet, "flux"),
        (chroma, "flux"),
        (qwen_controlnet, "qwen-image"),
    ],
)
def test_it_keeps_its_bytes(kernel, make, package):
    model, inputs, counts = prepared(make)
    expected = run(model, inputs)
    patch(model, family=kernel(package).FAMILY)
    output, ran = fusions(partial(run, model, inputs))
    assert (same(output, expected), ran) == (True, counted(*counts))


@pytest.mark.filterwarnings("ignore:`FluxPosEmbed` is deprecated")
@pytest.mark.parametrize(
    ("make", "package", "line"),
    [
        (wan_vace, "wan", "vace_blocks.* (1): WanVACETransformerBlock"),
        (chroma, "flux", "transformer_blocks.* (1): ChromaTransformerBlock"),
        (chroma, "flux", "single_transformer_blocks.* (2): ChromaSingleTransformerBlock"),
    ],
)
def test_the_report_names_the_blocks_that_have_no_layer(kernel, make, package, line):
    report = patch(make()[0], family=kernel(package).FAMILY)
    assert f"  {line}" in str(report).partition("No package has a layer for it:")[2].splitlines()


def test_a_lora_and_a_compiled_block_do_not_pass_for_blocks_without_a_layer(tiny_of):
    peft, wan = pytest.importorskip("peft"), tiny_of("wan")
    model = wan.model()
    model.add_adapter(peft.LoraConfig(target_modules=["to_out.0", "net.2"]))
    model.blocks[0] = torch.compile(model.blocks[0], backend="eager")
    assert wan.patch(model).unserved == {}


def test_the_blocks_inside_a_stage_are_named_and_not_the_stage(tiny_of):
    wan = tiny_of("wan")
    model = wan.model()
    block = torch.nn.TransformerEncoderLayer(8, 1, 8)
    model.stages = torch.nn.ModuleList([torch.nn.TransformerEncoder(block, 2, block.norm1, False)])
    assert list(wan.patch(model).unserved) == ["stages.0.layers.0", "stages.0.layers.1"]


class WithEncoder(diffusers.DiffusionPipeline):
    def __init__(self, text_encoder, transformer, transformer_2):
        self.register_modules(
            text_encoder=text_encoder, transformer=transformer, transformer_2=transformer_2
        )


def test_a_component_with_no_package_is_named_once(tiny_of):
    block, model = torch.nn.TransformerEncoderLayer(8, 1, 8), tiny_of("wan").model()
    report = patch(WithEncoder(torch.nn.TransformerEncoder(block, 2, None, False), model, model))
    assert report.unserved == {"text_encoder": "TransformerEncoder"}
    assert "  text_encoder (1): TransformerEncoder" in str(report).splitlines()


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
