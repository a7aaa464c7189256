"""temporal-attention at any size and layout, against torch in float64. The spec has the rest."""

import dataclasses
import functools
import itertools
import math
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from bytewise import error, same_bytes, with_gradients
from hypothesis import given, settings
from hypothesis import strategies as st
from no_gradient import gradients_from_none
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.profiler import ProfilerActivity, profile

import samebits

FUNCTIONS = ["attention", "int8_attention", "sol_attention"]
DTYPES = st.sampled_from([torch.bfloat16, torch.float16])
# Sequence first, heads first, and channels with gaps: the axes in memory, and the way back.
LAYOUTS = [((2, 0, 1, 3), (1, 2, 0, 3)), ((1, 0, 2, 3), (1, 0, 2, 3)), ((0, 1, 3, 2), (0, 1, 3, 2))]
SMALL = {
    "source_start": 9,
    "source_stop": 24,
    "target_start": 29,
    "target_stop": 50,
    "source_frame_rows": 5,
    "target_frame_rows": 7,
    "frame_times": [0, 0.3, 0.5],
}


@pytest.fixture(scope="module")
def op(kernel):
    return kernel("temporal-attention")


def normals(device, shape, dtype=torch.bfloat16, count=3):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(*shape, 128, generator=generator).to(device, dtype) for _ in range(count)]


def bias_of(policy, rows, device):
    """Straight from the definition."""
    bias = torch.zeros(rows, rows, dtype=torch.float64)
    for u, t in enumerate(policy.frame_times):
        for v, s in enumerate(policy.source_frame_times or policy.frame_times):
            i = policy.target_start + u * policy.target_frame_rows
            j = policy.source_start + v * policy.source_frame_rows
            excess = max(abs(t - s) - policy.window, 0) / policy.falloff
            pairs = bias[i : i + policy.target_frame_rows, j : j + policy.source_frame_rows]
            pairs.fill_(-min(policy.cap, policy.strength * excess**2))
    return bias.to(device)


def results(op, name, tensors, policy, **options):
    if name == "attention":
        return with_gradients(lambda *qkv: op.attention(*qkv, policy, **options), *tensors)
    return [getattr(op, name)(*tensors[:3], policy, **options)]


@settings(max_examples=12)
@given(
    gaps=st.tuples(*[st.sampled_from([0, 1, 37, 64])] * 3),
    frame_rows=st.tuples(*[st.sampled_from([2, 7, 64, 135])] * 2),
    frames=st.tuples(*[st.integers(1, 3)] * 2),
    curve=st.sampled_from([(2, 0, 0.25, 6), (10, 0, 0.1, 0.01), (0, 0, 1, 6), (40, 0.1, 0.2, 30)]),
    dtype=DTYPES,
    portable=st.booleans(),
)
def test_any_layout_of_frames(op, device, gaps, frame_rows, frames, curve, dtype, portable):
    source = gaps[0], gaps[0] + frames[0] * frame_rows[0]
    target = source[1] + gaps[1], source[1] + gaps[1] + frames[1] * frame_rows[1]
    of_source, of_target = map(op.h3_frame_times, frames)
    policy = op.TemporalPolicy(*source, *target, *frame_rows, of_target, *curve, of_source)
    rows = target[1] + gaps[2]
    tensors = normals(device, (1, 2, rows), dtype, count=4)
    bias = bias_of(policy, rows, device)
    exact = with_gradients(lambda *qkv: sdpa(*qkv, bias), *(x.double() for x in tensors))

    found = results(op, "attention", tensors, policy, portable=portable)
    assert max(map(error, found, exact)) < 0.005
    assert error(op.int8_attention(*tensors[:3], policy, portable=portable), exact[0]) < 0.016
    fast = op.int8_attention(*tensors[:3], policy, fast=True, portable=portable)
    assert error(fast, exact[0]) < 0.03
    sol = op.sol_attention(*tensors[:3], policy, exact=True, portable=portable)
    assert error(sol, exact[0]) < 0.004


