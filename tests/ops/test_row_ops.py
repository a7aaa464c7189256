"""What the row ops promise: stock's bytes, strides and missing gradients, and a short call."""

import itertools
import sys
from pathlib import Path

import pytest
import torch
from bytewise import same_bytes
from no_gradient import gradients_from_none
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

from samebits.verify.calls import Calls
from samebits.verify.run import implementation_of
from samebits.verify.subject import Subject

FUSED = [
    *("norm-modulate", "gate-residual", "norm-rotary", "gated-activation"),
    *("adaln-norm-modulate", "adaln-gate-residual", "qk-norm-rotary", "swiglu"),
]
MOST_ELEMENTS = 150_000
ON_THE_CPU = pytest.mark.parametrize("device", ["cpu"], indirect=True, scope="session")


@pytest.fixture(scope="module")
def subjects(registry, kernel, device):
    def of(op):
        return [
            Subject(each, implementation_of(kernel(op), each), torch.device(device), quick=True)
            for each in registry.op(op).spec.functions
        ]

    return of


def small_cases(subjects):
    for subject in subjects:
        for case in subject.cases:
            arguments = subject.inputs(case).arguments
            if 0 < next(iter(arguments.values())).numel() <= MOST_ELEMENTS:
                yield subject, case, arguments


def layouts(tensor):
    """Yields the tensor with its axes in each order, then unaligned, with gaps, and expanded."""
    for order in itertools.permutations(range(tensor.dim())):
        yield torch.empty_permuted(
            tensor.shape, order, dtype=tensor.dtype, device=tensor.device
        ).copy_(tensor)
    yield tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)
    yield tensor.new_empty(*tensor.shape, 2)[..., 0].copy_(tensor)
    for axis in range(tensor.dim()):
        yield tensor.narrow(axis, 0, 1).expand_as(tensor)


def laid_out(arguments, names):
    for name in names:
        for tensor in layouts(arguments[name]):
            yield arguments | {name: tensor}


def variations(case, arguments):
    """Lays out each tensor of a probe in each way, and the first of another case."""
    names = [k for k, v in arguments.items() if isinstance(v, torch.Tensor) and v.numel()]
    return laid_out(arguments, names if case.probe else names[:1])


def steps(tensor):
    """Returns the strides of the axes that are longer than 1."""
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def stock_results(subject, arguments):
    """Runs the reference. Returns None where diffusers itself takes no such layout."""
    try:
        return subject.call(arguments, subject.function.reference)
    except RuntimeError as error:
        if "stride" not in str(error):
            raise
        return None


def last_op(subject, arguments):
    with Calls() as calls:
        subject.call(arguments)
    *_, (op, (given, _)) = calls.last.items()
    return op, given


def launches(subject, arguments):
    """Whether CUDA would run the op's own kernel for arguments that are laid out like these."""
    op, given = last_op(subject, arguments)
    namespace, name = op.name().split("::")
    return getattr(getattr(torch.ops, namespace), f"{name}_check")(*given)


@pytest.mark.parametrize("op", FUSED)
def test_every_layout_has_stocks_bytes_and_strides(subjects, op):
    strided = 0
    for subject, case, arguments in small_cases(subjects(op)):
        for varied in variations(case, arguments):
            ours = subject.call(varied)
            for name, stock in (stock_results(subject, varied) or {}).items():
                where = case.name, {k: v.stride() for k, v in varied.items() if torch.is_tensor(v)}
                assert same_bytes(ours[name], stock), where
                assert steps(ours[name]) == steps(stock), where
                strided += not stock.is_contiguous()
    # torch's RMSNorm, which these two begin with, makes its result contiguous.
    assert strided or op in ("adaln-norm-modulate", "qk-norm-rotary")


@pytest.mark.parametrize("op", FUSED)
def test_a_compiler_is_told_the_strides_of_every_layout(subjects, op):
    for subject, case, arguments in small_cases(subjects(op)):
        for varied in variations(case, arguments):
            real = subject.call(varied)
            with FakeTensorMode() as mode:
                fake = subject.call(tree_map_only(torch.Tensor, mode.from_tensor, varied))
            assert list(map(steps, fake.values())) == list(map(steps, real.values())), case.name


@ON_THE_CPU
@pytest.mark.parametrize("op", FUSED)
def test_a_kernel_is_chosen_only_for_a_contiguous_result(subjects, op):
    chosen = set()
    for subject, case, arguments in small_cases(subjects(op)):
        assert launches(subject, arguments) or not case.probe
        for varied in variations(case, arguments):
            launched = launches(subject, varied)
            chosen.add(launched)
            assert not launched or next(iter(subject.call(varied).values())).is_contiguous()
    assert chosen == {False, True}


@ON_THE_CPU
@pytest.mark.parametrize(
    ("op", "function", "names"),
    [
        ("norm-modulate", 2, ["x", "weight", "bias"]),
        ("norm-rotary", 0, ["x", "weight"]),
        ("adaln-norm-modulate", 0, ["x", "weight"]),
        ("qk-norm-rotary", 0, ["q", "k", "q_weight", "k_weight"]),
    ],
)
def test_an_unaligned_norm_is_left_to_torch(subjects, op, function, names):
    subject = subjects(op)[function]
    arguments = subject.inputs(subject.probes[0]).arguments
    for name, offset in itertools.product(names, range(9)):
        tensor = arguments[name]
        moved = tensor.new_ones(tensor.numel() + offset)[offset:].view(tensor.shape)
        assert launches(subject, arguments | {name: moved}) == (offset % 4 == 0)


