"""Which kernels attention picks, and its gradients at any shape. The spec has the bytes."""

import inspect
import math
import sys
import threading
from functools import partial
from itertools import product
from pathlib import Path

import pytest
import torch
from bytewise import OpsRun, error, same_bytes, with_gradients
from hypothesis import given, settings
from hypothesis import strategies as st
from no_gradient import gradients_from_none
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils._python_dispatch import TorchDispatchMode

LARGE = (1, 24, 800, 700)  # Enough tiles for our forward to be the faster.


@pytest.fixture(scope="module")
def op(kernel):
    return kernel("attention")


@pytest.fixture
def on_hopper():
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("our forward is for Hopper")
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH], set_priority=True):
        yield


@pytest.fixture
def trial(op, monkeypatch):
    """Returns the module, with no outcome yet."""
    module = sys.modules[f"{op.__name__}._trial"]
    monkeypatch.setattr(module._once, "outcomes", {})
    return module


def normals(device, shape, size=128, dtype=torch.bfloat16, group=1):
    """Draws q, k, v and a gradient, laid out as a model has them."""
    batch, heads, queries, keys = shape
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(batch, *sizes, size, generator=generator).to(device, dtype).transpose(1, 2)
        for sizes in ((queries, heads), *[(keys, heads // group)] * 2, (queries, heads))
    ]


def ours_ran(call):
    with OpsRun() as ran:
        result = call()
    return result, ran.count("_attention", "attention_forward")


def in_order(x, order):
    """Copies x, with its first three axes in that order in memory."""
    return torch.empty_permuted(x.shape, (*order, 3), dtype=x.dtype, device=x.device).copy_(x)


def same_but_for_nans(a, b):
    return a.isnan().equal(b.isnan()) and same_bytes(a[~a.isnan()], b[~a.isnan()])


def test_it_has_torchs_signature(op):
    documented = sdpa.__doc__.split("(", 1)[1].split(")", 1)[0].split(",")
    names = [each.partition("=")[0].strip() for each in documented]
    for function in (op.scaled_dot_product_attention, op.explain):
        assert list(inspect.signature(function).parameters) == [n for n in names if n != "*"]


def test_dropout_draws_torchs_mask(op, device):
    def seeded(function):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return function(*normals(device, (1, 2, 9, 9))[:3], None, 0.5)

    assert same_bytes(seeded(op.scaled_dot_product_attention), seeded(sdpa))


def test_a_subclass_that_stands_for_a_mask_gets_the_call(op, device):
    arguments = *normals(device, (1, 2, 40, 72))[:3], causal_lower_right(40, 72)
    assert same_bytes(op.scaled_dot_product_attention(*arguments), sdpa(*arguments))


def test_derivatives_that_only_torch_has_still_work(op, device):
    q, k, v, _ = normals(device, (1, 2, 9, 9))

    def derivatives(function):
        first = torch.func.grad(lambda q: function(q, k, v).sum())(q)
        leaf = q.detach().requires_grad_()
        with sdpa_kernel(SDPBackend.MATH):
            (grad,) = torch.autograd.grad(function(leaf, k, v).sum(), leaf, create_graph=True)
        return first, torch.autograd.grad(grad.sum(), leaf)[0]

    assert all(map(same_bytes, derivatives(op.scaled_dot_product_attention), derivatives(sdpa)))


def test_the_cpu_gets_torchs_kernels(op):
    choice = op.explain(*normals("cpu", (1, 2, 9, 9))[:3])
    assert str(choice).startswith("torch's forward and backward: a tensor is on cpu")


@pytest.mark.parametrize(
    "backend", ["CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH"]
)
@pytest.mark.parametrize("needs_grad", [False, True])
@pytest.mark.heavy
def test_any_layout_gets_torchs_bytes_and_strides(op, device, backend, needs_grad):
    if device == "cpu" and backend in ("EFFICIENT_ATTENTION", "CUDNN_ATTENTION"):
        pytest.skip("torch has that kernel only on CUDA")
    q, k, v, _ = normals(device, (2, 3, 40, 50))
    layouts = [in_order(q, order) for order in ((2, 0, 1), (1, 2, 0))]
    layouts += [in_order(q.repeat(1, 1, 1, 3), (2, 0, 1))[..., :128], q.mT.contiguous().mT]
    with sdpa_kernel([getattr(SDPBackend, backend), SDPBackend.MATH], set_priority=True):
        for q in (x.requires_grad_(needs_grad) for x in layouts):
            expected = sdpa(q, k, v)
            for found in (
                op.scaled_dot_product_attention(q, k, v),
                op.attention(q, k, v, even_if_slower=True),
            ):
                assert (same_bytes(found, expected), found.stride()) == (True, expected.stride())


@pytest.mark.parametrize("size", [32, 128])
@pytest.mark.parametrize("options", [{}, {"even_if_slower": True}, {"repeatable": True}])
def test_no_incoming_gradient_gives_none(op, device, size, options):
    qkv = [x.requires_grad_() for x in normals(device, (1, 2, 16, 16), size)[:3]]
    out = op.attention(*qkv, **options if size == 128 else {})
    assert gradients_from_none(out, qkv) == (None,) * 3


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize(("size", "is_causal"), [(32, False), (128, False), (64, True)])
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.usefixtures("on_hopper")
def test_gradients_are_right_whatever_strides_cudnn_has_seen(op, size, is_causal, compiled):
    """Stock code runs first, and leaves a plan for the gradient's first layout."""
    *qkv, grad = normals("cuda", (2, 3, 72 + 8 * compiled, 72 + 8 * compiled), size)
    stock = partial(sdpa, is_causal=is_causal)
    ours = partial(op.attention, is_causal=is_causal)
    if compiled:
        torch.compiler.reset()
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    exact = with_gradients(stock, *(x.double() for x in (*qkv, grad)))
    expected = with_gradients(stock, *qkv, grad.contiguous())[0]
    for layout in (grad, grad.contiguous(), in_order(grad.repeat(1, 5, 1, 1), (0, 2, 1))[:, :3]):
        found = with_gradients(ours, *qkv, layout)
        assert same_bytes(found[0], expected)
        assert max(map(error, found, exact)) < 0.008


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_torchs_backward_sees_one_layout_that_stock_code_never_gives_it(op, backend):
    """cuDNN's plans depend on this. The CPU's backward shows it as well."""

    class Strides(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.name().endswith("_backward"):
                seen.add((args[0].stride(), args[3].stride()))
            return func(*args, **(kwargs or {}))

    attend, seen = sys.modules[f"{op.__name__}._stock"].with_own_plan, set()
    attend = torch.compile(attend, fullgraph=True, backend=backend) if backend else attend
    *qkv, grad = normals("cpu", (2, 3, 8, 8), 16)
    expected = with_gradients(sdpa, *qkv, grad)
    for layout in (grad, grad.contiguous(), in_order(grad, (2, 0, 1))):
        assert all(map(same_bytes, with_gradients(attend, *qkv, layout), expected))
        out = attend(*(x.detach().requires_grad_() for x in qkv))
        with Strides():
            out.backward(layout)
    ((of_grad, of_v),) = seen
    assert of_grad == of_v
    assert of_v[0] % of_v[2] != 0


@pytest.mark.heavy
@pytest.mark.parametrize("shape", [(1, 2, 9, 9), pytest.param(LARGE, marks=pytest.mark.gpu)])
def test_a_call_makes_at_most_ten_python_calls_of_ours(op, device, shape):
    def count(frame, event, _):
        if event == "call" and Path(frame.f_code.co_filename).parent == Path(op.__file__).parent:
            calls.append(frame.f_code.co_name)

    qkv, calls = normals(device, shape)[:3], []
    with torch.no_grad():
        op.attention(*qkv, None, seen=None)
        sys.setprofile(count)
        try:
            op.attention(*qkv, None, seen=None)
        finally:
            sys.setprofile(None)
    assert 0 < len(calls) <= 10, calls


def test_a_call_that_torch_refuses_gets_torchs_error(op, device):
    q, k, v, _ = normals(device, (1, 2, 9, 9))
    with pytest.raises(RuntimeError, match="same dtype"):
        op.scaled_dot_product_attention(q, k.float(), v)


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("shape", "size", "options", "expected"),
    [
        (LARGE, 128, {}, ("samebits", "samebits", "")),
        (LARGE, 128, {"attn_mask": (1, 1, 800, 700)}, ("samebits", "samebits", "")),
        (LARGE, 64, {"attn_mask": (1, 1, 1, 700)}, ("samebits", "samebits", "")),
        (LARGE, 64, {}, ("torch", "samebits", "heads of 64")),
        ((1, 2, 800, 700), 128, {}, ("torch", "samebits", "so few queries")),
        (LARGE, 128, {"attn_mask": LARGE}, ("torch", "samebits", "fewer than four heads")),
        (LARGE, 128, {"attn_mask": (1, 800, 700)}, ("torch", "torch", "two or four axes")),
        (LARGE, 128, {"is_causal": True}, ("torch", "torch", "as many keys")),
        ((1, 24, 1400, 1400), 128, {"is_causal": True}, ("samebits", "samebits", "")),
        (LARGE, 128, {"scale": -0.1}, ("torch", "torch", "scale")),
        (LARGE, 32, {}, ("torch", "torch", "head size")),
    ],
)
@pytest.mark.usefixtures("on_hopper")
def test_explain_says_what_runs(op, shape, size, options, expected):
    qkv = normals("cuda", shape, size)[:3]
    if "attn_mask" in options:
        options = {"attn_mask": torch.rand(options["attn_mask"], device="cuda") < 0.9}
    choice = op.explain(*qkv, **options)
    assert choice[:2] == expected[:2]
    assert expected[2] in str(choice)
    out, forwards = ours_ran(lambda: op.scaled_dot_product_attention(*qkv, **options))
    assert forwards == (choice.forward == "samebits")
    assert same_bytes(out, sdpa(*qkv, **options))


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("backend", "forward"), [("FLASH_ATTENTION", "samebits"), ("EFFICIENT_ATTENTION", "torch")]
)
@pytest.mark.usefixtures("on_hopper")
def test_the_users_backend_is_honoured_and_still_gets_our_backward(op, backend, forward, is_causal):
    tensors, stock = normals("cuda", (1, 24, 800, 800)), partial(sdpa, is_causal=is_causal)
    ours = partial(op.scaled_dot_product_attention, is_causal=is_causal)
    with sdpa_kernel(getattr(SDPBackend, backend)):
        assert op.explain(*tensors[:3], is_causal=is_causal)[:2] == (forward, "samebits")
        found = with_gradients(ours, *tensors)
        assert same_bytes(found[0], stock(*tensors[:3]))
    assert max(map(error, found, with_gradients(stock, *(x.double() for x in tensors)))) < 0.004


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.usefixtures("on_hopper")
def test_a_call_whose_keys_the_flash_backend_splits_is_left_to_it(op, size):
    enough = math.ceil(1.6 * torch.cuda.get_device_properties().multi_processor_count)
    for heads in (enough - 1, enough):
        qkv = normals("cuda", (1, heads, 64, 1024), size)[:3]
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            attend = partial(op.attention, *qkv, even_if_slower=True)
            found, launches = ours_ran(attend)
            assert (same_bytes(found, sdpa(*qkv)), launches) == (True, heads == enough)


@pytest.mark.gpu
@pytest.mark.usefixtures("on_hopper")
def test_another_flash_kernel_that_is_activated_later_keeps_its_calls(op, monkeypatch):
    qkv = normals("cuda", LARGE)[:3]
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        assert op.explain(*qkv).forward == "samebits"
        monkeypatch.setattr(torch.nn.attention, "current_flash_attention_impl", lambda: "FA3")
        assert "FA3 has taken the place" in op.explain(*qkv).reason


@pytest.mark.gpu
@settings(max_examples=24)
@given(
    rows=st.sampled_from([2, 63, 65, 128, 129, 257, 400, 640]),
    group=st.sampled_from([1, 2, 3, 4]),
    size=st.sampled_from([64, 128]),
    dtype=st.sampled_from([torch.bfloat16, torch.float16]),
    backend=st.sampled_from([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]),
    is_causal=st.booleans(),
    portable=st.booleans(),
)
def test_causal_calls_and_grouped_heads_at_any_shape(
    op, rows, group, size, dtype, backend, is_causal, portable
):
    tensors = normals("cuda", (3, 24, rows, rows), size, dtype, group)
    options = {"is_causal": is_causal, "enable_gqa": True}
    ours = partial(op.attention, repeatable=True, even_if_slower=True, portable=portable, **options)
    with sdpa_kernel([backend, SDPBackend.FLASH_ATTENTION], set_priority=True):
        found, again = (with_gradients(ours, *tensors) for _ in range(2))
        assert same_bytes(found[0], sdpa(*tensors[:3], **options))
    exact = with_gradients(partial(sdpa, **options), *(x.double() for x in tensors))
    assert all(map(same_bytes, found, again))
    assert max(map(error, found, exact)) < 0.008


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["CUDNN_ATTENTION", "FLASH_ATTENTION"])
@pytest.mark.usefixtures("on_hopper")
def test_a_causal_step_with_grouped_heads_may_be_compiled_or_captured(op, backend):
    tensors = normals("cuda", (1, 24, 1400, 1400), group=4)
    attend = partial(op.attention, is_causal=True, enable_gqa=True, repeatable=True)
    graph = torch.cuda.CUDAGraph()
    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    with sdpa_kernel(getattr(SDPBackend, backend)):
        expected, launches = ours_ran(lambda: with_gradients(attend, *tensors))
        assert all(map(same_bytes, with_gradients(compiled, *tensors), expected))
        with torch.cuda.graph(graph):
            found = with_gradients(attend, *tensors)
    graph.replay()
    assert (all(map(same_bytes, found, expected)), launches) == (True, 1)


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.usefixtures("on_hopper")
def test_training_with_grouped_heads_keeps_cudnns_faster_step_and_may_be_captured(op):
    tensors, graph = normals("cuda", (1, 24, 1400, 1400), group=4), torch.cuda.CUDAGraph()
    attend = partial(op.attention, is_causal=True, enable_gqa=True)
    expected = with_gradients(partial(sdpa, is_causal=True, enable_gqa=True), *tensors)
    assert ours_ran(partial(attend, *tensors[:3]))[1] == 1
    assert ours_ran(partial(with_gradients, attend, *tensors))[1] == 0
    with torch.cuda.graph(graph):
        found = with_gradients(attend, *tensors)
    graph.replay()
    assert same_bytes(found[0], expected[0])
    assert max(map(error, found, (x.double() for x in expected))) < 0.004


