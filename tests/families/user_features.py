"""What users turn on. Each function changes a model of any family."""

import re
from functools import wraps

import pytest
import torch
from torch import nn


def linears_in_blocks(model):
    modules = model.named_modules()
    return [n for n, m in modules if type(m) is nn.Linear and re.search(r"(blocks|layers)\.\d", n)]


def lora(model, targets=None, dropout=0.0, name="default", seed=0, **_):
    config = pytest.importorskip("peft").LoraConfig(
        r=2,
        target_modules=targets or linears_in_blocks(model),
        lora_dropout=dropout,
        init_lora_weights=False,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model.add_adapter(config, name)


def fp8_storage(model, **_):
    model.enable_layerwise_casting(torch.float8_e4m3fn, torch.bfloat16)


def torchao_weights(model, **_):
    ao, chosen = pytest.importorskip("torchao.quantization"), set(linears_in_blocks(model))
    ao.quantize_(model, ao.Int8WeightOnlyConfig(), lambda _module, name: name in chosen)


def gguf_weights(model, device, **_):
    """The modules that loading a Q8_0 file leaves."""
    gguf = pytest.importorskip("gguf")
    from diffusers.quantizers.gguf.utils import GGUFLinear, GGUFParameter

    kind = gguf.GGMLQuantizationType.Q8_0
    for name in linears_in_blocks(model):
        old = model.get_submodule(name)
        new = GGUFLinear(old.in_features, old.out_features, False, old.weight.dtype, "meta")
        packed = torch.from_numpy(gguf.quantize(old.weight.float().cpu().numpy(), kind))
        new.weight, new.bias = GGUFParameter(packed.to(device), quant_type=kind), old.bias
        model.set_submodule(name, new)


def hook_on_a_norm(model, family, **_):
    model.get_submodule(family.norm).register_forward_hook(lambda _module, _in, out: out + 1)


def hook_on_the_keys_norm(model, family, **_):
    norm = model.get_submodule(family.attention).norm_k
    norm.register_forward_hook(lambda _module, _in, out: 2 * out)


def float32_keys_norm(model, family, **_):
    """With values that bfloat16 lacks, so that rounding them would show."""
    model.get_submodule(family.attention).norm_k.float().weight.mul_(1.001)


def custom_processor(model, family, **_):
    attention = model.get_submodule(family.attention)
    stock = type(attention.processor)

    class Doubling(stock):
        @wraps(stock.__call__)  # diffusers passes only the keywords that the signature has.
        def __call__(self, module, hidden_states, *others, **keywords):
            return super().__call__(module, 2 * hidden_states, *others, **keywords)

    attention.set_processor(Doubling())
