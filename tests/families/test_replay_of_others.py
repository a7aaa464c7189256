"""Graphs also serve a U-Net's stages, a text encoder's layers and a decoder's transformer."""

import copy
import sys
from functools import partialmethod

import pytest
import torch
import transformers
from patched import patch, same
from tiny_families import cases_of
from transformers.models.qwen2_5_vl import modeling_qwen2_5_vl

import samebits
from samebits.spec import Draw

pytestmark = pytest.mark.usefixtures("without_grad", "lane")

UNTIL_REPLAYED = 12  # Calls of a model with one block, of which the first seven show the pace.


def warm(call):
    return [call() for _ in range(UNTIL_REPLAYED)][-1]


def first_case(name, device):
    values = next(iter(cases_of(name).values())).make(
        Draw("inputs", torch.device(device), portable=True)
    )
    return values.pop("setting"), values


@pytest.fixture
def encoders(device):
    """A stock Qwen3, a patched one, the report, and a call as Flux.2 klein's pipeline makes it."""
    setting, values = first_case("qwen-text", device)
    stock = setting.model.encoder
    model = copy.deepcopy(stock)

    def run(each, **more):
        return each(**values, **setting.fixed | more, output_hidden_states=True)

    return stock, model, patch(model), run


def test_a_text_encoder_gives_every_hidden_state_from_graphs(encoders, launches):
    stock, model, report, run = encoders
    found = warm(lambda: run(model)).hidden_states
    assert all(same(*pair) for pair in zip(found, run(stock).hidden_states, strict=True))
    assert (report.replay, bool(launches)) == ({"layers.0": "1 graph"}, True)


def other_rotation(model, monkeypatch):
    monkeypatch.setattr(sys.modules[type(model).__module__], "rotate_half", lambda x: x)


def other_sdpa(model, monkeypatch):
    def unweighted(module, query, *_, **__):
        return query.transpose(1, 2), None

    functions = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS
    monkeypatch.setitem(functions._local_mapping, "sdpa", unweighted)


def hooked_rotation(model, monkeypatch):
    rotation = sys.modules[type(model).__module__].apply_rotary_pos_emb
    if not isinstance(rotation, torch.nn.Module):
        pytest.skip("this transformers does not wrap its functions for kernels")
    monkeypatch.setitem(rotation._forward_hooks, -1, lambda _, given, out: given[:2])


def own_table(model, monkeypatch):
    functions = type(transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS)()
    functions["sdpa"] = lambda module, query, *_, **__: (query.transpose(1, 2), None)
    monkeypatch.setattr(sys.modules[type(model).__module__], "ALL_ATTENTION_FUNCTIONS", functions)


