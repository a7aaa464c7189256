"""The backend goes by what eager runs, and not by what torch.compile would capture of it."""

import copy

import numpy as np
import pytest
import torch
from patched import same
from test_backend import compiled, drawn
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

import samebits

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


def floats(*shape, device="cpu"):
    return drawn(*shape, device=device, dtype=torch.float32)


@pytest.mark.parametrize("is_padded", [False, True])
def test_torchs_encoder_keeps_its_fast_path(is_padded, without_grad):
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2).eval(), floats(2, 9, 32)
    mask = torch.arange(9) >= torch.tensor([[9], [5]]) if is_padded else None
    assert same(compiled(encoder)(x, None, mask), encoder(x, None, mask))


def test_torchs_attention_layer_keeps_its_fast_path(without_grad):
    layer, x = nn.MultiheadAttention(32, 4, batch_first=True).eval(), floats(2, 9, 32)
    assert all(map(same, compiled(layer, fullgraph=True)(x, x, x), layer(x, x, x)))


@pytest.mark.parametrize("ask", [torch.compiler.is_compiling, torch.compiler.is_dynamo_compiling])
def test_a_model_takes_eagers_branch_though_the_other_has_no_graph(ask):
    def branching(x):
        return x if ask() else x.sin()

    x = floats(8)
    assert same(compiled(branching, fullgraph=True)(x), x.sin())
    assert torch.compile(branching, backend="eager")(x) is x


def test_a_branch_of_eagers_that_reads_values_is_compiled_in_parts():
    def masked(x, mask):
        x = x.sin()
        hides_nothing = not torch.compiler.is_compiling() and mask.all()
        return x.cos() if hides_nothing else x.exp()

    fast, x, mask = compiled(masked, fullgraph=True), floats(8), torch.ones(8).bool()
    with pytest.warns(UserWarning, match="masked is compiled in parts"):
        assert same(fast(x, mask), x.sin().cos())
    assert same(fast(x, ~mask), x.sin().exp())
    ran = {name for graph in samebits.compile_report().graphs for name, _ in graph.eager}
    assert ran >= {"sin", "cos", "exp"}


def test_a_branch_of_eagers_that_cannot_be_traced_runs_as_eager():
    def marking(x):
        if not torch.compiler.is_compiling():
            torch._dynamo.mark_static_address(x)
            return x.sin()
        return x.cos()

    assert same(compiled(marking)(floats(8)), floats(8).sin())


@pytest.mark.filterwarnings("ignore:samebits.*in parts")
@pytest.mark.parametrize("fullgraph", [False, True])
def test_transformers_drops_a_mask_that_hides_nothing(fullgraph, device, without_grad):
    from transformers import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=99, num_hidden_layers=1, use_cache=False, **sizes)
    model, tokens = LlamaModel(config).to(device).eval(), torch.arange(40, device=device)[None]
    fast = compiled(model, fullgraph=fullgraph)
    for mask in (tokens >= 0, tokens >= 3):
        assert same(fast(tokens, mask)[0], model(tokens, mask)[0])
    assert any("mm" in str(graph.eager) for graph in samebits.compile_report().graphs)


def test_fullgraph_still_refuses_a_break_of_the_models_own():
    with pytest.raises(Exception, match=r"[Dd]ata.dependent"):
        compiled(lambda x: x.sin() if x.sum() > 0 else x, fullgraph=True)(floats(8))


@pytest.mark.filterwarnings("ignore:samebits.*in parts")
@pytest.mark.parametrize("fullgraph", [False, True])
def test_numpy_computes_its_own_part(fullgraph):
    def mixed(x, array):
        waves = np.tanh(np.exp(x.sin().numpy()) + array).cumsum() * np.sqrt(3.0)
        return torch.from_numpy(waves).cos(), array.std()

    x, array = floats(999), floats(1, 999)[0].numpy()
    ours, eagers = compiled(mixed, fullgraph=fullgraph)(x, array), mixed(x, array)
    assert (same(ours[0], eagers[0]), ours[1]) == (True, eagers[1])


def test_scaled_sums_keep_their_one_rounding(device):
    def sums(x, y):
        lerped = [x.clone()]
        torch._foreach_lerp_(lerped, [y], 0.3)
        return (
            torch.addcdiv(x, x, y, value=0.3),
            x.clone().addcdiv_(x, y, value=0.3),
            x.clone().addcmul_(x, y, value=0.3),
            x.clone().add_(y, alpha=0.3),
            *lerped,
        )

    x, y = drawn(2, 1000, device=device)
    assert all(map(same, compiled(sums, fullgraph=True)(x, y), sums(x, y)))
    assert len(samebits.compile_report().graphs) == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_number_that_changes_keeps_eagers_rounding(device, dtype):
    def scaled(x, number, divisor):
        return x + number, x * number, x - number * 3, x / divisor

    fast, x = compiled(scaled, dynamic=True), drawn(1000, device=device, dtype=dtype)
    for numbers in ((0.5, 0.25), (0.1, 0.7), (1 / 3, 0.9)):
        assert all(map(same, fast(x, *numbers), scaled(x, *numbers)))


