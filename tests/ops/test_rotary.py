"""What the op promises beyond the generic checks, against expectations from outside it."""

import importlib
from fractions import Fraction

import numpy as np
import pytest
import torch
from bytewise import OpsRun, same_bytes
from hypothesis import given
from hypothesis import strategies as st
from kernels import Mode, kernelize, use_kernel_mapping
from no_gradient import gradients_from_none

DTYPES = [torch.bfloat16, torch.float16, torch.float32, torch.float64]


@pytest.fixture(scope="module")
def rotary(kernel):
    return kernel("rotary")


def normals(device, *shapes, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def eager(x, cos, sin, interleaved=False):
    """As model code spells it: full-width tables, and a rotated copy of x."""
    pairs = cos.shape[-1]
    turning, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
    if interleaved:
        cos, sin = (table.repeat_interleave(2, dim=-1) for table in (cos, sin))
        turned = torch.stack([-turning[..., 1::2], turning[..., ::2]], dim=-1).flatten(-2)
    else:
        cos, sin = (torch.cat([table, table], dim=-1) for table in (cos, sin))
        turned = torch.cat([-turning[..., pairs:], turning[..., :pairs]], dim=-1)
    return torch.cat([turning * cos + turned * sin, rest], dim=-1)


@st.composite
def shapes(draw):
    """q's leading sizes, their order in memory, and the sizes of tables that broadcast to them."""
    leading = draw(st.lists(st.integers(1, 4), max_size=5))
    order = draw(st.permutations(range(len(leading))))
    table = [draw(st.sampled_from([1, size])) for size in leading]
    return leading, order, table[draw(st.integers(0, len(leading))) :]


def laid_out(tensor, order):
    axes = [*order, len(order)]
    return tensor.permute(axes).contiguous().permute([axes.index(a) for a in range(len(axes))])


@given(
    shape=shapes(),
    pairs=st.sampled_from([1, 3, 8, 24]),
    rest=st.sampled_from([0, 1, 8, 24]),
    dtype=st.sampled_from(DTYPES),
    table_dtype=st.sampled_from(DTYPES),
    interleaved=st.booleans(),
    conj=st.booleans(),
)
def test_any_rank_layout_and_dtypes_give_eagers_bytes_and_the_order_of_q(
    rotary, device, shape, pairs, rest, dtype, table_dtype, interleaved, conj
):
    leading, order, table = shape
    q, k = normals(device, *[(*leading, 2 * pairs + rest)] * 2, dtype=dtype)
    cos, sin = normals(device, *[(*table, pairs)] * 2, dtype=table_dtype)
    q = laid_out(q, order)
    results = rotary.rotate_qk(q, k, cos, sin, conj=conj, interleaved=interleaved)
    for result, x in zip(results, (q, k), strict=True):
        assert same_bytes(result, eager(x, cos, -sin if conj else sin, interleaved))

    def strides(tensor):
        return [step for step, size in zip(tensor.stride(), q.shape, strict=True) if size > 1]

    meta = rotary.rotate_qk(*(tensor.to("meta") for tensor in (q, k, cos, sin)))[0]
    assert strides(results[0]) == strides(meta) == strides(q)


@given(shape=shapes(), interleaved=st.booleans(), conj=st.booleans())
def test_every_gradient_is_the_derivative(rotary, device, shape, interleaved, conj):
    leading, order, table = shape
    sizes = [(*leading, 10)] * 4 + [(*table, 4)] * 2
    q_grad, k_grad, q, *others = normals(device, *sizes, dtype=torch.float64)
    q, k, cos, sin = leaves = [t.requires_grad_() for t in (laid_out(q, order), *others)]
    ours = rotary.rotate_qk(*leaves, conj=conj, interleaved=interleaved)
    theirs = [eager(x, cos, -sin if conj else sin, interleaved) for x in (q, k)]
    gradients = [torch.autograd.grad(outs, leaves, [q_grad, k_grad]) for outs in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_random_bit_patterns_round_as_in_eager(rotary, device, dtype):
    """Overflow, subnormal products and ties, in the paths that take several halves at once."""
    bits = torch.randint(-(2**15), 2**15, (2**16, 32), generator=torch.Generator().manual_seed(0))
    x, cos, sin = bits.short().view(dtype).to(device).split([16, 8, 8], dim=1)
    ours, theirs = rotary.rotate_qk(x, x[:1].expand_as(x), cos, sin)[0], eager(x, cos, sin)
    assert torch.equal(ours.isnan(), theirs.isnan())
    assert same_bytes(ours[~ours.isnan()], theirs[~ours.isnan()])


def test_q_and_k_are_not_kept_for_tables_that_take_no_gradient(rotary, device):
    q, k, cos, sin = normals(device, (5, 2, 8), (5, 2, 8), (5, 1, 4), (5, 1, 4))
    rotated, _ = rotary.rotate_qk(q.requires_grad_(), k, cos, sin)
    assert [tensor.shape for tensor in rotated.grad_fn.saved_tensors] == [cos.shape, sin.shape]


def test_q_and_k_are_as_independent_as_in_eager(rotary, device):
    q, k, cos, sin = normals(device, (5, 2, 8), (5, 2, 8), (5, 1, 4), (5, 1, 4))
    assert not rotary.rotate_qk(q.requires_grad_(), k, cos, sin)[1].requires_grad

    k = torch.full_like(k, torch.inf, requires_grad=True)
    rotary.rotate_qk(q, k, cos.requires_grad_(), sin)[0].sum().backward()
    assert k.grad is None
    assert cos.grad.isfinite().all()


def test_an_expanded_q_gives_a_contiguous_result(rotary, device):
    q, cos = normals(device, (1, 3, 5, 8), (5, 4))
    for where in (device, "meta"):
        x, table = q.to(where).expand(2, 3, 5, 8), cos.to(where)
        assert rotary.rotate_qk(x, x, table, table)[0].is_contiguous()


def test_once_fuses_one_product_into_each_sum(rotary, device):
    x, cos, sin = normals(device, (200, 2), (200, 1), (200, 1), dtype=torch.float32)
    rotated, _ = rotary.rotate_qk(x, x, cos, sin, rounding="once")

    def fused(a, b, c):
        return np.float32(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)))

    expected = [
        [fused(x1, c, -(x2 * s)), fused(x1, s, x2 * c)]
        for x1, x2, c, s in torch.cat([x, cos, sin], dim=1).cpu().numpy()
    ]
    assert same_bytes(rotated, torch.tensor(expected))
    assert not same_bytes(rotated, eager(x, cos, sin))


