"""`verify`, `bench` and `demo` as a user runs them."""

import json
import re
import shutil
import tomllib

import pytest
import torch

from samebits.bench import plot
from samebits.bench.agreement import agreement
from samebits.bench.plot import draw
from samebits.bench.recorded import newest_run
from samebits.bench.run import Bench
from samebits.bench.table import model_table
from samebits.cli import demo, main
from samebits.errors import VerificationError
from samebits.formats.results import Times, read_results
from samebits.packages.package import Package
from samebits.packages.registry import Registry


def files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def small_bench(checkout):
    with (checkout.op / "evidence/bench.py").open("a") as bench:
        bench.write(
            "small = [workload(way, 64, headline=True) for way in ('forward', 'backward')]\n"
        )
        bench.write("BENCHMARK = Benchmark(small, small)\n")
    shutil.rmtree(checkout.op / "evidence/benchmarks", ignore_errors=True)
    return checkout


def test_verify_from_a_folder_prints_records(checkout, cli, edit, tmp_path):
    assert "has no builds" in cli("verify", "--from", tmp_path).err
    cli("build", "--out", tmp_path)
    result = cli("verify", "--from", tmp_path, "--device", "cpu", "--quick", "--json")
    (record,) = json.loads(result.out)
    assert (result.code, record["op"], record["quick"]) == (0, "adaln-row-gather", True)
    published = next(case for case in record["cases"] if case["name"] == "1")["tensors"]
    assert published["shift_msa"]["vs_reference"]["numel"] == 5376
    assert published["table.grad"]["vs_reference"]["numel"] == 290304

    edit(checkout.op / "csrc/gather.h", "#pragma once", "#pragma once\n")
    assert "built from other sources" in cli("verify", "--from", tmp_path, "--quick").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify", "--quick", "--record"], "drop --quick or --record"),
        (["verify", "--against", "mine.py"], "expected [OURS=]MODULE:FUNCTION"),
        (["verify", "--against", "gather=mine.py:f"], "has no function 'gather'"),
        (["build", "adaln"], "has no op 'adaln'"),
        (["build", "--backend", "cpu", "--arch", "9.0"], "--arch applies to CUDA builds"),
        (["build", "--backend", "cpu", "--out", "registry.yaml"], "Not a directory"),
        (["bench", "--plot", "chart.txt"], "end its name with one of .svg"),
    ],
)
def test_a_mistake_is_one_line_and_exit_1(checkout, cli, gather, arguments, message):
    result = cli(*arguments)
    assert result.code == 1
    assert message in result.err.splitlines()[-1]