@pytest.mark.gpu
def test_the_portable_forward_gives_a_causal_call_its_log_sum_exp(op):
    """torch's efficient backend returns none, so our forward runs for the backward's sake."""
    tensors = normals("cuda", (1, 2, 300, 300))
    ours = partial(op.attention, is_causal=True, repeatable=True, portable=True)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        found = with_gradients(ours, *tensors)
    exact = with_gradients(partial(sdpa, is_causal=True), *(x.double() for x in tensors))
    assert max(map(error, found, exact)) < 0.004


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["CUDNN_ATTENTION", "FLASH_ATTENTION"])
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.usefixtures("on_hopper")
def test_an_extreme_value_spreads_as_far_as_in_torch(op, backend, is_causal):
    attend = partial(op.attention, is_causal=is_causal, even_if_slower=True)
    normal = normals("cuda", (2, 24, 300, 300))[:3]
    for which, row, value in product(range(3), (5, 200, 299), (math.nan, math.inf, 1e7)):
        qkv = [x.clone() for x in normal]
        qkv[which][1, 1, row, -1] = value
        with sdpa_kernel(getattr(SDPBackend, backend)):
            found, launches = ours_ran(partial(attend, *qkv))
            expected = sdpa(*qkv, is_causal=is_causal)
        assert (same_but_for_nans(found, expected), launches) == (True, 1), (which, row, value)


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.usefixtures("on_hopper")
def test_a_cudnn_that_differs_in_one_output_keeps_the_call(op, trial, monkeypatch):
    def one_off(*arguments, **options):
        out = sdpa(*arguments, **options)
        out[0, 2, 3, 4] = out[0, 2, 3, 4].nextafter(out.new_zeros(()))
        return out

    monkeypatch.setattr(trial, "sdpa", one_off)
    qkv = normals("cuda", LARGE)[:3]
    assert "other bytes" in op.explain(*qkv).reason
    assert ours_ran(lambda: op.scaled_dot_product_attention(*qkv))[1] == 0


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.usefixtures("on_hopper")
def test_a_trial_is_not_fooled_by_a_thread_that_changes_the_backend(op, trial, monkeypatch):
    def meanwhile(*arguments, **options):
        other = threading.Thread(target=choice.__enter__)
        other.start()
        other.join()
        try:
            return sdpa(*arguments, **options)
        finally:
            choice.__exit__(None, None, None)

    qkv, choice = normals("cuda", LARGE)[:3], sdpa_kernel(SDPBackend.FLASH_ATTENTION)
    with monkeypatch.context() as patched:
        patched.setattr(trial, "sdpa", meanwhile)
        assert "another thread" in op.explain(*qkv).reason
    assert op.explain(*qkv).forward == "samebits"


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.usefixtures("on_hopper")
def test_the_trial_runs_once_and_unseen(op, trial):
    qkv, state = normals("cuda", LARGE)[:3], torch.cuda.get_rng_state()
    with OpsRun() as ran:
        op.scaled_dot_product_attention(*qkv)
    assert (ran.count("_attention", "attention_forward"), ran.count("aten", "equal")) == (1, 0)
    assert (len(trial._once.outcomes), torch.cuda.get_rng_state().equal(state)) == (1, True)