def test_the_gradient_under_once_is_the_conjugate_rotation_under_once(rotary, device):
    q, grad, cos, sin = normals(device, (50, 16), (50, 16), (50, 8), (50, 8))
    rotary.rotate_qk(q.requires_grad_(), q.detach(), cos, sin, rounding="once")[0].backward(grad)
    assert same_bytes(q.grad, rotary.rotate_qk(grad, grad, cos, sin, conj=True, rounding="once")[0])


@pytest.mark.parametrize("how", ["eager", "compiled"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_apply_rotary_rotates_views_in_place(rotary, device, interleaved, how):
    def rotate(x, cos, sin):
        x1, x2 = (x[..., 0:16:2], x[..., 1:16:2]) if interleaved else (x[..., :8], x[..., 8:16])
        assert rotary.apply_rotary(x1, x2, cos, sin, x1, x2, False) is None

    x, cos, sin = normals(device, (2, 5, 3, 24), (5, 1, 8), (5, 1, 8))
    expected = eager(x, cos, sin, interleaved)
    if how == "compiled":
        rotate = torch.compile(rotate, fullgraph=True, backend="aot_eager")
    rotate(x, cos, sin)
    assert same_bytes(x, expected)


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize(
    ("x1", "x2", "cos", "sin", "out"),
    [
        ((), (), (), (), ()),
        ((7,), (7,), (), (1,), (7,)),
        ((3, 1), (4,), (2, 1, 1), (3, 4), (2, 3, 4)),
        ((70001,), (70001,), (70001,), (70001,), (70001,)),
    ],
)
def test_apply_rotary_broadcasts_every_input(rotary, device, x1, x2, cos, sin, out, grad):
    x1, x2, cos, sin, out1, out2 = normals(device, x1, x2, cos, sin, out, out)
    rotary.apply_rotary(x1.requires_grad_(grad), x2, cos, sin, out1, out2, True)
    assert same_bytes(out1, x1 * cos + x2 * sin)
    assert same_bytes(out2, -x1 * sin + x2 * cos)


def test_a_gradient_through_apply_rotary_in_place_is_rotated(rotary, device):
    leaf, grad, cos, sin = normals(device, (5, 16), (5, 16), (5, 8), (5, 8))
    x = leaf.requires_grad_().clone()
    rotary.apply_rotary(x[:, :8], x[:, 8:], cos, sin, x[:, :8], x[:, 8:], False)
    x.backward(grad)
    assert same_bytes(leaf.grad, eager(grad, cos, -sin))


def test_autograd_notices_that_apply_rotary_overwrote_a_saved_tensor(rotary, device):
    weight, x1, x2, cos = normals(device, *[(8,)] * 4)
    product = weight.requires_grad_() * x1
    rotary.apply_rotary(x1, x2, cos, cos, x1, x2, False)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (lambda x, y: (y[0], y[0]), "out2 overlaps out1"),
        (lambda x, y: (x.flatten()[1:17].view(4, 4), y[0]), "out1 overlaps x1"),
        (lambda x, y: (x[0].T, y[0]), "out1 overlaps x1"),
        (lambda x, y: (y[0, 0].expand(4, 4), y[1]), "out1 is expanded"),
        (lambda x, y: (y[0], y[1, :2]), "out2 has shape"),
        (lambda x, y: (y[0], y[1].float()), "out2 has dtype"),
    ],
)
def test_apply_rotary_refuses_outputs_that_it_cannot_write(rotary, device, outputs, message):
    x, y, cos = normals(device, (2, 4, 4), (2, 4, 4), (4,))
    before = x.clone(), y.clone()
    with pytest.raises(ValueError, match=message):
        rotary.apply_rotary(x[0], x[1], cos, cos, *outputs(x, y), False)
    assert all(map(same_bytes, (x, y), before))


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {"out2": t["out1"]}, "out2 overlaps out1"),
        (lambda t: {"out1": t["out1"].int(), "out2": t["out2"].int()}, "out1 has dtype"),
        (lambda t: {"out1": t["out1"].float()}, "out2 has dtype"),
        (lambda t: {"cos": t["cos"][1:]}, r"cos has shape \(3, 8\)"),
        (lambda t: {"out1": t["out1"].to("meta")}, "meta"),
    ],
)
def test_apply_rotary_refuses_the_same_with_a_gradient(rotary, device, change, message, grad):
    names = ["x1", "x2", "cos", "sin", "out1", "out2"]
    tensors = dict(zip(names, normals(device, *[(4, 8)] * 6), strict=True))
    tensors["x1"].requires_grad_(grad)
    with pytest.raises(ValueError, match=message):
        rotary.apply_rotary(**tensors | change(tensors), conj=False)


