"""tensor-digest against its card's formula, worked out in Python's integers."""

import math
import struct

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

FLOATS = [torch.float64, torch.float32, torch.bfloat16, torch.float16]
FLOATS += [torch.float8_e5m2, torch.float8_e4m3fn]


@pytest.fixture(scope="module")
def digest(kernel):
    return kernel("tensor-digest").digest


def formula(data):
    padded = data + bytes(-len(data) % 16)
    total = 0
    for i, (word,) in enumerate(struct.iter_unpack("<Q", padded)):
        x = (word + (len(data) + i) * 0x9E3779B97F4A7C15) % 2**64
        for _ in range(2):
            x = (x ^ x >> 32) * 0xD6E8FEB86659FD93 % 2**64
        total += x ^ x >> 32
    return (total + 2**63) % 2**64 - 2**63


def raw(tensor):
    copy = tensor.cpu().flatten().clone(memory_format=torch.contiguous_format)
    return bytes(copy.view(torch.uint8).tolist())


def random_bits(dtype, count, device):
    generator = torch.Generator().manual_seed(count)
    bits = torch.randint(256, (count * dtype.itemsize,), generator=generator, dtype=torch.uint8)
    return bits.view(dtype).to(device)


@given(
    axes=st.lists(
        st.tuples(st.integers(0, 9), st.sampled_from([0, 1, 2, 3, 4, 8, 16, 24, 72])),
        min_size=1,
        max_size=4,
    ),
    offset=st.integers(0, 16),
    dtype=st.sampled_from([torch.uint8, torch.int16, torch.int32, torch.int64]),
)
def test_any_strides_give_the_formula_of_each_sample(digest, device, axes, offset, dtype):
    tensor = random_bits(dtype, 2600, device).as_strided(*zip(*axes, strict=True), offset)
    assert digest(tensor).tolist() == [formula(raw(sample)) for sample in tensor]


@pytest.mark.parametrize("size", [16383, 16384, 16400, 65535, 65536, 65537, 300_001])
def test_the_sizes_at_which_the_work_is_split(digest, device, size):
    tensor = random_bits(torch.uint8, 2 * 300_016, device).view(2, -1)[:, :size]
    assert digest(tensor).tolist() == [formula(raw(sample)) for sample in tensor]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_all_nans_are_alike_and_nothing_else_is(digest, device, dtype):
    """Every value of a small dtype. Of a wide one, the neighbours of the infinities and zeros."""
    integer = getattr(torch, f"int{8 * dtype.itemsize}")
    if dtype.itemsize <= 2:
        bits = torch.arange(256**dtype.itemsize).to(integer)
    else:
        edges = torch.tensor([0.0, -0.0, math.inf, -math.inf], dtype=dtype).view(integer)
        bits = (edges[:, None] + torch.arange(-40, 40, dtype=integer)).flatten()
    is_nan = bits.view(dtype).double().isnan()
    for lane in range(16 // dtype.itemsize):
        rows = torch.ones(len(bits), 16 // dtype.itemsize, dtype=integer)
        rows[:, lane] = bits
        found = digest(rows.view(dtype).to(device)).cpu()
        assert found[is_nan].unique().numel() == 1
        assert found.unique().numel() == (~is_nan).sum() + 1


def test_every_flipped_bit_and_every_swap_gives_another_digest(digest, device):
    values = torch.arange(40, dtype=torch.int16)
    flipped = values ^ (torch.eye(40, dtype=torch.int64)[:, None] << torch.arange(16)[:, None])
    swapped = values.repeat(40 * 39 // 2, 1)
    for row, pair in zip(swapped, torch.combinations(torch.arange(40)), strict=True):
        row[pair] = row[pair.flip(0)]
    rows = torch.cat([values[None], flipped.flatten(0, 1).short(), swapped]).to(device)
    assert digest(rows).unique().numel() == len(rows)


def test_lazy_conjugates_and_negations_count_as_their_values(digest, device):
    z = torch.complex(*torch.arange(12.0, dtype=torch.float64, device=device).view(2, 2, 3))
    for lazy in (z.conj(), z.conj().imag):
        plain = lazy.resolve_conj().resolve_neg()
        assert digest(lazy).tolist() == [formula(raw(sample)) for sample in plain]


def test_bools_and_weights(digest, device):
    for tensor in (
        torch.eye(5, device=device).bool(),
        torch.ones(2, 3, device=device).requires_grad_(),
    ):
        assert digest(tensor).tolist() == [formula(raw(sample)) for sample in tensor.detach()]


def test_a_sparse_tensor_is_refused(digest):
    with pytest.raises(ValueError, match="sparse"):
        digest(torch.eye(3).to_sparse())