def test_the_trials_second_scale_tells_the_two_roundings_of_log2e_apart(trial):
    def differs(scale):
        factor = torch.tensor(scale, dtype=torch.float32)
        return bool(factor * math.log2(math.e) != (factor.double() * math.log2(math.e)).float())

    scales = [trial._TELLING_SCALE, 0.9, 0.3, 64**-0.5, 128**-0.5]
    expected = [True, True, False, False, False]
    assert list(map(trial._is_telling, scales)) == list(map(differs, scales)) == expected


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["CUDNN_ATTENTION", "FLASH_ATTENTION"])
@pytest.mark.usefixtures("on_hopper")
def test_a_scale_that_tells_those_apart_has_its_own_trial_and_passes_it(op, trial, backend):
    qkv = normals("cuda", LARGE)[:3]
    with sdpa_kernel(getattr(SDPBackend, backend)):
        forwards = [op.explain(*qkv, scale=scale).forward for scale in (None, 0.3, 0.9)]
    assert (forwards, len(trial._once.outcomes)) == (["samebits"] * 3, 2)


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.usefixtures("on_hopper")
def test_a_first_call_may_be_captured(op, trial):
    qkv, graph = normals("cuda", LARGE)[:3], torch.cuda.CUDAGraph()
    expected = sdpa(*qkv)
    with torch.cuda.graph(graph):
        out = op.scaled_dot_product_attention(*qkv)
    graph.replay()
    assert (same_bytes(out, expected), trial._once.outcomes) == (True, {})


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("kind", ["keys", "dense", "additive", "seen"])
@pytest.mark.usefixtures("on_hopper")
def test_an_extreme_value_in_a_hidden_tile_counts_as_in_torch(op, size, kind):
    seen = (torch.arange(640, device="cuda") // 128 % 2 == 1).repeat(2, 1)
    mask = seen[:, None, None]
    mask = mask & seen[:, None, :, None] if kind == "seen" else mask
    mask = mask.repeat(1, 1, 640, 1) if kind == "dense" else mask
    mask = mask.bfloat16().log() if kind == "additive" else mask
    options = {"seen": seen} if kind == "seen" else {"mask": mask}
    attend = partial(op.attention, even_if_slower=True, **options)
    changed = 0
    for which, row in ((0, 130), (1, 300), (1, 639), (2, 0), (2, 639)):
        for value in (math.nan, math.inf, -math.inf, 1e7):
            qkv = normals("cuda", (2, 2, 640, 640), size)[:3]
            before = sdpa(*qkv, mask)
            qkv[which][1, 1, row, -1] = value
            (found, launches), expected = ours_ran(partial(attend, *qkv)), sdpa(*qkv, mask)
            assert (same_but_for_nans(found, expected), launches) == (True, 1), (which, row, value)
            changed += not same_bytes(expected, before)
    assert changed >= 16


@pytest.mark.gpu
@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.usefixtures("on_hopper")
def test_a_dense_mask_with_whole_tiles_of_false(op, blind):
    """Such tiles are laid out only for the queries that visit them. The last ones are ragged."""
    tensors = normals("cuda", (2, 2, 300, 528))
    mask = (torch.arange(528) - 2 * torch.arange(300)[:, None]).abs() < 140
    mask[40] &= not blind
    mask = torch.stack([mask, mask.flip(1)])[:, None].cuda()
    attend = partial(op.attention, mask=mask, even_if_slower=True)
    found, launches = ours_ran(lambda: with_gradients(attend, *tensors))
    assert (same_bytes(found[0], sdpa(*tensors[:3], mask)), launches) == (True, 1)
    if not blind:
        exact = with_gradients(partial(sdpa, attn_mask=mask), *(x.double() for x in tensors))
        assert max(map(error, found, exact)) < 0.005


@pytest.mark.gpu
@pytest.mark.usefixtures("on_hopper")
def test_rows_whose_scores_are_all_negative_have_torchs_bytes(op):
    """The maximum that compares bits as integers does not hold for them."""
    q, k, v, _ = normals("cuda", (1, 2, 200, 600))
    q[:, :, ::3] = q[:, :, ::3].abs()
    k = -k.abs()
    assert same_bytes(op.attention(q, k, v, even_if_slower=True), sdpa(q, k, v))


@pytest.mark.gpu
@settings(max_examples=16)
@given(
    shape=st.tuples(*[st.integers(1, 3)] * 2, *[st.sampled_from([2, 63, 65, 128, 257, 400])] * 2),
    size=st.sampled_from([64, 128]),
    dtype=st.sampled_from([torch.bfloat16, torch.float16]),
    axes=st.none() | st.tuples(*[st.booleans()] * 3),
    additive=st.booleans(),
    portable=st.booleans(),
)
def test_any_shape_and_any_broadcast_of_the_mask(op, shape, size, dtype, axes, additive, portable):
    tensors, mask = normals("cuda", shape, size, dtype), None
    if axes:
        sizes = [count if kept else 1 for count, kept in zip(shape, (*axes, True), strict=True)]
        mask = torch.randn(sizes, generator=torch.Generator().manual_seed(0)).to("cuda", dtype)
        mask[..., :2] = 0
        mask = mask if additive else mask >= 0
    options = {"repeatable": True, "even_if_slower": True, "portable": portable}
    found = with_gradients(lambda *qkv: op.attention(*qkv, mask, **options), *tensors)
    wide = mask.double() if axes and additive else mask
    exact = with_gradients(lambda *qkv: sdpa(*qkv, wide), *(x.double() for x in tensors))
    assert same_bytes(found[0], sdpa(*tensors[:3], mask))
    assert max(map(error, found, exact)) < 0.008


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["CUDNN_ATTENTION", "EFFICIENT_ATTENTION"])
@pytest.mark.parametrize("ours", [False, True])
def test_queries_that_see_no_key_get_the_gradients_of_their_forward(op, backend, ours):
    """cuDNN lets them attend to every key, and the other backends give them zeros."""
    tensors = normals("cuda", (2, 2, 304, 304))
    seen = torch.arange(304, device="cuda") < torch.tensor([[100], [250]], device="cuda")
    options = {"seen": seen, "repeatable": True, "even_if_slower": ours}
    mask = seen[:, None, None] & seen[:, None, :, None]
    with sdpa_kernel(getattr(SDPBackend, backend)):
        found = with_gradients(lambda *qkv: op.attention(*qkv, **options), *tensors)
        expected = with_gradients(lambda *qkv: sdpa(*qkv, mask), *tensors)
    assert same_bytes(found[0], expected[0])
    assert max(map(error, found, (x.double() for x in expected))) < 0.01


