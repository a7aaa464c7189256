"""A patched model with a feature has the bytes of the stock one with that feature."""

from dataclasses import dataclass, field
from functools import partial

import pytest
import torch
import user_features as features
from diffusers.models.attention_dispatch import attention_backend
from patched import accelerate_offloading, fresh_memory_poisoned, offloading, same
from tiny_families import FAMILIES, IN_FULL

import samebits

pytestmark = pytest.mark.filterwarnings("ignore:Mismatch dtype")


@dataclass(frozen=True)
class Feature:
    """`lost` are the calls that it rules out, and `unfused` what the report then names."""

    enable: object
    lost: dict = field(default_factory=dict)
    unfused: tuple = ()


FEATURES = {
    "checkpointing": Feature(lambda model, **_: model.enable_gradient_checkpointing()),
    "LoRA": Feature(features.lora),
    "fused QKV": Feature(lambda model, **_: model.fuse_qkv_projections()),
    "backend": Feature(lambda model, **_: model.set_attention_backend("_native_math")),
    "block offloading": Feature(offloading("block_level")),
    "leaf offloading": Feature(offloading("leaf_level")),
    "accelerate": Feature(accelerate_offloading),
    "fp8": Feature(features.fp8_storage),
    "torchao": Feature(features.torchao_weights),
    "GGUF": Feature(features.gguf_weights),
    "hook": Feature(features.hook_on_a_norm, {"norm_modulate": 1}, ("{norm}",)),
    "hook on k": Feature(
        features.hook_on_the_keys_norm, {"norm_rotary": 1}, ("{attention}.norm_k",)
    ),
    "float32 norm": Feature(
        features.float32_keys_norm, {"norm_rotary": 1}, ("{attention}.norm_k",)
    ),
    "processor": Feature(features.custom_processor, {"norm_rotary": 2}, ("{attention}.processor",)),
}
OWN_CODE = ("hook on k", "processor")
CROSS = [
    *((name, each) for name in FAMILIES for each in (FEATURES if name in IN_FULL else OWN_CODE)),
    *(("z-image", each) for each in ("leaf offloading", "hook")),  # Its blocks' norms have weights.
    ("qwen-image", "accelerate"),  # Its norms of q and k are diffusers' own.
    *(("qwen-image21", each) for each in (*OWN_CODE, "float32 norm", "backend")),
    *(("flux3", each) for each in ("hook on k", "accelerate")),
    *((name, "leaf offloading") for name in ("krea2", "z-image-controlnet")),
]


@pytest.mark.parametrize(("name", "which"), CROSS)
def test_a_feature_keeps_its_bytes_before_or_after_the_patch(tiny_of, tmp_path, name, which):
    tiny, feature = tiny_of(name), FEATURES[which]
    unfused = [part.format(**vars(tiny.family)) for part in feature.unfused]
    enable = partial(feature.enable, device=tiny.device, family=tiny.family)
    grad_mode = torch.set_grad_enabled(which == "checkpointing")
    # set_attention_backend makes its choice global too.
    with grad_mode, attention_backend("native"), fresh_memory_poisoned():
        before, after = tiny.model(), tiny.model()
        reports = {before: tiny.patch(before)}
        enable(before, folder=tmp_path / "before")
        enable(after, folder=tmp_path / "after")
        expected = tiny.run(after)
        reports[after] = tiny.patch(after)
        for model, report in reports.items():
            output, ran = tiny.fusions(model)
            assert (same(output, expected), ran) == (True, tiny.all_but(**feature.lost))
            assert list(report.unfused) == unfused
        samebits.unpatch(before)
        output, ran = tiny.fusions(before)
        assert (same(output, expected), ran) == (True, {})


@pytest.mark.parametrize("name", IN_FULL)
def test_an_offloaded_norm_is_offloaded_again_after_its_fused_op(tiny_of, name):
    tiny = tiny_of(name)
    model = tiny.patched()
    accelerate_offloading(model, tiny.device)
    tiny.run(model)
    assert {weight.device.type for weight in model.parameters()} == {"meta"}


@pytest.mark.parametrize("name", IN_FULL)
def test_a_hook_on_an_offloaded_norm_still_runs(tiny_of, name):
    tiny = tiny_of(name)
    stock, model = tiny.model(), tiny.patched()
    for each in (stock, model):
        accelerate_offloading(each, tiny.device)
        features.hook_on_the_keys_norm(each, tiny.family)
    output, ran = tiny.fusions(model)
    assert (same(output, tiny.run(stock)), ran) == (True, tiny.all_but(norm_rotary=1))


@pytest.mark.parametrize("name", IN_FULL)
def test_a_hot_swapped_lora_takes_effect(tiny_of, name):
    tiny = tiny_of(name)
    stock, model = tiny.model(), tiny.patched()
    for each in (stock, model):
        features.lora(each, ["to_q", "to_k"])
    first = tiny.run(model)
    state = pytest.importorskip("peft").get_peft_model_state_dict(stock)
    other = {key: weight.flip(0) for key, weight in state.items()}
    for each in (stock, model):
        each.load_lora_adapter(dict(other), prefix=None, adapter_name="default", hotswap=True)
    output, ran = tiny.fusions(model)
    assert (same(output, tiny.run(stock)), ran) == (True, tiny.every_fusion)
    assert not same(output, first)


@pytest.mark.parametrize(
    ("name", "case"),
    [*((name, "bf16") for name in IN_FULL), *((name, "fp32") for name in FAMILIES)],
)
def test_autocast_keeps_its_bytes(tiny_of, name, case):
    tiny = tiny_of(name, case)
    model = tiny.model()
    with torch.autocast(tiny.device.type, torch.bfloat16):
        expected = tiny.run(model)
        report = tiny.patch(model)
        output, ran = tiny.fusions(model)
        assert same(output, expected)
        assert not [part for part in report.unfused if "norm" in part.rpartition(".")[2]]
        assert ran["norm_modulate"] >= tiny.every_fusion["norm_modulate"]
        if case == "bf16" and tiny.device.type == "cpu":
            assert ran == tiny.every_fusion


class OwnNorm(torch.nn.Module):
    """It returns the dtype that it is given, whatever its weight's."""

    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(0.5, 1.5, width))

    def forward(self, x):
        return (x * x.float().square().mean(-1, keepdim=True).rsqrt() * self.weight).to(x.dtype)


@pytest.mark.parametrize("autocasts", [False, True])
@pytest.mark.parametrize("name", ["z-image", "flux"])
def test_a_norm_of_the_users_gets_the_dtype_that_stock_gives_it(tiny_of, name, autocasts):
    tiny = tiny_of(name)
    model = tiny.model()
    for path in (tiny.family.norm, f"{tiny.family.attention}.norm_q"):
        norm = model.get_submodule(path)
        width = getattr(norm, "normalized_shape", None) or norm.dim
        model.set_submodule(path, OwnNorm(*width).to(tiny.device))
    with torch.autocast(tiny.device.type, torch.bfloat16, enabled=autocasts):
        expected = tiny.run(model)
        tiny.patch(model)
        assert same(tiny.run(model), expected)
