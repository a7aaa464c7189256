"""The sweep in benchmarks/, on tiny models, and at the real size on the meta device."""

import importlib
import json
import math
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from patched import count_ops, patch

import samebits
from samebits.spec import Draw

FAMILIES = ["flux", "hunyuan-video15", "ltx2", "minimax-h3", "qwen-image", "wan", "z-image"]
FAMILIES += ["qwen-image21", "stable-diffusion"]
BRIEFLY = ("--tiny", "--turns", "1", "--turn-ms", "0")


@pytest.fixture
def benchmarks(registry, monkeypatch):
    monkeypatch.syspath_prepend(registry.root)
    monkeypatch.setattr(samebits, "patch", patch)  # Other tests run the checks of a first load.
    with torch.random.fork_rng([]):
        importlib.import_module("benchmarks.sweep")
        yield importlib.import_module("benchmarks")


@pytest.fixture
def sweep(benchmarks, tmp_path, capsys):
    """Runs the command. It returns the status, the printed lines, and the results by row."""

    def run(*arguments):
        path = tmp_path / "sweep.jsonl"
        code = benchmarks.sweep.main([*BRIEFLY, "--out", str(path), *arguments])
        rows = {each.row: each for each in benchmarks.results.read(path)}
        return SimpleNamespace(code=code, lines=capsys.readouterr().out.splitlines(), rows=rows)

    return run


@pytest.fixture
def uncompiled(sweep):
    return partial(sweep, "--without", "compiled", "--without", "replayed")


def test_every_denoiser_of_the_registry_has_its_rows(sweep, registry):
    models = [op for op in registry.select(None) if op.entry.model]
    denoisers = [op.name for op in models if op.entry.model.is_denoiser]
    forwards = sweep("--list", "--skip", "request").lines
    assert [row.split("/")[0] for row in forwards] == [n for n in denoisers for _ in range(16)]
    assert sweep("--list", "flux/lora/small/single", "z-image/new-sizes").lines == [
        "flux/small/single/lora/inference",
        "flux/small/single/lora/training",
        "z-image/new-sizes/request",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["flux/tall"], "no row has all the words of 'flux/tall'"),
        (["--turns", "0"], "--turns is 0"),
        (["--table"], "sweep.jsonl does not exist"),
    ],
)
def test_bad_arguments_are_refused(sweep, capsys, arguments, message):
    with pytest.raises(SystemExit):
        sweep(*arguments)
    assert message in capsys.readouterr().err


def test_rows_of_each_kind_run_on_one_model(uncompiled, benchmarks, monkeypatch):
    built, build = [], benchmarks.models.build
    monkeypatch.setattr(
        benchmarks.models, "build", lambda *a, **k: built.append(0) or build(*a, **k)
    )
    done = uncompiled("flux2/small/padded", "flux2/small/request", "flux2/new-sizes")
    assert (done.code, len(done.rows), len(built)) == (0, 4 + 2, 1)
    assert {each.of("patched").differing_bytes for each in done.rows.values()} == {0}
    assert done.rows["flux2/small/request"].of("patched").output_bytes == 32 * 32 * 3


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_keeps_its_bytes_in_its_hardest_row(uncompiled, family):
    done = uncompiled(f"{family}/small/padded/lora/training")
    (row,) = done.rows.values()
    assert (done.code, row.skipped, row.of("patched").differing_bytes) == (0, None, 0)


@pytest.mark.slow
def test_the_compiled_peer_is_compiled_and_stock_is_not(sweep, monkeypatch):
    def off_by_one(graph, inputs):
        return lambda *args: [x + 1 if x.is_floating_point() else x for x in graph(*args)]

    compile = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, backend, **k: compile(f, backend=off_by_one, **k)
    )
    done = sweep("z-image/small/request", "wan/small/single/plain/inference")
    for row in done.rows.values():
        differ = [row.of(each).differing_bytes > 0 for each in ("stock", "patched", "compiled")]
        assert differ == [False, False, True]
    assert (done.code, len(done.rows)) == (0, 2)


