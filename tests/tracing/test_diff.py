"""`samebits.diff` names the module at which two runs part, and says why."""

import copy
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model, inject_adapter_in_model
from PIL import Image
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from traced import flip_incoming_gradient, flip_output, flipped, inputs, model, step

import samebits
from samebits import SamebitsError

CALLED = [name for name, _ in model().named_modules() if name != "blocks"]
LEAVES = [name for name, each in model().named_modules() if not list(each.children())]
WEIGHTS = [name for name, _ in model().named_parameters()]
a_bit = {"place": st.integers(0, 10_000), "bit": st.integers(0, 31)}


@pytest.fixture(scope="module")
def clean(loaded_once):
    return step(model())


def where(found):
    return found.module, found.phase


def gaps(*runs, **options):
    """What `diff` warns of, where it finds no difference."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert samebits.diff(*runs, **options) is None
    return " ".join(str(each.message) for each in caught)


def refusal(*runs, **options):
    """Why `diff` does not say None, though it finds no difference."""
    with pytest.raises(SamebitsError, match="could be compared only in part") as error:
        samebits.diff(*runs, **options)
    return str(error.value)


def forward(model, *batches):
    with torch.no_grad(), samebits.trace(model) as run:
        for x in batches or [inputs()]:
            model(x)
    return run


def test_equal_runs_have_no_difference(device):
    first, second = (step(model(device), inputs(device=device)) for _ in range(2))
    assert gaps(first, second) == ""


@given(name=st.sampled_from(CALLED), **a_bit)
def test_a_bit_flipped_in_an_output_names_that_module(clean, name, place, bit):
    faulty = model()
    flip_output(faulty.get_submodule(name), place, bit)
    for found in (samebits.diff(clean, run := step(faulty)), samebits.diff(run, clean)):
        assert where(found) == (name, "forward")
        assert (found.inputs_differ, found.weights_differ, found.settings) == (False, False, {})


@given(name=st.sampled_from(CALLED), **a_bit)
def test_a_bit_flipped_in_the_gradient_of_an_output_names_that_module(clean, name, place, bit):
    faulty = model()
    flip_incoming_gradient(faulty.get_submodule(name), place, bit)
    found = samebits.diff(clean, step(faulty))
    assert (*where(found), found.inputs_differ) == (name, "backward", True)


@given(name=st.sampled_from([name for name in LEAVES if not name.endswith("ff.3")]), **a_bit)
def test_a_bit_flipped_in_the_gradient_of_an_input_names_that_module(clean, name, place, bit):
    """Also where the input has other users, whose sum would round the bit away."""
    faulty = model()
    faulty.get_submodule(name).register_full_backward_hook(
        lambda _, grads, __: (flipped(grads[0], place, bit),)
    )
    found = samebits.diff(clean, step(faulty))
    assert (*where(found), found.inputs_differ) == (name, "backward", False)


@given(name=st.sampled_from(WEIGHTS), **a_bit)
def test_a_bit_flipped_in_the_gradient_of_a_weight_names_its_module(clean, name, place, bit):
    faulty = model()
    faulty.get_parameter(name).register_hook(partial(flipped, place=place, bit=bit))
    found = samebits.diff(clean, step(faulty))
    assert where(found) == (name.rpartition(".")[0], "backward")
    assert f"gradient of {name} differs" in str(found)


def test_a_blocks_own_backward_is_not_blamed_on_its_children(clean):
    faulty = model()
    faulty.blocks[0].register_full_backward_hook(lambda _, grads, __: (flipped(grads[0], 0, 30),))
    assert where(samebits.diff(clean, step(faulty))) == ("blocks.0", "backward")


def test_another_loss_is_told_from_the_model(clean):
    with samebits.trace(other := model()) as run:
        other(inputs()).square().mean().backward()
    assert "Likely cause: the loss" in str(samebits.diff(clean, run))


def test_other_inputs_are_named(clean):
    found = samebits.diff(clean, step(model(), inputs(seed=1)))
    assert (found.module, found.inputs_differ, found.weights_differ) == ("embed", True, False)
    assert "the model was called with other inputs: x" in str(found)


def test_a_weight_that_a_parent_uses_itself_is_named(clean):
    other = model()
    other.blocks[1].gate.data[0] += 1
    found = samebits.diff(clean, step(other))
    assert (found.module, found.inputs_differ, found.weights_differ) == ("blocks.1", False, True)
    assert "weights already differed: blocks.1.gate" in str(found)


def test_inputs_are_traced_back_to_the_code_or_the_number_that_made_them():
    def run(scale):
        with samebits.trace(block := model().blocks[0]) as run:
            block(torch.ones(2, 8), scale)
        return run

    assert "other inputs: scale" in str(samebits.diff(run(1.0), run(2.0)))
    other = model()
    other.run_block = lambda block, x: block(x * 2)
    found = samebits.diff(forward(model()), forward(other))
    assert "the code of the model that makes those inputs" in str(found)


def test_autocast_in_the_trainer_only():
    with torch.autocast("cpu", torch.bfloat16):
        trainer = step(model())
    found = samebits.diff(forward(model()), trainer)
    assert (found.module, found.inputs_differ, found.weights_differ) == ("embed", False, False)
    assert found.settings == {"autocast": ("off", "bfloat16"), "grad": ("off", "on")}
    assert "Likely cause: autocast" in str(found)


@pytest.mark.parametrize("how", ["merge_adapter", "merge_and_unload"])
def test_a_lora_merged_in_the_rollout_only(how):
    config = LoraConfig(r=2, target_modules=["k"], init_lora_weights=False)
    trainer = get_peft_model(model(), config).bfloat16()
    rollout = copy.deepcopy(trainer)
    rollout = getattr(rollout, how)() or rollout
    with torch.autocast("cpu", torch.bfloat16):  # Harmless here, so it must not take the blame.
        trained = step(trainer, x := inputs().bfloat16())
    found = samebits.diff(forward(rollout, x), trained)
    assert found.module.removesuffix(".base_layer") == "blocks.0.k"
    assert (found.inputs_differ, found.weights_differ) == (False, True)
    assert "a LoRA is merged into the weights in the first run only" in str(found)


def test_a_lora_that_one_run_lacks_is_not_called_merged():
    config = LoraConfig(r=2, target_modules=["k"], init_lora_weights=False)
    found = samebits.diff(forward(model()), forward(inject_adapter_in_model(config, model())))
    assert (found.module, found.weights_differ) == ("blocks.0.k", False)
    assert "Give both runs the same adapters" in str(found)


def test_accelerates_final_cast_is_not_taken_for_autocast():
    from accelerate.utils import convert_outputs_to_fp32

    autocast, prepared = torch.autocast("cpu", torch.bfloat16), model()
    prepared.forward = convert_outputs_to_fp32(autocast(prepared.forward))
    with autocast:
        rollout = forward(model())
    assert "casts this output at the very end" in str(samebits.diff(rollout, forward(prepared)))


@pytest.mark.parametrize(
    ("backend", "more", "cause"),
    [
        ("eager", {}, "this setting: attention backend"),
        (
            "sdpa",
            {"attention_mask": torch.arange(8)[None] > 2},
            "passes attention_mask to the model",
        ),
        ("sdpa", {"position_ids": torch.arange(8)[None] + 9}, "passes position_ids to the model"),
    ],
)
def test_a_language_models_attention_is_traced_to_its_cause(backend, more, cause):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 8, "vocab_size": 8}
    llama = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes))
    with samebits.trace(llama) as first:
        llama(torch.arange(8)[None])
    llama.set_attn_implementation(backend)
    with samebits.trace(llama) as second:
        llama(torch.arange(8)[None], **more)
    assert cause in str(samebits.diff(first, second))


def test_other_settings_of_the_device_are_listed(monkeypatch):
    first = forward(model())
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(True, allow_tf32=False):
        second = forward(model().double().eval(), inputs().double())
    assert samebits.diff(first, second).settings == {
        "SDPA backends": ("cudnn, flash, mem_efficient, math", "math"),
        "mkldnn.enabled": ("on", "off"),
        "mode": ("train", "eval"),
        "dtype of the weights": ("float32", "float64"),
    }


def test_a_dropout_that_is_on_in_one_run_is_the_likely_cause():
    runs = [forward(nn.Sequential(nn.Dropout()).train(is_on)) for is_on in (False, True)]
    assert "Likely cause: training mode in one run" in str(samebits.diff(*runs))


def checkpointed(reentrant):
    made = model()
    made.run_block = partial(checkpoint, use_reentrant=reentrant)
    return made


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_run_compares_with_a_plain_one(clean, reentrant):
    assert gaps(clean, step(checkpointed(reentrant))) == ""
    faulty = checkpointed(reentrant)
    faulty.blocks[0].k.register_full_backward_hook(lambda _, grads, __: (flipped(grads[0]),))
    assert where(samebits.diff(step(faulty), clean)) == ("blocks.0.k", "backward")


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputation_that_drifts_is_named(clean, reentrant):
    with samebits.trace(drifting := checkpointed(reentrant)) as run:
        loss = drifting(inputs()).square().sum()
        drifting.blocks[1].q.bias.data += 1
        loss.backward()
    assert 'second run, checkpointing recomputed "blocks.1.q"' in str(samebits.diff(clean, run))


class Rows(nn.Module):
    """Batch-invariant. Its samples share a table, and one tensor has all their rows."""

    def __init__(self):
        super().__init__()
        self.table, self.rows, self.first, self.last = (nn.ReLU() for _ in range(4))

    def forward(self, x):
        x = self.first(x) + self.table(torch.arange(4.0).expand(6, 4)).sum(0)
        x = self.last(self.rows(x.flatten(0, 1)).view_as(x))
        return x, x.mean()


@pytest.mark.parametrize("other", [slice(2, 3), slice(1, 3), [2, 0, 1]], ids=str)
def test_one_sample_compares_with_its_twin_in_any_batch(other):
    x, twin = inputs(), [0, 1, 2][other].index(2) if isinstance(other, slice) else 0
    batch, alone = forward(Rows(), x), forward(Rows(), x[other])
    assert "whole batch" in gaps(batch, alone, samples=(2, twin)) or len(x[other]) == 3
    assert samebits.diff(batch, alone, samples=(0, twin)).inputs_differ

    flip_output((faulty := Rows()).rows, place=-1)
    batch = forward(faulty, x)
    assert samebits.diff(batch, alone, samples=(2, twin)).module == "rows"
    assert "output[1]" in gaps(batch, forward(Rows(), x[:1]), samples=(0, 0))


def test_two_samples_of_one_batch_differ():
    run = forward(Rows())
    assert samebits.diff(run, run, samples=(0, 1)).module == "first"


class Routed(nn.Module):
    """It sorts all the samples' rows as a mixture of experts does, and shares a table of 3."""

    def __init__(self):
        super().__init__()
        self.table, self.expert, self.last = nn.Embedding(3, 4), nn.ReLU(), nn.ReLU()

    def forward(self, x):
        rows = self.last(x).flatten(0, 1)
        order = rows[:, 0].argsort()
        routed = self.expert(rows[order])[order.argsort()].view_as(x)
        return self.last(routed * self.table(torch.arange(3))[torch.arange(5) % 3])