def test_a_later_choice_of_attention_kernels_is_followed(device):
    attend, heads = functional.scaled_dot_product_attention, drawn(3, 1, 2, 40, 32, device=device)
    fast = compiled(lambda *heads: attend(*heads))
    usual = fast(*heads)
    with sdpa_kernel(SDPBackend.MATH):
        assert same(fast(*heads), attend(*heads))
        assert not same(attend(*heads), usual)
    assert same(fast(*heads), attend(*heads))
    assert [graph.checked for graph in samebits.compile_report().graphs] == [True, True]


@pytest.mark.gpu
def test_a_later_choice_of_convolution_kernels_is_followed(without_grad):
    layer, x = nn.Conv2d(16, 16, 3).to("cuda", torch.bfloat16), drawn(2, 16, 9, 9, device="cuda")
    fast = compiled(layer)
    assert same(fast(x), layer(x))
    with torch.backends.cudnn.flags(enabled=False):
        assert same(fast(x), layer(x))


def test_a_later_hook_is_run():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), floats(3, 8)
    fast = compiled(model)
    fast(x)
    model[0].register_forward_hook(lambda module, inputs, output: output.sin())
    assert same(fast(x), model(x))


def test_a_later_dispatch_mode_sees_every_op():
    class RoundedProducts(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            out = op(*args, **(kwargs or {}))
            return out.half().float() if op is torch.ops.aten.mul.Tensor else out

    fast, x = compiled(lambda x: x * x + x), floats(100)
    fast(x)
    with RoundedProducts():
        assert same(fast(x), x * x + x)


@pytest.mark.parametrize("is_first_call", [False, True])
@pytest.mark.parametrize("view", [torch.from_numpy, torch.from_dlpack])
def test_two_storages_over_one_memory_get_eagers_values(view, is_first_call):
    def written(a, b):
        a.mul_(2)
        return a + b

    fast, ours, eagers = compiled(written), floats(65).numpy(), floats(65).numpy()
    if not is_first_call:
        fast(floats(64), floats(64))
    results = [f(view(x[:64]), view(x[1:])) for f, x in ((fast, ours), (written, eagers))]
    assert (same(*results), ours.tobytes()) == (True, eagers.tobytes())


def test_an_input_that_is_unaligned_only_later_keeps_eagers_sums(device):
    def normed(x):
        return functional.layer_norm(x, (1024,)), x.sum(-1)

    fast, memory = compiled(normed), floats(8 * 1024 + 1, device=device)
    for x in (memory[:-1].view(8, -1), memory[1:].view(8, -1)):
        assert all(map(same, fast(x), normed(x)))


def test_an_optimizers_step_has_eagers_bytes():
    ours = nn.Parameter(floats(64))
    weights = ours, copy.deepcopy(ours)
    optimizers = [torch.optim.AdamW([each], lr=0.1) for each in weights]
    steps = torch.compile(optimizers[0].step, backend="samebits"), optimizers[1].step
    for _ in range(2):
        for weight, step in zip(weights, steps, strict=True):
            weight.grad = weight.detach().sin()
            step()
    assert same(*weights)


def test_a_graph_that_another_backend_hands_on_is_refused():
    from samebits.compiling.backend import samebits as backend

    with pytest.raises(Exception, match="captured for another backend"):
        torch.compile(torch.sin, backend=lambda graph, inputs: backend(graph, inputs))(floats(8))


def test_a_later_convolution_finds_eagers_layout_in_a_batch_of_one(without_grad):
    """The stride of the batch's axis decides whether torch takes a tensor for channels-last."""

    def after_attention(rows, residual):
        summed = rows.transpose(1, 2).reshape(residual.shape) + residual
        return 2 - (summed / 1 * 3 + 0.5 - 1)

    inputs, convolve = (floats(1, 64, 16), floats(1, 16, 8, 8)), nn.Conv2d(16, 4, 3)
    compiled = torch.compile(after_attention, backend="samebits", options={"strict": True})
    actual, expected = (convolve(f(*inputs)) for f in (compiled, after_attention))
    assert actual.stride() == expected.stride()
    assert same(actual, expected)
