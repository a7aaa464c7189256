"""`samebits.patch` with attention=, policy= and repeatable=."""

import copy
import pickle
import re
import sys
from functools import partial
from types import MethodType

import pytest
import torch
from diffusers import attention_backend
from test_patch import EVERY_FUSION, Doubling, fusions, hooks, lora, patch, same, tiny  # noqa: F401

import samebits
from samebits.spec import Draw

OPS = ["attention", "stock_attention", "int8_attention", "sol_attention", "attention_backward"]
BLOCKS = ["transformer_blocks.0.attn", "transformer_blocks.1.attn"]
REFINER = "token_refiner.refiner_blocks.0.attn"


@pytest.fixture
def h3(tiny):  # noqa: F811
    tiny.model = partial(tiny.model, attention_head_dim=128)
    tiny.attentions = lambda model: fusions(lambda: tiny.run(model), OPS)
    return tiny


@pytest.fixture
def policy(kernel):
    op = kernel("temporal-attention")
    return op.TemporalPolicy(8, 28, 28, 60, 5, 8, op.h3_frame_times(4), strength=20.0)


def gradients(h3, model):
    learned = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.autograd.grad(h3.run(model).float().square().sum() / 16, learned)


def with_atomics(call):
    """The call's result, and how many of torch's backwards of attention and of lookups it ran."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        result = call()
    names = "\n".join(event.name for event in profiler.events())
    kinds = ("_scaled_dot_product_.*", "index_select")
    return result, tuple(len(re.findall(f"(?m)^aten::{kind}_backward$", names)) for kind in kinds)


def distance(a, b):
    return ((a - b).float().norm() / b.float().norm()).item()


def with_bias_as_mask(model, policy):
    times = torch.tensor(policy.frame_times)
    excess = ((times[:, None] - times).abs() - policy.window).relu() / policy.falloff
    mask = torch.zeros(1, 1, 60, 64)[..., :60]
    table = -(policy.strength * excess**2).clamp(max=policy.cap)
    mask[..., 28:, 8:28] = table.repeat_interleave(8, 0).repeat_interleave(5, 1)
    for block in model.transformer_blocks:
        block.attn.register_forward_pre_hook(lambda _, given: (*given[:2], mask.to(given[0])))
    return model


@pytest.mark.parametrize(
    ("kind", "op"),
    [
        (None, "attention"),
        ("exact", "attention"),
        ("int8", "int8_attention"),
        ("sol", "sol_attention"),
    ],
)
def test_each_block_makes_one_call_with_the_bias(h3, policy, kind, op):
    model = h3.model()
    unbiased, biased = h3.run(model), h3.run(with_bias_as_mask(h3.model(torch.float32), policy))
    report = patch(model, attention=kind, policy=policy)
    output, ran = h3.attentions(model)
    assert (ran, list(report.attention)) == ({op: 2}, BLOCKS)
    assert distance(output, biased) < distance(unbiased, biased) / 3
    assert report.approximate == ("APPROXIMATE" in str(report)) == (kind in ("int8", "sol"))


def test_exact_attention_with_no_policy_has_the_native_bytes_under_any_backend(h3):
    model = h3.model()
    expected = h3.run(model)
    for name in BLOCKS:
        model.get_submodule(name).set_attention_backend("_native_math")
    assert not same(h3.run(model), expected)
    patch(model, attention="exact")
    assert same(h3.run(model), expected)


def test_patching_again_replaces_the_earlier_choice(h3):
    model, other = h3.model(), h3.model()
    first = patch(model, attention="sol", attention_options={"tau": 0.5})
    assert first.attention[BLOCKS[0]] == "APPROXIMATE: sparse (Sol), tau=0.5"
    assert h3.attentions(copy.deepcopy(model))[1] == {"sol_attention": 2}
    with pytest.raises(pickle.PicklingError, match="unpatch the model first"):
        pickle.dumps(model)
    assert REFINER in patch(model, attention=False, repeatable=True).swapped
    assert REFINER in patch(model, repeatable=False).left
    assert (h3.attentions(model)[1], first.approximate) == ({}, False)
    patch(model, repeatable=True)
    samebits.unpatch(model)
    assert [vars(m).keys() for m in model.modules()] == [vars(m).keys() for m in other.modules()]


def test_the_refiner_is_never_approximated_whatever_it_is_called(h3):
    with pytest.raises(samebits.SamebitsError, match="no attention module to replace"):
        patch(h3.model().token_refiner.refiner_blocks, attention="sol")


def test_the_report_drops_an_attention_whose_forward_was_replaced(h3, policy):
    model = h3.model()
    report, module = patch(model, policy=policy), model.get_submodule(BLOCKS[0])
    module.forward = MethodType(type(module).forward, module)
    assert (list(report.attention), list(report.unfused)) == (BLOCKS[1:], BLOCKS[:1])


def test_the_layers_are_checked_alike_under_any_default_backend(registry, kernel, device):
    function = registry.op("minimax-h3").spec.function("training")
    arguments = function.cases[0].make(Draw("", torch.device(device), portable=True))
    ops = {name: kernel(name) for name in function.needs}
    train = partial(function.through(kernel("minimax-h3").FAMILY, ops), **arguments)
    expected = train()
    with attention_backend("_native_math"):
        assert all(map(same, train(), expected))


@pytest.mark.parametrize("feature", [None, lora, hooks])
def test_a_repeatable_model_keeps_its_output_and_makes_no_sum_with_atomics(h3, feature):
    """At this size stock's gradients repeat too, so what counts is which backwards run."""
    model = h3.model().requires_grad_()
    if feature:
        feature(model)
    expected = h3.run(model)
    stock_gradients, stock_sums = with_atomics(lambda: gradients(h3, model))
    assert list(patch(model, repeatable=True).attention) == [REFINER, *BLOCKS]
    assert same(h3.run(model), expected)

    first, sums = with_atomics(lambda: gradients(h3, model))
    # Those of the two outputs stay, whose indices are all different. So does the CPU's attention,
    # which has no atomics.
    attentions = 3 if h3.device.type == "cpu" else 0
    assert (sums, stock_sums[0], stock_sums[1] > 2) == ((attentions, 2), 3, True)
    model.enable_gradient_checkpointing()
    assert all(map(same, gradients(h3, model), first))
    assert max(map(distance, first, stock_gradients)) < 0.1
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_lora_trains_under_the_bias(h3, policy):
    """In float16, whose roundings are far below the effect of the bias."""
    model, masked = h3.model(torch.float16), with_bias_as_mask(h3.model(torch.float16), policy)
    lora(model), lora(masked)

    def error():
        return max(map(distance, gradients(h3, model), gradients(h3, masked)))

    unbiased = error()
    patch(model, policy=policy, repeatable=True)
    assert error() < unbiased / 20