@pytest.mark.parametrize("other", [[2], [2, 1], [2, 1, 0], [2, 2, 2]], ids=str)
def test_shared_and_routed_tensors_raise_no_false_alarm(other):
    routed, x = Routed(), inputs().detach()
    runs = (step(routed, each.requires_grad_()) for each in (x.clone(), x[other]))
    assert "weights' gradients" in gaps(*runs, samples=(2, 0))


def test_a_tensor_that_one_run_broadcasts_is_no_difference():
    def run(rows):
        with samebits.trace(relu := nn.ReLU()) as run:
            relu(torch.arange(4.0).expand(rows, 4))
        return run

    assert gaps(run(1), run(3)) == ""


def test_batches_of_two_sizes_ask_for_samples():
    found = samebits.diff(forward(Rows(), inputs(3)), forward(Rows(), inputs(1)))
    assert "pass samples=" in str(found)


def test_one_step_compares_with_one_of_many():
    steps = [inputs(seed=seed) for seed in range(3)]
    rollout = forward(model(), *steps)
    assert gaps(rollout, forward(model(), steps[2]), calls=torch.tensor([2, 0])) == ""
    assert samebits.diff(rollout, forward(model(), *steps[:2], steps[0])).call == 2
    assert "and 2 of them had none" in refusal(rollout, forward(model(), steps[0]))