@pytest.mark.gpu
def test_repeatable_refuses_what_our_kernels_cannot_serve(op):
    with pytest.raises(ValueError, match="cannot be repeatable: the head size"):
        op.attention(*normals("cuda", (1, 2, 9, 9), 32)[:3], repeatable=True)


@pytest.mark.gpu
@pytest.mark.heavy
def test_gradients_repeat_while_other_backwards_share_the_gpu(op):
    """Each launch has far more thread blocks than the GPU runs at once."""
    tensors = normals("cuda", (1, 24, 3000, 3000))
    alone, found = with_gradients(op.scaled_dot_product_attention, *tensors), []
    torch.cuda.synchronize()
    for priority in (0, -1, -2) * 3:
        with torch.cuda.stream(torch.cuda.Stream(priority=priority)):
            found.append(with_gradients(op.scaled_dot_product_attention, *tensors))
    torch.cuda.synchronize()
    assert all(all(map(same_bytes, each, alone)) for each in found)


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.usefixtures("on_hopper")
def test_every_kind_of_call_passes_its_trial(op, dtype, size):
    """One that failed would go to torch, and so have the right bytes all the same."""
    q, k, v, _ = normals("cuda", (1, 2, 16, 16), size, dtype)
    dense = q[:1, :1, :, :16].contiguous()
    masks = [None, dense, dense > 0, dense[:, :, :1], dense[:, :, :1] > 0]
    for options in (*({"mask": mask} for mask in masks), {"seen": dense[0, :, 0] > 0}):
        assert ours_ran(partial(op.attention, q, k, v, even_if_slower=True, **options))[1] == 1
    backends = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION
    for backend, is_causal, heads in product(backends, (False, True), (1, 2)):
        options = {"is_causal": is_causal, "enable_gqa": True, "even_if_slower": True}
        with sdpa_kernel(backend):
            assert ours_ran(partial(op.attention, q, k[:, :heads], v[:, :heads], **options))[1] == 1


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.usefixtures("on_hopper")
def test_the_next_queries_never_overtake_the_reading_of_these(op, size):
    """With one tile of keys the producer is a whole task ahead. A race shows in few tasks."""
    generator = torch.Generator("cuda").manual_seed(0)
    shape = 3, 100, 1000, 77, size
    q, k, v = torch.randn(shape, generator=generator, device="cuda", dtype=torch.bfloat16)
    expected = sdpa(q, k, v).view(torch.int16)
    for _ in range(20):
        found, launches = ours_ran(partial(op.attention, q, k, v, even_if_slower=True))
        assert (torch.equal(found.view(torch.int16), expected), launches) == (True, 1)


