"""linear has the bytes of torch's own ops, whoever computes it. Its spec has each single step."""

import sys
from functools import partial

import pytest
import torch
from bytewise import OpsRun, same_bytes
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("without_grad")


@pytest.fixture(scope="module")
def op(kernel):
    return kernel("linear")


@pytest.fixture(scope="module")
def hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    return source("cuda")


def source(device, dtype=torch.bfloat16):
    generator = torch.Generator(device).manual_seed(0)
    return lambda *sizes: torch.randn(sizes, generator=generator, device=device, dtype=dtype)


def part_of(op, name):
    return sys.modules[f"{op.Product.__module__.rpartition('.')[0]}.{name}"]


def launched(op, *products):
    assert op.explain(products, even_if_slower=True) == ("samebits", None)
    return op.launch(products, even_if_slower=True)


@given(
    rows=st.integers(1, 700),
    outputs=st.integers(1, 60),
    inputs=st.integers(1, 40),
    padding=st.sampled_from([0, 8, 3]),
    dtype=st.sampled_from([torch.bfloat16, torch.float16]),
)
def test_ragged_sizes_and_strided_rows(op, device, rows, outputs, inputs, padding, dtype):
    normal, outputs, inputs = source(device, dtype), 8 * outputs, 8 * inputs
    x = normal(1, rows if device == "cuda" else rows % 20, inputs + padding)[..., :inputs]
    weight, bias = normal(outputs, inputs), normal(outputs)
    ours = op.linear(x, weight, bias, even_if_slower=True)
    assert same_bytes(ours, functional.linear(x, weight, bias))


def test_slices_of_one_tensor_make_a_concatenation(op, device):
    normal = source(device)
    image, text, weights = normal(2, 150, 64), normal(2, 21, 64), normal(3, 40, 64)
    joined = normal(2, 171, 88)
    expected = joined.clone()
    places = (
        (slice(21, None), slice(40)),
        (slice(21, None), slice(48, None)),
        (slice(21), slice(40)),
    )
    products = []
    for x, weight, (rows, columns) in zip((image, image, text), weights, places, strict=True):
        products.append(op.Product(x, weight, out=joined[:, rows, columns]))
        expected[:, rows, columns] = functional.linear(x, weight)
    op.linears(products, even_if_slower=True)
    assert same_bytes(joined, expected)


@pytest.mark.parametrize("overwritten", ["input", "residual"])
def test_a_product_reads_what_out_held_before(op, device, overwritten):
    normal = source(device)
    given = {"input": normal(300, 256), "weight": normal(256, 256), "residual": normal(300, 256)}
    expected = given["residual"] + functional.linear(given["input"], given["weight"])
    op.linear(**given, out=given[overwritten], even_if_slower=True)
    assert same_bytes(given[overwritten], expected)


def test_more_loras_than_the_kernel_takes_are_all_added(op, device):
    normal = source(device)
    x, weight = normal(300, 8), normal(16, 8)
    loras = [op.Lora(normal(300, 8), normal(16, 8), 0.3) for _ in range(op.MAX_LORAS + 1)]
    terms = (functional.linear(down, up) * scaling for down, up, scaling in loras)
    expected = sum(terms, functional.linear(x, weight))
    assert same_bytes(op.linear(x, weight, lora=loras, even_if_slower=True), expected)


def test_an_out_of_another_shape_is_refused(op, device):
    normal = source(device)
    with pytest.raises(ValueError, match=r"out is \(300, 8\) .* expected \(300, 16\)"):
        op.linear(normal(300, 8), normal(16, 8), out=normal(300, 8), even_if_slower=True)


SENSELESS = {
    "choose from silu": lambda op, x: {"activation": "relu"},
    "a gate needs one": lambda op, x: {"gate": x},
    "table, choice and round_once need one": lambda op, x: {"table": x[0], "residual": x},
    "a choice needs": lambda op, x: {"gate": x[None, :1], "choice": x[:1] > 0, "residual": x},
    "times is a Tensor": lambda op, x: {"times": x},
    "expected a range in 16": lambda op, x: {"columns": (8, 0)},
    "times has another input": lambda op, x: {"times": op.Product(-x, x)},
    "times has a step after columns": lambda op, x: {"times": op.Product(x, x, residual=x)},
}


@pytest.mark.parametrize("message", SENSELESS)
def test_steps_that_make_no_sense_are_refused(op, device, message):
    x = source(device)(16, 16)
    with pytest.raises((TypeError, ValueError), match=message):
        op.linear(x, x, even_if_slower=True, **SENSELESS[message](op, x))