def test_a_sum_over_two_calls_is_not_compared_with_one_of_them(clean):
    with samebits.trace(twice := model()) as run:
        (twice(inputs()).square().sum() + twice(inputs(seed=1)).square().sum()).backward()
    assert "weights' gradients were not compared" in gaps(run, clean, calls=(0, 0))


def test_gradients_that_a_reentrant_checkpoint_loses_are_a_difference():
    runs = []
    for each in (model(), checkpointed(reentrant=True)):
        each.embed.requires_grad_(False)
        with warnings.catch_warnings(action="ignore"):
            runs.append(step(each, inputs().detach()))
    for found in (samebits.diff(*runs), samebits.diff(*runs[::-1])):
        assert found.phase == "backward"
        assert "Only one run has a gradient of blocks.1." in str(found)


def test_what_was_left_out_is_said(clean):
    assert "Only the first run has a backward" in gaps(clean, forward(model()))
    wrapped = nn.Sequential()
    wrapped.policy = model()
    assert 'not in the other run, such as "policy"' in gaps(forward(model()), forward(wrapped))
    (more := model()).register_forward_hook(lambda _, __, out: (out, 2 * out))
    assert "Not compared: output[1] in the model" in gaps(forward(model()), forward(more))


def test_forward_only_leaves_out_the_gradients(clean):
    flip_incoming_gradient((faulty := model()).head)
    assert gaps(clean, step(faulty), forward_only=True) == ""
    assert gaps(clean, forward(model()), forward_only=True) == ""


