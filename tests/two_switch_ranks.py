"""Run by test_switches.py under torchrun: the backend "samebits" under Ulysses."""

import os

os.environ.update(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo")

import torch
import torch.distributed as dist
from diffusers import ContextParallelConfig
from patched import same, weight_gradients
from snippet_names import flux, flux_inputs

import samebits
from samebits.switches import attention


def outcome(backend):
    torch.manual_seed(0)
    one = flux()
    model = type(one).from_config(one.config, num_attention_heads=2).bfloat16()
    model.set_attention_backend(backend)
    model.enable_parallelism(config=ContextParallelConfig(ulysses_degree=2))

    def run(model):
        return model(**flux_inputs(), return_dict=False)[0]

    return run(model), *weight_gradients(model, run)


dist.init_process_group("gloo")
torch.accelerator.device_count = lambda: 1  # diffusers divides by it.
samebits.register()
op, heads = samebits.get_kernel("attention", verify=False), []
attend, attention._ops["attention"] = op.attention, op
op.attention = lambda q, *rest, **more: heads.append(q.shape[1]) or attend(q, *rest, **more)
assert all(map(same, outcome("native"), outcome("samebits")))
assert heads == [1] * 4
print("both hold")
dist.destroy_process_group()