@pytest.mark.parametrize("portable", [False, True])
def test_a_mask_hides_keys_from_the_output_and_the_gradients(op, device, portable):
    """The second sample sees no key at all."""
    tensors, policy = normals(device, (2, 2, 300), count=4), op.TemporalPolicy(**SMALL)
    key = torch.arange(300, device=device)
    mask = torch.stack([(key % 7 > 0) & (key < 120) | (key > 270), key < 0])[:, None, None]
    bias = bias_of(policy, 300, device) + mask[:1].double().log()
    exact = with_gradients(lambda *qkv: sdpa(*qkv, bias), *(x[:1].double() for x in tensors))
    found = results(op, "attention", tensors, policy, mask=mask, portable=portable)
    assert max(error(x[:1], y) for x, y in zip(found, exact, strict=True)) < 0.005
    assert not any(x[1].any() for x in found)
    ticket = op.ticket_for(op.attention, policy, portable=portable)
    compiled = torch.compile(op.run_ticket, fullgraph=True, backend="aot_eager")
    by_ticket = with_gradients(functools.partial(compiled, ticket=ticket, mask=mask), *tensors)
    assert all(map(same_bytes, by_ticket, found))


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("sinks", [None, (0, 3), (2, 5), (10, 11)])
def test_sol_is_dense_attention_where_each_block_repeats_one_row(op, device, sinks, portable):
    """A block's mean then loses nothing, whichever blocks are approximated."""
    q, k, v = (x.repeat_interleave(64, 2)[:, :, :660] for x in normals(device, (1, 2, 11)))
    out, mask = op.sol_attention(q, k, v, sink_keys=sinks, return_mask=True, portable=portable)
    assert 0.25 < mask.float().mean() < 0.6
    assert error(out, sdpa(q.double(), k.double(), v.double())) < 0.004


def test_sinks_may_be_ranges(op, device):
    q, k, v = normals(device, (1, 1, 512))
    options = {"tau": 1e6, "sink_keys": range(5, 6), "sink_queries": range(1), "return_mask": True}
    block = torch.arange(8, device=device)
    expected = ((block[:, None] - block).abs() <= 1) | (block == 5) | (block[:, None] == 0)
    assert torch.equal(op.sol_attention(q, k, v, **options)[1][0, 0], expected)


def test_exact_rows_are_exact_as_queries_and_as_keys(op, device):
    q, k, v = normals(device, (1, 2, 700))
    out, mask = op.sol_attention(q, k, v, exact_rows=[range(70, 75), (200, 210)], return_mask=True)
    dense, rows = sdpa(q.double(), k.double(), v.double()), [*range(70, 75), *range(200, 210)]
    assert error(out[:, :, rows], dense[:, :, rows]) < 0.004 < 0.3 < error(out, dense)
    assert mask.all(2).all(1)[0].nonzero().flatten().tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"exact_rows\[0\] .* the 29 rows before the target"):
        op.sol_attention(q, k, v, op.TemporalPolicy(**SMALL), exact_rows=[(0, 30)])


def test_exact_rows_beside_late_sinks_leave_sol_sparse_or_warn(op, device):
    tensors, policy = normals(device, (1, 1, 700)), op.TemporalPolicy(**SMALL)
    sol = functools.partial(op.sol_attention, *tensors, sink_keys=(9, 10), return_mask=True)
    assert torch.equal(sol(policy, exact_rows=[(0, 9)])[1], sol(policy)[1])
    with pytest.warns(UserWarning, match="all the keys between them are exact too"):
        assert sol(exact_rows=[(0, 9)])[1][..., :10].all()


@pytest.mark.gpu
def test_exact_rows_take_keys_that_are_not_aligned(op):
    tensors = normals("cuda", (1, 2, 200))
    shifted = [torch.cat([x[..., :1], x], dim=3)[..., 1:] for x in tensors]
    sol = functools.partial(op.sol_attention, exact_rows=[(0, 9)])
    assert same_bytes(sol(*shifted), sol(*tensors))


