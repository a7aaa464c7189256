import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from samebits.spec import Draw
from samebits.verify import compare as module
from samebits.verify.compare import compare, fingerprint, round_once

NANS = torch.tensor([0x7FC00000, -1], dtype=torch.int32).view(torch.float32)


def test_the_zeros_differ_and_any_two_nans_match():
    zeros = compare(torch.tensor([1.0, 0.0]), torch.tensor([1.0, -0.0]))
    assert (zeros.differ, zeros.first_index, zeros.max_abs) == (1, [1], 0)
    assert compare(NANS, NANS.flip(0)).equal
    assert not compare(NANS, torch.full((2,), torch.inf)).equal


def test_ulp_distance_counts_through_zero():
    tiny = torch.tensor([2], dtype=torch.int16).view(torch.float16)
    assert compare(tiny, -tiny).max_ulp == 4


def test_differences_add_up_across_slices(monkeypatch):
    monkeypatch.setattr(module, "_SLICE", 4)
    a, b = torch.zeros(3, 5), torch.zeros(3, 5)
    b[1, 2], b[2, 4] = 1, 3
    found = compare(a, b)
    assert (found.differ, found.first_index, found.max_abs) == (2, [1, 2], 3)


@pytest.mark.parametrize(("off", "expected"), [(2**-40, 1 + 2**-7), (0, 1), (-(2**-40), 1)])
def test_rounding_to_bfloat16_happens_once(off, expected):
    value = torch.tensor([1 + 2**-8 + off], dtype=torch.float64)
    assert round_once(value, torch.bfloat16).item() == expected
    assert round_once(-value, torch.bfloat16).item() == -expected


@given(st.integers(0, 0x7BFE), st.sampled_from([-(2**-45), 0, 2**-45]))
def test_rounding_to_float16_agrees_with_numpy_next_to_ties(bits, off):
    tie = np.array([bits, bits + 1], np.uint16).view(np.float16).astype(np.float64).mean()
    value = np.array([tie * (1 + off)])
    assert round_once(torch.from_numpy(value), torch.float16).item() == value.astype(np.float16)[0]


def test_a_fingerprint_sees_bytes_and_shape_but_not_layout_or_nan_payload():
    x = torch.arange(6.0).view(2, 3)
    assert fingerprint({"x": x}) == fingerprint({"x": x.t().contiguous().t()})
    assert fingerprint({"x": NANS}) == fingerprint({"x": NANS.flip(0)})
    others = [x, x.view(3, 2), x.view(torch.int32), x.masked_fill(x == 0, -0.0)]
    assert len({fingerprint({"x": other}) for other in others}) == 4


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_portable_draw_has_one_fingerprint_on_every_device(dtype):
    def drawn(device, scale):
        draw = Draw("s", torch.device(device), portable=True)
        return fingerprint({"x": draw.normal(999, 2001, dtype=dtype, scale=scale)})

    for scale in (1, 3, 0.0137, 1e-6, 1e-37):
        assert drawn("cuda", scale) == drawn("cpu", scale)
