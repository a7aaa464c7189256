"""`samebits new --model`: a package that verifies at once, and the steps of docs/models.md."""

import importlib
import re
import shlex
import sys
from pathlib import Path

import diffusers
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kernels import _rust
from patched import count_ops, same

import samebits
from samebits.packages.registry import Registry
from samebits.scaffold.literals import literal
from samebits.scaffold.search import Search
from samebits.spec import Draw

ROOT = Path(__file__).parents[2]
OWN = """
import functools

import torch
from torch import nn

SHIFT = 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(16), nn.Linear(16, 16)

    def forward(self, x, factor=0.5):
        \"""Its docstring.\"""
        return x + factor * torch.tanh(self.linear(self.norm(x))) + SHIFT


class Inheriting(Block):
    def forward(self, x):
        return super().forward(x) * 2


def doubling(forward):
    return functools.wraps(forward)(lambda self, x: 2 * forward(self, x))


class Decorated(Block):
    @doubling
    def forward(self, x, **others):
        return self.linear(self.norm(x))


class Net(nn.Module):
    def __init__(self, num_layers=40, mode=None):
        super().__init__()
        self.mode = mode
        self.blocks = nn.ModuleList(Block() for _ in range(num_layers))
        self.blocks += [Inheriting(), Decorated()]

    def forward(self, x, password=None):
        if self.mode == "locked" and not (isinstance(password, str) and password == "open"):
            raise ValueError("it needs the password")
        for block in self.blocks:
            x = block(x)
        return x + torch.rand_like(x) if self.mode == "noisy" else x
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    """An empty folder as the working directory, and an author's own model to import."""
    (tmp_path / "own_net.py").write_text(OWN)
    (tmp_path / "own").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path / "own")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("samebits.scaffold.search._PATIENCE", 300)
    yield tmp_path / "own"
    sys.modules.pop("own_net", None)


def test_a_new_package_verifies_is_published_and_patches_with_no_edit(own, hub, cli):
    state = torch.get_rng_state()
    for command in ("new mine --model own_net:Net", "check", "verify --record", "check"):
        result = cli(*command.split())
        assert result.code == 0, result.err
    assert torch.equal(torch.get_rng_state(), state)
    assert cli("publish", "--endpoint", hub.url).code == 0
    model, x = importlib.import_module("own_net").Net(3), torch.randn(2, 16)
    expected = model(x)
    swapped = samebits.patch(model, registry=own).swapped
    assert set(swapped.values()) == {"Block", "Inheriting", "Decorated"}
    assert _rust.Build.open("models/mine")
    assert same(model(x), expected)


def test_the_spec_catches_a_layer_that_is_wrong(own, cli, edit):
    cli("new", "mine", "--model", "own_net:Net")
    edit(own / "models/mine/torch-ext/mine/layers.py", "factor * torch", "1.01 * factor * torch")
    cli("sync")
    result = cli("verify", "--quick")
    assert (result.code, "bitwise" in result.out) == (1, True)


@pytest.mark.slow
def test_the_walk_through_fuses_a_step(own, cli, edit):
    page = (ROOT / "docs/models.md").read_text()
    name, *options = re.search(r"^samebits new (.*)$", page, re.MULTILINE)[1].split()
    assert cli("new", name, *options).code == 0
    folder = own / "models" / name
    for hunk in re.search(r"```diff\n(.*?)```", page, re.DOTALL)[1].split("\n\n"):
        old, new = ("\n".join(re.findall(rf"^\{s}(.*)", hunk, re.MULTILINE)) for s in "-+")
        edit(next(folder.glob("torch-ext/*/layers.py")), old, new)
    line = re.search(r"add (\{.*\})", " ".join(cli("sync").err.split()))[1]
    assert line in page
    edit(folder / "build.toml", "depends = []", f"depends = [{line}]")
    assert [cli(*each.split()).code for each in ("sync", "verify --record", "check")] == [0] * 3

    layers = Registry(own).op(name).spec.function("layers")
    arguments = layers.cases[0].make(Draw("", torch.device("cpu"), portable=True))
    expected, model = layers.reference(**arguments), arguments["setting"].model.model
    assert isinstance(model, getattr(diffusers, options[1].partition(":")[2]))
    samebits.patch(model, registry=own)
    output, ran = count_ops(lambda: layers.reference(**arguments), ["norm_modulate"])
    assert (same(output, expected), ran) == (True, {"norm_modulate": 2})


@pytest.mark.slow
@pytest.mark.parametrize("model", ["diffusers:AutoencoderKL", "transformers:CLIPTextModel"])
def test_a_decoder_and_a_text_encoder_verify_at_once(own, cli, model):
    assert [cli("new", "mine", "--model", model).code, cli("verify", "--quick").code] == [0, 0]
    assert not Registry(own).op("mine").entry.model.is_denoiser


@pytest.mark.parametrize(
    ("model", "name", "expression"),
    [
        ("diffusers:CogView4Transformer2DModel", "crop_coords", "torch.full((2, 2), 8)"),
        ("diffusers:LongCatImageTransformer2DModel", "hidden_states", "normal(2, 64, 64)"),
        ("diffusers:CogVideoXTransformer3DModel", "hidden_states", "normal(2, 1, 16, 8, 8)"),
        ("diffusers.models.attention:JointTransformerBlock", "temb", "normal(2, 128)"),
        ("transformers:T5EncoderModel", "input_ids", "torch.arange(2 * 7).view(2, 7) + 3"),
    ],
)
def test_the_search_finds_a_call(model, name, expression):
    found = Search(model, "forward", {}, {}).run()
    assert (found.error, found.expressions[name]) == (None, expression)


def test_a_failed_search_writes_nothing_and_gives_the_command_to_correct(own, cli):
    result = cli("new", "mine", "--model", "own_net:Net", "--config", "mode=locked")
    assert (result.code, list(own.iterdir())) == (1, [])
    assert re.search(r"ValueError: it needs the password\n  at .*own_net.py:\d+", result.err)
    command = re.search(r"samebits (new .*)\nCorrect", result.err, re.DOTALL)[1].replace("\\\n", "")
    command = re.sub(r"--input 'x=.*?'", "", command)
    assert cli(*shlex.split(command), "--input", "password='open'").code == 0
    assert cli("verify", "--quick").code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model own_net.Net", "expected MODULE:CLASS"),
        ("--model own_nut:Net", "No module named 'own_nut'"),
        ("--model own_net:Nut", "has no attribute 'Nut'"),
        ("--model own_net:SHIFT", "is not a class of torch.nn.Module's"),
        ("--model own_net:Net --python", "choose one of"),
        ("--model own_net:Net --input x", "expected NAME=VALUE"),
        ("--model own_net:Net --input x=normal(", "SyntaxError"),
        ("--model own_net:Net --config depth=1", "unexpected keyword argument 'depth'"),
        ("--model own_net:Net --config mode=noisy", "the stock model fails the check"),
        ("--model torch.nn:Tanh", "can have a layer"),
        ("--config mode=noisy", "add --model"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(own, cli, arguments, message):
    result = cli("new", "mine", *arguments.split())
    assert (result.code, list(own.iterdir())) == (1, [])
    assert message in " ".join(result.err.split())


PLAIN = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text("a\"'\\\n\U00010000")
)


@given(st.dictionaries(PLAIN, PLAIN | st.lists(PLAIN) | st.dictionaries(PLAIN, PLAIN, max_size=2)))
def test_a_setting_is_written_so_that_it_reads_the_same(value):
    assert eval(literal(value), {}) == value