@pytest.mark.gpu
def test_at_a_length_where_stock_gradients_differ_between_runs_ours_repeat(registry):
    spec = sys.modules[registry.op("minimax-h3").spec.functions[0].reference.__module__]
    draw = Draw("long", torch.device("cuda"), portable=False)
    model = spec.make_model(draw, torch.bfloat16, num_layers=1, **spec.TINY_WITH_REAL_HEADS)
    values, layout = spec.make_inputs(draw, model.requires_grad_().config, 8192)

    def step():
        loss = sum(out.square().sum() for out in model(**values, **layout, return_dict=False))
        return torch.autograd.grad(loss, list(model.parameters()))

    assert not all(map(same, step(), step()))
    patch(model, repeatable=True)
    assert all(map(same, step(), step()))


def test_float32_weights_are_repeatable_under_autocast_only(h3):
    model = h3.model(torch.float32)
    stock = h3.model(torch.float32)
    patch(model, repeatable=True)
    with torch.autocast(h3.device.type, torch.bfloat16):
        assert same(h3.run(model), h3.run(stock))
    with pytest.raises(RuntimeError, match=r"attn cannot be repeatable: .* in torch\.float32"):
        h3.run(model)


def wrapped(model):
    model.norm_out.forward = partial(model.norm_out.forward)


