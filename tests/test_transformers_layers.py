"""The layers for transformers' hooks serve the code that they equal, and leave the rest alone."""

import copy
import gc
import runpy
import weakref
from contextlib import contextmanager
from functools import partial

import pytest
import torch
import transformers
from kernels import Mode, kernelize, use_kernel_mapping
from packaging.version import Version
from patched import count_ops, same
from placed import peak_beyond_now
from snippet_names import normal
from spied_attention import attended  # noqa: F401
from tiny_language import generated_logits, language_model, prompts, training_step
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from samebits.build import build, install

OPS = ["norm_modulate", "gated_activation", "rotate"]

pytestmark = pytest.mark.skipif(
    Version(transformers.__version__) < Version("5.25.1"),
    reason="kernelize reaches the rotation from transformers 5.25.1 on",
)


@pytest.fixture
def op(kernel):
    op = kernel("transformers-layers")
    op.report(clear=True)
    yield op
    op.report(clear=True)


@pytest.fixture
def kernelized(op, monkeypatch):
    """Returns a copy with the layers. Its MLPs and norms get a hook, if transformers has none."""

    def make(stock):
        model = copy.deepcopy(stock)
        for kind in {type(module) for module in model.modules()}:
            for ending, hook in (("MLP", "SwiGLUMLP"), ("RMSNorm", "RMSNorm")):
                if kind.__name__.endswith(ending):
                    monkeypatch.setattr(kind, "kernel_layer_name", hook, raising=False)
        with use_kernel_mapping(op.mapping(), inherit_mapping=False):
            return kernelize(model, mode=Mode.TRAINING | Mode.TORCH_COMPILE)

    return make


def logits(model, **inputs):
    with torch.no_grad():
        return model(**inputs or prompts(model.device, padded=True)).logits


def fusions(call):
    """The result, and the count of each op, in a call after the one that has the trials."""
    call()
    result, ran = count_ops(call, OPS)
    return result, [ran.get(name, 0) for name in OPS]


def distance(a, b):
    return ((a - b).float().norm() / b.float().norm()).item()


@pytest.mark.parametrize(
    ("kind", "sizes", "counts"),
    [
        ("llama", {}, [5, 2, 2]),
        ("llama", {"dtype": torch.float32}, [5, 2, 2]),
        ("llama", {"dtype": torch.float64}, [0, 0, 0]),
        ("llama", {"hidden_act": "swish"}, [5, 2, 2]),
        ("llama", {"hidden_act": "gelu"}, [5, 0, 2]),
        ("llama", {"hidden_act": "gelu_python_tanh"}, [5, 0, 2]),
        ("llama", {"hidden_size": 36, "intermediate_size": 36}, [0, 0, 2]),
        ("qwen3", {"dtype": torch.float16}, [9, 2, 2]),
        ("gemma", {}, [0, 2, 2]),  # Its norm adds one to the weight, and rounds once.
        ("olmo2", {}, [0, 2, 0]),  # Its norm and its rotation round once.
        ("phi3", {}, [5, 0, 0]),  # Its MLP has one projection for both halves.
        ("ernie4_5", {}, [5, 2, 0]),  # It pairs other channels.
    ],
    ids=str,
)
def test_each_model_keeps_its_bytes_and_gets_only_the_fusions_that_equal_its_code(
    kernelized, kind, sizes, counts, device
):
    stock = language_model(kind, device, **sizes)
    found, ran = fusions(partial(logits, kernelized(stock)))
    assert (same(found, logits(stock)), ran) == (True, counts)


@pytest.mark.slow
def test_a_real_model_generates_and_trains_with_its_own_bytes(
    kernelized,
    attended,  # noqa: F811
    smollm,
    device,
):
    load = transformers.AutoModelForCausalLM.from_pretrained
    stock = load(smollm, dtype=torch.float32, use_kernels=False).to(device)
    model = kernelized(stock)
    model.set_attn_implementation("samebits")
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm, padding_side="left")
    texts = ["The capital of France is", "One, two, three, four, five,"]
    inputs = tokenizer(texts, padding=True, return_tensors="pt").to(device)

    (loss, gradients), ran = count_ops(partial(training_step, model, inputs), OPS)
    expected = training_step(stock, inputs)
    assert (same(loss, expected[0]), distance(gradients, expected[1]) < 1e-5) == (True, True)
    assert ran["norm_modulate"] >= 61

    model, stock = (each.bfloat16().eval() for each in (model, stock))
    found, ran = fusions(partial(generated_logits, model, inputs))
    assert (same(found, generated_logits(stock, inputs)), ran) == (True, [61, 30, 4 * 30])
    assert (tokenizer.decode(found[0, 0].argmax()), len(attended)) == (" Paris", 3 * 30)