def test_one_compiled_graph_runs_every_ticket(op, device):
    tensors, graphs = normals(device, (1, 2, 200), count=4), []
    torch.compiler.reset()
    compiled = torch.compile(
        op.run_ticket, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    policies = [None, *(op.TemporalPolicy(**SMALL, cap=cap) for cap in (1, 2))]
    for name, policy in itertools.product(FUNCTIONS, policies):
        ticket = op.ticket_for(getattr(op, name), policy, scale=0.1)
        expected = getattr(op, name)(*tensors[:3], policy, scale=0.1)
        assert same_bytes(compiled(*tensors[:3], ticket), expected)
    assert len(graphs) == 1

    for policy in policies:
        ticket = op.ticket_for(op.attention, policy)
        found = with_gradients(functools.partial(compiled, ticket=ticket), *tensors)
        assert all(map(same_bytes, found, results(op, "attention", tensors, policy)))
    with pytest.raises(NotImplementedError, match="int8_attention is for inference"):
        with_gradients(
            functools.partial(compiled, ticket=op.ticket_for(op.int8_attention)), *tensors
        )
    with pytest.raises(ValueError, match="expected one from ticket_for"):
        op.run_ticket(*tensors[:3], torch.tensor([-1]))


def test_options_may_be_numpy_numbers_and_may_change_under_compile(op, device):
    q, k, v = normals(device, (1, 1, 512))
    options = {"scale": np.float32(0.125), "tau": np.float32(0.5), "sink_keys": (0, np.int64(2))}
    found = op.sol_attention(q, k, v, **options)
    torch.compiler.reset()
    compiled = torch.compile(op.sol_attention, fullgraph=True, backend="eager")
    assert not same_bytes(compiled(q, k, v, scale=0.25, tau=1.5, sink_keys=(0, 1)), found)
    assert same_bytes(compiled(q, k, v, scale=0.125, tau=0.5, sink_keys=(0, 2)), found)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_result_made_without_grad_may_be_changed_with_it(op, device, name):
    with torch.no_grad():
        out = getattr(op, name)(*normals(device, (1, 2, 5)))
    weight = torch.ones((), device=device, requires_grad=True)
    out += weight
    assert torch.autograd.grad(out[0, 0, 0].sum(), weight)[0] == 128


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("biased", [True, False])
def test_a_batch_or_its_heads_may_be_split_without_changing_a_byte(op, device, name, biased):
    policy = op.TemporalPolicy(**SMALL) if biased else None
    tensors = normals(device, (3, 4, 333), count=4)
    whole = results(op, name, tensors, policy)
    for part in ((slice(1, 2),), (slice(None), slice(2, 4)), (slice(2, 3), slice(1, 2))):
        alone = results(op, name, [x[part] for x in tensors], policy)
        assert all(same_bytes(x, y[part]) for x, y in zip(alone, whole, strict=True))


@pytest.mark.parametrize(
    "backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"]
)
def test_with_no_policy_the_forward_is_whichever_kernel_torch_picks(op, device, backend):
    if device == "cpu" and backend in ("EFFICIENT_ATTENTION", "CUDNN_ATTENTION"):
        pytest.skip("torch has that kernel only on CUDA")
    tensors = [x.transpose(1, 2) for x in normals(device, (2, 200, 3), count=4)]
    with sdpa_kernel(getattr(SDPBackend, backend)):
        found, stock = with_gradients(op.attention, *tensors), sdpa(*tensors[:3])
    assert same_bytes(found[0], stock)
    assert max(map(error, found, with_gradients(sdpa, *(x.double() for x in tensors)))) < 0.004


@pytest.mark.heavy
@pytest.mark.parametrize(
    "backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"]
)
def test_with_no_policy_any_layout_gets_torchs_bytes_and_strides(op, device, backend):
    if device == "cpu" and backend in ("EFFICIENT_ATTENTION", "CUDNN_ATTENTION"):
        pytest.skip("torch has that kernel only on CUDA")
    q, k, v = normals(device, (2, 3, 40))
    layouts = [q.permute(axes).contiguous().permute(back) for axes, back in LAYOUTS]
    torch.compiler.reset()
    compiled = torch.compile(op.attention, fullgraph=True, backend="aot_eager", dynamic=False)
    with sdpa_kernel([getattr(SDPBackend, backend), SDPBackend.MATH], set_priority=True):
        for q, function in itertools.product(layouts, (op.attention, compiled)):
            found, expected = function(q, k, v), sdpa(q, k, v)
            assert (same_bytes(found, expected), found.stride()) == (True, expected.stride())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_result_is_laid_out_like_sequence_first_queries(op, device, name):
    tensors = [x.permute(1, 2, 0, 3) for x in normals(device, (53, 2, 3), count=4)]
    for x in results(op, name, tensors, op.TemporalPolicy(**SMALL)):
        assert x.stride() == tensors[0].stride()