@pytest.mark.gpu
def test_a_forward_is_replayed_unless_it_waits_for_the_gpu(sweep):
    rows = [f"{family}/small/single/plain/inference" for family in ("flux", "hunyuan-video15")]
    done = sweep(*rows, "--without", "compiled")
    replayed, waiting = (done.rows[row].of("replayed") for row in rows)
    assert (done.code, replayed.differing_bytes, waiting.ms) == (0, 0, None)
    assert "synchronizing" in waiting.missing


@pytest.mark.slow
@pytest.mark.parametrize("has_lora", [False, True])
def test_a_step_is_checkpointed_and_only_the_patched_one_is_fused(
    uncompiled, benchmarks, monkeypatch, has_lora
):
    def race(makers, settings):
        for name in ("stock", "patched"):
            fused[name] = count_ops(makers[name](), ["norm_rotary"])[1]
        return {}

    def grad(losses, weights, **options):
        trained.append({min(weight.shape) for weight in weights})
        return stock_grad(losses, weights, **options)

    fused, trained, stock_grad = {}, [], torch.autograd.grad
    monkeypatch.setattr(benchmarks.forwards, "race", race)
    monkeypatch.setattr(torch.autograd, "grad", grad)
    uncompiled(f"qwen-image/large/single/training/{'lora' if has_lora else 'plain'}")
    assert fused == {"stock": {}, "patched": {"norm_rotary": 2 * 4}}
    assert (trained[0] == {16}) == has_lora