MISFITS = {
    "": lambda x: {"residual": x[2], "out": x[2]},
    "input may overlap out": lambda x: {"out": x[0]},
    "residual may overlap out": lambda x: {"residual": x.flatten(0, 1)[33:49], "out": x[2]},
    "residual is transposed or expanded": lambda x: {"residual": x[2, :1].expand(16, 16)},
    "lora is too long a list": lambda x: {"lora": [(x[2], x[3], 1.0)] * 4},
    "a step is unknown": lambda x: {"activation": "relu"},
    "a step lacks another": lambda x: {"gate": x[2]},
    "bias has another dtype": lambda x: {"bias": x[2, 0].half()},
    "bias has another shape": lambda x: {"bias": x[2, 0, :8]},
    "weight has another shape": lambda x: {"weight": x[1, :, :8]},
    "weight has rows that are not whole, aligned packs of 8": lambda x: {"weight": x[1].T},
}


@pytest.mark.parametrize("reason", MISFITS)
def test_the_launcher_names_a_misfit(op, reason):
    x, lists = source("cpu")(5, 16, 16), part_of(op, "_lists")
    product = op.Product(**{"input": x[0], "weight": x[1], "out": x[4], **MISFITS[reason](x)})
    tensors, numbers, scalings, _ = lists.flatten([product])
    assert lists.MULTIPLY(tensors, [product.out], numbers, scalings, True, True) == reason


def test_a_compiled_product_keeps_its_bytes_and_gradients(op, device):
    normal = source(device)
    leaves = [each.requires_grad_() for each in (normal(9, 32), normal(16, 32), normal(9, 16))]

    def ours(x, weight, residual):
        return op.linear(x, weight, activation="silu", residual=residual)

    with torch.enable_grad():
        y = torch.compile(ours, backend="aot_eager", fullgraph=True)(*leaves)
        expected = leaves[2] + functional.silu(functional.linear(*leaves[:2]))
        found = [(each, *torch.autograd.grad(each, leaves, leaves[2])) for each in (y, expected)]
    assert all(map(same_bytes, *found))


def test_meta_tensors_get_the_shape_and_torchs_error(op):
    x, weight = (
        torch.empty(size, dtype=torch.half, device="meta") for size in [(2, 9, 8), (32, 8)]
    )
    y = op.linear(x, weight, columns=(0, 16), times=op.Product(x, weight, columns=(16, 32)))
    assert (y.shape, y.dtype, y.is_meta) == ((2, 9, 16), torch.half, True)
    with pytest.raises(RuntimeError):
        op.linear(x, weight.T, activation="silu")


def test_explain_says_why_torch_computes_on_the_cpu(op):
    normal = source("cpu")
    choice = op.explain([op.Product(normal(2048, 8), normal(8, 8))])
    assert choice == ("torch", "our kernel needs a Hopper GPU")


@pytest.mark.gpu
@pytest.mark.parametrize("tiles", [67, 77, 88, 99, 140, 150, 171, 210, 345])
def test_a_sum_that_passes_between_workers_keeps_its_bytes(op, hopper, tiles):
    """The last wave is far from full, so its tiles are cut along k."""
    x, weight = hopper(256 * tiles - 5, 1544), hopper(192, 1544)
    for _ in range(2):  # The second finds the first one's scratch memory.
        x = -x
        (ours,) = launched(op, op.Product(x, weight))
        assert torch.equal(ours, functional.linear(x, weight))


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [100, 256 * 3 + 1, 256 * 13 + 128])
@pytest.mark.parametrize("outputs", [96 * 6, 96 * 9 + 8])
def test_a_last_row_of_half_tiles_is_computed(op, hopper, rows, outputs):
    x, (weight, other) = hopper(rows, 128), hopper(2, outputs, 128)
    ours = launched(op, op.Product(x, weight), op.Product(x, weight, times=op.Product(x, other)))
    y = functional.linear(x, weight)
    assert all(map(same_bytes, ours, (y, y * functional.linear(x, other))))


@pytest.mark.gpu
@pytest.mark.heavy
def test_only_a_product_that_fills_the_gpu_is_ours_by_default(op, hopper):
    x, wide, narrow = hopper(4096, 3072), hopper(12288, 3072), hopper(64, 3072)
    assert op.explain([op.Product(x, wide)]) == ("samebits", None)
    assert op.explain([op.Product(x, narrow)]) == ("torch", "torch is faster at this shape")


