"""What the op promises beyond the generic checks, against expectations from outside it."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from bytewise import same_bytes
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


def defined_sum(terms):
    """The order as the docs give it, in NumPy's float32."""
    zero = np.zeros(terms.shape[1], np.float32)
    sums = [sum(terms[start : start + 32], zero) for start in range(0, len(terms), 32)] or [zero]
    while len(sums) > 1:
        sums = [sum(sums[i + 1 : i + 2], sums[i]) for i in range(0, len(sums), 2)]
    return sums[0]


def defined_gradient(grad, indices, rows):
    terms, indices = grad.float().numpy(), indices.numpy()
    sums = np.stack([defined_sum(terms[indices == row]) for row in range(rows)])
    return torch.from_numpy(sums).to(grad.dtype)


def table_gradient(gather, grad, indices, rows, device):
    table = grad.new_zeros(rows, grad.shape[1], device=device).requires_grad_()
    gather.row_gather(table, indices.to(device)).backward(grad.to(device))
    return table.grad


def cancelling(counts, width, dtype, seed):
    """Each row's large terms cancel, so what is left shows every rounding, in bfloat16 too."""
    generator = torch.Generator().manual_seed(seed)
    blocks = []
    for count in counts:
        large = torch.randn(count // 3, width, generator=generator).to(dtype) * 256
        small = torch.randn(count - 2 * len(large), width, generator=generator).to(dtype) / 4096
        blocks.append(torch.cat([large, -large, small]))
    indices = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    order = torch.randperm(len(indices), generator=generator)
    return torch.cat(blocks)[order], indices[order]


NEAR_A_POWER_OF_TWO = st.builds(lambda k, off: 2**k + off, st.integers(0, 11), st.integers(-1, 1))


@given(
    counts=st.lists(NEAR_A_POWER_OF_TWO | st.integers(0, 300), min_size=1, max_size=6),
    width=st.sampled_from([1, 7, 8, 36, 264]),
    dtype=st.sampled_from(DTYPES),
    seed=st.integers(0, 99),
)
def test_gradient_is_summed_in_the_defined_order(gather, device, counts, width, dtype, seed):
    grad, indices = cancelling(counts, width, dtype, seed)
    found = table_gradient(gather, grad, indices, len(counts), device)
    assert same_bytes(found, defined_gradient(grad, indices, len(counts)))


@pytest.mark.parametrize(
    "counts",
    [[150_000, 3, 0, 1025], [40] * 253, [40] * 254, [3, 0, 130] * 170, [1, 0] * 2500],
    ids=["one long row", "253 rows", "254 rows", "510 rows", "5000 rows"],
)
def test_long_rows_and_tall_tables_keep_the_order(gather, device, counts):
    grad, indices = cancelling(counts, 8, torch.bfloat16, seed=0)
    found = table_gradient(gather, grad, indices, len(counts), device)
    assert same_bytes(found, defined_gradient(grad, indices, len(counts)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_cancelling_terms_tell_one_order_from_another(dtype):
    grad, indices = cancelling([500], 8, dtype, seed=0)
    assert not same_bytes(
        defined_gradient(grad, indices, 1), defined_gradient(grad.flip(0), indices, 1)
    )


def test_a_rows_gradient_does_not_depend_on_the_other_rows(gather, device):
    grad, indices = cancelling([700, 40_000], 8, torch.float32, seed=1)
    alone = table_gradient(gather, grad[indices == 0], indices[indices == 0], 1, device)
    assert same_bytes(table_gradient(gather, grad, indices, 2, device)[:1], alone)


def test_gradient_does_not_depend_on_the_number_of_threads(gather):
    grad, indices = cancelling([900, 50], 4000, torch.float32, seed=2)
    before = torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found = table_gradient(gather, grad, indices, 2, "cpu")
            assert same_bytes(found, defined_gradient(grad, indices, 2))
    finally:
        torch.set_num_threads(before)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("positions", "offset"), [(4097, 0), (257, 1)], ids=["packed", "unaligned"]
)
def test_the_gpu_gives_the_cpus_bytes_at_the_real_width(gather, positions, offset):
    torch.manual_seed(0)
    values = [torch.randn(offset + rows * 6 * 5376).bfloat16() for rows in (9, positions)]
    indices = torch.randint(3, (2, positions))

    def run(device):
        table, grads = (tensor.to(device)[offset:] for tensor in values)
        table = table.view(9, -1).requires_grad_()
        parts = gather.adaln_row_gather(table, *indices.to(device))
        return *parts, *torch.autograd.grad(parts, table, grads.view(6, positions, -1).unbind())

    assert all(map(same_bytes, run("cuda"), run("cpu")))


def test_flushing_subnormals_on_the_cpu_changes_no_sum(gather):
    grad = torch.ones(256, 4096, dtype=torch.int32).view(torch.float32)
    torch.set_flush_denormal(True)
    try:
        found = table_gradient(gather, grad, torch.zeros(256, dtype=torch.long), 1, "cpu")
        still_flushing = (grad[0, :1] * 2).view(torch.int32).item() == 0
    finally:
        torch.set_flush_denormal(False)
    assert found.view(torch.int32).eq(256).all()
    assert still_flushing


def test_second_derivative_with_outputs_unused(gather):
    table, weight = torch.zeros(3, 6, requires_grad=True), torch.ones(2, 1, requires_grad=True)
    out = gather.adaln_row_gather(table, torch.tensor([0, 0]), torch.tensor([2, 1]))[4]
    (grad,) = torch.autograd.grad(out, table, weight, create_graph=True)
    grad.backward(torch.arange(18.0).view(3, 6))
    assert weight.grad.tolist() == [[16], [10]]


def test_a_tangent_on_the_incoming_gradient_is_refused(gather):
    table = torch.zeros(2, 4, requires_grad=True)
    out = gather.row_gather(table, torch.tensor([1]))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(1, 4), torch.ones(1, 4))
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.autograd.grad(out, table, dual)


def test_long_segment_does_not_stall_in_bf16(gather, device):
    table = torch.zeros(1, 8, dtype=torch.bfloat16, device=device, requires_grad=True)
    gather.row_gather(table, torch.zeros(4096, dtype=torch.long, device=device)).sum().backward()
    assert table.grad.eq(4096).all()


@pytest.mark.parametrize("used", [[0], [5], [1, 4], [0, 1, 2, 3, 5]])
def test_unused_outputs_get_a_zero_gradient(gather, device, used):
    table = torch.zeros(3, 6 * 8, device=device, requires_grad=True)
    zeros = torch.zeros(200, dtype=torch.long, device=device)
    parts = gather.adaln_row_gather(table, zeros, zeros + 2)
    torch.autograd.backward([parts[p] for p in used], [torch.ones_like(parts[p]) for p in used])
    expected = torch.zeros(3, 6, 8)
    expected[2, used] = 200
    assert same_bytes(table.grad, expected.flatten(1))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [16, 1])
