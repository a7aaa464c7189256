"""The four ops that the model families share, in combinations that their specs' cases lack."""

import itertools
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from samebits.verify.calls import Calls
from samebits.verify.compare import require_same
from samebits.verify.measure import require_claims
from samebits.verify.run import implementation_of
from samebits.verify.subject import Subject

OPS = ["norm-modulate", "gate-residual", "norm-rotary", "gated-activation"]
DTYPES = st.sampled_from([torch.bfloat16, torch.float16, torch.float32])
# On both sides of each width at which another kernel is launched.
WIDTHS = st.sampled_from([128, 384, 2048, 2176, 4096, 4224, 6144, 6272])
ROWS = st.sampled_from([(1, 17), (3, 7), (2, 19)])


@pytest.fixture(scope="module")
def subject(registry, kernel, device):
    def make(op, name):
        function = registry.op(op).spec.function(name)
        call = implementation_of(kernel(op), function)
        return Subject(function, call, torch.device(device), quick=True)

    return make


def spec_of(subject):
    return sys.modules[subject.function.cases[0].make.__module__]


def holds(subject, case):
    require_claims(subject, case, subject.inputs(case))


@given(st.data(), DTYPES, ROWS, WIDTHS)
def test_any_norm_takes_any_vectors(subject, data, dtype, rows, width):
    tested = subject("norm-modulate", data.draw(st.sampled_from(["with_tables", "with_weight"])))
    parts = tested.function.differentiable[1:]
    options = {
        "norm": data.draw(st.sampled_from(["layer", "rms", "diffusers_rms"])),
        "add_one": data.draw(st.booleans()),
    }
    if "weight" not in parts and data.draw(st.booleans()):
        options["round_once"] = True
    forms = [{}, {"chosen": True}, {"by_row": ["shift"]}]
    form = data.draw(st.sampled_from(forms + [{"by_row": ["scale"]}] * ("weight" not in parts)))
    holds(tested, spec_of(tested).case(parts, "", (*rows, width), dtype, options=options, **form))


@given(DTYPES, ROWS, WIDTHS, st.sampled_from([{}, {"chosen": True}, {"by_row": ["scale"]}]))
def test_a_norm_adds_the_residuals_gradient_at_any_width(subject, dtype, rows, width, form):
    tested = subject("norm-modulate", "with_residual")
    holds(tested, spec_of(tested).tabled("", (*rows, width), dtype, **form))


def test_a_norm_and_its_residual_each_take_a_gradient_alone(kernel, device):
    def gradients(both):
        x = torch.arange(32.0, device=device).view(1, 2, 16).requires_grad_()
        shift = torch.ones(1, 1, 16, device=device, requires_grad=True)
        grad = x.detach().cos()
        return [
            torch.autograd.grad(out, (x, shift), grad, allow_unused=True) for out in both(x, shift)
        ]

    op = kernel("norm-modulate").norm_modulate
    ours = gradients(lambda *given: op(*given, eps=1e-6, return_residual=True))
    torch.testing.assert_close(ours, gradients(lambda x, shift: (op(x, shift, eps=1e-6), x)))


