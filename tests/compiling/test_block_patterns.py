"""Activations, lookups and attention that go to the registry's ops, and stock models' blocks."""

import operator
from functools import partial

import pytest
import torch
from diffusers.models.transformers import transformer_minimax_h3 as h3
from patched import same
from test_backend import drawn
from torch import nn
from torch.nn.functional import dropout, embedding, gelu
from torch.nn.functional import scaled_dot_product_attention as sdpa
from with_ops import WithOps, matched, norm_of

import samebits
from samebits.spec import Draw

pytestmark = pytest.mark.usefixtures("without_grad")

tanh_gelu = partial(gelu, approximate="tanh")


@pytest.mark.parametrize(
    ("chain", "count"),
    [
        (lambda x, y: torch.cat([y, tanh_gelu(x)], -1), 1),
        (lambda x, y: y * tanh_gelu(x), 1),
        (lambda x, y: torch.cat([x, tanh_gelu(x) * y], 2), 1),
        (lambda x, y: torch.cat([tanh_gelu(x), y], -1), 0),
        (lambda x, y: torch.cat([y, tanh_gelu(x)], 1), 0),
        (lambda x, y: y[:, :1] * tanh_gelu(x), 0),
        (lambda x, y: y.float() * tanh_gelu(x), 0),
        (lambda x, y: y * gelu(x), 0),
        (lambda x, y: torch.cat([y[..., :0], tanh_gelu(x)], -1), 0),
        (lambda x, y: torch.reshape(input=x, shape=(2, 10, 20)), 0),
    ],
)
def test_a_gelu_takes_in_its_value_and_a_prefix(device, chain, count):
    used = matched(chain, *drawn(2, 5, 80, device=device).chunk(2, dim=2)).used
    assert used == ({"gated-activation": 1} if count else {})


def looked_up(norm, x, tables, indices, others):
    shift, scale, gate = tables
    branch = norm(x) * (1.0 + scale.index_select(0, indices)) + shift.index_select(0, others)
    return x + gate.index_select(0, indices) * branch


def test_a_modulation_takes_in_its_lookups_if_they_share_their_indices(device):
    x, tables = drawn(2, 5, 128, device=device), drawn(3, 4, 128, device=device)
    indices = torch.tensor([3, 0, 0, 2, 1], device=device)
    chain = partial(looked_up, norm_of(nn.RMSNorm, device), x, tables)
    both = {"adaln-norm-modulate": 1, "adaln-gate-residual": 1}
    assert matched(lambda i: chain(i, i), indices).used == both
    assert matched(lambda i: chain(i, i.flip(0)), indices).used == {"adaln-gate-residual": 1}


@torch.library.custom_op("of_a_user::double", mutates_args=("x",))
def double(x: torch.Tensor) -> None:
    x.mul_(2)


def assign(x):
    x[0] = 1