@pytest.mark.parametrize("biased", [False, True])
def test_no_incoming_gradient_gives_none(op, device, biased):
    qkv = [x.requires_grad_() for x in normals(device, (1, 2, 53))]
    out = op.attention(*qkv, op.TemporalPolicy(**SMALL) if biased else None)
    assert gradients_from_none(out, qkv) == (None,) * 3


@pytest.mark.parametrize("which", [1, 2])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_mask_does_not_hide_a_nan_or_an_infinity(op, device, which, value):
    qkv = normals(device, (1, 2, 400))
    qkv[which][0, 1, 300, 7] = value
    mask = (torch.arange(400, device=device) < 128)[None, None, None]
    q, k, v = (x.float() for x in qkv)
    expected = (q @ k.mT + mask.log()).softmax(3) @ v
    assert expected.isnan().any()
    assert torch.equal(op.attention(*qkv, mask=mask).isnan(), expected.isnan())


def test_a_ticket_keeps_the_options_that_it_was_made_with(op):
    tensors, rows = normals("cpu", (1, 1, 500)), [(0, 11)]
    ticket = op.ticket_for(op.sol_attention, exact_rows=rows)
    rows.append((300, 400))
    expected = op.sol_attention(*tensors, exact_rows=[(0, 11)])
    assert same_bytes(op.run_ticket(*tensors, ticket), expected)


def test_each_thread_keeps_its_own_autocast(op, monkeypatch):
    """A thread without autocast makes a whole call while one with it is inside the op."""
    cpu = sys.modules[f"{op.__name__}._cpu"]
    call = functools.partial(op.attention, *normals("cpu", (1, 1, 53)), op.TemporalPolicy(**SMALL))

    def meanwhile(q):
        monkeypatch.undo()
        other = threading.Thread(target=call)
        other.start()
        other.join()
        return cpu.empty_lse(q)

    monkeypatch.setattr(cpu, "empty_lse", meanwhile)
    with torch.autocast("cpu", torch.bfloat16):
        call()
        assert torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_heads_that_came_from_one_row_merge_again_without_a_copy(op, device, name):
    tensors = [x.transpose(1, 2) for x in normals(device, (2, 53, 3), count=4)]
    for policy in (None, op.TemporalPolicy(**SMALL)):
        assert all(x.transpose(1, 2).is_contiguous() for x in results(op, name, tensors, policy))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_autocast_casts_the_arguments(op, device, name):
    function, policy = getattr(op, name), op.TemporalPolicy(**SMALL)
    tensors = normals(device, (1, 2, 53), torch.float32)
    with torch.autocast(device, torch.bfloat16):
        actual = function(*tensors, policy)
    assert same_bytes(actual, function(*(x.bfloat16() for x in tensors), policy))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_nan_among_the_keys_is_not_hidden(op, device, name):
    q, k, v = normals(device, (1, 2, 400))
    k[0, 1, 300, 7] = math.nan
    out = getattr(op, name)(q, k, v, op.TemporalPolicy(**SMALL))
    assert out[0, 0].isfinite().all()
    assert out[0, 1].isnan().all()