CHANGES = {
    "a table of its own": own_table,
    "eager attention": lambda model, _: model.set_attn_implementation("eager"),
    "a scale": lambda model, _: setattr(model.layers[0].self_attn, "scaling", 0.5),
    "another rotation": other_rotation,
    "a hook on the rotation": hooked_rotation,
    "another sdpa": other_sdpa,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_text_encoder_takes_effect(encoders, monkeypatch, change):
    stock, model, _, run = encoders
    before = warm(lambda: run(model)).last_hidden_state
    for each in (stock, model):
        CHANGES[change](each, monkeypatch)
    found = run(model).last_hidden_state
    assert (same(found, run(stock).last_hidden_state), same(found, before)) == (True, False)


def test_a_forward_that_is_no_function_runs_in_every_call(encoders, monkeypatch):
    _, model, _, run = encoders
    calls = []
    forward = partialmethod(lambda self, x, noted: noted.append(1) or x, noted=calls)
    monkeypatch.setattr(type(model.layers[0].mlp), "forward", forward)
    warm(lambda: run(model))
    assert len(calls) == UNTIL_REPLAYED


def test_only_the_layers_of_known_models_get_a_graph(device):
    sizes = {"hidden_size": 64, "intermediate_size": 32, "vocab_size": 8, "num_hidden_layers": 1}
    model = transformers.LlamaModel(transformers.LlamaConfig(**sizes)).to(device)
    assert patch(model).swapped
    assert "forward" not in vars(model.layers[0])


def test_a_configuration_with_no_cache_lets_any_pipelines_call_be_replayed(encoders, launches):
    stock, model, _, run = encoders
    model.config.use_cache = False
    found = warm(lambda: run(model, use_cache=None)).last_hidden_state
    assert (same(found, run(stock, use_cache=True).last_hidden_state), bool(launches)) == (
        True,
        True,
    )


@pytest.mark.parametrize("asked", [{"use_cache": True}, {"output_attentions": True}])
def test_a_call_for_more_than_the_states_is_not_replayed(encoders, launches, asked):
    stock, model, _, run = encoders
    warm(lambda: run(model))
    launches.clear()
    found = warm(lambda: run(model, **asked)).last_hidden_state
    assert (same(found, run(stock, **asked).last_hidden_state), launches) == (True, [])


def test_layers_with_only_a_graph_are_stock_for_measure_and_after_unpatch(encoders, launches):
    from samebits.patching.swaps import temporarily_unpatched

    stock, model, report, run = encoders
    warm(lambda: run(model))
    launches.clear()
    with temporarily_unpatched(dict(model.named_modules())):
        warm(lambda: run(model))
    assert launches == []
    warm(lambda: run(model))
    assert launches
    samebits.patch(model, verify=False, replay=False)
    warm(lambda: run(model))
    assert report.replay == {}
    samebits.unpatch(model)
    assert vars(model.layers[0]).keys() == vars(stock.layers[0]).keys()


def test_a_block_that_waits_for_the_device_runs_as_usual(device):
    """Qwen2.5-VL's vision attention reads the lengths of its windows."""
    sizes = {"depth": 1, "hidden_size": 64, "intermediate_size": 32, "out_hidden_size": 64}
    config = modeling_qwen2_5_vl.Qwen2_5_VLVisionConfig(num_heads=2, **sizes)
    with torch.device(device):
        stock = modeling_qwen2_5_vl.Qwen2_5_VisionTransformerPretrainedModel(config)
        given = torch.randn(16, 3 * 2 * 14 * 14), torch.tensor([[1, 4, 4]])
    model = copy.deepcopy(stock.eval())
    report = patch(model)
    assert same(warm(lambda: model(*given))[0], stock(*given)[0])
    assert report.replay["blocks.0"].startswith("not replayed")


def test_a_stage_has_one_graph_and_leaves_a_hook_to_its_blocks(tiny_of, launches):
    tiny = tiny_of("stable-diffusion")
    stock, model = tiny.model(), tiny.model()
    report = tiny.patch(model)
    assert same(warm(lambda: tiny.run(model)), tiny.run(stock))
    assert report.replay["up_blocks.0"] == "1 graph"
    for each in (stock, model):
        each.up_blocks[0].resnets[0].norm1.register_forward_hook(lambda *call: 2 * call[2])
    assert same(warm(lambda: tiny.run(model)), tiny.run(stock))
    assert report.replay["up_blocks.0"] == "not replayed, since its GroupNorm has hooks"
    assert report.replay["up_blocks.0.resnets.1"] == "1 graph"


def test_a_stage_that_edits_its_arguments_still_does(tiny_of):
    tiny = tiny_of("stable-diffusion", "fp32")
    stock, model = tiny.model(), tiny.patched()
    warm(lambda: tiny.run(model))
    for each in (stock, model):
        each.enable_freeu(0.9, 0.2, 1.3, 1.4)
    assert same(warm(lambda: tiny.run(model)), tiny.run(stock))


@pytest.mark.usefixtures("without_cudnn")
def test_an_adapter_trains_through_both_uses_of_a_stages_result(tiny_of, launches):
    tiny = tiny_of("stable-diffusion", "fp32")
    stock, model = tiny.model().requires_grad_(False), tiny.patched().requires_grad_(False)
    first, second = (torch.ones(2, n, 2, 2, device=tiny.device) for n in (16, 64))

    @torch.enable_grad()
    def gradient(each):
        out = tiny.run(each, down_intrablock_additional_residuals=[first.requires_grad_(), second])
        return torch.autograd.grad(out.square().sum(), first)

    torch.testing.assert_close(warm(lambda: gradient(model)), gradient(stock), rtol=1e-3, atol=1e-4)
    assert launches


def test_a_decoders_transformer_is_replayed(device):
    setting, values = first_case("autoencoder-minimax-h3", device)
    model = copy.deepcopy(setting.model)
    report = patch(model)
    assert same(warm(lambda: model(**values))[0], setting.model(**values)[0])
    assert set(report.replay.values()) == {"1 graph"}