WRITES = {
    "%=": lambda gate, indices: operator.imod(indices, 2),
    "&=": lambda gate, indices: operator.iand(indices, 1),
    "an overload": lambda gate, indices: torch.ops.aten.mul_.Tensor(gate, 2),
    "a custom op": lambda gate, indices: double(gate),
    "max_norm": lambda gate, indices: embedding(indices, gate, max_norm=1.0),
    "an item": lambda gate, indices: assign(gate),
    "an alias": lambda gate, indices: assign(dropout(gate, 0.1, False)),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_lookup_is_not_moved_past_a_write(device, write):
    def chain(x, gate, indices):
        gate, indices = gate * 1, indices * 1
        rows = gate.index_select(0, indices)
        WRITES[write](gate, indices)
        return x + rows * x

    x, gate = drawn(2, 5, 128, device=device), drawn(4, 128, device=device)
    assert matched(chain, x, gate, torch.tensor([3, 0, 1, 2, 1], device=device)).used == {}


def test_a_norm_is_not_moved_into_autocast(device):
    def chain(x, table, indices):
        with torch.autocast(device, torch.bfloat16):
            shift, scale = table.index_select(0, indices), table.index_select(0, indices)
            with torch.autocast(device, enabled=False):
                normed = norm(x)
            return normed * (1 + scale) + shift

    norm, indices = norm_of(nn.RMSNorm, device), torch.tensor([3, 0, 1, 2, 1], device=device)
    x, table = drawn(2, 5, 128, device=device), drawn(4, 128, device=device)
    assert matched(chain, x, table, indices).used == {}


@pytest.mark.parametrize(("kind", "count"), [(nn.RMSNorm, 1), (nn.LayerNorm, 0)])
def test_a_norm_takes_in_a_rotation_of_its_first_channels(device, kind, count):
    norm = norm_of(kind, device)
    angles = drawn(5, 96, device=device, dtype=torch.float32)
    used = matched(
        lambda x: h3._apply_rotary_emb(norm(x), angles.cos(), angles.sin()),
        drawn(2, 5, 3, 128, device=device),
    ).used
    assert used == ({"qk-norm-rotary": 1} if count else {})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("has_weight", [False, True])
def test_a_norm_in_float32_is_taken_in_if_it_has_no_weight(device, dtype, has_weight):
    norm = nn.RMSNorm(64, 1e-5, has_weight, device)
    angles = drawn(50, 48, device=device, dtype=torch.float32)
    used = matched(
        lambda x: h3._apply_rotary_emb(norm(x.float()).to(dtype), angles.cos(), angles.sin()),
        drawn(2, 50, 3, 64, device=device, dtype=dtype),
    ).used
    assert used == ({} if has_weight else {"qk-norm-rotary": 1})


@pytest.mark.parametrize(
    ("options", "fits"),
    [({}, True), ({"scale": 0.1}, True), ({"is_causal": True}, False)],
)
def test_attention_goes_to_the_op_on_hopper_alone(device, options, fits):
    def merged(q, k, v):
        return sdpa(*(x.transpose(1, 2) for x in (q, k, v)), **options).transpose(1, 2).flatten(2)

    on_hopper = device == "cuda" and torch.cuda.get_device_capability()[0] == 9
    used = matched(merged, *drawn(3, 1, 1100, 16, 128, device=device)).used
    assert used == ({"attention": 1} if fits and on_hopper else {})


@pytest.mark.gpu
def test_a_compiled_graph_holds_the_attention_op_and_none_of_torchs():
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs a Hopper GPU")
    heads = drawn(3, 1, 16, 1100, 128, device="cuda")
    fast = torch.compile(lambda *x: 2 * sdpa(*x), backend="samebits", options={"strict": True})
    assert same(fast(*heads), 2 * sdpa(*heads))
    (graph,) = samebits.compile_report().graphs
    assert (graph.registry, graph.eager) == ({"attention": 1}, {})


NORMS = {"norm-modulate": 4, "norm-rotary": 2}


@pytest.mark.parametrize(
    ("name", "blocks", "used"),
    [
        ("flux", "transformer_blocks", NORMS),
        ("flux", "single_transformer_blocks", NORMS | {"norm-modulate": 1, "gated-activation": 1}),
        ("ltx2", "transformer_blocks", {"norm-modulate": 8, "norm-rotary": 8}),
        ("qwen-image", "transformer_blocks", NORMS),
        ("wan", "blocks", NORMS | {"norm-modulate": 3}),
        ("z-image", "layers", NORMS),
        (
            "minimax-h3",
            "transformer_blocks",
            {"adaln-gate-residual": 2, "adaln-norm-modulate": 2, "qk-norm-rotary": 2},
        ),
    ],
)
def test_the_blocks_of_a_stock_model_leave_no_rotation_to_eager(
    registry, device, name, blocks, used
):
    function = registry.op(name).spec.function("layers")
    arguments = function.case("bf16").make(Draw("inputs", torch.device(device), portable=True))
    expected, backend = function.reference(**arguments), WithOps()
    getattr(arguments["setting"].model, blocks)[0].compile(backend=backend)
    ours = function.reference(**arguments)
    backend.used.pop("attention", None)
    assert all(map(same, ours, expected)) if name == "minimax-h3" else same(ours, expected)
    assert backend.used == used
    assert backend.names.isdisjoint({"neg", "setitem", "view_as_real"})