def test_the_layer_reads_half_width_tables_as_gpt_oss_does(rotary, device):
    from transformers.models.gpt_oss.modeling_gpt_oss import apply_rotary_pos_emb

    arguments = normals(device, (2, 4, 5, 16), (2, 1, 5, 16), (2, 5, 8), (2, 5, 8))
    ours = rotary.layers.apply_rotary_transformers()(*arguments)
    assert all(map(same_bytes, ours, apply_rotary_pos_emb(*arguments)))


def kernelized(function, layer_repo, device):
    """Makes a module that calls a model's function as its attention does, and kernelizes it."""
    from transformers.integrations import use_kernelized_func

    @use_kernelized_func(function)
    class Attention(torch.nn.Module):
        def forward(self, *arguments):
            return function(*arguments)

    module, layer = Attention(), layer_repo("rotary", "apply_rotary_transformers")
    with use_kernel_mapping({"rotary_pos_emb": {device: layer}}, inherit_mapping=False):
        return kernelize(module, mode=Mode.TRAINING, device=device)


def modeling(name):
    import transformers

    if not transformers.utils.is_kernels_available():
        pytest.skip(f"transformers {transformers.__version__} refuses this release of kernels")
    return pytest.importorskip(f"transformers.models.{name}.modeling_{name}")


def projections(device, columns=16, tables=torch.bfloat16):
    q, k = (x.transpose(1, 2) for x in normals(device, (2, 5, 4, 16), (2, 5, 2, 16)))
    return q, k, *normals(device, (2, 5, columns), (2, 5, columns), dtype=tables)


def assert_alike(found, expected):
    assert all(map(same_bytes, found, expected))
    assert [x.stride() for x in found] == [x.stride() for x in expected]


@pytest.mark.parametrize("tables", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("name", "columns", "launches"),
    [
        ("llama", 16, 1),
        ("modernbert", 16, 1),
        ("esm", 16, 1),
        ("gpt_oss", 8, 1),
        ("hunyuan_vl", 16, 0),
        ("openai_privacy_filter", 8, 0),
    ],
)
def test_the_layer_gives_each_model_its_own_bytes_and_strides(
    layer_repo, device, name, columns, launches, tables
):
    function, arguments = modeling(name).apply_rotary_pos_emb, projections(device, columns, tables)
    module, expected = kernelized(function, layer_repo, device), function(*arguments)
    with OpsRun() as ran:
        assert_alike(module(*arguments), expected)
    assert ran.count("_rotary", "rotate") == launches
    torch.compiler.reset()
    assert_alike(torch.compile(module, fullgraph=True, backend="eager")(*arguments), expected)


