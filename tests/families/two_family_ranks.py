"""Run by test_patch.py under torchrun: the options of `patch` under Ulysses."""

import os
import sys
from pathlib import Path

os.environ.update(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo")
sys.path.append(str(Path(__file__).parents[1]))

import torch
import torch.distributed as dist
from diffusers import ContextParallelConfig
from patched import count_ops, patch, same
from tiny_families import Tiny

OF_TEXT = {"encoder_hidden_states": 1, "encoder_hidden_states_mask": 1, "txt_ids": 0}


def with_two_heads(tiny, **options):
    torch.manual_seed(0)
    one = tiny.model()
    model = type(one).from_config({**one.config, "num_attention_heads": 2}).bfloat16().eval()
    if options:
        patch(model, **options)
    model.enable_parallelism(config=ContextParallelConfig(ulysses_degree=2))
    return model


def gradients(tiny, model):
    model.zero_grad()
    tiny.run(model).float().square().mean().backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def check(tiny):
    for given in (tiny.values, tiny.fixed):  # Six rows of text divide evenly.
        given |= {n: given[n].narrow(axis, 0, 6) for n, axis in OF_TEXT.items() if n in given}
    expected = tiny.run(with_two_heads(tiny))
    model = with_two_heads(tiny, repeatable=True)
    assert same(tiny.run(model), expected)
    assert same(gradients(tiny, model), gradients(tiny, model))

    with torch.no_grad():
        model = with_two_heads(tiny, attention="int8")
        found, ran = count_ops(lambda: tiny.run(model), ["int8_attention"])
    assert ran["int8_attention"] >= 2
    assert (found - expected).float().norm() < 0.02 * expected.float().norm()


dist.init_process_group("gloo")
torch.accelerator.device_count = lambda: 1  # diffusers divides by it.
for name, case in (("wan", "bf16"), ("flux", "bf16"), ("qwen-image", "a padded prompt")):
    check(Tiny(name, case, "cpu", None))
print("both hold")
dist.destroy_process_group()
