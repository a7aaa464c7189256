"""Run by test_patch.py under torchrun: `patch` under Ulysses on a GPU, with NCCL.

For each model of real size it prints the number of outputs in which two ranks differ from one.
"""

import copy
import gc
import os
import sys
from pathlib import Path

# NCCL lets two ranks share a GPU only if they seem to be on two hosts.
os.environ.update(NCCL_HOSTID=f"rank-{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo")
os.environ.update(NCCL_NET="Socket", NCCL_IB_DISABLE="1")
sys.path.append(str(Path(__file__).parents[1]))

import torch
import torch.distributed as dist
import ulysses_options
from patched import count_ops, patch, same, weight_gradients
from tiny_families import REGISTRY, Real
from ulysses_options import divided, unrefined

from samebits.spec import Draw

GPU = torch.device("cuda", int(os.environ["RANK"]) % torch.cuda.device_count())
h3 = sys.modules[REGISTRY.op("minimax-h3").spec.function("layers").reference.__module__]


def make_h3(dtype, config):
    return h3.make_model(Draw("model", GPU, portable=False), dtype, num_layers=2, **config)


def run_h3(model):
    values, layout = h3.make_inputs(Draw("inputs", GPU, portable=False), model.config, 4096)
    return torch.cat([out.flatten() for out in h3.stock(h3.Setting(model, layout), **values)])


def check(name, stock, run):
    gc.collect()
    torch.cuda.empty_cache()  # The other rank may need that memory.
    one_rank, model = run(stock), copy.deepcopy(stock)
    expected = run(divided(stock))
    patch(divided(model), repeatable=True)
    output, ran = count_ops(lambda: run(model), ["norm_modulate", "attention_forward"])
    assert (same(output, expected), len(ran)) == (True, 2), name
    first = weight_gradients(model, run)
    assert any(each.any() for each in first), name
    for _ in range(2):
        assert all(map(same, weight_gradients(model, run), first)), name
    print(f"{name}: {int((expected != one_rank).sum())} of {len(expected)} differ from one rank's")
    assert name != "wan" or same(expected, one_rank)


torch.cuda.set_device(GPU)
dist.init_process_group("nccl", device_id=GPU)
for family in ("wan", "flux", "qwen-image"):
    real = Real(family)
    check(family, real.model(), real.run)
check("minimax-h3", make_h3(torch.bfloat16, {}), run_h3)
check("minimax-h3 without its token refiner", unrefined(make_h3(torch.bfloat16, {})), run_h3)
ulysses_options.check(make_h3, h3.TINY_WITH_REAL_HEADS)
print("both hold")
dist.destroy_process_group()
