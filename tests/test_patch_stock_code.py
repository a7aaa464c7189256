"""Stock's bytes or a word, when the code that a layer stands in for is not what was proved."""

import copy
import inspect
import json
import os
import pkgutil
import shutil
import subprocess
import sys
import textwrap
from dataclasses import replace
from functools import wraps
from pathlib import Path
from types import SimpleNamespace

import diffusers
import pytest
import torch
from diffusers.models import attention_dispatch
from diffusers.models.transformers import transformer_minimax_h3 as h3
from patched import skipped_functions
from test_patch import EVERY_FUSION, NO_NORMS, fusions, patch, same, tiny  # noqa: F401
from torch.overrides import TorchFunctionMode

import samebits
from samebits.build import default_backend
from samebits.verify import describe_environment, examine
from samebits.verify.subject import Subject

H3, ACTIVATIONS, EMBEDDINGS = (
    h3.__name__,
    "diffusers.models.activations",
    "diffusers.models.embeddings",
)
BLOCK, ATTENTION = "transformer_blocks.0", "transformer_blocks.0.attn"

# Each function, and a module that must then run as stock.
REPLACED = {
    f"{H3}._apply_rotary_emb": ATTENTION,
    f"{H3}.MiniMaxH3TransformerBlock.forward": BLOCK,
    f"{H3}.MiniMaxH3Attention.forward": ATTENTION,
    f"{H3}.MiniMaxH3AttnProcessor.__call__": ATTENTION,
    f"{H3}.MiniMaxH3AdaLayerNormOut.forward": "norm_out",
    f"{ACTIVATIONS}.SwiGLU.forward": f"{BLOCK}.ff.net.0",
    f"{EMBEDDINGS}.get_timestep_embedding": "time_proj",
    "torch.nn.RMSNorm.forward": BLOCK,
    "torch.nn.functional.rms_norm": "norm_out",
    "torch.rms_norm": ATTENTION,
    "torch.Tensor.index_select": BLOCK,
    "torch.nn.functional.silu": f"{BLOCK}.ff.net.0",
}


@pytest.fixture
def halve(monkeypatch):
    def halved(name):
        stock = pkgutil.resolve_name(name)
        monkeypatch.setattr(name, wraps(stock)(lambda *given, **more: stock(*given, **more) / 2))

    return halved


@pytest.mark.parametrize("patched_first", [False, True])
@pytest.mark.parametrize("name", REPLACED)
def test_a_replaced_function_keeps_running(tiny, halve, name, patched_first):  # noqa: F811
    model, stock = tiny.model(), tiny.model()
    original = tiny.run(stock)
    report = patch(model) if patched_first else None
    halve(name)
    reasons = report.unfused if report else patch(model).left
    expected = tiny.run(stock)
    assert (same(tiny.run(model), expected), same(expected, original)) == (True, False)
    assert f"{name.rpartition('.')[2]} has been replaced" in reasons[REPLACED[name]]


@pytest.mark.slow
def test_a_float32_rotation_keeps_running_after_a_check_that_passed(tiny, monkeypatch):  # noqa: F811
    model, rotate = tiny.model(), h3._apply_rotary_emb
    samebits.patch(tiny.model())
    monkeypatch.setattr(h3, "_apply_rotary_emb", lambda x, *by: rotate(x.float(), *by).to(x.dtype))
    expected = tiny.run(model)
    assert "_apply_rotary_emb has been replaced" in str(samebits.patch(model))
    output, ran = fusions(lambda: tiny.run(model))
    assert (same(output, expected), EVERY_FUSION.keys() - ran) == (True, {"qk_norm_rotary"})


def test_new_code_in_the_same_function_keeps_running(tiny, monkeypatch):  # noqa: F811
    """As a notebook's reloader puts it there."""
    model, stock = tiny.model(), tiny.model()
    report = patch(model)
    monkeypatch.setattr(h3._apply_rotary_emb, "__code__", (lambda x, cos, sin: -x).__code__)
    assert same(tiny.run(model), tiny.run(stock))
    assert "_apply_rotary_emb has been replaced" in report.unfused[ATTENTION]


def test_a_replacement_that_rounds_once_costs_only_its_own_layer(tiny, monkeypatch):  # noqa: F811
    def forward(self, x):
        value, gate = self.proj(x).float().chunk(2, dim=-1)
        return (value * self.activation(gate)).to(x.dtype)

    monkeypatch.setattr(f"{ACTIVATIONS}.SwiGLU.forward", forward)
    model = tiny.model()
    expected = tiny.run(model)
    samebits.patch(model)
    output, ran = fusions(lambda: tiny.run(model))
    assert (same(output, expected), EVERY_FUSION.keys() - ran) == (True, {"swiglu"})