class Returning(nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = value

    def forward(self, x):
        return x, self.value


@pytest.mark.parametrize(
    "holding",
    [
        lambda number: np.full((2, 3), number),
        lambda number: [[Image.new("L", (2, 2), number)]],
        lambda number: [Image.new("L", (2, 2)), Image.new("L", (3, 3), number)],
        lambda number: SimpleNamespace(layers=[SimpleNamespace(keys=torch.tensor([number]))]),
        lambda number: torch.Generator().manual_seed(number),
        lambda number: bytes([number]),
        complex,
    ],
)
def test_an_output_that_is_no_tensor_is_compared(holding):
    first, again, other = (forward(Returning(holding(number))) for number in (1, 1, 2))
    assert gaps(first, again) == ""
    assert "Its output[1]" in str(samebits.diff(first, other))


@pytest.mark.parametrize("value", [object(), torch.eye(2).to_sparse(), np.array([None]), print])
def test_an_output_that_cannot_be_read_is_no_agreement(value):
    run = forward(Returning(value))
    assert "Not compared: output[1] in the model" in refusal(run, run)


def test_a_trained_weight_that_cannot_be_read_is_no_agreement():
    def run(trains):
        hooked = model()
        hooked.head.requires_grad_(trains)
        hooked.head.forward = partial(nn.Linear.forward, hooked.head)  # As offloading does.
        return step(hooked)

    assert "the gradient of head.weight" in refusal(run(True), run(True))
    assert gaps(run(False), run(False)) == ""


def test_the_gradient_of_the_models_input_is_compared_whatever_ops_gave_it():
    class Own(nn.Sequential):
        def forward(self, x):
            return self[0](self.first(x))

    plain, other = Own(nn.Tanh()), Own(nn.Tanh())
    plain.first, other.first = torch.clone, lambda x: 2 * x - x.detach()
    found = samebits.diff(step(plain), step(other))
    assert where(found) == ("", "backward")
    assert "The gradient of its input x differs" in str(found)


def test_what_cannot_be_compared_is_an_error(clean):
    on_meta, idle = forward(model("meta"), inputs(device="meta")), samebits.trace(model())
    with pytest.raises(SamebitsError, match="has not begun"):
        samebits.diff(clean, idle)
    with idle:
        pass
    with samebits.trace(named := nn.ModuleDict({"other": model()})) as elsewhere:
        named["other"](inputs())
    for other, options, message in [
        (idle, {}, "the second run: the run is empty"),
        (elsewhere, {}, "no module in common"),
        (on_meta, {}, "no output could be compared"),
        (None, {}, "NoneType"),
        (clean, {"samples": (3, 0)}, "a batch of 3, so no sample 3"),
        (forward(model(), inputs(300)), {"samples": (0, 0)}, "up to 256"),
        (clean, {"samples": 1}, "expected two numbers"),
        (clean, {"samples": (-1, 0)}, "expected two numbers"),
        (clean, {"calls": (0, 1)}, "no call 1"),
    ]:
        with pytest.raises(SamebitsError, match=message):
            samebits.diff(clean, other, **options)
