"""Stable Diffusion's U-Net, which has convolutions, and so tests of its own."""

import copy

import diffusers
import pytest
import torch
from patched import calls_in, count_ops, offloading, patch, same, skipped_functions
from tiny_families import cases_of
from user_features import lora

from samebits.patching.binding import binding_of

NAME = "stable-diffusion"
RESNET = "down_blocks.0.resnets.0"

pytestmark = pytest.mark.usefixtures("without_grad")


def norms_in(model, kind):
    return sum(type(each).__name__ == kind for each in model.modules())


@pytest.mark.parametrize("case", cases_of(NAME))
def test_every_norm_is_fused_and_the_bytes_stay(tiny_of, case):
    tiny = tiny_of(NAME, case)
    model = tiny.model()
    expected, report = tiny.run(model), patch(model)
    tiny.run(model)  # On a GPU, each shape's first call is also compared with torch's.
    output, ran = count_ops(lambda: tiny.run(model), ["group_norm", "norm_modulate"])
    assert (same(output, expected), report.unfused, report.left) == (True, {}, {})
    assert list(ran.values()) == [norms_in(model, "GroupNorm"), norms_in(model, "LayerNorm")]


def test_a_resnet_of_any_size_gets_its_trials_at_once(tiny_of):
    bound = binding_of(tiny_of(NAME).patched().get_submodule(RESNET)).bound
    assert bound.run is bound.layer.forward


def test_the_union_controlnet_is_served(tiny_of):
    tiny = tiny_of(NAME, "a ControlNet")
    config = {k: v for k, v in tiny.model().config.items() if not k.startswith("_")}
    sizes = {"num_trans_channel": 16, "num_proj_channel": 16, "addition_time_embed_dim": 8}
    stock = diffusers.ControlNetUnionModel.from_config(config, **sizes).to(tiny.device).eval()
    for weight in stock.parameters():
        weight.normal_(std=0.2)  # Its last convolutions begin as zeros.
    model = copy.deepcopy(stock)
    assert "ResnetBlock2D" in patch(model).swapped.values()
    given = {name: x.float() for name, x in (tiny.values | tiny.fixed).items()}
    kinds = torch.eye(stock.config.num_control_type, device=tiny.device)[[0, 0]]
    given |= {"controlnet_cond": [given["controlnet_cond"]], "control_type": kinds}
    outputs = (each(**given, control_type_idx=[0]) for each in (model, stock))
    assert same(*(each.mid_block_res_sample for each in outputs))


def hooked_activation(model, **_):
    model.get_submodule(RESNET).nonlinearity.register_forward_hook(lambda *call: 2 * call[2])


def hooked_norm(model, **_):
    model.get_submodule(RESNET).norm2.register_forward_hook(lambda *call: 2 * call[2])


def hooked_convolution(model, **_):
    model.get_submodule(RESNET).conv1.register_forward_hook(lambda *call: 2 * call[2])


def seamless(model, **_):
    for module in model.modules():
        module.padding_mode = "circular"


FEATURES = {
    "a hook on a convolution": hooked_convolution,
    "seamless padding": seamless,
    "channels last": lambda model, **_: model.to(memory_format=torch.channels_last),
    "LoRA": lora,
    "a hook on an activation": hooked_activation,
    "a hook on a norm": hooked_norm,
    "leaf offloading": offloading("leaf_level"),
    "fused QKV": lambda model, **_: model.fuse_qkv_projections(),
    "sliced attention": lambda model, **_: model.set_attention_slice(1),
    "FreeU": lambda model, **_: model.enable_freeu(0.9, 0.2, 1.3, 1.4),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_keeps_its_bytes(tiny_of, tmp_path, feature):
    tiny = tiny_of(NAME, "fp32")
    stock, model = tiny.model(), tiny.patched()
    for folder, each in (("stock", stock), ("patched", model)):
        FEATURES[feature](each, device=tiny.device, folder=tmp_path / folder)
    assert same(tiny.run(model), tiny.run(stock))


def test_a_resnet_calls_none_of_its_convolutions(tiny_of):
    tiny = tiny_of(NAME)
    resnet = tiny.patched().get_submodule(RESNET)
    like = resnet.conv1.weight
    x, temb = like.new_ones(2, 16, 4, 4), like.new_ones(2, resnet.time_emb_proj.in_features)
    assert "Conv2d.forward" not in {code.co_qualname for code in calls_in(lambda: resnet(x, temb))}


def test_each_sample_gets_its_bytes_alone(tiny_of):
    tiny = tiny_of(NAME, "fp16, padded")
    stock, model, given = tiny.model(), tiny.model(), tiny.values | tiny.fixed
    patch(model, batch_invariant=True)
    samples = [{name: x[i : i + 1] if x.dim() else x for name, x in given.items()} for i in (0, 1)]
    assert same(model(**given).sample, torch.cat([stock(**each).sample for each in samples]))


def test_a_repeatable_step_has_stocks_output_and_the_same_gradients_twice(tiny_of):
    tiny = tiny_of(NAME)
    config = {k: v for k, v in tiny.model().config.items() if not k.startswith("_")}
    config |= {"block_out_channels": (64, 64)}  # The op has heads of 64, as SDXL does.
    stock = diffusers.UNet2DConditionModel.from_config(config).to(tiny.device, torch.bfloat16)
    model = copy.deepcopy(stock)
    report = patch(model, repeatable=True)
    assert set(report.attention.values()) == {"exact, repeatable"}
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        outputs = [each(**tiny.values, **tiny.fixed).sample for each in (stock, model, model)]
        first, second = (torch.autograd.grad(x.sum(), [*model.parameters()]) for x in outputs[1:])
    assert same(outputs[0], outputs[1])
    assert all(map(same, first, second))


def test_the_layers_name_every_function_that_they_keep_from_running(tiny_of):
    tiny = tiny_of(NAME)
    skipped, unnamed = skipped_functions(tiny.model(), tiny.run, tiny.layers)
    assert (bool(skipped), unnamed) == (True, set())