def test_a_patch_that_changes_bytes_comes_first_and_fails_the_sweep(uncompiled, monkeypatch):
    def wrong(model):
        model.proj_out.register_forward_hook(lambda _, inputs, out: -out)

    uncompiled("wan/small/single/plain/inference")
    monkeypatch.setattr(samebits, "patch", wrong)
    done = uncompiled("wan/single/plain/inference", "--resume")
    figures = done.rows["wan/large/single/plain/inference"].of("patched")
    assert (done.code, figures.differing_bytes) == (1, figures.output_bytes // 2)
    assert [line.split("/")[1] for line in done.lines[4:]] == ["large", "small"]
    assert not done.rows["wan/small/single/plain/inference"].is_wrong


def test_trouble_is_said_and_loses_no_other_row(uncompiled, sweep, benchmarks, monkeypatch):
    def run(row, denoiser, settings):
        if error := next(errors):
            raise error
        return {"stock": figures(ms=2), "compiled": figures(missing="it broke")}

    figures = benchmarks.results.Figures
    out_of_memory = torch.OutOfMemoryError("CUDA out of memory")
    errors = iter([out_of_memory, TypeError("odd"), None, KeyboardInterrupt()])
    monkeypatch.setattr(benchmarks.forwards.Forward, "run", run)
    with pytest.raises(KeyboardInterrupt):
        uncompiled("wan/plain/inference")
    done = sweep("--table")
    assert (done.code, len(done.rows)) == (1, 3)
    assert set(done.lines[-3:]) == {
        "- wan/small/single/plain/inference was skipped: this device has too little free memory",
        "- wan/small/padded/plain/inference failed: TypeError: odd",
        "- wan/large/single/plain/inference could not be compiled: it broke",
    }


def test_the_docs_have_the_recorded_figures(benchmarks, registry, tmp_path):
    """If this fails, paste the output of `headlines` and of `sweep --table` into the pages."""
    headlines = importlib.import_module("benchmarks.headlines")
    requests = headlines.requests(headlines.RECORDED)
    assert requests
    assert headlines.table(requests) in (registry.root / "README.md").read_text()
    every_row = benchmarks.results.table(benchmarks.results.read(headlines.RECORDED))
    assert every_row in (registry.root / "docs/sweep.md").read_text()
    headlines.draw(requests, tmp_path / "chart.svg")
    assert all(title in (tmp_path / "chart.svg").read_text() for title in requests)


def test_the_worst_row_is_first(benchmarks):
    def result(row, **times):
        figures = {name: {"ms": ms, "peak_bytes": 2 * 10**9} for name, ms in times.items()}
        return benchmarks.results.Result(row=row, setup="A card", time="", figures=figures)

    rows = [
        result("alone", stock=1, patched=9),
        result("ahead", stock=30, compiled=20, patched=10),
        result("behind", stock=1200, compiled=40, patched=50, replayed=25),
    ]
    lines = benchmarks.results.table(rows).splitlines()[4:]
    assert [line.split()[1] for line in lines] == ["behind", "ahead", "alone"]
    assert lines[0].endswith(
        "| 1,200.0 | 40.0 | 50.0 | 25.0 | 1.25 | 2.00 | -; -; - | 2.0; 2.0; 2.0 |"
    )


def test_calls_are_back_to_back_in_turns_and_a_peer_may_fail(benchmarks, monkeypatch):
    def wall_ms(call, device, loop=1):
        call()
        turns.append((called[-1], loop))
        return 100.0 * called[-1]

    def taking(tenths):
        return lambda: lambda: called.append(tenths) or torch.tensor(tenths)

    turns, called = [], []
    monkeypatch.setattr(benchmarks.race, "wall_ms", wall_ms)
    makers = {"stock": taking(4), "patched": taking(2), "replayed": taking(1)}
    settings = benchmarks.race.Settings(torch.device("cpu"), True, "", (), 2, 500)
    figures = benchmarks.race.race(makers | {"compiled": lambda: 1 / 0}, settings)
    assert turns[-9:-3] == [(4, 2), (4, 2), (1, 5), (2, 3), (2, 3), (1, 5)]
    assert (figures["patched"].ms, figures["patched"].differing_bytes) == (200, 1)
    assert figures["compiled"].missing == "ZeroDivisionError: division by zero"
    called.clear()
    figures = benchmarks.race.race({"stock": taking(40), "patched": taking(20)}, settings)
    assert called == [40, 20, 40, 20]
    assert (figures["patched"].ms, figures["patched"].differing_bytes) == (2000, 1)


def test_outputs_that_are_not_finite_prove_nothing(benchmarks):
    outputs = {"": torch.tensor([1.0, torch.nan])}
    with pytest.raises(ValueError, match="not finite"):
        benchmarks.race.compared(1.0, None, outputs, outputs)


def test_no_two_requests_have_one_size_and_each_contender_has_as_much_work(benchmarks):
    hands = benchmarks.pipelines.new_sizes(64, 3, 20)
    rows = [[height * width for height, width in hand] for hand in hands]
    padded = {math.ceil(count / 32) for hand in (*rows, [32**2, 64**2, 66**2]) for count in hand}
    assert len(padded) == 3 * 20 + 3
    assert max(map(sum, rows)) < 1.02 * min(map(sum, rows))


@pytest.mark.parametrize(
    ("family", "latents", "prompts"),
    [
        ("qwen-image", lambda x: x["hidden_states"], lambda x: x["encoder_hidden_states_mask"]),
        ("ltx2", lambda x: x["hidden_states"], lambda x: x["encoder_attention_mask"]),
        ("z-image", lambda x: x["x"], lambda x: [rows[:, 0] != 0 for rows in x["cap_feats"]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_padded_batch_has_two_unlike_samples(benchmarks, registry, family, latents, prompts):
    denoiser = benchmarks.models.build(registry.op(family), torch.device("cpu"), tiny=True)
    row = partial(benchmarks.forwards.Forward, False, False, True)
    single, padded = (row(is_padded).inputs_for(denoiser) for is_padded in (False, True))
    assert (len(latents(single)), len(latents(padded))) == (1, 2)
    assert not torch.equal(*latents(padded))
    first, second = (int(seen.sum()) for seen in prompts(padded))
    assert first > second > 0


def test_every_family_takes_the_small_padded_inputs(benchmarks, registry):
    row = benchmarks.forwards.Forward(False, False, is_large=False, is_padded=True)
    for name, op in benchmarks.models.families(registry).items():
        if name != "z-image-controlnet":  # Its case is two models in one, which the sweep skips.
            denoiser = benchmarks.models.build(op, torch.device("cpu"), tiny=True)
            latents = benchmarks.inputs._latents_name(denoiser.inputs)
            small, whole = row.inputs_for(denoiser)[latents], denoiser.inputs[latents]
            assert len(small) == 2
            assert small[0].numel() < whole[0].numel(), name


def test_a_unet_is_compiled_block_by_block_and_not_a_resolution_at_once(benchmarks, registry):
    unet = benchmarks.models.build(registry.op("stable-diffusion"), torch.device("cpu"), tiny=True)
    peer = benchmarks.models.compiled(unet.model, "eager", dynamic=False)
    compiled = {type(each).__name__ for each in peer.modules() if each._compiled_call_impl}
    assert compiled == {"ResnetBlock2D", "BasicTransformerBlock"}


def test_a_deepened_model_has_weights_of_its_own_unless_they_are_shared(benchmarks, registry):
    shallow = benchmarks.models.build(registry.op("wan"), torch.device("cpu"), tiny=True)
    deep = benchmarks.models.deepened(shallow.model, {"num_layers": 5})
    weights = list(deep.parameters())
    assert (len(deep.blocks), len({each.data_ptr() for each in weights})) == (5, len(weights))
    shared = benchmarks.models.deepened(shallow.model, {"num_layers": 5}, shared=True)
    addresses = [{each.data_ptr() for each in m.parameters()} for m in (shared, shallow.model)]
    assert addresses[0] == addresses[1]
    assert torch.equal(shared(**shallow.inputs).sample, deep(**shallow.inputs).sample)
    deep.blocks = deep.blocks[:2]
    outputs = (model(**shallow.inputs).sample for model in (deep, shallow.model))
    assert torch.equal(*outputs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "gigabytes", "small"),
    [
        ("flux", 23.8, (1, 32 * 32, 64)),
        ("flux2", 7.8, (1, 32 * 32, 128)),
        ("hunyuan-video15", 16.7, (1, 65, 31, 14, 26)),
        ("ltx2", 37.8, (1, 16 * 8 * 12, 128)),
        ("qwen-image", 40.9, (1, 32 * 32, 64)),
        ("qwen-image21", 14.2, (1, 32 * 32, 64)),
        ("wan", 2.8, (1, 16, 21, 30, 52)),
        ("wan-vace", 4.3, (1, 16, 21, 30, 52)),
        ("z-image", 12.3, (16, 1, 64, 64)),
        ("minimax-h3", 66.3, (1, 7345, 96)),
    ],
)
def test_a_real_model_has_the_size_of_its_checkpoint(
    benchmarks, registry, monkeypatch, family, gigabytes, small
):
    def empty(draw, *shape, dtype=torch.float32, scale=1):
        return torch.empty(shape, dtype=dtype, device="meta")

    monkeypatch.setattr(Draw, "__init__", lambda draw, _, on, **__: setattr(draw, "device", on))
    monkeypatch.setattr(Draw, "normal", empty)
    monkeypatch.setattr(Draw, "_integers", lambda _, high, shape: empty(_, *shape, dtype=int))
    denoiser = benchmarks.models.build(registry.op(family), torch.device("meta"), tiny=False)
    assert round(sum(each.nbytes for each in denoiser.model.parameters()) / 1e9, 1) == gigabytes
    inputs = benchmarks.inputs.smaller(denoiser.inputs)
    assert (inputs["x"][0] if "x" in inputs else inputs["hidden_states"]).shape == small


@pytest.mark.parametrize("options", [["--offloaded"], ["--train"]])
def test_budgets_are_timed_with_stocks_bytes(benchmarks, capsys, options):
    main = importlib.import_module("benchmarks.budgets").main
    assert main(["qwen-image", "2.4MB", "--tiny", "--steps", "3", *options]) == 0
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[0][2:] for row in rows[:3]] == ["Stock", "Patched", "Placed in 2.4MB"]
    assert len(rows) == 3 + (options == ["--offloaded"])
    assert {row[2] for row in rows} == {"0"}


def test_results_of_format_1_open_whole(benchmarks, registry):
    path = registry.root / "tests/data/format-1/sweep.jsonl"
    (result,) = benchmarks.results.read(path)
    assert result.model_dump(exclude_none=True) == json.loads(path.read_text())


@pytest.mark.slow
def test_the_benchmark_of_other_models_prints_each_row_with_no_byte_changed(benchmarks, capsys):
    others = importlib.import_module("benchmarks.others")
    assert others.main(["--tiny"]) == 0
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [(row[0][2:], row[-1].split()[0]) for row in rows] == [(n, "0") for n in others.ROWS]
