"""`samebits.patch` on diffusers' own model, tiny and with random weights."""

import copy
import pickle
import socket
import subprocess
import sys
from functools import partial, wraps
from pathlib import Path
from types import MethodType, SimpleNamespace

import pytest
import torch
from diffusers.hooks import HookRegistry, ModelHook
from diffusers.models.transformers import transformer_minimax_h3 as h3
from patched import accelerate_offloading, count_ops, fresh_memory_poisoned, offloading, patch, same

import samebits
from samebits.loading import resolver
from samebits.spec import Draw

ROOT = Path(__file__).parents[1]
NO_NORMS = {"gate_residual": 4, "swiglu": 3, "timestep_sinusoid": 1}
EVERY_FUSION = NO_NORMS | {"norm_modulate": 5, "qk_norm_rotary": 2}


@pytest.fixture
def tiny(registry, device):
    spec = sys.modules[registry.op("minimax-h3").spec.functions[0].reference.__module__]

    def model(dtype=torch.bfloat16, **config):
        draw = Draw("model", torch.device(device), portable=True)
        return spec.make_model(draw, dtype, num_layers=2, **spec.TINY | config)

    draw = Draw("inputs", torch.device(device), portable=True)
    values, layout = spec.make_inputs(draw, model().config, 60, 2)

    def run(model):
        return torch.cat([out.flatten() for out in model(**values, **layout, return_dict=False)])

    return SimpleNamespace(model=model, run=run, device=torch.device(device))


def fusions(call, ops=EVERY_FUSION):
    return count_ops(call, ops)