@pytest.mark.parametrize("rows", [1, 15, 16])
@pytest.mark.parametrize("width", [8, 120, 128, 136, 8160, 8168])
def test_diffusers_norm_has_its_bytes_at_every_size(subjects, device, rows, width):
    subject = subjects("norm-modulate")[0]
    x = torch.randn(1, rows, width, generator=torch.Generator().manual_seed(0)).to(device)
    arguments = {"x": x, "eps": 1e-6, "norm": "diffusers_rms"}
    assert same_bytes(subject.call(arguments)["out"], stock_results(subject, arguments)["out"])


@pytest.mark.parametrize("op", ["adaln-norm-modulate", "adaln-gate-residual", "swiglu"])
def test_more_leading_axes_keep_stocks_strides(subjects, op):
    (subject,) = subjects(op)
    arguments = subject.inputs(subject.probes[0]).arguments
    names = [name for name in ("x", "residual", "y") if name in arguments]
    arguments |= {name: torch.stack([arguments[name], -arguments[name]]) for name in names}
    for varied in laid_out(arguments, names):
        ours, stock = subject.call(varied)["out"], stock_results(subject, varied)["out"]
        assert same_bytes(ours, stock)
        assert steps(ours) == steps(stock)


@pytest.mark.parametrize("op", FUSED)
def test_a_compiled_op_takes_a_transposed_input(subjects, op):
    subject = subjects(op)[0]
    arguments = subject.inputs(subject.probes[0]).arguments
    name, first = next(iter(arguments.items()))
    arguments[name] = first.mT.contiguous().mT
    torch.compiler.reset()
    compiled = torch.compile(
        subject.implementation, backend="aot_eager", fullgraph=True, dynamic=True
    )
    ours, stock = subject.call(arguments, compiled), stock_results(subject, arguments)
    assert all(map(same_bytes, ours.values(), stock.values()))
    assert list(map(steps, ours.values())) == list(map(steps, stock.values()))


@pytest.mark.parametrize("registered", [False, True])
@pytest.mark.parametrize("op", [*FUSED, "adaln-row-gather", "timestep-sinusoid"])
def test_gradients_are_none_where_stocks_are(subjects, op, registered):
    def missing(subject, implementation, output, backward):
        arguments = subject.with_leaves(subject.inputs(subject.probes[0]).arguments)
        # In a forward-mode level, a call goes through the op's own autograd kernel.
        with torch.autograd.forward_ad.dual_level() if registered else torch.enable_grad():
            out = subject.call(arguments, implementation)[output]
        leaves = [arguments[name] for name in subject.function.differentiable]
        return [grad is None for grad in backward(out, leaves)]

    def gradients_of_sum(out, leaves):
        return torch.autograd.grad(out.sum(), leaves, allow_unused=True)

    for subject in subjects(op):
        ours, stock = subject.implementation, subject.function.reference
        for output in subject.function.outputs:
            assert all(missing(subject, ours, output, gradients_from_none))
            expected = missing(subject, stock, output, gradients_of_sum)
            assert missing(subject, ours, output, gradients_of_sum) == expected


@pytest.mark.parametrize("op", FUSED)
def test_a_result_may_be_changed_in_place_in_training(subjects, op):
    for subject, case, arguments in small_cases(subjects(op)):
        if case.differentiable:
            out = next(iter(subject.call(subject.with_leaves(arguments)).values()))
            assert out.mul_(2).grad_fn.name() == "MulBackward0"


@pytest.mark.parametrize("op", [*FUSED, "adaln-row-gather"])
def test_a_call_without_gradients_makes_three_python_calls(subjects, kernel, op):
    folder, calls = str(Path(kernel(op).__file__).parent), []

    def count(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(folder):
            calls.append(frame.f_code.co_name)

    for subject in subjects(op):
        arguments = subject.inputs(subject.probes[0]).arguments
        calls.clear()
        with torch.no_grad():
            sys.setprofile(count)
            try:
                subject.call(arguments)
            finally:
                sys.setprofile(None)
        assert 0 < len(calls) <= 3, calls


def test_the_exported_limits_are_those_that_the_ops_keep(kernel):
    def modulate(width):
        return kernel("norm-modulate").norm_modulate(torch.ones(1, 1, width), eps=1.0)

    def rotate(size):
        x = torch.ones(1, 1, 2 * size)
        return kernel("norm-rotary").norm_rotary(x, x[0, 0], head_size=size, eps=1.0)

    def rotate_both(size):
        q, table = torch.ones(1, 1, 1, size), torch.ones(1, 0)
        return kernel("qk-norm-rotary").qk_norm_rotary(q, q, *[q.flatten()] * 2, table, table, 1.0)

    columns, widest = kernel("norm-modulate").COLUMNS, kernel("norm-modulate").MAX_WIDTH
    heads, largest = kernel("norm-rotary").HEAD_SIZES, kernel("qk-norm-rotary").MAX_HEAD_SIZE
    for function, taken, refused in [
        (modulate, [columns, widest], [columns // 2, widest + columns]),
        (rotate, heads, [min(heads) // 2, 2 * max(heads)]),
        (rotate_both, [largest], [largest + 1]),
    ]:
        for size in taken:
            function(size)
        for size in refused:
            with pytest.raises(ValueError, match=f" {size}"):
                function(size)
    assert kernel("norm-rotary").MAX_WIDTH == kernel("adaln-norm-modulate").MAX_WIDTH == widest
    assert {kernel(op).COLUMNS for op in FUSED[:4]} == {columns}
    assert kernel("adaln-norm-modulate").COLUMNS == kernel("qk-norm-rotary").COLUMNS == 4