def test_use_kernels_keeps_the_layers_through_a_change_of_mode_and_takes_them_out_again(op):
    model = language_model("llama")
    expected = logits(model)
    model.kernel_config = transformers.KernelConfig(op.mapping(), inherit_mapping=False)
    model.set_use_kernels(True)
    for is_training in (False, True, False):
        found, ran = fusions(partial(logits, model.train(is_training)))
        assert (same(found, expected), ran) == (True, [5, 0, 2])
    model.set_use_kernels(False)
    assert fusions(partial(logits, model))[1] == [0, 0, 0]


@pytest.mark.gpu
def test_a_kernel_config_finds_the_layers_by_name_in_a_folder_of_builds(
    registry, tmp_path, monkeypatch
):
    """transformers takes such names only for a GPU."""
    package = registry.op("transformers-layers").package
    folders = {each.repo_id: tmp_path / each.name for each in (*package.dependencies, package)}
    for each in (*package.dependencies, package):
        install(build(each, "cuda"), folders[each.repo_id])
    monkeypatch.setenv("LOCAL_KERNELS", ":".join(f"{repo}={to}" for repo, to in folders.items()))
    hooks = {"RMSNorm": "RMSNorm", "rotary_pos_emb": "apply_rotary_transformers"}
    names = {hook: (f"{package.repo_id}:{name}", {"version": 1}) for hook, name in hooks.items()}
    stock = language_model("llama", "cuda")
    stock.save_pretrained(tmp_path / "model")
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, device_map="cuda")
    config = transformers.KernelConfig(names, inherit_mapping=False)
    model = load(tmp_path / "model", use_kernels=True, kernel_config=config)
    found, ran = fusions(partial(logits, model))
    assert (same(found, logits(load(tmp_path / "model", use_kernels=False))), ran) == (
        True,
        [5, 0, 2],
    )


def test_lora_and_checkpointing_keep_the_fusions(kernelized):
    peft = pytest.importorskip("peft")
    stock = language_model("qwen3", dtype=torch.float32)
    options = {"target_modules": "all-linear", "lora_dropout": 0.3, "init_lora_weights": False}
    stock.add_adapter(peft.LoraConfig(**options))
    model = kernelized(stock)
    assert fusions(partial(logits, model.eval()))[1] == [9, 2, 2]
    model.gradient_checkpointing_enable()
    (loss, gradients), expected = (training_step(each, prompts()) for each in (model, stock))
    assert (same(loss, expected[0]), distance(gradients, expected[1]) < 1e-5) == (True, True)


def first_activation(model):
    return model.model.layers[0].mlp.act_fn


def hooked(model):
    first_activation(model).register_forward_hook(lambda module, args, out: out * 2)


def wrapped(model):
    first_activation(model).forward = torch.tanh


def with_a_wide_weight(model):
    model.model.norm.float()
    model.lm_head.float()


@pytest.mark.parametrize(
    ("change", "counts", "line"),
    [
        (hooked, [5, 1, 2], "LlamaMLP: stock, since its activation has hooks"),
        (wrapped, [5, 1, 2], "LlamaMLP: stock, since its activation is wrapped"),
        (with_a_wide_weight, [4, 2, 2], "since it mixes torch.bfloat16 and torch.float32"),
    ],
)
def test_a_later_change_to_a_module_is_honoured_and_reported(op, kernelized, change, counts, line):
    stock = language_model("llama")
    model = kernelized(stock)
    logits(model)
    for each in (model, stock):
        change(each)
    found, ran = fusions(partial(logits, model))
    assert (same(found, logits(stock)), ran) == (True, counts)
    assert [each.endswith(line) for each in op.report() if "stock" in each] == [True]


class Blunt(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {}) if func is not torch.rsqrt else args[0] ** -0.4


@contextmanager
def with_another_mean():
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("mean.dim", lambda x, *axes, **_: x.sum(*axes) / 60, "CPU")
        yield


@contextmanager
def with_another_silu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.functional, "silu", torch.tanh)
        yield


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
@pytest.mark.parametrize(
    "setting", [partial(torch.autocast, "cpu"), Blunt, with_another_mean, with_another_silu]
)
def test_a_setting_that_changes_what_torch_computes_brings_stock_code(kernelized, setting):
    stock = language_model("llama", dtype=torch.float32)
    model = kernelized(stock)
    usual = logits(model)
    with setting():
        (found, ran), expected = fusions(partial(logits, model)), logits(stock)
    assert (same(found, expected), same(found, usual), ran) == (True, False, [0, 0, 0])


def clipping(self, x):
    """Llama's norm on any values that a trial would draw."""
    wide = x.to(torch.float32).clamp(max=1000)
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.variance_epsilon)
    return self.weight * normed.to(x.dtype)


def branching(self, x):
    wide = x.to(torch.float32)
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.variance_epsilon)
    return self.weight * normed.to(x.dtype) if self.scaled is not None else normed


