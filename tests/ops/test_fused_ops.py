"""The four fused ops of a MiniMax-H3 block at any rank and width, against eager PyTorch."""

import pytest
import torch
from bytewise import same_bytes
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import rms_norm, silu

DTYPES = st.sampled_from([torch.bfloat16, torch.float16, torch.float32])
LEADING = st.lists(st.integers(1, 3), max_size=3)
EPS = 1e-5
few = settings(max_examples=15)


def normals(device, dtype, *shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=generator).to(device, dtype).requires_grad_() for s in shapes]


def indices_into(rows, positions, device):
    return torch.randint(rows, (positions,), generator=torch.Generator().manual_seed(1)).to(device)


def assert_matches(ours, eager, leaves):
    """Eager's bytes, and gradients that are float64's but for a rounding or two."""
    wide = [leaf.detach().double().requires_grad_() for leaf in leaves]
    outs, expected, exact = ours(*leaves), eager(*leaves), eager(*wide)
    assert all(map(same_bytes, outs, expected))
    grads = [g.detach() for g in normals(outs[0].device, outs[0].dtype, *(o.shape for o in outs))]
    true_gradients = torch.autograd.grad(exact, wide, [grad.double() for grad in grads])
    for found, true in zip(torch.autograd.grad(outs, leaves, grads), true_gradients, strict=True):
        assert (found - true).norm() <= max(2 * torch.finfo(found.dtype).eps, 1e-5) * true.norm()


@few
@given(LEADING, st.integers(1, 70), st.sampled_from([1, 8, 13, 264]), st.integers(1, 80), DTYPES)
def test_gate_residual(kernel, device, leading, positions, width, rows, dtype):
    op, indices = kernel("adaln-gate-residual"), indices_into(rows, positions, device)
    assert_matches(
        lambda residual, y, gate: [op.gate_residual(residual, y, gate, indices)],
        lambda residual, y, gate: [residual + gate[indices] * y],
        normals(device, dtype, *[(*leading, positions, width)] * 2, (rows, width)),
    )


@few
@given(
    LEADING, st.integers(1, 70), st.sampled_from([12, 64, 1540, 6152]), st.integers(1, 80), DTYPES
)
def test_norm_modulate(kernel, device, leading, positions, width, rows, dtype):
    op, indices = kernel("adaln-norm-modulate"), indices_into(rows, positions, device)

    def eager(x, weight, shift, scale):
        return [rms_norm(x, [width], weight, EPS) * (1 + scale[indices]) + shift[indices]]

    assert_matches(
        lambda *tensors: [op.norm_modulate(*tensors, indices, EPS)],
        eager,
        normals(device, dtype, (*leading, positions, width), (width,), *[(rows, width)] * 2),
    )


@few
@given(LEADING, st.sampled_from([3, 8, 264]), st.booleans(), DTYPES)
def test_swiglu(kernel, device, leading, width, gate_first, dtype):
    def eager(x):
        value, gate = x.chunk(2, dim=-1)[:: -1 if gate_first else 1]
        return [value * silu(gate)]

    assert_matches(
        lambda x: [kernel("swiglu").swiglu(x, gate_first=gate_first)],
        eager,
        normals(device, dtype, (*leading, 2 * width)),
    )


@few
@given(
    st.integers(1, 10),
    st.integers(1, 10),
    st.sampled_from([(128, 96), (64, 64), (40, 6), (256, 128), (12, 0)]),
    DTYPES,
)
def test_qk_norm_rotary_on_views_of_one_projection(kernel, device, positions, heads, sizes, dtype):
    from diffusers.models.transformers.transformer_minimax_h3 import _apply_rotary_emb

    size, rotated = sizes
    cos, sin = (t.detach() for t in normals(device, dtype, *[(positions, rotated)] * 2))

    def eager(qkv, *weights):
        normed = (rms_norm(qkv[:, :, i], [size], weights[i], EPS) for i in (0, 1))
        return [_apply_rotary_emb(x, cos, sin) for x in normed]

    def ours(qkv, *weights):
        op = kernel("qk-norm-rotary")
        return op.qk_norm_rotary(qkv[:, :, 0], qkv[:, :, 1], *weights, cos, sin, EPS)

    assert_matches(ours, eager, normals(device, dtype, (2, positions, 3, heads, size), size, size))


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_raises_on_the_cpu(kernel, index):
    x, weight, table = normals("cpu", torch.float32, (2, 8), (8,), (3, 8))
    indices = torch.tensor([0, index])
    with pytest.raises(IndexError, match=rf"indices\[1\] is {index}"):
        kernel("adaln-gate-residual").gate_residual(x, x, table, indices)
    with pytest.raises(IndexError, match=rf"indices\[1\] is {index}"):
        kernel("adaln-norm-modulate").norm_modulate(x, weight, table, table, indices, EPS)
