"""Norms that go to norm-rotary and norm-modulate, and chains that only look like them."""

import itertools
from functools import partial

import pytest
import torch
from diffusers.models.embeddings import apply_rotary_emb
from diffusers.models.normalization import FP32LayerNorm, RMSNorm
from diffusers.models.transformers.transformer_ltx2 import (
    apply_interleaved_rotary_emb,
    apply_split_rotary_emb,
)
from patched import same
from test_backend import drawn
from torch import nn
from torch.nn import functional
from with_ops import WithOps, matched, norm_of

import samebits

pytestmark = pytest.mark.usefixtures("without_grad")


def pairs(x, angles, **options):
    return apply_rotary_emb(x, (angles.cos(), angles.sin()), sequence_dim=1, **options)


def as_complex(x, angles):
    half = angles[None, :, ::2]
    return apply_rotary_emb(x, torch.polar(torch.ones_like(half), half), use_real=False)


def arrangements(rotate):
    join = partial(torch.cat, dim=1)
    return {
        "one stream": lambda a, b, angles: rotate(a(), angles[:5]),
        "joined first": lambda a, b, angles: rotate(join([a(), b()]), angles),
        "joined last": lambda a, b, angles: join(
            [rotate(a(), angles[:5]), rotate(b(), angles[5:])]
        ),
        "one is rotated": lambda a, b, angles: join([rotate(a(), angles[:5]), b()]),
    }


def run(chain, norms, device, dtype=torch.bfloat16, layout=lambda x: x):
    def whole(first, second, angles):
        return chain(lambda: norms[0](first), lambda: norms[1](second), angles)

    streams = [layout(drawn(2, rows, 3, 128, device=device, dtype=dtype)) for rows in (5, 7)]
    return matched(whole, *streams, drawn(12, 128, device=device, dtype=torch.float32))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("arrangement", arrangements(pairs))
@pytest.mark.parametrize(("kind", "rotate"), [(nn.RMSNorm, pairs), (RMSNorm, as_complex)])
def test_a_norm_with_its_rotation_and_concatenation_is_one_call(
    device, kind, rotate, arrangement, dtype
):
    norms = [norm_of(kind, device, dtype)] * 2
    backend = run(arrangements(rotate)[arrangement], norms, device, dtype)
    assert backend.used == {"norm-rotary": 1}
    # On the CPU a complex product's bytes depend on the other rows, so it stays whole.
    stays = (device, rotate, arrangement) == ("cpu", as_complex, "joined first")
    left = backend.names & {"cat", "rms_norm", "rsqrt", "stack", "view_as_real"}
    assert left == ({"view_as_real"} if stays else set())


def by_hand(x, angles, negated=1, casts=(True, True), tables=torch.float32, **layout):
    """`casts` says whether x and its turned copy are widened before their products."""
    both = x.reshape(*x.shape[:-1], -1, 2).unbind(-1)
    turned = torch.stack([-both[negated], both[1 - negated]], dim=-1).flatten(3)
    own, other = (t.float() if cast else t for t, cast in zip((x, turned), casts, strict=True))
    cos, sin = angles.cos()[:, None].to(tables), angles.sin()[:, None].to(tables)
    return (own * cos + other * sin).to(x.dtype, **layout)


def rotated_with_ops(rotate, device):
    return run(arrangements(rotate)["one stream"], [norm_of(nn.RMSNorm, device)], device).used


@pytest.mark.parametrize("casts", list(itertools.product([True, False], repeat=2)))
def test_a_rotation_is_one_call_however_it_widens_but_not_with_half_tables(device, casts):
    assert rotated_with_ops(partial(by_hand, casts=casts), device) == {"norm-rotary": 1}
    assert rotated_with_ops(partial(by_hand, casts=casts, tables=torch.bfloat16), device) == {}


def test_a_rotation_of_another_kind_is_left(device):
    the_other_way = partial(by_hand, negated=0)
    laid_out_anew = partial(by_hand, memory_format=torch.channels_last)
    in_halves = partial(pairs, use_real_unbind_dim=-2)
    for rotate in (the_other_way, laid_out_anew, in_halves):
        assert rotated_with_ops(rotate, device) == {}


def test_streams_with_unlike_norms_are_calls_of_their_own(device):
    chain, first = arrangements(pairs)["joined last"], norm_of(nn.RMSNorm, device)
    for second in (norm_of(RMSNorm, device), norm_of(nn.RMSNorm, device, eps=0.1)):
        assert run(chain, [first, second], device).used == {"norm-rotary": 2}