@pytest.mark.gpu
@pytest.mark.parametrize("is_trained", [False, True])
def test_each_sample_of_a_slice_gets_its_own_steps(op, hopper, is_trained):
    x, weight, bias = hopper(3, 333, 64)[:, 30:], hopper(72, 64), hopper(72)
    down, up, gate, residual = (
        hopper(3, 303, 16),
        hopper(72, 16),
        hopper(3, 2, 72),
        hopper(3, 303, 72),
    )
    choice = hopper(3, 303) > 0
    y = functional.linear(x, weight.requires_grad_(is_trained), bias) + functional.linear(down, up)
    expected = residual + torch.where(choice[..., None], gate[:, 1:], gate[:, :1]) * y
    steps = {"lora": op.Lora(down, up), "gate": gate, "choice": choice, "residual": residual}
    assert same_bytes(launched(op, op.Product(x, weight, bias, **steps))[0], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("count", [2, 6, 7])
def test_unlike_products_share_a_call(op, hopper, count):
    products, expected = [], []
    for i in range(count):
        x, weight = hopper(900 - 100 * i, 64 + 72 * i), hopper(400 + 8 * i, 64 + 72 * i)
        products.append(op.Product(x, weight, activation="silu" if i % 2 else None))
        y = functional.linear(x, weight)
        expected.append(functional.silu(y) if i % 2 else y)
    assert all(map(same_bytes, launched(op, *products), expected))
    with OpsRun() as run:
        op.linears(products, even_if_slower=True)
    assert run.count("", "multiply") == 1
    assert not {"aten::linear", "aten::mm"} & set(run.names)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh"])
def test_an_activation_has_torchs_bytes_for_every_value(op, hopper, dtype, activation):
    bias = torch.arange(-(2**15), 2**15, device="cuda").short().view(dtype)
    x, weight = bias.new_zeros(256, 64), bias.new_zeros(len(bias), 64)
    y = functional.linear(x, weight, bias)
    gelu = partial(functional.gelu, approximate="tanh" if activation == "gelu_tanh" else "none")
    expected = functional.silu(y) if activation == "silu" else gelu(y)
    assert same_bytes(launched(op, op.Product(x, weight, bias, activation=activation))[0], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", [[8], [16], [72], [128, 32], [16, 24, 16]])
def test_loras_of_any_rank_are_added_in_turn(op, hopper, ranks):
    x, weight = hopper(1000, 64), hopper(392, 64)
    loras = [op.Lora(hopper(1000, rank), hopper(392, rank), 3 / rank) for rank in ranks]
    expected = functional.linear(x, weight)
    for down, up, scaling in loras:
        expected = expected + functional.linear(down, up) * scaling
    assert same_bytes(launched(op, op.Product(x, weight, lora=loras))[0], expected)


@pytest.mark.gpu
def test_a_sum_in_another_order_goes_to_torch(op, hopper, monkeypatch):
    def in_halves(x, weight, bias):
        halves = zip(x.float().chunk(2, -1), weight.float().chunk(2, -1), strict=True)
        return sum(a @ b.T for a, b in halves).to(x.dtype)

    monkeypatch.setattr(part_of(op, "_trial").agrees, "outcomes", {})
    monkeypatch.setattr(functional, "linear", in_halves)
    choice = op.explain([op.Product(hopper(1024, 512), hopper(512, 512))], even_if_slower=True)
    assert choice == ("torch", "cuBLAS sums otherwise at this shape")


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("loading", [torch.no_grad, torch.inference_mode])
def test_the_comparison_takes_torchs_way_for_the_real_weight(
    op, hopper, monkeypatch, mode, loading
):
    def way_of(function, *arguments):
        with (
            mode(),
            torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as run,
        ):
            function(*arguments)
        return {"aten::mm", "aten::bmm"} & {event.name for event in run.events()}

    with loading():
        weight = torch.nn.Parameter(hopper(64, 64))
    x = hopper(2, 310, 64)[:, 10:]
    monkeypatch.setattr(part_of(op, "_trial").agrees, "outcomes", {})
    way = way_of(functional.linear, x, weight)
    assert way
    assert way_of(launched, op, op.Product(x, weight)) == way


@pytest.mark.gpu
@pytest.mark.provokes  # Under the sanitizer torch has no cache, and a capture may not allocate.
@pytest.mark.parametrize("is_known", [True, False])
def test_a_graph_replays_a_chain_on_new_values(op, hopper, monkeypatch, is_known):
    x, weight = hopper(256 * 20, 768), hopper(768, 768) / 28

    def chain(linear):
        return linear(linear(linear(x, weight), weight), weight)

    ours = partial(op.linear, even_if_slower=True)
    monkeypatch.setattr(part_of(op, "_trial").agrees, "outcomes", {})
    chain(ours if is_known else functional.linear)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), OpsRun() as run:
        y = chain(ours)
    assert ("aten::mm" not in run.names) == is_known
    for _ in range(3):
        x.copy_(hopper(*x.shape))
        graph.replay()
        assert same_bytes(y, chain(functional.linear))
