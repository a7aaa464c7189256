"""GroupNorm goes to its op on a GPU, with the SiLU that follows it."""

import pytest
import torch
from test_backend import drawn
from torch import nn
from torch.nn import functional
from with_ops import matched

import samebits

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("without_grad")]


@pytest.fixture
def norm():
    made = nn.GroupNorm(4, 32, 1e-6).to("cuda", torch.bfloat16)
    made.weight.copy_(drawn(32, device="cuda", dtype=torch.float32))
    return made


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_it_takes_the_silu_unless_the_norm_has_another_use(norm, layout):
    x = drawn(2, 32, 12, 10, device="cuda", dtype=torch.bfloat16).contiguous(memory_format=layout)
    alone = matched(lambda x: functional.silu(norm(x)), x)
    shared = matched(lambda x: functional.silu(y := norm(x)) + y, x)
    assert alone.used == shared.used == {"group-norm": 1}
    assert ("silu" in alone.names, "silu" in shared.names) == (False, True)


@pytest.mark.slow
def test_the_backend_keeps_the_bytes(norm):
    model = nn.Sequential(norm, nn.SiLU(), nn.Conv2d(32, 8, 3).to("cuda", torch.bfloat16))
    x = drawn(2, 32, 12, 10, device="cuda", dtype=torch.bfloat16)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="samebits", options={"strict": True})
    assert torch.equal(compiled(x), model(x))
    assert samebits.compile_report().graphs[-1].registry == {"group-norm": 1}


@pytest.mark.slow
def test_a_decoders_middle_block_compiles_for_one_picture():
    from diffusers.models.unets.unet_2d_blocks import UNetMidBlock2D

    block = UNetMidBlock2D(64, None, attention_head_dim=64).to("cuda", torch.bfloat16)
    x = drawn(1, 64, 12, 10, device="cuda", dtype=torch.bfloat16)
    torch.compiler.reset()
    compiled = torch.compile(block, backend="samebits", options={"strict": True})
    assert torch.equal(compiled(x), block(x))
    assert samebits.compile_report().graphs[-1].registry["group-norm"] >= 4
