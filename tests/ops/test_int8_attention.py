"""INT8 attention on inputs that 8 bits find hard, against torch in float64."""

import functools
from pathlib import Path
from unittest import mock

import pytest
import torch
from bytewise import error, same_bytes
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad
from torch.nn.functional import scaled_dot_product_attention as sdpa


@pytest.fixture(scope="module", params=["", "portable", "fast", "fast portable"])
def int8(request, kernel, device):
    """It has the `limit` of its error."""
    if device == "cpu" and "portable" in request.param:
        pytest.skip("the CPU has one path")
    options = dict.fromkeys(request.param.split(), True)
    function = functools.partial(kernel("temporal-attention").int8_attention, **options)
    function.limit = 0.038 if "fast" in options else 0.03
    return function


def normals(device, queries, keys, heads=2):
    generator = torch.Generator().manual_seed(0)
    shapes = ((1, heads, rows, 128) for rows in (queries, keys, keys))
    return [torch.randn(shape, generator=generator).to(device, torch.bfloat16) for shape in shapes]


def exact(q, k, v, mask=None, **options):
    return sdpa(q.double(), k.double(), v.double(), mask, **options)


@settings(max_examples=10)
@given(st.sampled_from([1, 63, 129, 300]), st.sampled_from([1, 64, 65, 128, 257, 1100]))
def test_any_two_lengths(int8, device, queries, keys):
    tensors = normals(device, queries, keys)
    assert error(int8(*tensors), exact(*tensors)) < int8.limit


@settings(max_examples=15)
@given(
    which=st.sampled_from([0, 1, 2]),
    factor=st.sampled_from([2, 2.8, 3.5, 8, 30, 1000]),
    part=st.sampled_from([(slice(5, 6),), (slice(0, None, 50),), (slice(None), slice(3, 7))]),
)
def test_outliers_in_rows_or_channels(int8, device, which, factor, part):
    tensors = normals(device, 400, 400)
    tensors[which][0, 1][part] *= factor
    found, expected = int8(*tensors), exact(*tensors)
    limit = 0.06 if "fast" in int8.keywords else int8.limit
    assert max(error(found[0, head], expected[0, head]) for head in range(2)) < limit


def test_channels_that_cancel_cost_nothing(int8, device):
    q, k, v = normals(device, 400, 400)
    plain = error(int8(q, k, v), exact(q, k, v))
    q[..., :4] /= 30
    k[..., :4] *= 30
    assert 0.005 < error(int8(q, k, v), exact(q, k, v)) < 1.1 * plain


def test_only_the_head_with_an_outlier_runs_exact(int8, device):
    q, k, v = normals(device, 400, 400, heads=3)
    before = int8(q, k, v)
    k[0, 1, 390] *= 30
    found = int8(q, k, v)
    assert same_bytes(found[:, ::2], before[:, ::2])
    assert (
        error(found[:, 1], exact(q, k, v)[:, 1]) < 0.004 < error(found[:, 0], exact(q, k, v)[:, 0])
    )


@pytest.mark.parametrize("sink", [0, 2000, 3999])
def test_a_long_tail_behind_one_heavy_key_keeps_its_weight(int8, device, sink):
    """Each key of the tail has under a thousandth of that one's weight, and together about half."""
    q, k, v = normals(device, 64, 4000, heads=1)
    mask = torch.zeros(1, 1, 1, 4000, device=device)
    mask[..., sink], v[:, :, sink] = 8.5, -1
    v += 1
    assert error(int8(q, k, v, mask=mask), exact(q, k, v, mask.double())) < int8.limit


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("portable", [False, True])
def test_sums_of_equal_weights_and_of_one_sign_do_not_overflow(kernel, portable):
    """The second half has the other sign, and far smaller weights that would lower the unit."""
    q, k, v = normals("cuda", 128, 400_000, heads=1)
    first = (torch.arange(400_000, device="cuda") < 200_000)[None, None, None]
    v, mask = (2.0 * first.mT - 1).expand_as(v).bfloat16(), -40.0 * ~first
    int8 = kernel("temporal-attention").int8_attention
    found = int8(q / 100, k, v, mask=mask, fast=True, portable=portable)
    assert error(found, torch.ones_like(found).double()) < 0.01


@pytest.mark.parametrize("factor", [4, 25])
def test_a_large_value_among_the_keys_that_get_most_weight(int8, device, factor):
    q, k, v = normals(device, 64, 8192, heads=1)
    mask = 4.5 * (torch.arange(8192, device=device) < 128)[None, None, None]
    v[:, :, 5] *= factor
    assert error(int8(q, k, v, mask=mask), exact(q, k, v, mask.double())) < int8.limit


def test_padding_at_minus_10000_is_hidden(int8, device):
    q, k, v = normals(device, 70, 400)
    mask = (torch.arange(400, device=device) < 100)[None, None, None]
    added = -10000.0 * ~mask
    assert same_bytes(int8(q, k, v.where(mask.mT, 30 * v), mask=added), int8(q, k, v, mask=mask))


def test_what_hidden_keys_hold_changes_nothing(int8, device):
    q, k, v = (x.repeat(2, 1, 1, 1) for x in normals(device, 70, 400))
    key = torch.arange(400, device=device)
    mask = torch.stack([(key > 140) & (key % 9 > 0), key < 0])[:, None, None]
    found = int8(q, k, v, mask=mask)
    assert 0.005 < error(found[:1], exact(q, k, v, mask[:1])[:1]) < int8.limit
    assert not found[1].any()
    k, v = (x.where(mask.mT, 1000) for x in (k, v))
    assert same_bytes(int8(q, k, v, mask=mask), found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": torch.ones(2, 9)}, r"mask has shape \(2, 9\); expected \(1, 2, 1, 9\)"),
        ({"mask": torch.ones(1, 1, 1, 9).long()}, "mask is torch.int64"),
        ({"mask": torch.ones(1, 1, 1, 9).requires_grad_()}, "mask requires a gradient"),
        ({"fast": "no"}, "fast is 'no'"),
    ],
)
def test_bad_options_are_refused(kernel, options, message):
    with pytest.raises(ValueError, match=message):
        kernel("temporal-attention").int8_attention(*normals("cpu", 5, 9), **options)


@pytest.fixture(scope="module")
def activations(smollm):
    """Every fifth layer's q, k and v. Zeros widen its heads of 64, which changes no product."""
    from transformers import AutoModel, AutoTokenizer

    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    tokens = AutoTokenizer.from_pretrained(smollm)(text, return_tensors="pt").input_ids[:, :300]
    name = "torch.nn.functional.scaled_dot_product_attention"
    with torch.no_grad(), mock.patch(name, wraps=sdpa) as spy:
        AutoModel.from_pretrained(smollm, dtype=torch.float32)(tokens)
    return [
        [pad(x.repeat_interleave(9 // x.shape[1], 1), (0, 64)).bfloat16() for x in call.args[:3]]
        for call in spy.call_args_list[::5]
    ]


def test_the_activations_of_a_pretrained_transformer(int8, device, activations):
    errors = []
    for tensors in ([x.to(device) for x in layer] for layer in activations):
        errors.append(error(int8(*tensors, scale=1 / 8), exact(*tensors, scale=1 / 8)))
    assert len(errors) == 6
    assert 0.005 < max(errors) < int8.limit