def test_forward_keeps_every_bit_pattern(gather, device, dtype, width):
    patterns = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).view(-1, width).to(device)
    indices = torch.arange(len(patterns), device=device)
    assert same_bytes(gather.row_gather(patterns, indices), patterns)


def test_outputs_are_contiguous_and_each_owns_its_memory(gather, device):
    table = torch.ones(48, 3, device=device).t()
    indices = torch.zeros(5, dtype=torch.int32, device=device)
    parts = gather.adaln_row_gather(table, indices, indices)
    assert [part.stride() for part in parts] == [(8, 1)] * 6
    assert len({part.untyped_storage().data_ptr() for part in (*parts, table)}) == 7


def test_the_table_may_change_between_forward_and_backward(gather):
    table = torch.zeros(2, 4, requires_grad=True)
    out = gather.row_gather(table, torch.tensor([1, 1]))
    with torch.no_grad():
        table.add_(1)
    out.sum().backward()
    assert table.grad.tolist() == [[0] * 4, [2] * 4]


def test_outputs_are_the_tensors_inside_a_real_model(gather):
    from diffusers import MiniMaxH3Transformer3DModel

    torch.manual_seed(0)
    model = MiniMaxH3Transformer3DModel(
        num_attention_heads=2,
        attention_head_dim=16,
        hidden_size=24,
        num_layers=1,
        num_refiner_layers=1,
        ffn_dim=16,
        in_channels=2,
        audio_in_channels=4,
        text_dim=8,
        time_embed_hidden_dim=8,
        time_embed_dim=8,
        rope_freq_dim=2,
    )
    tags = torch.tensor([1, 1, 0, 2, 0, 0, 2])
    timestep_indices = torch.tensor([0, 1, 1, 0, 0, 1, 1])
    parts, selected = [], {}
    model.transformer_blocks[0].adaln_proj.register_forward_hook(
        lambda *hook: parts.extend(hook[2])
    )

    class Selections(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if func is torch.Tensor.index_select:
                selected.setdefault(id(args[0]), result)
            return result

    with Selections():
        model(
            hidden_states=torch.randn(1, 3, model.proj_in.in_features),
            audio_hidden_states=torch.randn(1, 2, 4),
            encoder_hidden_states=torch.randn(1, 2, 8),
            timestep=torch.tensor([0.2, 0.9]),
            timestep_indices=timestep_indices,
            token_tags=tags,
            position_ids=torch.zeros(7, 3),
            video_indices=(tags == 0).nonzero()[:, 0],
            text_indices=(tags == 1).nonzero()[:, 0],
            audio_indices=(tags == 2).nonzero()[:, 0],
        )
    ours = gather.adaln_row_gather(torch.cat(parts, dim=1), timestep_indices, tags)
    assert all(same_bytes(a, selected[id(part)]) for a, part in zip(ours, parts, strict=True))


def test_kernelize_swaps_in_the_layer(gather, gather_variant):
    import kernels

    @kernels.use_kernel_forward_from_hub("AdaLNRowGather")
    class Stock(nn.Module):
        def forward(self, table, timestep_indices, token_tags):
            raise AssertionError("the stock forward ran")

    layer = kernels.LocalLayerRepository(gather_variant.path, layer_name="AdaLNRowGather")
    device = gather_variant.backend
    with kernels.use_kernel_mapping({"AdaLNRowGather": {device: layer}}):
        model = kernels.kernelize(Stock(), mode=kernels.Mode.TRAINING, device=device)
    parts = model(torch.arange(18.0).view(3, 6), torch.tensor([0]), torch.tensor([1]))
    assert [part.item() for part in parts] == [6, 7, 8, 9, 10, 11]


@pytest.mark.parametrize(
    ("timestep", "tag", "message"),
    [
        (0, 3, r"token_tags\[1\] is 3; expected 0 \(video\)"),
        (1, -1, r"token_tags\[1\] is -1"),
        (2, 0, r"timestep_indices\[1\] is 2; expected at least 0 and less than 2"),
        (-1, 2, r"timestep_indices\[1\] is -1"),
        (0x5555555555555556, 0, "is 6148914691236517206"),  # Three times this wraps to 2.
    ],
)
def test_a_value_out_of_range_raises_index_error(gather, device, timestep, tag, message):
    table = torch.zeros(6, 12, device=device)
    indices, tags = (torch.tensor([0, value], device=device) for value in (timestep, tag))
    with pytest.raises(IndexError, match=message):
        gather.adaln_row_gather(table, indices, tags, check=device == "cuda")


@pytest.mark.gpu
@pytest.mark.provokes
@pytest.mark.parametrize(
    "call",
    [
        "op.adaln_row_gather(table, zero, zero + 3)",
        "op.row_gather(table, zero - 1)",
        "out = op.row_gather(table, zero); zero.data += 6; out.sum().backward()",
    ],
)
def test_a_value_out_of_range_trips_a_device_side_assert(gather_variant, call):
    script = f"""
import pathlib, kernels, torch
op = kernels.get_local_kernel(pathlib.Path({str(gather_variant.path)!r}))
table = torch.zeros(6, 48, device="cuda", requires_grad=True)
zero = torch.zeros(1, dtype=torch.long, device="cuda")
{call}
torch.cuda.synchronize()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "index or tag out of range" in done.stderr
    assert "device-side assert triggered" in done.stderr


@pytest.mark.parametrize(
    ("table", "indices", "message"),
    [
        (torch.zeros(10, 6), torch.zeros(2).long(), "table has 10 rows; expected 3 per timestep"),
        (torch.zeros(6), torch.zeros(2).long(), r"table has shape \(6,\); expected two"),
        (torch.zeros(3, 6), torch.zeros(2, 1).long(), r"timestep_indices has shape \(2, 1\)"),
        (torch.zeros(3, 6), torch.zeros(2).short(), "has dtype Short; expected int32 or int64"),
        (torch.zeros(3, 6), torch.zeros(2, device="meta").long(), "the tensors are on"),
    ],
)
def test_bad_arguments_are_named(gather, table, indices, message):
    with pytest.raises(ValueError, match=message):
        gather.adaln_row_gather(table, indices, indices)


def test_tags_are_not_optional(gather):
    with pytest.raises(ValueError, match="token_tags is None"):
        gather.adaln_row_gather(torch.zeros(3, 6), torch.tensor([0]), None)


@pytest.mark.provokes
def test_a_result_too_large_says_out_of_memory(gather, device):
    table = torch.zeros(1, 1, device=device).expand(1, 2**46)
    with pytest.raises(RuntimeError, match="out of memory"):
        gather.row_gather(table, torch.zeros(4, dtype=torch.long, device=device))