def test_cuda_without_a_gpu_is_refused(checkout, cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "sees no CUDA GPU; use --device cpu" in cli("verify", "--device", "cuda").err


def test_bench_records_the_op_and_its_peers_and_draws_them(small_bench, cli, tmp_path):
    assert "has no current timings" in cli("bench", "--plot", tmp_path / "chart.svg").err
    assert cli("bench", "--record").code == 0
    results = read_results(next((small_bench.op / "evidence/benchmarks").iterdir()))
    assert [result.impl for result in results] == ["samebits", "eager", "torch.compile"] * 2
    assert (results[0].corr.differ, results[0].corr.numel) == (0, 64 * 6 * 5376)
    for result in results:
        floor_ms = result.wl.bytes_moved / result.ceiling.gb_per_s / 1e6
        assert result.ceiling.share == pytest.approx(floor_ms / result.ms, rel=0.02, abs=1e-4)

    for name in ("a.svg", "b.svg"):
        assert cli("bench", "--plot", tmp_path / name).code == 0
    assert f"{results[1].ms / results[0].ms:.1f}x eager" in (tmp_path / "a.svg").read_text()
    assert (tmp_path / "a.svg").read_bytes() == (tmp_path / "b.svg").read_bytes()


def test_the_chart_has_yardsticks_where_nothing_is_compiled(registry, tmp_path):
    results = newest_run(registry.op("temporal-attention"), even_if_stale=True)
    ours, eager, near, _, far = results[:5]
    near, far = (
        result.model_copy(update={"device_ms": Times.of([factor * ours.ms] * 3, 0)})
        for result, factor in ((near, 3), (far, 5))
    )
    draw([ours, eager, near, far], tmp_path / "chart.svg")
    picture = (tmp_path / "chart.svg").read_text()
    assert (near.impl in picture, far.impl in picture) == (True, False)


def test_a_line_has_the_fields_of_the_published_rotary_benchmark(small_bench, cli):
    with (small_bench.op / "evidence/bench.py").open("a") as bench:
        bench.write("from dataclasses import replace\n")
        bench.write("sticks = {'copy': lambda table, **_: table.clone(), 'broken': lambda: 1}\n")
        bench.write("one = [replace(small[0], yardsticks=sticks)]\n")
        bench.write("BENCHMARK = Benchmark(one, one)\n")
    ours, _, _, copy, broken = map(json.loads, cli("bench", "--json").out.splitlines())
    published = {
        None: "ts run impl tags wl env lat_ms compile_ms peak_bytes ok absmax corr err",
        "tags": "family backend",
        "wl": "name dtype device seed positions",
        "env": "torch cuda gpu sm py plat",
        "lat_ms": "p10 p50 p90 mean iqr raw_times has_warnings reps warmup",
        "corr": "ok rtol atol ref absmax_shift_msa mae_shift_msa mse_shift_msa",
    }
    for key, fields in published.items():
        assert set(fields.split()) <= set(ours[key] if key else ours)
    assert (ours["ok"], ours["corr"]["ok"], ours["err"]) == (True, True, None)
    assert (copy["ok"], copy["corr"], copy["lat_ms"]["p50"] > 0) == (True, None, True)
    assert (broken["ok"], broken["lat_ms"], broken["err"][:9]) == (False, None, "TypeError")


def test_agreement_with_eager():
    expected = {"q_out": torch.zeros(4), "k_out": torch.ones(4)}
    actual = expected | {"q_out": torch.tensor([0.0, 0.5, -0.25, 0.0])}
    found, largest = agreement(actual, expected, tolerance=0.25)
    assert (found.ok, found.differ, found.numel, largest) == (False, 2, 8, 0.5)
    assert (found.mae_q, found.mse_q, found.absmax_k) == (0.1875, 0.078125, 0)
    assert agreement(actual, expected, tolerance=0.5)[0].ok


def test_a_wrong_result_is_not_timed(small_bench, gather, gather_variant, monkeypatch):
    right = gather.adaln_row_gather
    monkeypatch.setattr(gather, "adaln_row_gather", lambda **given: right(**given)[::-1])
    bench = Bench(Package(small_bench.op), gather_variant, gather, "cpu", brief=True)
    with pytest.raises(VerificationError, match="not timed: shift_msa is not bitwise"):
        bench.run()


def test_percentiles():
    times = Times.of([float(n) for n in range(101)], warmup=0)
    assert (times.p10, times.p50, times.p90, times.iqr) == (10, 50, 90, 50)


def test_the_chart_leaves_out_a_package_that_was_never_timed(registry, unchecked, monkeypatch):
    monkeypatch.setattr("samebits.bench.recorded.is_current", lambda *_: True)
    never = Registry(unchecked.root).op("adaln-row-gather")
    shutil.rmtree(never.package.benchmarks_dir)
    assert {each.tags.op for each in plot.recorded([never, registry.op("swiglu")])} == {"swiglu"}


@pytest.mark.parametrize("extra", [True, False])
def test_the_demo_runs_the_main_job_and_changes_nothing(small_bench, capfd, monkeypatch, extra):
    if not extra:
        monkeypatch.setattr("samebits.hub._COMMITS_TO_KERNELS", (99, 0))
    before = files(small_bench.root)
    with pytest.raises(SystemExit, match="0"):
        main(["demo"] if extra else ["demo", "--verbose"])
    out, err = capfd.readouterr()
    assert ("hub at http://127.0.0.1:" if extra else "Skipped: huggingface") in out
    assert re.fullmatch(
        r"stock [\d.]+ ms, samebits [\d.]+ ms; [\d,]+ of [\d,]+ bytes differ", out.splitlines()[-1]
    )
    assert ("cases: verified" in out, (out + err).count("\n") > 24) == (not extra, not extra)
    assert files(small_bench.root) == before


def test_the_demo_shows_the_model_that_most_devices_have_proved(registry):
    every = registry.select(None)
    brief, verbose = (demo._shown(every, verbose) for verbose in (False, True))
    most = max(len(op.verified_records()) for op in every if op.entry.model)
    assert [len(op.verified_records()) for op in brief if op.entry.model] == [most]
    assert (set(verbose), verbose[-1]) == (set(every), brief[-1])


def test_the_version_is_the_projects(cli, registry):
    project = tomllib.loads((registry.root / "pyproject.toml").read_text())["project"]
    assert cli("--version").out == f"samebits {project['version']}\n"


def test_the_table_marks_timings_of_other_code(registry, monkeypatch):
    op = registry.op("wan")
    timed = newest_run(op, even_if_stale=True)[0].tags.code_hash
    for code_hash, marks in ((timed, 0), ("0" * 64, 1)):
        monkeypatch.setattr(type(op), "code_hash", code_hash)
        table = model_table([op], headlines=True)
        assert (table.count("| Wan: "), table.count("(stale)")) == (1, marks)


def test_the_table_of_headlines_leaves_out_a_model_that_was_never_timed(cli, registry, monkeypatch):
    monkeypatch.chdir(registry.root)
    tables = [cli("bench", "--table", rows).out for rows in ("all", "headlines")]
    assert [("| Wan: " in each, "not timed" in each) for each in tables] == [
        (True, True),
        (True, False),
    ]
