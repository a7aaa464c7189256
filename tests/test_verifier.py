"""The verifier, on implementations that are wrong on purpose. It must say what, and where."""

import dataclasses
import itertools
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad

from samebits import SamebitsError
from samebits.formats.record import Build, Record
from samebits.spec import (
    FAULT_CHECKS,
    Bound,
    Case,
    Claim,
    Control,
    Exact,
    Function,
    Rebuild,
    Refusal,
)
from samebits.verify import describe_environment, examine
from samebits.verify.controls import check_control
from samebits.verify.environment import torch_device
from samebits.verify.outcome import Failure, Skip, judge
from samebits.verify.subject import Subject


def scale(x, weight):
    return x * weight


def arguments(draw, rows=24):
    return {
        "x": draw.normal(rows, 64, dtype=torch.float32),
        "weight": draw.normal(rows, 64, dtype=torch.float32),
    }


def exact(inputs):
    value = inputs.grads["y"].double() * inputs.arguments["weight"].double()
    return {"x.grad": Exact(value, value.abs() * 2**-22)}


SCALE = Function(
    name="scale",
    reference=scale,
    reference_name="torch.mul",
    outputs=["y"],
    differentiable=["x"],
    batch_axes={"x": 0, "weight": 0, "y": 0},
    cases=[
        Case("plain", torch.float32, arguments, probe=True),
        Case("none", torch.float32, lambda draw: arguments(draw, rows=0), edges=["empty"]),
    ],
    claims=[
        Claim("bitwise", ["y"]),
        Claim("batch-invariant", ["y"]),
        Claim("repeatable", ["y", "x.grad"]),
        Claim("portable", ["y", "x.grad"]),
        Claim("bounded", ["x.grad"], bound=Bound("2 ULP", exact, {torch.float32: 0.99})),
    ],
)


@pytest.fixture
def verdicts(package):
    def run(implementation, device="cpu", *, function=SCALE, others=(), quick=True):
        subject = Subject(function, implementation, torch_device(device), quick)
        found = examine([subject], describe_environment(package.spec, device), others)
        return {v.check: v for v in (*found.claims, *found.faults, *found.controls)}

    return run


