"""After `samebits.register()`, the name "samebits" has the bytes of "native" and of "sdpa"."""

import copy
import pickle
import subprocess
import sys
from functools import partial

import pytest
import test_patch
import torch
import transformers
from diffusers import attention_backend
from diffusers.models.attention_dispatch import dispatch_attention_fn
from patched import count_ops, patch, same, weight_gradients
from snippet_names import flux, flux_inputs, normal
from spied_attention import attended  # noqa: F401
from tiny_language import generated_logits, language_model, prompts, training_step
from torch.nn.attention import SDPBackend, sdpa_kernel

import samebits
from samebits.patching.binding import binding_of

pytestmark = pytest.mark.usefixtures("attended", "usual_backend")


@pytest.fixture
def calls(attended):  # noqa: F811
    return attended


@pytest.fixture
def usual_backend():
    with attention_backend("native"):  # Some releases make a model's choice global too.
        yield


def run(model):
    return model(**flux_inputs()).sample


def seeded(call):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return call()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": 0.3},
        {"is_causal": True},
        {"dropout_p": 0.5},
        {"enable_gqa": True},
        {"attn_mask": normal(2, 9) > -1},
        {"attn_mask": normal(2, 1, 9, 9)},
    ],
    ids=lambda options: next(iter(options), "plain"),
)
def test_the_backend_has_natives_bytes_and_strides(calls, options, device):
    q, k, v = normal(3, 2, 9, 4, 64).to(device)
    k, v = (x[:, :, : 2 if "enable_gqa" in options else 4] for x in (k, v))
    options = {name: x.to(device) if name == "attn_mask" else x for name, x in options.items()}
    attend = partial(dispatch_attention_fn, q, k, v, **options)
    expected = seeded(attend)
    with attention_backend("samebits"):
        found = seeded(attend)
    assert (same(found, expected), found.stride()) == (True, expected.stride())
    assert len(calls) == ("dropout_p" not in options)


def test_only_the_model_that_is_given_the_backend_takes_it_and_trains_as_before(calls):
    stock = flux()
    model = copy.deepcopy(stock)
    model.set_attention_backend("samebits")
    with attention_backend("native"):
        expected, gradients = run(stock), weight_gradients(stock, run)
    assert calls == []
    assert (same(run(copy.deepcopy(model)), expected), calls) == (True, ["attention"] * 2)
    model.enable_gradient_checkpointing()
    assert all(map(same, weight_gradients(model, run), gradients))


@pytest.mark.parametrize("options", [{}, {"repeatable": True}, {"attention": "int8"}], ids=str)
@pytest.mark.parametrize("is_patched_first", [False, True])
def test_a_patch_keeps_its_fusions_and_its_attention(kernel, options, is_patched_first):
    def outcome(model):
        ops = ["norm_modulate", "norm_rotary", "int8_attention"]
        block = model.transformer_blocks[0].attn
        return *count_ops(lambda: run(model), ops), binding_of(block).examine(block).is_native

    native = flux().requires_grad_(False)
    model = copy.deepcopy(native)
    if not options.get("attention"):  # With `family=`, a patch has no optional ops.
        options = options | {"family": kernel("flux").FAMILY}
    patch(native, **options)
    expected, ran, _ = outcome(native)
    steps = [partial(model.set_attention_backend, "samebits"), partial(patch, model, **options)]
    for step in reversed(steps) if is_patched_first else steps:
        step()
    found, *rest = outcome(model)
    assert (same(found, expected), rest, "norm_rotary" in ran) == (True, [ran, True], True)


def test_a_mode_that_gives_the_call_another_meaning_still_gets_it(calls):
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            out = func(*args, **kwargs or {})
            return out * 2 if func is torch.nn.functional.scaled_dot_product_attention else out

    attend = partial(dispatch_attention_fn, *normal(3, 1, 9, 2, 64), backend="samebits")
    with torch.device("cpu"):
        expected = attend() * 2
    with Doubling():
        assert (same(attend(), expected), len(calls)) == (True, 1)


def test_registering_again_changes_nothing():
    def state():
        names = [each.value for each in sys.modules["diffusers"].AttentionBackendName]
        check = transformers.PreTrainedModel.get_correct_attn_implementation
        return names.count("samebits"), check, transformers.AttentionInterface()["samebits"]

    before = state()
    samebits.register()
    assert state() == before == (1, *before[1:])


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("kind", "sizes"),
    [("qwen3", {}), ("mistral", {"sliding_window": 5}), ("gpt2", {})],
    ids=["grouped heads", "a window", "plain heads"],
)
def test_generation_has_the_bytes_of_sdpa(calls, kind, sizes, padded, device):
    stock, model = (language_model(kind, device, attention=a, **sizes) for a in (None, "samebits"))
    for cache in (None, "static"):
        generate = partial(generated_logits, cache_implementation=cache)
        assert same(*(generate(each, prompts(device, padded)) for each in (model, stock)))
    assert len(calls) == 2 * 2, "each layer's prompt; a single query goes straight to torch"