def in_place(self, x):
    wide = x.to(torch.float32)
    wide *= torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.variance_epsilon)
    return self.weight * wide.to(x.dtype)


@pytest.mark.parametrize("forward", [clipping, branching, in_place])
def test_a_forward_that_replaces_llamas_later_is_run(op, kernelized, monkeypatch, forward):
    norm, x = kernelized(LlamaRMSNorm(64)), normal(16, 64, dtype=torch.float32) * 1e4
    norm.scaled = None
    norm(x)
    monkeypatch.setattr(LlamaRMSNorm, "forward", forward)
    assert same(norm(x.clone()), forward(norm, x))
    assert op.report() == [
        "LlamaRMSNorm: samebits",
        "LlamaRMSNorm: stock, since its forward is not a known formula",
    ]


def test_an_op_that_adds_in_another_order_is_caught_even_by_a_first_call_of_zeros(
    op, kernelized, monkeypatch
):
    tried = []

    def backwards(x, eps, norm, weight):
        tried.append(x.dtype)
        squares = x.float().pow(2).flip(-1)
        return (x * (squares.mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype) * weight

    monkeypatch.setattr(op._trial._once, "outcomes", {})
    monkeypatch.setattr(op._dependencies.norms, "norm_modulate", backwards)
    norm, state = kernelized(LlamaRMSNorm(256).bfloat16()), torch.get_rng_state()
    norm(torch.zeros(16, 256, dtype=torch.bfloat16))
    tried.clear()
    norm(normal(31, 256))
    assert (tried, torch.equal(torch.get_rng_state(), state)) == ([], True)
    norm(normal(40, 256))
    assert tried, "another number of rows is another kind of call"
    assert op.report() == ["LlamaRMSNorm: stock, since the op has other bytes than stock code here"]


@pytest.fixture
def wrong_gating(op, monkeypatch):
    activations = op._dependencies.activations
    right = activations.gated_activation
    monkeypatch.setattr(op._trial._once, "outcomes", {})
    monkeypatch.setattr(activations, "gated_activation", lambda *x, **k: right(*x, **k) * 1.0001)


def test_an_activation_with_other_bytes_is_caught(kernelized, wrong_gating):
    stock = language_model("llama")
    found, ran = fusions(partial(logits, kernelized(stock)))
    assert (same(found, logits(stock)), ran) == (True, [5, 0, 2])


def test_the_spec_fails_such_an_op_although_the_layer_keeps_its_bytes(op, registry, wrong_gating):
    (mlp,) = (
        each
        for each in registry.op("transformers-layers").spec.functions
        if each.name == "GatedMLP"
    )
    weights = {name: normal(8, 8) for name in ("gate", "up", "down")}
    with pytest.raises(AssertionError, match="LlamaMLP has run its own code"):
        mlp.through(op.layers)(x=normal(16, 8), activation="silu", **weights)


def test_a_function_that_was_replaced_before_the_import_makes_no_forward_a_known_one(op):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.functional, "silu", lambda x, inplace=False: x / (1 + (-x).exp()))
        formula_of = runpy.run_path(op._formulas.__file__)["formula_of"]
    assert formula_of(torch.nn.LayerNorm(8)) is formula_of(torch.nn.Sequential()) is None


@torch.no_grad()
def test_an_mlp_that_cannot_be_fused_takes_no_more_memory_than_stock(kernelized, device):
    stock = language_model("llama", device, intermediate_size=1028).model.layers[0].mlp.double()
    x = normal(64, 64).to(device, torch.float64)
    stock(x)  # A GPU's first product allocates a workspace.
    ours, theirs = (
        peak_beyond_now(partial(each, x), device) for each in (kernelized(stock), stock)
    )
    assert 0 < ours <= theirs


def test_under_a_compiler_the_graph_is_the_models_own(kernelized):
    def graph_of(model):
        graphs = []
        model.model.layers[0].compile(backend=lambda g, _: graphs.append(g) or g, fullgraph=True)
        out = logits(model)
        torch._dynamo.reset()
        return out, [node.target for node in graphs[0].graph.nodes if node.op.startswith("call")]

    stock = language_model("llama", num_hidden_layers=1)
    (found, steps), (expected, own) = graph_of(kernelized(stock)), graph_of(stock)
    assert (same(found, expected), steps) == (True, own)


def test_no_model_is_kept_alive(kernelized):
    model = kernelized(language_model("llama", intermediate_size=104))
    logits(model)
    parts = [weakref.ref(each) for each in (*model.modules(), *model.parameters())]
    del model
    gc.collect()
    assert {each() for each in parts} == {None}


def test_a_layer_by_itself_says_how_to_use_it(op):
    with pytest.raises(TypeError, match="put it in with kernelize"):
        op.layers.RMSNorm()(normal(2, 8))
