"""A placed model is still the user's: it can be read, edited, saved, trained and put back."""

import copy
import io
import itertools
import pickle
from functools import partial

import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from patched import same
from placed import forms, peak_beyond_now, size_of, traffic
from torch import nn
from torch.utils.checkpoint import checkpoint

import samebits
from samebits import SamebitsError
from samebits.placing.weight import Weight


def same_state(a, b):
    return a.keys() == b.keys() and all(same(a[key].cpu(), b[key].cpu()) for key in a)


class Products(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.large, self.small = (nn.Linear(512, n, bias=False, device=device) for n in (256, 7))

    def forward(self, x):
        return torch.cat([self.large(x), x @ self.large.weight.t(), self.small(x)], dim=-1)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("is_trainable", [False, True])
def test_a_linear_takes_stocks_way_for_an_input_that_is_not_contiguous(device, mode, is_trainable):
    """matmul folds such an input into one product only if the weight requires a gradient."""
    stock = Products(device).requires_grad_(is_trainable)
    model, x = copy.deepcopy(stock), torch.randn(3, 5, 512, device=device).transpose(0, 1)
    samebits.place(model, max_memory=int(2.4 * size_of(model)), device=device)
    with mode():
        for _ in range(2):
            assert same(model(x), stock(x))


@pytest.mark.usefixtures("without_grad")
def test_other_kinds_of_layer_keep_their_bytes_and_layout(device):
    stock = nn.Sequential(
        nn.Embedding(100, 64),
        nn.TransformerEncoderLayer(64, 4, 128, batch_first=True),
        nn.Unflatten(2, (8, 8)),
        nn.Conv2d(32, 64, 3).to(memory_format=torch.channels_last),
        *(nn.ConvTranspose2d(64, 64, 3, padding=1) for _ in range(20)),
    )
    model = copy.deepcopy(stock.eval().bfloat16())
    x = torch.arange(64, device=device).view(2, 32)
    samebits.place(model, max_memory=size_of(model) // 2, device=device)
    for _ in range(2):
        assert same(model(x), stock.to(device)(x))
    assert forms(model)["HOST"]
    samebits.unplace(model)
    assert [p.stride() for p in model.parameters()] == [p.stride() for p in stock.parameters()]


def test_unplace_gives_the_same_parameters_back_and_leaves_nothing(stack):
    def looks():
        modules = [(sorted(vars(m)), len(m._state_dict_hooks)) for m in stack.model.modules()]
        return modules, [(id(p), type(p), p.device, vars(p)) for p in stack.model.parameters()]

    before = copy.deepcopy(looks())
    stack.place(0.5)
    stack.model(stack.x)
    samebits.unplace(stack.model)
    samebits.unplace(stack.model)
    assert looks() == before
    assert same_state(stack.model.state_dict(), stack.stock.state_dict())


def test_a_state_dict_costs_nothing_until_it_is_read_and_saves_as_plain_tensors(stack, tmp_path):
    stack.place(0.5)
    with traffic() as counts:
        state = stack.model.state_dict()
        assert sum(each.numel() for each in state.values())
    assert not any(counts.values())
    safetensors.torch.save_file(state, tmp_path / "weights.safetensors")
    torch.save(state, pickled := io.BytesIO())
    pickled.seek(0)
    saved = safetensors.torch.load_file(tmp_path / "weights.safetensors"), torch.load(pickled)
    for each in (state, copy.deepcopy(state), *saved):
        assert same_state(each, stack.stock.state_dict())


def swap_in_and_out(weight):
    old, weight.data = weight.data, torch.zeros_like(weight)
    weight.data = old


def add_to_data(weight):
    weight.data += 0.25


EDITS = {
    "in place": lambda weight: weight.mul_(1.5),
    "through data": add_to_data,
    "a row": lambda weight: weight[3].zero_(),
    "a slice": lambda weight: weight.data.__setitem__((slice(None), slice(2, 9)), 0.5),
    "a transposed view": lambda weight: weight.t()[1:].neg_(),
    "its bits": lambda weight: weight.view(torch.int16)[5:, 1::2].bitwise_and_(-8),
    "chunks": lambda weight: weight.detach().chunk(2)[1].abs_(),
    "out": lambda weight: torch.sin(weight, out=weight),
    "foreach": lambda weight: torch._foreach_mul_([weight], 0.75),
    "new data": lambda weight: setattr(weight, "data", weight.flip(0)),
    "other strides": lambda weight: setattr(weight, "data", weight.t().contiguous().t()),
    "swapped and back": swap_in_and_out,
}


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    steps=st.lists(
        st.tuples(st.sampled_from(list(EDITS)), st.integers(0, 23)), min_size=6, max_size=8
    )
)
@pytest.mark.usefixtures("without_grad")
def test_any_edits_take_effect_in_any_form(stack, steps):
    model, stock = copy.deepcopy(stack.model), copy.deepcopy(stack.stock)
    for index, (name, block) in enumerate(steps):
        share = (0.5, 0.5, 1.0, 1.0)[index % 4]
        if index % 2 == 0:
            samebits.place(model, max_memory=int(share * stack.size), device=stack.x.device)
        for each in (model, stock):
            EDITS[name](each.blocks[block].up.weight)
    assert same(model(stack.x), stock(stack.x))
    assert same_state(model.state_dict(), stock.state_dict())


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.usefixtures("without_grad")
def test_an_edit_outlives_the_pinned_copy(stack, name):
    for share in (0.2, 1.5):
        stack.place(share)
        stack.model(stack.x)
    for each in (stack.model, stack.stock):
        EDITS[name](each.blocks[1].up.weight)
    stack.place(0.2)
    assert same(stack.model(stack.x), stack.stock(stack.x))


def test_a_state_dict_loads_and_is_edited_as_stocks_is(stack):
    stack.place(0.5)
    for model in (stack.model, stack.stock):
        model.load_state_dict({key: value.flip(0) for key, value in model.state_dict().items()})
        model.state_dict()["blocks.2.up.weight"].mul_(2)
    assert same(stack.model(stack.x), stack.stock(stack.x))


def test_a_cast_works(stack):
    stack.place(0.6)
    for dtype in (torch.float16, torch.float32):
        assert same(*(model.to(dtype)(stack.x.to(dtype)) for model in (stack.model, stack.stock)))


def test_a_move_is_refused_and_changes_nothing(stack, device):
    stack.place(0.5)
    with pytest.raises(SamebitsError, match="unplace first"):
        stack.model.to("meta")
    with pytest.raises(SamebitsError, match="unplace first"):
        stack.model.blocks[0].up.weight.data = torch.empty(256, 128, device="meta")
    assert same(stack.model.to(device)(stack.x), stack.stock(stack.x))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_copy_of_the_model_is_refused(stack, duplicate):
    stack.place(0.5)
    with pytest.raises(SamebitsError, match="cannot be copied"):
        duplicate(stack.model)


def test_a_copy_of_a_part_is_plain(stack):
    stack.place(0.3)
    block = copy.deepcopy(stack.model.blocks[0])
    assert {type(each) for each in block.parameters()} == {nn.Parameter}
    assert same(block(stack.x), stack.stock.blocks[0](stack.x))


def test_what_cannot_reach_a_weight_is_refused(stack):
    stack.place(0.5)
    weight = stack.model.blocks[0].up.weight
    for attempt in (weight.untyped_storage, weight.t_):
        with pytest.raises(SamebitsError, match="placed weight"):
            attempt()
    with pytest.raises(ValueError, match="read-only"):
        stack.model.state_dict()["blocks.0.up.weight"].view(torch.int16).numpy()[0] = 0


def test_addresses_tell_weights_apart(stack):
    stack.model.blocks[1].up.weight = stack.model.blocks[0].up.weight
    stack.place(0.5)
    addresses = [block.up.weight.detach().data_ptr() for block in stack.model.blocks]
    assert addresses[0] == addresses[1]
    assert len(set(addresses)) == 23


def test_a_model_that_was_wrapped_since_is_placed_again_and_unplaced(stack, device):
    stack.place(0.5)
    wrapped = torch.compile(stack.model)
    samebits.place(wrapped, 2 * stack.size, device=device)
    assert set(forms(stack.model)) == {"PLAIN"}
    samebits.unplace(wrapped)
    assert not forms(stack.model)


@pytest.mark.usefixtures("without_grad")
def test_an_interrupted_unplace_leaves_the_model_placed(stack, monkeypatch):
    def interrupted(*args):
        if next(calls) == 9:
            raise KeyboardInterrupt
        return read(*args)

    placement, calls, read = stack.place(0.5), itertools.count(), Weight.read
    monkeypatch.setattr(Weight, "read", interrupted)
    with pytest.raises(KeyboardInterrupt):
        samebits.unplace(stack.model)
    assert same(stack.model(stack.x), stack.stock(stack.x))
    assert (forms(stack.model).total(), placement.device_bytes < stack.size / 2) == (48, True)


def test_a_part_and_its_whole_are_not_both_placed(stack, device):
    samebits.place(stack.model.blocks[0], device=device)
    with pytest.raises(SamebitsError, match="placed by itself"):
        stack.place(0.5)


def test_an_optimizer_from_before_trains_the_weights(stack):
    models = stack.model.requires_grad_(), stack.stock.requires_grad_()
    optimizers = [torch.optim.AdamW(model.blocks[:2].parameters(), 0.01) for model in models]
    stack.place(0.6)
    for _ in range(2):
        for model, optimizer in zip(models, optimizers, strict=True):
            model(stack.x).square().mean().backward()
            optimizer.step()
            model.zero_grad()
    assert same_state(stack.model.state_dict(), stack.stock.state_dict())


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_backward_holds_no_weight_and_gets_them_ahead(stack, device, is_checkpointed):
    def gradient(model):
        x = stack.x.clone().requires_grad_()
        return torch.autograd.grad(model(x).square().mean(), x)[0]

    for block in (*stack.model.blocks, *stack.stock.blocks) if is_checkpointed else ():
        block.forward = partial(
            checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False
        )
    placement = stack.place(0.5)
    for _ in range(2):
        assert same(gradient(stack.model), gradient(stack.stock))
    with traffic() as counts:
        used = placement.device_bytes + peak_beyond_now(lambda: gradient(stack.model), device)
    assert used <= 0.5 * stack.size
    assert counts["late"] <= 1 < 2 * forms(stack.model)["HOST"] - 2 <= counts["ahead"]


def test_a_backward_refuses_an_edited_weight_and_outlives_unplace(stack):
    stack.place(0.5)
    x = stack.x.clone().requires_grad_()
    edited, other = (stack.model.blocks[index](x).sum() for index in (0, 1))
    stack.model.blocks[0].up.weight.neg_()
    with pytest.raises(RuntimeError, match="edited since the forward"):
        edited.backward()
    samebits.unplace(stack.model)
    stack.model.to(x.device)
    expected = stack.stock.blocks[1](x).sum()
    assert same(torch.autograd.grad(other, x)[0], torch.autograd.grad(expected, x)[0])


def test_a_weight_is_lent_to_a_kernel_unless_autograd_would_keep_it(stack):
    stack.place(0.5)
    for block, stock in zip(stack.model.blocks[:4], stack.stock.blocks, strict=False):
        value = block.up.weight.value_for(stack.x)
        assert type(value) is torch.Tensor
        assert same(value, stock.up.weight)
        assert block.up.weight.value_for(stack.x.clone().requires_grad_()) is None


@pytest.mark.parametrize("order", ["compile first", "place first"])
@pytest.mark.parametrize("how", ["whole", "in place", "by block"])
@pytest.mark.usefixtures("without_grad")
def test_a_compiled_model_runs(stack, device, how, order):
    model, stock = stack.model, stack.stock
    del model.blocks[3:], stock.blocks[3:]
    torch.compiler.reset()
    if order == "place first":
        stack.place(0.1)
    if how == "whole":
        model = torch.compile(model, backend="aot_eager")
    for module in {"in place": [stack.model], "by block": stack.model.blocks}.get(how, ()):
        module.compile(backend="aot_eager")
    if order == "compile first":
        model(stack.x.cpu())
        samebits.place(model, max_memory=stack.size // 10, device=device)
    for _ in range(2):
        assert same(model(stack.x), stock(stack.x))
    samebits.unplace(model)
    assert same(model.to(device)(stack.x), stock(stack.x))


@pytest.mark.usefixtures("without_grad")
def test_a_trace_reads_the_weights(stack):
    stack.place(0.5)
    stack.stock.blocks[7].up.weight[0, 0] += 1
    traces = []
    for model in (stack.model, stack.stock):
        with samebits.trace(model) as trace:
            model(stack.x)
        traces.append(trace)
    difference = samebits.diff(*traces)
    assert (difference.module, difference.weights_differ) == ("blocks.7.up", True)
    stack.model(stack.x.repeat(1, 50, 1))
    assert forms(stack.model)["HOST"] > 24  # It is still placed.


@pytest.mark.slow
@pytest.mark.usefixtures("without_grad")
def test_a_pretrained_model_generates_the_same_in_half_its_size(smollm, device, tmp_path):
    from transformers import AutoModelForCausalLM

    def load(folder):
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)

    def logits(model):
        options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        prompt = torch.tensor([[504, 2644, 2643, 335]], device=device)
        return torch.stack(model.generate(prompt, max_new_tokens=3, **options).logits)

    model, stock = load(smollm), load(smollm).to(device)
    size = size_of(model)
    placement = samebits.place(model, max_memory=int(0.7 * size), device=device)
    assert same(logits(model), logits(stock))
    assert placement.device_bytes < size / 2
    assert placement.device_bytes + placement.host_bytes < 0.75 * size
    model.save_pretrained(tmp_path)
    saved = load(tmp_path)
    assert saved.lm_head.weight is saved.model.embed_tokens.weight
    assert same_state(saved.state_dict(), stock.state_dict())