def test_more_frames_than_one_launch_of_the_table_holds(op, device):
    policy = op.TemporalPolicy(0, 224, 224, 448, 1, 1, [i / 100 for i in range(224)])
    q, k, v = normals(device, (1, 1, 448))
    exact = sdpa(q.double(), k.double(), v.double(), bias_of(policy, 448, device))
    assert error(op.attention(q, k, v, policy), exact) < 0.004


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_cpu_makes_no_square_matrix(op, name):
    rows = 2048
    tensors = normals("cpu", (1, 1, rows), count=4)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as seen:
        results(op, name, tensors, op.TemporalPolicy(**SMALL))
    assert rows * 128 <= max(event.self_cpu_memory_usage for event in seen.events()) < rows * rows


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("portable", [False, True])
def test_gradients_repeat_while_other_work_takes_the_gpu(op, portable):
    tensors, policy = normals("cuda", (1, 24, 3000), count=4), op.TemporalPolicy(**SMALL)
    alone = results(op, "attention", tensors, policy, portable=portable)
    square, other = torch.ones(4096, 4096, device="cuda"), torch.cuda.Stream(priority=-1)
    for _ in range(5):
        with torch.cuda.stream(other):
            square @ square
        shared = results(op, "attention", tensors, policy, portable=portable)
        assert all(map(same_bytes, shared, alone))
    torch.cuda.synchronize()


@pytest.mark.gpu
@pytest.mark.heavy
def test_portable_chooses_the_kernels(op):
    tensors, policy = normals("cuda", (1, 1, 53), count=4), op.TemporalPolicy(**SMALL)
    for portable in (True, False):
        with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as seen:
            results(op, "attention", tensors, policy, portable=portable)
            torch.cuda.synchronize()
        hopper = not portable and torch.cuda.get_device_capability() == (9, 0)
        names = [event.name for event in seen.events()]
        assert sum(("hopper::" if hopper else "portable::") in name for name in names) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source_start": -1}, "0 <= source_start"),
        ({"target_start": 22, "target_stop": 43}, "source_stop <= target_start"),
        ({"source_frame_rows": 4}, "the source has 15 rows; expected 12"),
        ({"target_stop": 51}, "the target has 22 rows; expected 21"),
        ({"source_start": 9.0}, "source_start is 9.0; expected an integer"),
        ({"frame_times": [0, 0.5, 0.5]}, r"frame_times\[2\] is 0.5"),
        ({"frame_times": [0, 1, math.inf]}, "expected a finite number"),
        ({"frame_times": []}, "for 0 frame_times"),
        ({"frame_times": 3}, "a sequence of seconds"),
        ({"source_frame_times": [0, 1]}, "expected 10, for 2 source_frame_times"),
        ({"strength": -1}, "strength is -1.0"),
        ({"window": math.nan}, "window is nan"),
        ({"cap": "6"}, "cap is '6'"),
        ({"falloff": 0}, "falloff is 0.0; expected more than 0"),
    ],
)
def test_a_bad_policy_is_refused(op, change, message):
    with pytest.raises(ValueError, match=message):
        op.TemporalPolicy(**SMALL | change)


def test_a_policy_is_an_immutable_value(op):
    times = torch.tensor([0, 0.25, 0.5])
    policy = op.TemporalPolicy(**SMALL | {"frame_times": times})
    times += 1
    assert {policy} == {op.TemporalPolicy(**SMALL | {"frame_times": [0, 0.25, 0.5]})}
    with pytest.raises(dataclasses.FrozenInstanceError):
        policy.cap = 1


def test_a_pickled_policy_loads_in_a_new_process():
    policy = samebits.get_kernel("temporal-attention", verify=False).TemporalPolicy(**SMALL)
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    loaded = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(policy))
    assert loaded.decode().strip() == repr(policy)
    assert pickle.loads(pickle.dumps(policy)) == policy


def test_h3_frame_times_are_the_pipelines_rotary_times(op):
    from diffusers.modular_pipelines.minimax_h3.before_denoise import _temporal_position_grid

    units_per_second = 24 * 5 / 3
    expected = _temporal_position_grid(22, 0.0) / units_per_second
    assert op.h3_frame_times(22) == pytest.approx(expected.tolist())
    with pytest.raises(ValueError, match="got 0 latent frames"):
        op.h3_frame_times(0)


def test_sols_ranges_compile_for_any_number_of_rows(op, device):
    sol = functools.partial(op.sol_attention, sink_queries=(0, 1), exact_rows=[(3, 70)])
    torch.compiler.reset()
    compiled = torch.compile(sol, fullgraph=True, dynamic=True, backend="eager")
    for rows in (200, 333):
        tensors = normals(device, (1, 2, rows))
        assert same_bytes(compiled(*tensors), sol(*tensors))