def altered(forward=None, backward=None):
    """`scale`, with a hand on its output or its gradient."""

    class Altered(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(weight)
            return forward(x * weight, x) if forward else x * weight

        @staticmethod
        def backward(ctx, grad):
            result = grad * ctx.saved_tensors[0]
            return backward(result, grad) if backward else result, None

    return lambda x, weight: Altered.apply(x, weight)


def nudged(tensor, ulps=1):
    tensor = tensor.detach().clone()
    tensor.view(torch.int32)[3:4, 5:6] += ulps
    return tensor


def unwritten(result, _):
    out = torch.empty(result.shape, device=result.device)
    out.view(-1)[:-1] = result.flatten()[:-1]
    return out


def scribbling(result, source):
    if source.is_contiguous():
        source.data[2:3, 1] = 7
    return result


def ignoring_strides(result, x):
    return result if x.is_contiguous() else nudged(result)


def dropping_tangents(x, weight):
    return forward_ad.unpack_dual(x).primal * weight


def refusing_empty(x, weight):
    if not len(x):
        raise RuntimeError("invalid configuration argument")
    return x * weight


def reusing(result, _):
    return BUFFERS.setdefault((result.shape, result.device), result.detach().clone()).copy_(result)


def crashing_when_recorded(result, _):
    return result.view(7, -1) if torch.is_grad_enabled() else result


BUFFERS = {}
RUNS = itertools.count()
FIRST = "1 of 1536 elements differ, first at [3, 5]"

WRONG = {
    "one ULP off": (
        altered(lambda y, _: nudged(y)),
        "bitwise: y",
        f"case plain: against the reference, {FIRST} (by up to 1 ULP",
    ),
    "-0 for +0": (
        altered(lambda y, _: y.masked_fill(y == 0, -0.0)),
        "values: signed zeros",
        "y is not bitwise: against the reference",
    ),
    "an element left unwritten": (altered(unwritten), "purity: every element written", "[23, 63]"),
    "a gradient element left unwritten": (
        altered(backward=unwritten),
        "purity: every element written",
        "x.grad: 1 of 1536 elements differ, first at [23, 63]",
    ),
    "an input changed": (
        altered(scribbling),
        "purity: inputs unchanged",
        "x: 1 of 1536 elements differ, first at [2, 1]",
    ),
    "an incoming gradient changed": (
        altered(backward=scribbling),
        "purity: inputs unchanged",
        "y: 1 of 1536 elements differ, first at [2, 1]",
    ),
    "another path for small batches": (
        altered(lambda y, _: y if len(y) > 8 else nudged(y)),
        "batch-invariant: y",
        "sub-batches, 7 of 24 rows from row 0: 1 of 448 elements differ, first at [3, 5]",
    ),
    "a result that depends on position": (
        altered(lambda y, _: nudged(y)),
        "batch: reversed",
        "[3, 5]",
    ),
    "a result that varies": (
        altered(lambda y, _: nudged(y, next(RUNS))),
        "repeatable: y",
        f"between two runs, {FIRST}",
    ),
    "a gradient that varies": (
        altered(backward=lambda g, _: nudged(g, next(RUNS))),
        "repeatable: x.grad",
        FIRST,
    ),
    "a gradient outside its bound": (
        altered(backward=lambda g, _: nudged(g, 9)),
        "bounded: x.grad",
        "1 elements are outside the bound, first at [3, 5]",
    ),
    "a gradient rounded the wrong way": (
        altered(backward=lambda g, _: (g.detach().view(torch.int32) | 1).view(torch.float32)),
        "bounded: x.grad",
        "are correctly rounded; expected at least 99.000%",
    ),
    "NaN lost": (
        altered(lambda y, _: y.masked_fill(y.isnan(), 0)),
        "values: NaN",
        "first at [0, 0]",
    ),
    "infinity saturated": (
        altered(lambda y, _: y.clamp(-3e38, 3e38)),
        "values: infinities",
        "[0, 0]",
    ),
    "subnormals flushed": (
        lambda x, weight: x.masked_fill((x.abs() < 1e-38) & (x != 0), 0) * weight,
        "values: subnormals",
        "y is not bitwise",
    ),
    "strides ignored": (
        altered(ignoring_strides),
        "layout: transposed",
        f"with x in that layout: y: {FIRST}",
    ),
    "slices ignored": (
        altered(ignoring_strides),
        "layout: sliced",
        f"with x in that layout: y: {FIRST}",
    ),
    "stride 0 ignored": (
        altered(ignoring_strides),
        "layout: expanded",
        f"with x in that layout: y: {FIRST}",
    ),
    "a gradient's strides ignored": (
        altered(backward=ignoring_strides),
        "layout: gradient of a sum",
        f"x.grad: {FIRST}",
    ),
    "alignment assumed": (
        altered(lambda y, x: nudged(y) if x.data_ptr() % 16 else y),
        "layout: unaligned",
        FIRST,
    ),
    "a crash on empty input": (refusing_empty, "layout: empty", "invalid configuration argument"),
    "another dtype": (altered(lambda y, _: y.double()), "case plain", "y: is torch.float64"),
    "another path without grad": (
        lambda x, weight: x * weight if torch.is_grad_enabled() else nudged(x * weight),
        "modes: no_grad",
        FIRST,
    ),
    "another path under autocast": (
        altered(lambda y, _: nudged(y) if torch.is_autocast_enabled(y.device.type) else y),
        "modes: autocast",
        FIRST,
    ),
    "a gradient lost under autocast": (
        lambda x, weight: altered(
            backward=(lambda g, _: g * 0) if torch.is_autocast_enabled(x.device.type) else None
        )(x, weight),
        "modes: autocast",
        "x.grad: 1536 of 1536",
    ),
    "a buffer reused": (altered(backward=reusing), "purity: results not shared", "x.grad shares"),
    "a transposed output": (
        altered(lambda y, _: y.t().contiguous().t()),
        "case plain",
        "y has strides (1, 24)",
    ),
    "a crash in place of a refusal": (
        altered(backward=crashing_when_recorded),
        "modes: second derivative",
        "is invalid",
    ),
    "a tangent dropped": (dropping_tangents, "modes: forward-mode derivative", "neither right nor"),
    "a second derivative dropped": (
        altered(backward=lambda g, _: g.detach()),
        "modes: second derivative",
        "neither right nor refused",
    ),
}


def test_a_right_implementation_passes(verdicts, device):
    found = verdicts(scale, device)
    assert [v for v in found.values() if v.status == "failed"] == []
    assert found["purity: every element written"].status == "passed"
    assert found["streams: graph replay"].status == ("passed" if device == "cuda" else "skipped")


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_implementation_is_caught_and_placed(verdicts, device, fault):
    implementation, check, where = WRONG[fault]
    verdict = verdicts(implementation, device)[check]
    assert verdict.status == "failed"
    assert where in verdict.detail


def test_a_tensor_that_is_only_bounded_is_held_to_its_bound_in_every_layout(verdicts):
    function = dataclasses.replace(SCALE, claims=SCALE.claims[-1:])
    wrong = altered(backward=lambda result, grad: result * (1 if grad.is_contiguous() else 2))
    assert verdicts(scale, function=function)["layout: sliced"].status == "passed"
    assert "outside the bound" in verdicts(wrong, function=function)["layout: sliced"].detail


def test_nothing_passes_on_a_device_without_claims(verdicts):
    function = dataclasses.replace(SCALE, claims=[Claim("bitwise", ["y"], devices=["cuda"])])
    found = verdicts(lambda x, weight: x + weight, function=function)
    assert {found[name].status for name in ("values: NaN", "layout: sliced")} == {"skipped"}


def test_a_graph_break_and_a_wrapped_offset_are_caught(verdicts):
    def wrong(x, weight):
        torch._dynamo.graph_break()
        return altered(lambda y, _: nudged(y) if x.stride(0) * len(x) > 2**31 else y)(x, weight)

    found = verdicts(wrong, quick=False)
    assert found["modes: torch.compile"].status == "failed"
    assert FIRST in found["size: strides past 2^31"].detail


def test_a_gradient_that_only_a_wrapper_supplies_fails_export(verdicts):
    wrapped = altered(lambda y, _: y.detach())
    assert verdicts(wrapped, quick=False)["modes: torch.export"].status == "failed"


def test_a_wrong_fake_fails_opcheck(verdicts):
    @torch.library.custom_op("samebits_test::scale", mutates_args=())
    def op(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return x * weight

    op.register_fake(lambda x, weight: x.new_empty(3))
    function = dataclasses.replace(SCALE, differentiable=[], claims=[Claim("bitwise", ["y"])])
    assert verdicts(op, function=function, quick=False)["modes: opcheck"].status == "failed"


def on_the_default_stream(x, weight):
    if torch.cuda.is_current_stream_capturing():
        return x * weight
    with torch.cuda.stream(torch.cuda.default_stream()):
        y = x.detach() * weight
    return altered(lambda *_: y)(x, weight)


def syncing(x, weight):
    if not torch.cuda.is_current_stream_capturing():
        torch.cuda.synchronize()
    return x * weight


def remembering_for_capture():
    last = {}

    def implementation(x, weight):
        if not torch.cuda.is_current_stream_capturing():
            last["weight"] = weight.clone()
        return x * last["weight"]

    return implementation


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("implementation", "check"),
    [
        (on_the_default_stream, "streams: side stream"),
        (syncing, "streams: no host sync"),
        (remembering_for_capture(), "streams: graph replay"),
        (lambda x, weight: x * weight.to(x.device), "streams: mixed devices"),
        (altered(backward=lambda g, _: nudged(g) if g.is_cuda else g), "portable: x.grad"),
    ],
)
def test_a_fault_of_the_gpu_is_caught(verdicts, implementation, check):
    assert verdicts(implementation, "cuda")[check].status == "failed"


def test_a_control_that_comes_out_the_same_fails(verdicts):
    controls = [
        Control("same", scale, "plain", "bitwise", "y"),
        Control("off", altered(lambda y, _: nudged(y)), "plain", "bitwise", "y"),
    ]
    found = verdicts(scale, function=dataclasses.replace(SCALE, controls=controls))
    assert (found["same"].status, found["off"].status) == ("failed", "passed")


def test_bad_arguments_that_are_accepted_fail(verdicts):
    function = dataclasses.replace(SCALE, refusals=[Refusal("fine", arguments, ValueError, "x")])
    assert "raised nothing" in verdicts(scale, function=function)["errors: fine"].detail


def test_a_check_that_cannot_run_is_skipped_with_its_reason(verdicts):
    found = verdicts(scale)
    for check, reason in [
        ("streams: side stream", "it takes a GPU"),
        ("modes: torch.compile", "a quick run compiles nothing"),
        ("layout: odd width", "the spec has no such case"),
        ("portable: y", "there is no current GPU record to compare with"),
    ]:
        assert (found[check].status, found[check].detail) == ("skipped", reason)


def test_fingerprints_from_another_device_decide_portability(verdicts, package):
    here = describe_environment(package.spec, "cpu")

    def recorded_elsewhere(implementation):
        found = examine([Subject(SCALE, implementation, torch.device("cpu"), True)], here)
        return Record(
            op="scale",
            version=1,
            source_hash="",
            date="",
            quick=True,
            build=Build(id="", variant="", digest="", archs=[], compilers={}, flags={}),
            environment=here.model_copy(update={"device": "Some GPU"}),
            references={},
            **vars(found),
        )

    other = recorded_elsewhere(altered(backward=lambda g, _: nudged(g)))
    found = verdicts(scale, others=[other])
    assert found["portable: y"].status == "passed"
    assert found["portable: x.grad"].status == "failed"
    assert (
        "the bytes differ from those in the record for Some GPU" in found["portable: x.grad"].detail
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"claims": [Claim("bitwise", ["z"])]}, r"bitwise names \['z'\]"),
        ({"cases": SCALE.cases[1:]}, "probe=True"),
        ({"cases": [SCALE.cases[0]] * 2}, "two cases share a name"),
    ],
)
def test_a_spec_that_would_check_nothing_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(SCALE, **change)