@pytest.mark.gpu
@pytest.mark.heavy
@pytest.mark.parametrize("needs_grad", [False, True])
@pytest.mark.parametrize(
    ("backend", "masked"),
    [
        ("CUDNN_ATTENTION", False),
        ("FLASH_ATTENTION", False),
        ("EFFICIENT_ATTENTION", True),
        ("MATH", False),
    ],
)
def test_a_backend_that_is_chosen_inside_a_compiled_function_is_honoured(
    op, backend, masked, needs_grad
):
    chosen = getattr(SDPBackend, backend)

    def attend(function, *qkv):
        with sdpa_kernel(chosen):
            return function(*qkv, mask)

    qkv = [x.contiguous().requires_grad_(needs_grad) for x in normals("cuda", LARGE)[:3]]
    mask = torch.arange(LARGE[3], device="cuda").lt(650)[None, None, None] if masked else None
    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager", dynamic=True)
    found, expected = compiled(op.scaled_dot_product_attention, *qkv), attend(sdpa, *qkv)
    assert same_bytes(found, expected)
    assert found.stride()[1:] == expected.stride()[1:]


@pytest.mark.gpu
@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("value", [-1e9, -1e12, -1e30])
def test_a_row_under_a_huge_finite_mask_has_finite_gradients(op, value, portable):
    mask = torch.zeros(1, 1, 64, 256, dtype=torch.bfloat16, device="cuda")
    mask[:, :, 3] = value
    function = partial(op.attention, mask=mask, repeatable=True, portable=portable)
    found = with_gradients(function, *normals("cuda", (1, 2, 64, 256)))
    assert all(x.isfinite().all() for x in found)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.usefixtures("on_hopper")
def test_subnormal_values_give_torchs_result_but_for_the_sign_of_a_flushed_zero(op, dtype):
    q, k, v, _ = normals("cuda", (1, 2, 70, 300), dtype=dtype)
    v = (v.double() * torch.finfo(dtype).tiny / 8).to(dtype)
    found, expected = op.attention(q, k, v, even_if_slower=True), sdpa(q, k, v)
    assert torch.equal(found, expected) if dtype == torch.bfloat16 else same_bytes(found, expected)