def test_heads_that_come_before_the_rows_in_memory_are_left(device):
    def transposed(x):
        return x.transpose(1, 2).contiguous().transpose(1, 2)

    chain, norms = arrangements(pairs)["one stream"], [norm_of(RMSNorm, device)]
    assert run(chain, norms, device, layout=transposed).used == {}


def stacked(x, angles):
    return pairs(x.unflatten(2, (3, -1)), angles)


def assigned(x, angles, *, again=False):
    x = x.unflatten(2, (3, -1))
    first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = angles.cos()[:, None, ::2], angles.sin()[:, None, ::2]
    out = torch.empty_like(x)
    out[..., 0::2] = first * cos - second * sin
    out[..., 1::2] = first * sin + second * cos
    if again:
        out[..., 1::2] = first
    return out.type_as(x)


def by_channel(x, angles):
    wide = angles.repeat(1, 3)[None]
    return apply_interleaved_rotary_emb(x, (wide.cos(), wide.sin()))


def in_halves(x, angles):
    by_head = angles[:, ::2] * torch.arange(6, device=x.device).view(2, 3, 1, 1)
    return apply_split_rotary_emb(x, (by_head.cos(), by_head.sin()))


def across_heads(rotate, device, size=64, dtype=torch.bfloat16):
    """Of queries and then keys, so that the first one's writes lie within the other's chain."""
    norm = norm_of(nn.RMSNorm, device, dtype, width=3 * size)

    def chain(q, k, angles):
        return torch.stack([rotate(x, angles) for x in (norm(q), norm(k))])

    q, k = drawn(2, 2, 5, 3 * size, device=device, dtype=dtype)
    return matched(chain, q, k, drawn(5, size, device=device, dtype=torch.float32))


@pytest.mark.parametrize(("size", "dtype"), [(64, torch.bfloat16), (128, torch.float32)])
@pytest.mark.parametrize("rotate", [stacked, assigned, by_channel, in_halves])
def test_a_norm_across_heads_with_its_rotation_is_one_call(device, rotate, size, dtype):
    backend = across_heads(rotate, device, size, dtype)
    assert (backend.used, "rms_norm" in backend.names) == ({"norm-rotary": 2}, False)


def test_a_rotation_whose_tables_change_its_strides_is_left(device):
    def chain(a, b, angles):
        x, cos = a(), angles[:10].view(5, 2, 1, 128).transpose(0, 1)
        first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
        turned = torch.stack([-second, first], dim=-1).flatten(3)
        return (cos * x.float() + turned.float() * cos).to(x.dtype)

    assert run(chain, [norm_of(nn.RMSNorm, device)], device).used == {}


def test_a_rotation_that_is_written_to_again_is_left(device):
    assert across_heads(partial(assigned, again=True), device).used == {}


def test_a_rotation_with_autocast_off_is_one_call_and_one_with_it_on_is_left(device):
    def chain(a, b, angles, enabled):
        normed = a()
        with torch.autocast(device, enabled=enabled):
            return pairs(normed, angles[:5])

    norms = [norm_of(nn.RMSNorm, device)]
    assert run(partial(chain, enabled=False), norms, device).used == {"norm-rotary": 1}
    assert run(partial(chain, enabled=True), norms, device).used == {}


def test_a_norm_whose_result_is_needed_again_stays_apart(device):
    def chain(a, b, angles):
        normed = a()
        return pairs(normed, angles[:5]) + normed

    backend = run(chain, [norm_of(RMSNorm, device)], device)
    assert (backend.used, "stack" in backend.names) == ({"norm-rotary": 1}, True)


def in_float32(norm, x, shift, scale):
    return (norm(x.float()) * (1 + scale.float()) + shift.float()).type_as(x)


MODULATIONS = {
    "both": lambda norm, x, shift, scale: shift + (scale + 1) * norm(x),
    "a gate": lambda norm, x, shift, scale: x + scale * norm(x),
    "no shift": lambda norm, x, shift, scale: norm(x) * scale,
    "no scale": lambda norm, x, shift, scale: norm(x) + shift,
}


def modulated(chain, norm, device, batch=2, rows=9, width=128):
    x = drawn(batch, rows, width, device=device)
    x[0, 0] = 0
    vectors = drawn(2, batch, 1, width, device=device)
    vectors[0, ..., :8] = -0.0
    return matched(partial(chain, norm), x, *vectors)


@pytest.mark.parametrize("modulation", MODULATIONS)
@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.RMSNorm, RMSNorm])
def test_a_norm_with_its_modulation_is_one_call(device, kind, modulation):
    backend = modulated(MODULATIONS[modulation], norm_of(kind, device), device)
    assert backend.used == {"norm-modulate": 1}
    assert backend.names.isdisjoint({"add", "mul"})