class HalvingNorms(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result / 2 if func is torch.nn.functional.rms_norm else result


def test_a_function_mode_keeps_running_unless_it_is_torchs_own(tiny):  # noqa: F811
    model, stock, repeatable = (tiny.model(attention_head_dim=128) for _ in range(3))
    report, original = patch(model), tiny.run(stock)
    patch(repeatable, repeatable=True)
    with HalvingNorms():
        assert (same(tiny.run(model), tiny.run(stock)), same(tiny.run(stock), original)) == (
            True,
            False,
        )
        assert "function mode HalvingNorms" in report.unfused[BLOCK]
        with pytest.raises(RuntimeError, match="cannot be repeatable: the function mode"):
            tiny.run(repeatable)
    with tiny.device:
        assert fusions(lambda: tiny.run(model))[1] == EVERY_FUSION


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_another_attention_kernel_is_never_repeatable(tiny):  # noqa: F811
    model = tiny.model(attention_head_dim=128)
    patch(model, repeatable=True)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(
            "scaled_dot_product_attention", lambda q, *_, **__: q, tiny.device.type.upper()
        )
        with pytest.raises(RuntimeError, match="attention kernel has been replaced"):
            tiny.run(model)


def test_a_compiled_model_notices_a_replaced_function(tiny, halve):  # noqa: F811
    model, stock = tiny.model(torch.float32), tiny.model(torch.float32)
    patch(model)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager")
    tiny.run(compiled)
    halve(f"{H3}._apply_rotary_emb")
    assert same(tiny.run(compiled), tiny.run(stock))


@pytest.mark.parametrize(
    "name", ["torch.nn.functional.scaled_dot_product_attention", f"{H3}.dispatch_attention_fn"]
)
def test_another_attention_runs_by_default_and_is_never_repeatable(tiny, halve, name):  # noqa: F811
    early, model = (tiny.model(attention_head_dim=128) for _ in range(2))
    patch(early, repeatable=True)
    halve(name)
    expected, refusal = tiny.run(model), f"cannot be repeatable: {name} has been replaced"
    with pytest.raises(samebits.SamebitsError, match=refusal):
        samebits.patch(model, repeatable=True)
    with pytest.raises(RuntimeError, match=refusal):
        tiny.run(early)
    patch(model)
    output, ran = fusions(lambda: tiny.run(model))
    assert (same(output, expected), ran) == (True, EVERY_FUSION)


def test_another_function_for_the_native_backend_is_never_repeatable(tiny, monkeypatch):  # noqa: F811
    backends = attention_dispatch._AttentionBackendRegistry._backends
    monkeypatch.setitem(backends, "native", backends["_native_math"])
    with pytest.raises(samebits.SamebitsError, match="native attention backend has been replaced"):
        patch(tiny.model(attention_head_dim=128), repeatable=True)


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize("patched_first", [False, True])
@pytest.mark.slow
def test_a_norm_kernel_that_python_has_swapped_in_keeps_running(tiny, patched_first):  # noqa: F811
    """As torch does itself, where it finds nvidia-cutlass-dsl."""

    def other_norm(x, shape, weight, eps):
        scale = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
        return (x * scale).to(x.dtype) * weight, scale

    model, stock = tiny.model(), tiny.model()
    original = tiny.run(stock)
    report = samebits.patch(model if patched_first else tiny.model())
    with torch.library._scoped_library("aten", "IMPL") as library:
        if tiny.device.type == "cuda":
            library.impl("_fused_rms_norm", other_norm, "CUDA")
        else:
            library.impl("rms_norm", lambda *given: other_norm(*given)[0], "CPU")
        report = report if patched_first else samebits.patch(model)
        expected, (output, ran) = tiny.run(stock), fusions(lambda: tiny.run(model))
        assert (same(output, expected), same(expected, original), ran) == (True, False, NO_NORMS)
        assert "rms_norm kernel has been replaced" in report.unfused[f"{BLOCK}.norm1"]


def test_a_layer_names_every_function_that_it_keeps_from_running(tiny, kernel):  # noqa: F811
    model = tiny.model()
    # The refiner calls functions too that the layers skip, and would hide them.
    model.token_refiner = torch.nn.Identity()
    skipped, unnamed = skipped_functions(model, tiny.run, kernel("minimax-h3").FAMILY)
    assert (h3._apply_rotary_emb.__code__ in skipped, unnamed) == (True, set())


def test_verify_lists_all_that_a_package_has_not_declared(tiny, kernel, registry):  # noqa: F811
    family = kernel("minimax-h3").FAMILY
    stock = copy.deepcopy(family.stock)
    for kind, gone in (("MiniMaxH3TransformerBlock", ".ff()"), ("MiniMaxH3Attention", ".head_dim")):
        del stock["layers"][f"{H3}:{kind}"][0]["operations"][gone]
    function = registry.op("minimax-h3").spec.function("layers")
    layers = function.through(replace(family, stock=stock))
    subject = Subject(replace(function, cases=function.cases[:1]), layers, tiny.device, quick=True)
    found = examine(
        [subject], describe_environment(registry.op("minimax-h3").spec, tiny.device.type)
    )
    (failure,) = (verdict.detail for verdict in found.claims[:1] if verdict.status == "failed")
    assert "MiniMaxH3TransformerBlock has gained `.ff()`" in failure
    assert "MiniMaxH3Attention has gained `.head_dim`" in failure


def test_a_package_for_another_engine_is_refused_with_the_cure(tiny):  # noqa: F811
    with pytest.raises(samebits.SamebitsError, match=r"an earlier samebits\. CHANGELOG\.md has"):
        samebits.patch(tiny.model(), family=SimpleNamespace(layers=()))


def test_a_removed_operation_is_found_too(tiny, tmp_path, monkeypatch):  # noqa: F811
    source = inspect.getsource(h3._apply_rotary_emb).replace(".contiguous()", "")
    path, scope = tmp_path / "edited.py", dict(vars(h3))
    path.write_text(source)
    exec(compile(source, path, "exec"), scope)
    monkeypatch.setattr(h3, "_apply_rotary_emb", scope["_apply_rotary_emb"])
    assert patch(tiny.model()).left[ATTENTION] == "its stock code has lost `.contiguous()`"


FF = "ff_output = self.ff(norm_hidden_states)"


@pytest.mark.parametrize(
    ("more", "unknown"),
    [
        ("if residual.shape[1] > 4096: ff_output = ff_output.float()", "if _.shape[1] > 4096"),
        ("ff_output = 2 * ff_output if len(temb) > 9 else ff_output", "if len(_) > 9"),
        ("ff_output = ff_output * self.ff_scale", ".ff_scale"),
        ("ff_output = ff_output * getattr(self, 'gain', 1)", "getattr('gain', 1)"),
        ("ff_output = helper(ff_output)", "helper()"),
        ("ff_output = ff_output.clamp(max=1e4)", ".clamp(10000.0)"),
        ("if self.training and temb is None: raise ValueError(self.name)", None),
        ("if self.old: logger.warning('old')", None),
        ("ff_output = ff_output.detach()", ".detach()"),
        ("renamed = ff_output", None),
        ("ff_output = residual", "passes its values along otherwise in forward"),
    ],
)
def test_an_edit_that_a_small_model_would_not_show_is_found_in_the_source(
    tiny,  # noqa: F811
    tmp_path,
    monkeypatch,
    more,
    unknown,
):
    forward = inspect.getsource(h3.MiniMaxH3TransformerBlock.forward)
    source = textwrap.dedent(forward.replace(FF, f"{FF}\n        {more}"))
    path, scope = tmp_path / "edited.py", dict(vars(h3))
    path.write_text(f"{source}\ndef helper(x):\n    return -x if x.is_cuda else x\n")
    exec(compile(path.read_text(), path, "exec"), scope)
    monkeypatch.setattr(h3.MiniMaxH3TransformerBlock, "forward", scope["forward"])
    reason = patch(tiny.model()).left.get(BLOCK)
    assert reason.endswith((f"has gained `{unknown}`", unknown)) if unknown else reason is None


ATTN = "self.attn(norm_hidden_states, rotary_emb, attention_mask)"
REFACTOR = {
    ATTN: "self.attn(hidden_states=norm_hidden_states, rotary_emb=rotary_emb, "
    "attention_mask=attention_mask)",
    FF: "renamed = self.ff(norm_hidden_states)",
    "adaln_indices) * ff_output": "adaln_indices) * renamed",
}
SCRIPT = """
import json, sys, torch, samebits
from samebits.loading import open_registry
from samebits.spec import Draw

function = open_registry(None).op("minimax-h3").spec.function("layers")
arguments = function.cases[0].make(Draw("", torch.device(sys.argv[1]), portable=True))
run = lambda: function.reference(**arguments)[0].view(torch.uint8)
expected = run()
report = samebits.patch(arguments["setting"].model)
samebits.get_kernel("adaln-row-gather")
print(json.dumps([torch.equal(run(), expected), report.left, report.unfused]))
"""


@pytest.mark.parametrize(
    ("edits", "harmless"),
    [
        # The source has all that it had, in the same order. Only the check can tell.
        ({"   key,\n            value,\n": "   value=key,\n            key=value,\n"}, False),
        (REFACTOR, True),
    ],
)
@pytest.mark.slow
def test_an_edit_to_the_installed_diffusers_is_checked(tiny, tmp_path, edit, edits, harmless):  # noqa: F811
    if tiny.device.type != default_backend():
        pytest.skip("patch checks the GPU where there is one")
    samebits.patch(tiny.model())
    installed = Path(diffusers.__file__).parent
    shutil.copytree(installed, tmp_path / "diffusers", copy_function=os.symlink)
    source = tmp_path / Path(h3.__file__).relative_to(installed.parent)
    source.unlink()
    shutil.copy(h3.__file__, source)
    for old, new in edits.items():
        edit(source, old, new)

    command = [sys.executable, "-c", SCRIPT, tiny.device.type]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Checking minimax-h3" in done.stderr
    equal, left, unfused = json.loads(done.stdout)
    assert (equal, ATTENTION in left, BLOCK in left) == (True, not harmless, False)
    assert unfused == {} if harmless else "differs from the installed" in left[ATTENTION]