@pytest.mark.gpu
@pytest.mark.parametrize("backend", [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION])
@torch.no_grad()
def test_a_large_call_on_hopper_runs_our_kernel_through_either_switch(backend):
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("our forward is for Hopper")
    sizes = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    model = language_model("qwen3", "cuda", **sizes)
    ids, qkv = torch.arange(1000, device="cuda")[None] % 64, normal(3, 1, 1000, 24, 128).cuda()

    def outputs(of_transformers, of_diffusers):
        model.set_attn_implementation(of_transformers)
        return model(ids).logits, dispatch_attention_fn(*qkv, backend=of_diffusers)

    with sdpa_kernel(backend):
        expected = outputs("sdpa", "native")
        outputs("samebits", "samebits")  # It has the trials.
        found, ran = count_ops(partial(outputs, "samebits", "samebits"), ["attention_forward"])
    assert (all(map(same, found, expected)), ran) == (True, {"attention_forward": 3})


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_a_training_step_has_the_bytes_of_sdpa(calls, padded, dropout):
    model = language_model("llama", attention_dropout=dropout)
    expected = training_step(model, prompts(padded=padded))
    model.set_attn_implementation("samebits")
    model.gradient_checkpointing_enable()
    assert all(map(same, training_step(model, prompts(padded=padded)), expected))
    assert len(calls) == 2 * 2 * (not dropout)


def test_an_encoder_and_decoder_with_a_position_bias_have_the_bytes_of_sdpa(calls):
    sizes = {"vocab_size": 64, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2}
    config = transformers.T5Config(num_layers=1, **sizes)
    inputs = prompts(padded=True) | {"decoder_input_ids": prompts()["input_ids"]}

    def output(name):
        make = partial(transformers.AutoModel.from_config, config, attn_implementation=name)
        return seeded(make).eval()(**inputs).last_hidden_state

    assert (same(output("sdpa"), output("samebits")), len(calls)) == (True, 3)


def test_a_model_that_sdpa_refuses_is_refused():
    sizes = {"num_local_experts": 2, "num_experts_per_tok": 1}
    model = language_model("gpt_oss", **sizes)
    with pytest.raises(ValueError, match="does not support an attention implementation through"):
        language_model("gpt_oss", attention="samebits", **sizes)
    with pytest.raises(ValueError, match="does not support an attention implementation through"):
        model.set_attn_implementation("samebits")
    assert model.config._attn_implementation == "eager"


def test_a_model_that_looks_for_the_name_sdpa_gets_that():
    """Under any other name, Gemma 4 would keep its last queries and lose their causal mask."""
    sizes = {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "vocab_size_per_layer_input": 64}
    sizes["layer_types"] = ["sliding_attention", "full_attention"] * 2
    models = [language_model("gemma4_text", attention=a, **sizes) for a in ("sdpa", "samebits")]
    assert same(*(each(**prompts(), logits_to_keep=3).logits for each in models))
    assert models[1].config._attn_implementation == "sdpa"


def test_a_copy_keeps_the_name_and_a_saved_model_does_not(calls, tmp_path):
    denoiser, language = flux(), language_model("llama", attention="samebits")
    denoiser.set_attention_backend("samebits")
    run(pickle.loads(pickle.dumps(denoiser)))
    pickle.loads(pickle.dumps(language))(**prompts(padded=True))
    assert len(calls) == 4
    for name, model in (("denoiser", denoiser), ("language", language)):
        model.save_pretrained(tmp_path / name)
    texts = [path.read_text().replace(str(tmp_path), "") for path in tmp_path.glob("*/*.json")]
    assert len(texts) >= 2
    assert not any("samebits" in text for text in texts)


def test_a_compiler_sees_the_op_in_one_graph(calls):
    denoiser, language = flux(), language_model("llama")
    expected = run(denoiser), language(**prompts(padded=True)).logits
    denoiser.set_attention_backend("samebits")
    language.set_attn_implementation("samebits")
    denoiser.transformer_blocks[0].compile(backend="eager", fullgraph=True)
    language.model.layers[0].self_attn.compile(backend="eager", fullgraph=True)
    assert all(map(same, (run(denoiser), language(**prompts(padded=True)).logits), expected))
    assert len(calls) == 4
    torch._dynamo.reset()


IN_A_NEW_PROCESS = """
import pickle, sys, torch
model, inputs, expected = pickle.load(sys.stdin.buffer)
assert torch.equal(model(**inputs).sample, expected) and "samebits" not in sys.modules

import kernels, samebits
samebits.register()
model.set_attention_backend("samebits")
assert kernels.get_loaded_kernels() == []
model.transformer_blocks[0].compile(backend="eager", fullgraph=True)
assert torch.equal(model(**inputs).sample, expected)
assert [each.metadata.name for each in kernels.get_loaded_kernels()] != []
"""


@pytest.mark.slow
def test_a_pickle_needs_no_samebits_and_the_op_loads_at_first_use_even_in_a_compiler():
    model = flux().requires_grad_(False)
    expected = run(model)
    model.set_attention_backend("samebits")
    given = pickle.dumps((model, flux_inputs(), expected))
    done = subprocess.run(
        [sys.executable, "-c", IN_A_NEW_PROCESS], input=given, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]


@pytest.mark.slow
def test_context_parallelism_has_natives_bytes():
    test_patch.test_the_checks_of_a_script_hold_on_two_ranks("two_switch_ranks.py")
