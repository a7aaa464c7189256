"""`verify --against`: a verdict on each implementation, whatever the others do."""

import json
import subprocess
import sys

import pytest
import torch

from samebits.cli import tables
from samebits.formats.record import Record
from samebits.verify.rivals import Source, judge
from samebits.verify.stand_in import replaced_function

pytestmark = pytest.mark.slow

THEIRS = """
import ctypes
import torch
from diffusers.models.embeddings import get_timestep_embedding

print("a banner on standard output")

def one_ulp_off(t, dim, **options):
    out = get_timestep_embedding(t.detach(), dim, **options)
    if out.shape == (43, 256):
        out[3, 5] = out[3, 5].nextafter(torch.tensor(9.0))
    return out

def even_widths_only(timesteps, embedding_dim, **options):
    assert embedding_dim % 2 == 0, "odd width"
    return get_timestep_embedding(timesteps, embedding_dim, **options)

def segfaults(timesteps, embedding_dim, **options):
    if timesteps.dtype == torch.int64:
        ctypes.string_at(0)
    return get_timestep_embedding(timesteps, embedding_dim, **options)

def in_place(timesteps, embedding_dim, flip_sin_to_cos=False, downscale_freq_shift=1):
    options = flip_sin_to_cos, downscale_freq_shift
    out = get_timestep_embedding(timesteps.clone(), embedding_dim, *options)
    timesteps.detach().zero_()
    return out

def half(timesteps, embedding_dim, **options):
    return get_timestep_embedding(timesteps, embedding_dim, **options).half()

def raises(*arguments, **options):
    raise RuntimeError("no kernel image")
"""
SOURCES = [
    "absent:embed",
    "theirs:segfaults",
    "theirs:raises",
    "theirs:in_place",
    "theirs:half",
    "theirs.py:one_ulp_off",
    "theirs:even_widths_only",
    "diffusers.models.embeddings:get_timestep_embedding",
]


@pytest.fixture(scope="module")
def record(tmp_path_factory, kernel):
    kernel("timestep-sinusoid")
    folder = tmp_path_factory.mktemp("against")
    (folder / "theirs.py").write_text(THEIRS)
    command = [sys.executable, "-m", "samebits", "verify", "timestep-sinusoid", "--quick", "--json"]
    command += ["--device=cpu", *(f"--against={source}" for source in SOURCES)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Record.model_validate(json.loads(done.stdout)[0])


@pytest.fixture(scope="module")
def rivals(record):
    assert [rival.source for rival in record.against] == SOURCES
    return {rival.source.rpartition(":")[2]: rival for rival in record.against}


def test_the_reference_itself_is_the_same(rivals, record):
    rival = rivals["get_timestep_embedding"]
    assert (rival.status, len(rival.cases)) == ("same", len(record.cases))
    assert all(case.tensors["out"].vs_samebits.equal for case in rival.cases)


def test_a_difference_is_counted_against_the_reference_and_against_ours(rivals):
    rival = rivals["one_ulp_off"]
    assert (rival.status, rival.detail) == ("different", "it does not hold to bitwise: out")
    out = rival.cases[0].tensors["out"]
    for found in (out.vs_reference, out.vs_samebits):
        assert (found.differ, found.numel, found.first_index) == (1, 43 * 256, [3, 5])


def test_an_implementation_without_a_backward_is_judged_on_its_outputs(rivals):
    first = rivals["one_ulp_off"].faults[0]
    assert (first.check, first.status) == ("modes: backward", "failed")


def test_a_case_that_raises_is_named_and_the_others_run(rivals):
    rival = rivals["even_widths_only"]
    assert rival.status == "faulty"
    assert "layout: odd width" in [v.check for v in rival.faults if v.status == "failed"]
    assert "H3" in [case.name for case in rival.cases]


def test_another_dtype_is_different(rivals):
    assert rivals["half"].status == "different"
    assert "is torch.float16 [43, 256]; expected torch.float32" in rivals["half"].detail


def test_working_in_place_is_one_fault_and_a_missing_option_none(rivals):
    rival = rivals["in_place"]
    verdicts = {verdict.check: verdict for verdict in (*rival.claims, *rival.faults)}
    assert [k for k, v in verdicts.items() if v.status == "failed"] == ["purity: inputs unchanged"]
    assert verdicts["case every option"].detail == "it takes no scale"


def judged(registry, op, text):
    package = registry.op(op).package
    source = Source.parse(text, package.spec)
    return judge(package, None, source, "cpu", quick=True)


def test_transformers_own_function_is_the_same_but_lacks_our_table_gradient(registry):
    text = "transformers.models.gpt_neox.modeling_gpt_neox:apply_rotary_pos_emb"
    rival = judged(registry, "rotary", text)
    assert (rival.function, rival.status) == ("apply_rotary_transformers", "same")
    assert "unlike ours it is not" in rival.detail
    assert "bounded: cos.grad" in rival.detail


def test_a_hang_is_stopped(registry, tmp_path, monkeypatch):
    (tmp_path / "hangs.py").write_text("import time; time.sleep(600)")
    monkeypatch.setattr("samebits.verify.rivals.PATIENCE", 1)
    rival = judged(registry, "timestep-sinusoid", f"{tmp_path}/hangs.py:embed")
    assert rival.detail == "the process was stopped after 1 seconds during the import"


def test_a_failed_import_and_a_crash_are_reported_as_that(rivals):
    absent, segfaults, raises = (rivals[name] for name in ("embed", "segfaults", "raises"))
    assert (absent.status, segfaults.status, raises.status) == ("not imported", *["crashed"] * 2)
    assert absent.detail == "ModuleNotFoundError: No module named 'absent'"
    assert "signal 11 (Segmentation fault) in case int64" in segfaults.detail
    assert [case.name for case in segfaults.cases] == ["H3", "every option", "bf16"]
    assert "RuntimeError: no kernel image" in raises.detail


def test_the_report_for_a_reader(record, capsys):
    tables.show_record(record)
    out = capsys.readouterr().out
    assert "theirs.py:one_ulp_off, as timestep_sinusoid" in out
    assert ["H3", "11008", "1", "6e-08", "1", "6e-08"] in [line.split() for line in out.split("\n")]
    assert "not imported: ModuleNotFoundError" in out


def test_against_needs_one_op(cli):
    assert "name it: samebits verify OP" in cli("verify", "--against", "a:b").err


@pytest.mark.parametrize(
    ("text", "foreign", "expected"),
    [
        ("m:apply_rotary", torch.add, "apply_rotary"),
        ("m:rope", lambda q, k, cos, sin: None, "rotate_qk"),
        ("m:rope", lambda q, k, cos, sin, unsqueeze_dim=1: None, "apply_rotary_transformers"),
        ("m:rope", lambda a, b, c, s, o1, o2, flip: None, "apply_rotary"),
        ("rotate_qk=m:apply_rotary", torch.add, "rotate_qk"),
    ],
)
def test_the_function_that_it_stands_for(registry, kernel, text, foreign, expected):
    spec = registry.op("rotary").package.spec
    source = Source.parse(text, spec)
    assert replaced_function(spec, source, foreign, kernel("rotary")).name == expected