def test_a_rebuilt_control_is_judged_on_a_gpu_and_skipped_elsewhere(device):
    control = Control("fast", Rebuild(("--use_fast_math",)), "plain", "bitwise", "y")
    subject = Subject(SCALE, scale, torch_device(device), quick=False)
    if device == "cpu":
        with pytest.raises(Skip, match="only a complete run on a GPU"):
            check_control(subject, control, lambda *_: scale)
        return
    assert "1 of 1536" in check_control(
        subject, control, lambda *_: altered(lambda y, _: nudged(y))
    )
    with pytest.raises(Failure, match="proves too little"):
        check_control(subject, control, lambda *_: scale)


def test_a_bound_can_demand_to_be_as_close_as_the_reference(verdicts):
    def within(times):
        bound = Bound("2 ULP", exact, times_reference={torch.float32: times})
        function = dataclasses.replace(SCALE, claims=[Claim("bounded", ["x.grad"], bound=bound)])
        off = altered(backward=lambda grad, _: grad.nextafter(torch.zeros_like(grad)))
        return verdicts(off, function=function)["bounded: x.grad"]

    assert within(10).status == "passed"
    assert "its RMS error is" in within(1).detail


def test_a_bound_can_limit_the_norm_of_a_part_given_the_output(verdicts):
    def first_rows(inputs):
        value = inputs.grads["y"].double() * inputs.arguments["y"] / inputs.arguments["x"]
        return {"x.grad": Exact(value[:4], torch.tensor(torch.inf), part=lambda t: t[:4])}

    def verdict(**change):
        bound = Bound("1%", first_rows, relative=lambda _: 0.01, given=["y"])
        function = dataclasses.replace(SCALE, claims=[Claim("bounded", ["x.grad"], bound=bound)])
        return verdicts(altered(**change), function=function)["bounded: x.grad"]

    assert verdict(backward=lambda g, _: torch.cat([1.005 * g[:4], 9 * g[4:]])).status == "passed"
    assert "relative error is 0.02; expected" in verdict(backward=lambda g, _: 1.02 * g).detail
    assert "relative error is 0.5; expected" in verdict(forward=lambda y, _: 2 * y).detail