@pytest.mark.parametrize(
    ("config", "change", "message"),
    [
        ({"attention_head_dim": 32}, None, f"{REFINER} .*: its head size is 32"),
        (
            {},
            lambda m: m.transformer_blocks[1].attn.set_attention_backend("_native_math"),
            f"{BLOCKS[1]} .*: its attention backend is _native_math",
        ),
        (
            {},
            lambda m: m.transformer_blocks[1].attn.set_processor(Doubling()),
            f"{BLOCKS[1]} .*: its processor is a custom one",
        ),
        ({}, wrapped, "norm_out cannot be repeatable: its forward is wrapped"),
    ],
)
def test_a_model_that_cannot_be_repeatable_is_refused_and_left_alone(h3, config, change, message):
    model = h3.model(**config)
    if change:
        change(model)
    with pytest.raises(samebits.SamebitsError, match=message):
        patch(model, repeatable=True)
    assert fusions(lambda: h3.run(model))[1] == {}


def test_an_obstacle_that_comes_after_the_patch_raises_at_the_call(h3, policy):
    model = h3.model()
    patch(model, repeatable=True)
    with attention_backend("_native_math"), pytest.raises(RuntimeError, match="backend is _native"):
        h3.run(model)
    patch(model, policy=policy, repeatable=True)
    with pytest.raises(
        RuntimeError, match=f"{BLOCKS[0]} cannot be repeatable: it was given a mask"
    ):
        h3.run(with_bias_as_mask(model, policy))


@pytest.mark.parametrize("kind", ["exact", "int8"])
def test_a_bias_takes_a_mask_of_the_keys(h3, policy, kind):
    seen = torch.arange(60, device=h3.device) % 3 > 0

    def hide(_, given):
        x, rotary, bias = given
        return x, rotary, seen[None] if bias is None else bias.masked_fill(~seen, -torch.inf)

    def padded(model):
        for block in model.transformer_blocks:
            block.attn.register_forward_pre_hook(hide)
        return model

    expected = h3.run(padded(with_bias_as_mask(h3.model(torch.float32), policy)))
    model = h3.model()
    patch(model, policy=policy, attention=kind)
    unmasked = h3.run(model)
    assert distance(h3.run(padded(model)), expected) < distance(unmasked, expected) / 3


def test_a_repeatable_model_keeps_its_bytes_under_a_mask(h3, policy):
    model = with_bias_as_mask(h3.model(), policy)
    expected = h3.run(model)
    patch(model, repeatable=True)
    assert same(h3.run(model), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attention": "fp8"}, "choose from exact, int8, sol"),
        ({"attention": "sol", "repeatable": True}, "has no gradient"),
        ({"policy": {"strength": 2}}, "policy has type dict"),
        ({"attention_options": {"tau": 1}}, "needs attention="),
        ({"attention": "int8", "attention_options": {"tau": 1}}, "has no option 'tau'"),
        ({"repeatable": True, "attention_options": {"scale": 1}}, "has no option 'scale'"),
        ({"attention": "sol", "attention_options": 1.3}, "expected a dict"),
    ],
)
def test_a_bad_request_is_refused(h3, options, message):
    with pytest.raises(samebits.SamebitsError, match=message):
        patch(h3.model(), **options)


def test_it_compiles_whole(h3, policy):
    model = h3.model().requires_grad_()
    patch(model, policy=policy, repeatable=True)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    h3.run(compiled).sum().backward()
    output, ran = h3.attentions(compiled)
    assert ran == {
        "attention": 2 if h3.device.type == "cpu" else 3
    }  # The CPU's refiner is torch's.
    assert distance(output, h3.run(model)) < 0.01
