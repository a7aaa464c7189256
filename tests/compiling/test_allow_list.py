"""What Inductor may fuse, and what goes to the registry's ops. Nothing here is compiled."""

import sys

import pytest
import torch
from patched import same
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from with_ops import matched

from samebits import SamebitsError
from samebits.compiling.matching import use_ops


@pytest.fixture(scope="module")
def compiler(kernel):
    return kernel("exact-inductor")


def operations(function, *inputs):
    nodes = make_fx(function)(*inputs).graph.nodes
    return [node for node in nodes if isinstance(node.target, torch._ops.OpOverload)]


def test_the_record_covers_the_whole_list(compiler, registry):
    spec = sys.modules[registry.op("exact-inductor").spec.functions[0].reference.__module__]

    def functional_form(a, b):
        return torch.func.functionalize(spec.eager)(a, b)

    nodes = operations(functional_form, *torch.ones(2, *spec.SHAPE).bfloat16())
    assert {node.target for node in nodes if not compiler.against(node)} >= {*compiler.OPERATIONS}


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        (lambda x: x.exp(), "not on the list"),
        (lambda x: x.sum(), "not on the list"),
        (lambda x: x.double(), "in float64"),
        (lambda x: x.half().sigmoid(), "in float16"),
        (lambda x: x + 0.1, "with this number"),
        (lambda x: x + -0.0, "with this number"),
        (lambda x: x + 257, "with this number"),
        (lambda x: x / 3, "with this number"),
        (lambda x: x**3, "with this number"),
        (lambda x: x * float("inf"), "with this number"),
        (lambda x: torch.add(x, x, alpha=2), "alpha"),
        (lambda x: torch.rsub(x, 1, 2), "alpha"),
        (lambda x: x * x[0].float(), "wider than its result"),
        (lambda x: torch.cat([x, x.float()]), "several dtypes"),
        (lambda x: functional.pad(x, (1, 1), value=0.1), "zeros"),
        (lambda x: functional.pad(x, (1, 1), value=-0.0), "zeros"),
        (lambda x: x.to("meta"), "not all on"),
    ],
)
def test_what_is_not_shown_stays_eager(compiler, form, reason):
    assert reason in compiler.against(operations(form, torch.ones(4).bfloat16())[-1])


def norm(x, **more):
    return functional.layer_norm(x, (16,), eps=1e-6, **more)


def used_twice(x, v):
    normed = norm(x)
    return normed * v + v, normed


def overwritten(x, v):
    x = x.clone()
    normed = norm(x)
    x += 1
    return normed * v + v


@pytest.mark.parametrize(
    ("form", "count"),
    [
        (lambda x, v: norm(x) * (1 + v) + v, 1),
        (lambda x, v: v + (v + 1.0).mul(norm(x)), 1),
        (lambda x, v: norm(x) * (2 + x) + x, 1),
        (lambda x, v: norm(x, weight=x[0, 0], bias=x[0, 1]) * v + v, 1),
        (lambda x, v: functional.rms_norm(x, (16,), x[0, 0], 1e-6) * (1 + v) + v, 1),
        (lambda x, v: (norm(x) * (1 + v) + v) * (norm(x) * v + v), 2),
        (lambda x, v: norm(x, weight=x[0, 0]) * x + x, 0),
        (lambda x, v: functional.rms_norm(x, (16,)) * v + v, 0),
        (lambda x, v: norm(x) * v.float() + v, 0),
        (lambda x, v: norm(x) * v[:1] + v, 0),
        (lambda x, v: norm(x[0]) * v[0] + v[0], 0),
        (lambda x, v: norm(x) * 2 + 1, 0),
        (lambda x, v: (normed := norm(x)) * v + normed, 0),
        (used_twice, 0),
        (overwritten, 0),
    ],
)
def test_a_norm_chain_goes_to_its_op_only_where_that_has_its_bytes(form, count, device):
    used = []

    def backend(graph, _):
        used.append(use_ops(graph).total())
        return graph

    generator = torch.Generator().manual_seed(0)
    x, v = (torch.randn(2, n, 16, generator=generator).to(device, torch.bfloat16) for n in (5, 1))
    ours, eagers = torch.compile(form, backend=backend, fullgraph=True)(x, v), form(x, v)
    assert (used, all(map(same, ours, eagers))) == ([count], True)


@pytest.mark.parametrize(("beyond", "count"), [(0, 1), (1, 0)])
def test_a_chain_goes_to_its_op_up_to_the_ops_own_width(kernel, beyond, count):
    op = kernel("norm-modulate")
    x = torch.ones(1, 1, op.MAX_WIDTH + beyond * op.COLUMNS).cumsum(2)
    used = matched(lambda x: functional.layer_norm(x, x.shape[2:]) * x, x).used
    assert used.total() == count


def test_a_chain_whose_op_cannot_be_built_is_left_to_eager(monkeypatch):
    def unavailable(name):
        raise SamebitsError("no compiler")

    monkeypatch.setattr("samebits.compiling.chains.op_named", unavailable)
    with pytest.warns(UserWarning, match="without the op norm-modulate: no compiler"):
        assert matched(lambda x: norm(x) * x, torch.ones(1, 2, 16).cumsum(2)).used == {}