def test_a_control_of_repeatability_must_differ_from_itself(verdicts):
    controls = [
        Control(name, WRONG[name][0], "plain", "repeatable", "y")
        for name in ("a result that varies", "one ULP off")
    ]
    found = verdicts(scale, function=dataclasses.replace(SCALE, controls=controls))
    assert [found[control.name].status for control in controls] == ["passed", "failed"]


def test_an_exemption_may_name_a_kind_of_check(verdicts):
    found = verdicts(scale, function=dataclasses.replace(SCALE, exempt={"values": "a reason"}))
    exempted = {check for check, verdict in found.items() if verdict.detail == "a reason"}
    assert "values: NaN" in exempted
    assert exempted == {check for check in found if check.startswith("values")}


@pytest.mark.parametrize(
    ("implementation", "failed"),
    [
        (lambda x, weight: x * weight + 1, ["bitwise: y"]),
        (lambda x, weight: x * weight.nothing, ["case plain", "case none"]),
    ],
)
def test_one_cause_is_not_blamed_on_every_fault_check(verdicts, implementation, failed):
    found = verdicts(implementation)
    assert [check for check, verdict in found.items() if verdict.status == "failed"] == failed
    assert "fails with ordinary inputs too" in found["values: NaN"].detail


def test_a_second_cause_is_still_reported(verdicts):
    found = verdicts(lambda x, weight: x * weight + x.is_contiguous())
    assert (found["bitwise: y"].status, found["layout: transposed"].status) == ("failed", "failed")


@pytest.mark.parametrize(("key", "hint"), [("value", "'values'"), ("values: nan", "'values: NaN'")])
def test_an_unknown_exemption_is_refused(key, hint):
    with pytest.raises(ValueError, match=f"exempt has '{key}'; choose from .*{hint}"):
        dataclasses.replace(SCALE, exempt={key: "a reason"})


def test_the_known_exemptions_are_those_that_work_and_the_docs_list_them(verdicts):
    found = verdicts(
        scale, function=dataclasses.replace(SCALE, exempt=dict.fromkeys(FAULT_CHECKS, "x"))
    )
    exempted = {check for check, verdict in found.items() if verdict.detail == "x"}
    assert exempted == {f"{kind}: {name}" for kind, names in FAULT_CHECKS.items() for name in names}
    page = (Path(__file__).parents[1] / "docs/packages.md").read_text()
    for kind, names in FAULT_CHECKS.items():
        assert f"| `{kind}` | {', '.join(f'`{name}`' for name in names)} |" in page


def test_an_error_that_is_written_for_users_is_shown_whole():
    def check():
        raise SamebitsError("the package does not declare:\n  self.scale\n  x.clamp")

    assert judge("layers", "case", check).detail.endswith("declare:\n  self.scale\n  x.clamp")
