"""Run by test_patch.py under torchrun: a patched model on two gloo ranks."""

import os
import sys
from pathlib import Path

os.environ.update(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo")

import torch
import torch.distributed as dist
import ulysses_options
from diffusers import ContextParallelConfig
from test_patch import EVERY_FUSION, fusions, patch, same
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import RowwiseParallel, parallelize_module

from samebits.packages.registry import Registry
from samebits.spec import Draw

CPU = torch.device("cpu")
function = Registry(Path(__file__).parents[1]).op("minimax-h3").spec.function("layers")
spec = sys.modules[function.reference.__module__]


def make(dtype, config=spec.TINY):
    return spec.make_model(Draw("model", CPU, portable=True), dtype, num_layers=2, **config)


def run(model, seed="inputs"):
    values, layout = spec.make_inputs(Draw(seed, CPU, portable=True), model.config, 60)
    return model(**values, **layout, return_dict=False)[0]


def sharded(patched, config=spec.TINY):
    model = make(torch.float32, config).requires_grad_()
    mesh = dist.init_device_mesh("cpu", (2,))
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    if patched == "before":
        patch(model)
    for module in (*model.transformer_blocks, model):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    if patched == "after":
        patch(model)
    return model


def first_step(model):
    """The output and fusions of a first step, and the output once it has been taken."""
    optimiser, seed = torch.optim.SGD(model.parameters(), lr=0.1), f"rank {dist.get_rank()}"
    with torch.no_grad():
        _, ran = fusions(lambda: run(model, seed))
    before = run(model, seed)
    before.float().square().mean().backward()
    optimiser.step()
    return before.detach(), ran, run(model, seed).detach()


dist.init_process_group("gloo")
before, _, after = first_step(sharded(None))
for when in ("before", "after"):
    our_before, ran, our_after = first_step(sharded(when))
    assert (same(our_before, before), ran) == (True, EVERY_FUSION)
    assert (our_after - after).norm() < 0.2 * (after - before).norm()

stock, model = (sharded(None, spec.TINY_WITH_REAL_HEADS) for _ in range(2))
report = patch(model, repeatable=True)
output = run(model)
output.float().square().mean().backward()
assert (same(output, run(stock)), len(report.attention)) == (True, 3)

torch.accelerator.device_count = lambda: 1  # diffusers divides by it.
outputs = []
for when in (None, "before", "after"):
    model = make(torch.bfloat16)
    if when == "before":
        patch(model)
    model.enable_parallelism(config=ContextParallelConfig(ulysses_degree=2))
    if when == "after":
        patch(model)
    output, ran = fusions(lambda model=model: run(model))
    outputs.append(output)
    assert (same(output, outputs[0]), ran) == (True, EVERY_FUSION if when else {})


def repeatable():
    model = make(torch.bfloat16, spec.TINY_WITH_REAL_HEADS)
    patch(model, repeatable=True)
    return model.requires_grad_()


# Tensor parallelism's tables cannot be fused, and must not fall back to index_select's atomics.
model = repeatable()
plan = {"adaln_proj.linear": RowwiseParallel(input_layouts=Replicate())}
parallelize_module(model.transformer_blocks[0], dist.init_device_mesh("cpu", (2,)), plan)
assert fusions(lambda: run(model).sum().backward(), ["row_gather"])[1]["row_gather"] >= 6

ulysses_options.check(make, spec.TINY_WITH_REAL_HEADS)
print("both hold")
dist.destroy_process_group()