@pytest.mark.parametrize("batch", [1, 2])
def test_a_modulation_in_float32_takes_its_casts_along_for_one_sample(device, batch):
    norm = FP32LayerNorm(128, elementwise_affine=False)
    backend = modulated(in_float32, norm, device, batch)
    assert (backend.used, "type_as" in backend.names) == ({"norm-modulate": 1}, batch > 1)


@pytest.mark.parametrize("size", [{"rows": 7}, {"width": 64}])
def test_a_mean_that_torch_sums_in_another_order_is_left(device, size):
    norm = RMSNorm(size.get("width", 128), 1e-6, elementwise_affine=False)
    assert modulated(MODULATIONS["both"], norm, device, **size).used == {}


@torch.library.custom_op("of_a_user::rms_norm", mutates_args=())
def users_norm(x: torch.Tensor, shape: list[int], weight: torch.Tensor, eps: float) -> torch.Tensor:
    return functional.rms_norm(x, shape, 1 + weight, eps)


users_norm.register_fake(lambda x, *_: torch.empty_like(x))


def test_chains_that_only_look_alike_are_left(device):
    def of_a_user(norm, x, shift, scale):
        return torch.ops.of_a_user.rms_norm(x, [128], norm.weight, 1e-6) * scale

    def with_a_write(norm, x, shift, scale):
        own = x.clone()
        normed = norm(own)
        functional.relu(own, True)
        return normed * scale

    def with_a_write_by_index(norm, x, shift, scale):
        own = x.clone()
        normed = norm(own)
        own[0][1] = 1
        return normed * scale

    def transformed(norm, x, shift, scale):
        return torch.func.grad(lambda x: (norm(x) * scale).sum())(x)

    for chain in (of_a_user, with_a_write, with_a_write_by_index, transformed):
        assert modulated(chain, norm_of(nn.RMSNorm, device), device).used == {}


def test_nested_tensors_and_bounded_sizes_compile(device):
    parts, norm = (
        [drawn(rows, 128, device=device, dtype=torch.float32) for rows in (3, 5)],
        norm_of(RMSNorm, device),
    )
    nested = torch.nested.nested_tensor(parts, layout=torch.jagged)
    assert same(torch.compile(torch.neg, backend=WithOps())(nested).values(), -nested.values())
    for least, used in ((2, {}), (16, {"norm-modulate": 1})):
        x, backend = drawn(1, 40, 128, device=device), WithOps()
        torch._dynamo.mark_dynamic(x, 1, min=least, max=512)
        assert (same(torch.compile(norm, backend=backend)(x), norm(x)), backend.used) == (
            True,
            used,
        )


def test_rows_or_an_eps_that_depend_on_values_are_left(device):
    def written_out(x, eps):
        return x * (x.pow(2).mean(-1, True) + eps).rsqrt()

    norm = norm_of(RMSNorm, device)
    for chain in (
        lambda _, x, shift, scale: norm(x[:, x[1, :, 0] > 0]) * scale,
        lambda _, x, shift, scale: written_out(x.float(), x[1, 0, 0].float().abs().item()),
    ):
        with torch._dynamo.config.patch(
            capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
        ):
            assert modulated(chain, None, device).used == {}


@pytest.mark.slow
def test_a_dynamic_graph_follows_its_rows_and_eps_and_has_gradients(device):
    norm = norm_of(RMSNorm, device)

    def whole(first, second, cos, sin):
        joined = torch.cat([norm(first), norm(second)], dim=1)
        return apply_rotary_emb(joined, (cos, sin), sequence_dim=1)

    fast = torch.compile(whole, backend="samebits", dynamic=True, options={"strict": True})
    for rows, norm.eps in ((5, 1e-6), (9, 1e-6), (9, 0.5)):
        streams = [drawn(2, n, 3, 128, device=device) for n in (rows, 7)]
        angles = drawn(rows + 7, 128, device=device, dtype=torch.float32)
        for x in streams:  # As in a model, whose weights fix them.
            torch._dynamo.mark_static(x, (2, 3))
        with torch.enable_grad():
            outputs = [call(*streams, angles.cos(), angles.sin()) for call in (fast, whole)]
            grads = [torch.autograd.grad(out.sum(), norm.weight) for out in outputs]
        assert same(*outputs)
        torch.testing.assert_close(*grads, rtol=0.05, atol=0.2)
    assert [graph.registry for graph in samebits.compile_report().graphs] == [
        {"norm-rotary": 1}
    ] * 2