def test_the_comparison_tells_the_zeros_apart():
    assert not same(torch.tensor([0.0]), torch.tensor([-0.0]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_patched_model_runs_every_fusion_and_keeps_its_bytes(tiny, dtype):
    model, other = tiny.model(dtype), tiny.model(dtype)
    expected, state = tiny.run(model), copy.deepcopy(model.state_dict())
    report = samebits.patch(model)
    assert report == patch(model)
    output, ran = fusions(lambda: tiny.run(model))
    assert (same(output, expected), ran, report.unfused) == (True, EVERY_FUSION, {})
    assert "transformer_blocks.*.attn (2): MiniMaxH3Attention" in str(report)
    assert list(report.left) == ["token_refiner.refiner_blocks.0.attn"]

    assert fusions(lambda: tiny.run(other))[1] == {}
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    duplicate = copy.deepcopy(model)
    samebits.unpatch(model)
    assert [vars(m).keys() for m in model.modules()] == [vars(m).keys() for m in other.modules()]
    assert fusions(lambda: tiny.run(duplicate))[1] == EVERY_FUSION


def test_a_pickled_model_is_a_stock_one(tiny):
    model = tiny.model()
    expected = tiny.run(model)
    patch(model)
    loaded = pickle.loads(pickle.dumps(model))
    output, ran = fusions(lambda: tiny.run(loaded))
    assert (same(output, expected), ran) == (True, {})
    patch(loaded)
    assert fusions(lambda: tiny.run(loaded))[1] == EVERY_FUSION


@pytest.mark.parametrize(
    ("options", "more"),
    [
        ({}, set()),
        ({"attention": "exact"}, set()),
        ({"attention": "int8"}, {"temporal-attention"}),
        ({"repeatable": True}, {"adaln-row-gather"}),
    ],
)
def test_only_the_ops_that_will_be_called_are_loaded(tiny, monkeypatch, options, more):
    loaded, fetch = set(), resolver.fetch
    monkeypatch.setattr(resolver, "fetch", lambda op, *on: loaded.add(op.name) or fetch(op, *on))
    patch(tiny.model(attention_head_dim=128), **options)
    always = {"adaln-gate-residual", "adaln-norm-modulate", "qk-norm-rotary", "swiglu"}
    assert loaded == {"minimax-h3", "attention", "linear", "timestep-sinusoid", *always, *more}


def test_a_registry_with_no_model_package_patches_with_the_shipped_one(tiny, checkout):
    model = tiny.model()
    patch(model, registry=checkout.root)
    assert fusions(lambda: tiny.run(model))[1] == EVERY_FUSION


def test_the_layers_run_without_patch(tiny, kernel):
    """As `kernels.kernelize` puts them in."""
    model, layers = tiny.model(), kernel("minimax-h3").layers
    expected = tiny.run(model)
    for module in model.modules():
        if layer := getattr(layers, type(module).__name__, None):
            module.forward = MethodType(layer.forward, module)
    output, ran = fusions(lambda: tiny.run(model))
    assert (same(output, expected), ran) == (True, EVERY_FUSION)


def test_a_model_with_nothing_to_swap_is_an_error(tiny):
    for model in (torch.nn.Linear(1, 1), tiny.model().time_proj):
        with pytest.raises(samebits.SamebitsError, match=r"no model package for .*MiniMax-H3"):
            patch(model)


def lora(model, **_):
    peft = pytest.importorskip("peft")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        targets = ["to_q", "to_k", "to_out.0", "proj", "linear"]
        model.add_adapter(peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False))


class Doubling(h3.MiniMaxH3AttnProcessor):
    def __call__(self, *arguments):
        return 2 * super().__call__(*arguments)


class Halving(ModelHook):
    def new_forward(self, module, *arguments):
        return self.fn_ref.original_forward(*arguments) / 2


def hooks(model, **_):
    block = model.transformer_blocks[0]
    block.norm1.register_forward_hook(lambda _module, _inputs, output: output + 1)
    HookRegistry.check_if_exists_or_initialize(block).register_hook(Halving(), "halving")
    HookRegistry.check_if_exists_or_initialize(block).register_hook(ModelHook(), "idle")


# Each feature, the fusions that it leaves, and a part that the report then names.
FEATURES = {
    "checkpointing": (lambda m, **_: m.enable_gradient_checkpointing(), EVERY_FUSION, None),
    "LoRA": (lora, EVERY_FUSION, None),
    "fused QKV": (lambda m, **_: m.fuse_qkv_projections(), EVERY_FUSION, None),
    "backend": (lambda m, **_: m.set_attention_backend("_native_math"), EVERY_FUSION, None),
    "block offloading": (offloading("block_level"), EVERY_FUSION, None),
    "leaf offloading": (offloading("leaf_level"), EVERY_FUSION, None),
    "accelerate": (accelerate_offloading, EVERY_FUSION, None),
    "hooks": (hooks, EVERY_FUSION | {"norm_modulate": 4}, "transformer_blocks.0.norm1"),
    "processor": (
        lambda m, **_: m.transformer_blocks[1].attn.set_processor(Doubling()),
        EVERY_FUSION | {"qk_norm_rotary": 1},
        "transformer_blocks.1.attn.processor",
    ),
    "a float32 norm": (
        lambda m, **_: m.transformer_blocks[0].norm2.float(),
        EVERY_FUSION | {"norm_modulate": 4},
        "transformer_blocks.0.norm2",
    ),
}


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize("patched_first", [True, False])
@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_keeps_its_bytes_before_or_after_the_patch(
    tiny, tmp_path, feature, patched_first
):
    enable, expected_fusions, unfused = FEATURES[feature]
    stock, model = tiny.model(), tiny.model()
    enable(stock, device=tiny.device, folder=tmp_path / "stock")
    report = patch(model) if patched_first else None
    enable(model, device=tiny.device, folder=tmp_path / "patched")
    report = report or patch(model)

    try:
        with torch.set_grad_enabled(feature == "checkpointing"), fresh_memory_poisoned():
            expected = tiny.run(stock)
            output, ran = fusions(lambda: tiny.run(model))
            assert (same(output, expected), ran) == (True, expected_fusions)
            assert unfused in report.unfused if unfused else report.unfused == {}
            samebits.unpatch(model)
            output, ran = fusions(lambda: tiny.run(model))
            assert (same(output, expected), ran) == (True, {})
    finally:
        stock.set_attention_backend("native")  # diffusers makes the choice global too.


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_autocast_keeps_its_bytes(tiny, dtype):
    model = tiny.model(dtype)
    with torch.autocast(tiny.device.type, torch.bfloat16):
        expected = tiny.run(model)
        report = patch(model)
        output, ran = fusions(lambda: tiny.run(model))
        assert (same(output, expected), ran["swiglu"]) == (True, 3)
        assert ("norm_modulate" in ran) == ("norm_out.norm" not in report.unfused)


def test_a_norm_fuses_again_once_its_offloading_is_removed(tiny):
    model = tiny.model()
    report = patch(model)
    accelerate_offloading(model, tiny.device)
    pytest.importorskip("accelerate").hooks.remove_hook_from_module(model, recurse=True)
    assert report.unfused == {}
    assert fusions(lambda: tiny.run(model.to(tiny.device)))[1] == EVERY_FUSION


def test_an_unknown_wrapper_is_left_and_reported(tiny):
    model = tiny.model()
    first, second = model.transformer_blocks
    first.forward = partial(first.forward)
    assert "wrapped in a way" in patch(model).left["transformer_blocks.0"]
    second.forward = partial(second.forward)
    with pytest.raises(samebits.SamebitsError, match=r"transformer_blocks\.1: a wrapper hides"):
        samebits.unpatch(model)


def test_a_wrapper_that_is_a_method_is_never_taken_for_ours(tiny):
    model = tiny.model()
    patch(model)
    block = model.transformer_blocks[0]
    inner = block.forward
    block.forward = wrapper = MethodType(wraps(inner)(lambda _, *given: 2 * inner(*given)), block)
    assert "transformer_blocks.0" in patch(model).left
    with pytest.raises(samebits.SamebitsError, match="a wrapper hides"):
        samebits.unpatch(model)
    assert block.forward is wrapper


def test_the_report_follows_the_model(tiny):
    model = tiny.model()
    report = patch(model)
    model.transformer_blocks[0].attn.norm_q.eps = 1e-3
    assert list(report.unfused) == [f"transformer_blocks.0.attn.norm_{x}" for x in "qk"]
    samebits.unpatch(model)
    assert report.unfused == dict.fromkeys(report.swapped, "it is no longer patched")


def test_it_trains_as_the_stock_model_does_with_or_without_checkpointing(tiny):
    def gradients(model):
        return torch.autograd.grad(tiny.run(model).square().mean(), list(model.parameters()))

    model = tiny.model(torch.float32).requires_grad_()
    expected = gradients(model)
    patch(model)
    ours = gradients(model)
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-5)
    model.enable_gradient_checkpointing()
    torch.testing.assert_close(gradients(model), ours, rtol=1e-4, atol=1e-6)


def test_it_compiles_whole(tiny):
    model = tiny.model(torch.float32).requires_grad_()
    patch(model)
    expected = tiny.run(model)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    tiny.run(compiled).sum().backward()
    output, ran = fusions(lambda: tiny.run(compiled))
    torch.testing.assert_close(output, expected)
    assert ran == EVERY_FUSION


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "two_ranks.py",
        "families/two_family_ranks.py",
        pytest.param("families/two_gpu_ranks.py", marks=pytest.mark.gpu),
    ],
)
def test_the_checks_of_a_script_hold_on_two_ranks(script):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", ROOT / "tests" / script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    print(done.stdout)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("both hold") == 2