def test_a_traced_norm_keeps_the_residuals_gradient(subject):
    tested = subject("norm-modulate", "with_residual")
    inputs = tested.inputs(tested.function.case("fp32"))
    traced = torch.compile(tested.implementation, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(tested.run(inputs, traced), tested.run(inputs))


@pytest.mark.parametrize("mean", [0.0, 1e3, 1e18])
def test_a_layer_norms_gradient_is_as_good_at_any_mean(kernel, device, mean):
    """At the last, the sum of a row's squares is past float32, and its variance is not."""
    noise, grad = torch.randn(2, 1, 5, 3072, generator=torch.Generator().manual_seed(0))
    x, grad = (each.to(device, torch.bfloat16) for each in (mean + (1 + mean / 100) * noise, grad))
    wide = x.double().requires_grad_()
    exact = torch.nn.functional.layer_norm(wide, [3072], eps=1e-6)
    out = kernel("norm-modulate").norm_modulate(x.requires_grad_(), eps=1e-6)
    (ours,), (true,) = torch.autograd.grad(out, x, grad), torch.autograd.grad(exact, wide, grad)
    assert (ours - true).norm() < 2**-8 * true.norm()


@given(
    DTYPES, ROWS, WIDTHS, st.sampled_from([{}, {"chosen": True}, {"by_row": True}]), st.booleans()
)
def test_a_gate_takes_any_vectors(subject, dtype, rows, width, form, once):
    tested = subject("gate-residual", "with_table")
    holds(tested, spec_of(tested).tabled("", (*rows, width), dtype, once=once, **form))


@given(st.data(), DTYPES, ROWS, WIDTHS, st.sampled_from(["pairs", "complex", "halves"]))
def test_any_norm_takes_any_rotation(subject, data, dtype, rows, width, rotation):
    tested = subject("norm-rotary", "with_then")
    norms = [{"norm": "diffusers_rms"}, {}, *({"across": True, "head_size": s} for s in (32, 128))]
    norm = data.draw(st.sampled_from(norms))
    tables = data.draw(st.sampled_from(["per pair", "per head"][: 1 + (rotation != "complex")]))
    shape = (*rows, width // norm.get("head_size", 128))
    case = spec_of(tested).case("", shape, dtype, rotation=rotation, tables=tables, then=5, **norm)
    holds(tested, case)


@pytest.mark.parametrize("op", OPS)
def test_the_backward_gives_only_the_gradients_that_are_wanted(registry, subject, op):
    for function in registry.op(op).spec.functions:
        tested = subject(op, function.name)
        inputs = tested.inputs(tested.probes[0])
        every = tested.run(inputs)
        for count in (1, 2):
            for names in itertools.combinations(function.differentiable, count):
                if "residual" in function.outputs and "x" not in names:
                    continue  # That output would have no gradient to take.
                with Calls() as calls:
                    some = inputs.gradients(tested.implementation, names)
                require_same(some, every, list(some))
                asked = [a[-1] for key, (a, _) in calls.last.items() if "_backward" in key.__name__]
                assert sum(bits.bit_count() for bits in asked) <= count


@pytest.mark.parametrize("frozen", [True, False])
def test_a_frozen_gate_keeps_no_branch(kernel, device, frozen):
    residual, y = torch.ones(2, 1, 4, 8, device=device, requires_grad=True)
    gate, saved = torch.ones(1, 1, 8, device=device, requires_grad=not frozen), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        kernel("gate-residual").gate_residual(residual, y, gate)
    assert any(tensor is y for tensor in saved) != frozen


def test_rotary_tables_that_want_a_gradient_are_refused(kernel, device):
    x, weight = torch.ones(1, 2, 128, device=device), torch.ones(128, device=device)
    table = torch.ones(2, 64, device=device, requires_grad=True)
    with pytest.raises(ValueError, match="cos or sin requires a gradient"):
        kernel("norm-rotary").norm_rotary(x, weight, table, table, head_size=128, eps=1e-6)


def test_a_residual_that_serves_as_the_shift_may_change_in_place(kernel, device):
    y, gate = torch.randn(1, 4, 8, device=device), torch.ones(1, 1, 8, device=device)
    leaf = torch.ones_like(y, requires_grad=True)
    residual = 2 * leaf
    out = kernel("norm-modulate").norm_modulate(y.requires_grad_(), residual, gate, eps=1e-6)
    residual.add_(1)
    out.sum().backward()
    assert leaf.grad.eq(2).all()


@pytest.mark.parametrize("code", [-1, 4])
@pytest.mark.parametrize(
    ("op", "position"),
    [("norm-modulate", 8), ("norm-rotary", 9), ("norm-rotary", 10), ("gated-activation", 3)],
)
def test_the_binding_refuses_an_unknown_option(subject, op, position, code):
    tested = subject(op, op.replace("-", "_"))
    arguments = tested.inputs(tested.probes[0]).arguments
    with Calls() as calls:
        tested.call(arguments)
    ((binding, (given, _)),) = calls.last.items()
    with pytest.raises((RuntimeError, ValueError), match=f"is {code}; expected 0 to"):
        binding(*given[:position], code, *given[position + 1 :])
