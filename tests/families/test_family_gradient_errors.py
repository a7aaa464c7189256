"""How far the bfloat16 gradients of patched and of stock models are from float64."""

from unittest import mock

import pytest
import torch
from tiny_families import Real
from torch.nn import functional
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from samebits.spec_parts.models import contiguous_gradients

# A model rounds these inputs to bfloat16, which would drown every other error. So they get values
# that this rounding does not change.
NUMBERS = {
    "wan": {},
    "flux": {"timestep": [0.5, 0.25], "guidance": [4.0, 4.0]},
    "qwen-image": {"timestep": [0.5, 0.25]},
}


def head_by_head(query, key, value, attn_mask=None, **options):
    """At a real size, float64 scores fit in memory only for some queries of one head."""
    assert attn_mask is None
    heads = [
        [
            checkpoint(scaled_dot_product_attention, rows, k, v, use_reentrant=False, **options)
            for rows in q.split(4096, 2)
        ]
        for q, k, v in zip(*(x.split(1, 1) for x in (query, key, value)), strict=True)
    ]
    return torch.cat([torch.cat(parts, 2) for parts in heads], 1)


def flat(tensors):
    return torch.cat([each.flatten().float() for each in tensors])


def errors(family, name, draws):
    """The patched and the stock model's, of all the weights' gradients."""
    batch = len(family.values["hidden_states"])
    given = {key: torch.tensor(x[:batch], device=family.device) for key, x in NUMBERS[name].items()}

    def drawn(model, **inputs):
        out = family.run(model.requires_grad_(), **inputs | given)
        generator, weights = torch.Generator().manual_seed(0), list(model.parameters())
        for _ in range(draws):
            incoming = torch.randn(out.shape, generator=generator).bfloat16().to(out)
            yield flat(torch.autograd.grad(out, weights, incoming, True, materialize_grads=True))

    def error(model):
        pairs = zip(drawn(model), exact, strict=True)
        return torch.tensor([found.sub_(true).norm() for found, true in pairs]).norm().item()

    wide, stock_model = family.model().double(), family.model()
    wide.enable_gradient_checkpointing()
    with mock.patch.object(functional, "scaled_dot_product_attention", head_by_head):
        exact = list(drawn(wide, **family.inputs_in(torch.float64)))
    del wide
    with contiguous_gradients(stock_model):
        stock = error(stock_model)
    patched = family.patched()
    assert family.fusions(patched)[1] == family.every_fusion
    ours, size = error(patched), torch.tensor([x.norm() for x in exact]).norm().item()
    print(f"{name}: stock's error is {stock / size:.5f}, and ours {ours / stock:.4f} of that")
    assert stock < 0.02 * size
    return ours, stock


# Stock Wan computes its modulations in float32 too. So our gain is small, and it takes many draws
# to stand out from the rounding's noise.
@pytest.mark.parametrize(
    ("name", "draws"),
    [pytest.param("wan", 512, marks=pytest.mark.slow), ("flux", 4), ("qwen-image", 4)],
)
@pytest.mark.usefixtures("without_cudnn")
def test_a_tiny_model_is_no_further_than_stock(tiny_of, name, draws):
    ours, stock = errors(tiny_of(name), name, draws)
    assert ours <= stock


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "draws"), [("wan", 16), ("flux", 4), ("qwen-image", 4)])
def test_at_a_real_size_a_model_is_no_further_than_stock(kernel, name, draws):
    ours, stock = errors(Real(name, kernel(name).FAMILY), name, draws)
    assert ours <= stock
