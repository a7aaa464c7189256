"""Traces on disk, and `samebits diff`."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from traced import flip_output, inputs, model, step

import samebits
from samebits import SamebitsError
from samebits.formats import trace as trace_format

STORED = Path(__file__).parents[1] / "data/format-1/run.trace"


@pytest.fixture
def files(tmp_path):
    flip_output((faulty := model()).blocks[1].k, place=-1)
    for name, each in {"clean": model(), "again": model(), "faulty": faulty}.items():
        step(each).save(tmp_path / name)
    return tmp_path


def test_the_command_exits_with_1_on_a_difference(files, cli):
    same = cli("diff", files / "clean", files / "again")
    assert (same.code, same.out.startswith("No difference in 21 outputs and")) == (0, True)
    other = cli("diff", files / "clean", files / "faulty")
    assert other.code == 1
    assert 'the forward of "blocks.1.k", at its call 0' in other.out
    assert (
        cli("diff", files / "clean", files / "faulty", "--samples", 0, 0, "--calls", 0, 0).code == 0
    )


def test_an_error_is_not_taken_for_a_difference(files, cli):
    missing = cli("diff", files / "clean", files / "none")
    assert (missing.code, "No such file" in missing.err) == (2, True)


def test_a_backward_in_one_run_exits_with_2_unless_it_is_left_out(files, cli):
    with samebits.trace(rollout := model()) as run:
        rollout(inputs())
    run.save(files / "rollout")
    partly = cli("diff", files / "rollout", files / "clean")
    assert (partly.code, "clean has a backward" in partly.out) == (2, True)
    assert cli("diff", files / "rollout", files / "clean", "--forward-only").code == 0
    assert cli("diff", files / "rollout", files / "faulty").code == 1


def test_a_call_with_no_twin_exits_with_2(files, cli):
    with samebits.trace(twice := model()) as run:
        for _ in range(2):
            twice(inputs()).square().sum().backward()
    run.save(files / "twice")
    partly = cli("diff", files / "twice", files / "clean")
    assert (partly.code, "had none to be compared with" in partly.out) == (2, True)


@pytest.mark.parametrize("error", [MemoryError, RecursionError, KeyboardInterrupt])
def test_running_out_of_memory_is_not_taken_for_a_difference(files, cli, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(trace_format.documents, "validate", fail)
    failed = cli("diff", files / "clean", files / "again")
    assert (failed.code, error.__name__ in failed.err) == (2, True)


def test_the_command_needs_no_torch(files):
    script = "import sys; sys.modules['torch'] = None; from samebits.cli import main; main()"
    command = [sys.executable, "-c", script, "diff", files / "clean", files / "faulty"]
    assert "blocks.1.k" in subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.parametrize("path", [STORED, STORED.parents[1] / "format-2/run.trace"])
def test_a_stored_trace_opens_whole_and_compares(path):
    stored = json.loads(gzip.decompress(path.read_bytes()))
    assert json.loads(trace_format.read_trace(path).model_dump_json()) == stored
    assert samebits.diff(path, path) is None


def test_a_setting_that_a_stored_trace_lacks_is_no_difference():
    with samebits.trace(other := model()) as run:
        other(inputs(seed=1))
    recorded = trace_format.read_trace(STORED)
    known = {*recorded.settings[0], *recorded.environment, *run.trace.environment}
    assert samebits.diff(STORED, run).settings.keys() <= known


@given(place=st.integers(10, 10**6), bit=st.integers(0, 7), cut=st.booleans())
def test_damage_is_never_taken_for_a_difference(tmp_path_factory, place, bit, cut):
    content = bytearray(STORED.read_bytes())
    place = 10 + place % (len(content) - 19)  # Not the header's date, or the stream's padding.
    content[place] ^= 1 << bit
    path = tmp_path_factory.getbasetemp() / "damaged.trace"
    path.write_bytes(content[:place] if cut else content)
    with pytest.raises(SamebitsError, match="it is damaged"):
        samebits.diff(STORED, path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "upgrade samebits"),
        ({"values": []}, "of values, which is missing"),
        ({"calls": [["", 0, 0, 0, {}, {}]], "gradients": []}, "before its parent"),
        ({"settings": [1]}, "settings.0"),
        ({"padding": " " * 2**25}, "limit of 32 MiB"),
    ],
)
def test_other_content_is_refused(tmp_path, change, message):
    content = json.loads(gzip.decompress(STORED.read_bytes())) | change
    (path := tmp_path / "other").write_bytes(gzip.compress(json.dumps(content).encode(), 1))
    with pytest.raises(SamebitsError, match=message):
        samebits.diff(STORED, path)


def test_a_run_too_large_to_save_loses_nothing(files, monkeypatch):
    run, before = step(model()), (files / "faulty").read_bytes()
    monkeypatch.setattr(trace_format, "SIZE_LIMIT", 100)
    with pytest.raises(SamebitsError, match="trace fewer steps"):
        run.save(files / "faulty")
    assert (files / "faulty").read_bytes() == before
    assert samebits.diff(run, run) is None


def test_an_empty_run_is_not_saved(tmp_path):
    with samebits.trace(model()) as run:
        pass
    with pytest.raises(SamebitsError, match="no module was called"):
        run.save(tmp_path / "empty")