def test_the_layer_follows_a_later_change_of_the_models_code(layer_repo, device, monkeypatch):
    llama, arguments = modeling("llama"), projections(device)
    module = kernelized(llama.apply_rotary_pos_emb, layer_repo, device)
    before = module(*arguments)
    monkeypatch.setattr(llama, "rotate_half", lambda x: x.flip(-1))
    assert_alike(module(*arguments), llama.apply_rotary_pos_emb(*arguments))
    assert not same_bytes(module(*arguments)[0], before[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda q, k, cos, sin: (q, k.float(), cos, sin),
        lambda q, k, cos, sin: (q[:1], k[:1], cos, sin),
        lambda q, k, cos, sin: (q, k, cos[..., :1], sin[..., :1]),
    ],
)
def test_the_layer_leaves_to_the_model_what_the_op_refuses(layer_repo, device, change):
    function, arguments = modeling("llama").apply_rotary_pos_emb, change(*projections(device))
    assert_alike(kernelized(function, layer_repo, device)(*arguments), function(*arguments))


@pytest.mark.parametrize(("name", "columns"), [("llama", 16), ("gpt_neox", 6)])
@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x,
        lambda x: laid_out(x, (2, 0, 1)),
        lambda x: x.mT.contiguous().mT,
        lambda x: x[:, :, :1].expand_as(x),
    ],
)
def test_any_layout_gets_the_strides_of_transformers(rotary, device, name, columns, layout):
    model = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
    q, k, cos, sin = projections(device, columns)
    arguments = layout(q), layout(k), cos, sin
    assert_alike(
        rotary.apply_rotary_transformers(*arguments), model.apply_rotary_pos_emb(*arguments)
    )


def test_no_incoming_gradient_gives_none(rotary, device):
    leaves = [x.requires_grad_() for x in projections(device)]
    assert gradients_from_none(rotary.apply_rotary_transformers(*leaves)[0], leaves) == (None,) * 4


def test_the_heads_may_be_on_another_axis(rotary, device):
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    arguments = normals(device, (2, 5, 4, 16), (2, 5, 1, 16), (1, 5, 16), (1, 5, 16))
    ours = rotary.apply_rotary_transformers(*arguments, unsqueeze_dim=2)
    assert all(map(same_bytes, ours, apply_rotary_pos_emb(*arguments, unsqueeze_dim=2)))


def logits_and_gradient(model, tokens):
    """Also how often the rotation and its backward were ours."""
    with OpsRun() as ran:
        output = model(tokens, labels=tokens)
        first = model.model.layers[0].self_attn
        (gradient,) = torch.autograd.grad(output.loss, first.k_proj.weight)
    return (
        output.logits,
        gradient,
        [ran.count("_rotary", op) for op in ("rotate", "rotate_backward")],
    )


def assert_kernelized_is_the_same(model, tokens, layer_repo):
    modeling("llama")
    logits, gradient, calls = logits_and_gradient(model, tokens)
    assert calls == [0, 0]
    layer = layer_repo("rotary", "apply_rotary_transformers")
    with use_kernel_mapping({"rotary_pos_emb": {model.device.type: layer}}, inherit_mapping=False):
        kernelize(model, mode=Mode.TRAINING, device=model.device.type)
    our_logits, our_gradient, calls = logits_and_gradient(model, tokens)
    assert calls == [model.config.num_hidden_layers] * 2
    assert same_bytes(our_logits, logits)
    assert same_bytes(our_gradient, gradient)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_smollm2_gives_the_same_logits_with_our_layer(smollm, layer_repo, dtype):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(smollm, dtype=dtype)
    text = "A rotation keeps the length of a vector, and"
    tokens = AutoTokenizer.from_pretrained(smollm)(text, return_tensors="pt").input_ids
    assert_kernelized_is_the_same(model, tokens, layer_repo)


@pytest.mark.heavy
def test_a_small_llama_gives_the_same_logits_with_our_layer(layer_repo, device):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 256, "intermediate_size": 64, "vocab_size": 100}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(num_hidden_layers=2, attn_implementation="eager", **sizes, **heads)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = LlamaForCausalLM(config).to(device, torch.bfloat16)
    assert_kernelized_is_the_same(model, torch.arange(66, device=device).view(2, 33), layer_repo)
