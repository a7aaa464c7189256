"""`samebits.measure`. Its clock is a made-up one here."""

import copy
import gc
import itertools
import random
import threading
import time
import weakref
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from diffusers import TaylorSeerCacheConfig
from diffusers.models.modeling_outputs import Transformer2DModelOutput
from test_patch import EVERY_FUSION, FEATURES, fusions, patch, same, tiny  # noqa: F401
from torch import nn

from samebits import SamebitsError, measure
from samebits.measuring import replay, turns


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Each forward takes the next of `clock.times`. The layers' own checks are tested elsewhere."""
    clock = SimpleNamespace(times=itertools.repeat(20_000.0))
    monkeypatch.setattr(replay, "wall_ms", lambda call, _: call() or next(clock.times))
    monkeypatch.setattr(turns, "patch", patch)
    return clock


@pytest.fixture
def h3(tiny):  # noqa: F811
    def keep(**inputs):
        tiny.inputs = {name: value for name, value in inputs.items() if name != "return_dict"}
        return [torch.zeros(1)]

    tiny.run(keep)
    tiny.fusions = lambda model: fusions(lambda: tiny.run(model))[1]
    return tiny


class Scripted(nn.Module):
    """It can be patched, and returns what `script` does. `seen` has whether each run was."""

    def __init__(self, part, script):
        super().__init__()
        self.part, self.script, self.seen = part, script, []

    @property
    def is_patched(self):
        return "forward" in vars(self.part)

    def forward(self, *args, **inputs):
        self.seen.append(self.is_patched)
        return self.script(self, *args, **inputs)


@pytest.fixture
def scripted(h3):
    return partial(Scripted, h3.model().norm_out)


def test_a_stock_model_is_run_both_ways_and_stays_stock(h3):
    model = h3.model()
    attributes = [set(vars(module)) for module in model.modules()]
    result, ran = fusions(lambda: measure(model, **h3.inputs))
    assert (result.differ, result.stock_differ, result.elements) == (0, 0, h3.run(model).numel())
    assert ran == {name: 2 * count for name, count in EVERY_FUSION.items()}
    assert [set(vars(module)) for module in model.modules()] == attributes


def test_a_patched_model_is_measured_as_it_stands_and_stays_so(h3):
    model = h3.model(attention_head_dim=128)
    stock = h3.run(model)
    report = patch(model, attention="int8")
    approximate, text = h3.run(model), str(report)
    result = measure(model, **h3.inputs)
    assert result.differ == (stock != approximate).sum() > 0
    assert result.stock_differ == 0
    assert (same(h3.run(model), approximate), str(report)) == (True, text)


@pytest.mark.parametrize("feature", ["block offloading", "leaf offloading", "accelerate", "hooks"])
def test_hooks_are_kept_and_are_not_taken_for_state(h3, tmp_path, feature):
    enable, expected_fusions, _ = FEATURES[feature]
    model = h3.model()
    enable(model, device=h3.device, folder=tmp_path)
    patch(model)
    with torch.no_grad():
        expected = h3.run(model)
        result = measure(model, **h3.inputs)
        output, ran = fusions(lambda: h3.run(model))
    assert (result.differ, same(output, expected), ran) == (0, True, expected_fusions)


def test_a_compiled_model_is_compiled_once_each_way(h3):
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(h3.model(), backend=lambda graph, _: graphs.append(graph) or graph)
    with pytest.MonkeyPatch.context() as changes:
        changes.setattr(turns, "_ENOUGH", [(3, 0)])
        assert measure(compiled, **h3.inputs).differ == 0
    assert ["norm_modulate" in graph.code for graph in graphs] == [False, True]


@pytest.mark.parametrize("patched", [False, True])
@pytest.mark.parametrize("failing_run", [1, 3])
def test_a_forward_that_raises_changes_nothing(scripted, patched, failing_run, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    model = scripted(lambda self: torch.rand(1) * (1 / (len(self.seen) - failing_run) > 9))
    report = patch(model) if patched else None
    generator = torch.get_rng_state()
    with pytest.raises(ZeroDivisionError):
        measure(model)
    assert (model.is_patched, torch.get_rng_state().equal(generator)) == (patched, True)
    assert not patched or report.unfused == {}


@dataclass
class Pair:
    first: object
    second: object


def test_elements_are_compared_by_their_bytes_wherever_they_are(scripted):
    def script(self):
        sign = -1.0 if self.is_patched else 1.0
        zeros, nans = (torch.full((n,), x).copysign(torch.tensor(sign)) for n, x in specials)
        inner = Transformer2DModelOutput(sample=zeros)
        return [inner, None, {"a": (nans, Pair(zeros.bfloat16(), sign))}, "text", torch.arange(7)]

    specials = [(2, 0.0), (5, torch.nan)]
    result = measure(scripted(script))
    assert (result.differ, result.elements) == (2 + 2 + 1, 2 + 5 + 2 + 1 + 7)


def test_an_output_of_another_shape_differs_everywhere(scripted):
    assert measure(scripted(lambda self: torch.zeros(3 + self.is_patched))).differ == 4


def test_an_output_that_is_overwritten_by_the_next_run_is_still_compared(scripted):
    memory = torch.zeros(3)
    assert measure(scripted(lambda self: memory.fill_(self.is_patched))).differ == 3


@pytest.mark.parametrize("threads", [1, 2])
def test_every_run_has_the_same_draws_and_no_generator_moves(scripted, h3, monkeypatch, threads):
    monkeypatch.setattr(threading, "active_count", lambda: threads)

    def draws(self, generator):
        dropped = nn.functional.dropout(torch.ones(64, device=h3.device))
        return dropped, torch.rand(3, generator=generator), random.random(), np.random.rand()

    def after(call):
        torch.manual_seed(1), random.seed(1), np.random.seed(1), generator.manual_seed(1)
        return call(), [torch.as_tensor(each).tolist() for each in draws(None, generator)]

    generator = torch.Generator()
    result, next_draws = after(lambda: measure(scripted(draws), generator=generator))
    assert (result.differ, result.stock_differ, next_draws) == (0, 0, after(lambda: None)[1])


@pytest.mark.parametrize("is_random", [False, True])
def test_another_thread_never_gets_noise_twice(scripted, is_random):
    def script(self):
        time.sleep(0.02)
        return torch.rand(9) if is_random else torch.ones(9)

    def draw():
        while not stop.wait(0.001):
            drawn.extend([torch.rand(1, dtype=torch.double).item(), random.random()])
            drawn.append(np.random.rand())

    stop, drawn, model = threading.Event(), [], scripted(script)
    (thread := threading.Thread(target=draw)).start()
    try:
        result = measure(model)
        time.sleep(0.02)
    finally:
        stop.set()
        thread.join()
    assert len(set(drawn)) == len(drawn) > 10
    assert result.stock_differ == 9 * is_random


def test_a_result_keeps_neither_the_model_nor_its_inputs_alive(h3):
    model, inputs = h3.model(), copy.deepcopy(h3.inputs)
    measure(h3.model(), **inputs)  # Imports leave garbage that holds their callers' frames.
    held = [weakref.ref(each) for each in (model, *model.parameters(), inputs["hidden_states"])]
    gc.disable()
    try:
        result = measure(model, **inputs)
        del model, inputs
        assert (sum(each() is not None for each in held), result.differ) == (0, 0)
    finally:
        gc.enable()


def test_every_run_has_inputs_of_its_own_and_no_grad(scripted):
    def script(self, x, model):
        assert (x.stride(), torch.is_grad_enabled()) == ((2,), False)
        return x.add_(1), model["rows"].pop().mul_(2)

    x, rows = torch.zeros(8)[::2], [torch.ones(2, requires_grad=True) * 3]
    result = measure(scripted(script), x, model={"rows": rows})
    assert (result.differ, x.tolist(), rows[0].tolist()) == (0, [0] * 4, [3, 3])


def test_a_stock_model_that_does_not_repeat_is_called_out(scripted):
    result = measure(scripted(lambda self: torch.tensor([len(self.seen), 0])))
    assert (result.differ, result.stock_differ) == (1, 1)
    assert "says nothing about the patch, since the stock model does not repeat" in str(result)


def test_a_block_cache_is_refused_until_it_is_off(h3):
    model = h3.model()
    model.enable_cache(TaylorSeerCacheConfig())
    with pytest.raises(SamebitsError, match=r"blocks\.0\.attn has .* model\.disable_cache\(\)"):
        measure(model, **h3.inputs)
    model.disable_cache()
    assert measure(model, **h3.inputs).differ == 0


def test_a_cache_of_the_users_own_is_refused_and_put_back(scripted):
    def script(self):
        self.step, self.residual = self.step + 1, torch.ones(1)
        return self.residual

    model = scripted(script)
    model.step = 4
    with pytest.raises(SamebitsError, match="step changes with every call"):
        measure(model)
    assert (model.step, hasattr(model, "residual"), model.is_patched) == (4, False, False)


def test_running_statistics_are_refused_and_put_back(scripted):
    model, x = scripted(lambda self, x: self.norm(x)), torch.arange(6.0).view(3, 2)
    model.norm = nn.BatchNorm1d(2)
    state = copy.deepcopy(model.state_dict())
    with pytest.raises(SamebitsError, match=r"norm\.running_mean changes .* model\.eval\(\)"):
        measure(model, x)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert measure(model.eval(), x).differ == 0


def test_a_table_that_the_first_call_makes_is_not_state(scripted):
    def script(self):
        self.table = torch.ones(3, dtype=torch.complex128) if self.table is None else self.table
        return self.table

    model = scripted(script)
    model.table = None
    assert measure(model).differ == 0


@pytest.mark.parametrize(("ms", "runs"), [(60_000, 1), (4_000, 4), (500, 5), (20, 25), (1, 50)])
def test_a_shorter_forward_gets_more_turns(scripted, clock, ms, runs):
    model, clock.times = scripted(lambda self: torch.ones(1)), itertools.repeat(ms)
    assert measure(model).runs == runs
    assert model.seen == [False, False, True, True, *[False, True] * (runs - 1)]


def test_ranks_take_the_same_turns_whatever_their_clocks_say(scripted, clock, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    model = scripted(lambda self: torch.ones(1))
    slow = measure(model)
    clock.times = itertools.repeat(1.0)
    assert measure(model).runs == slow.runs


def test_it_prints_medians_that_leave_out_the_warm_up(scripted, clock):
    clock.times = iter([9e9, 330, 9e9, 200, 300, 900, 310, 190, 290, 210, 280, 180])
    assert str(measure(scripted(lambda self: torch.ones(1200)))) == (
        "0 of 1,200 output elements differ from stock.\n"
        "Stock takes 300.00 ms and patched 200.00 ms: 1.50 times the speed "
        "(medians of 5 runs each)."
    )


@pytest.mark.parametrize(
    ("output", "inputs", "message"),
    [
        ((torch.ones(1), object()), {}, r"output\[1\] has type object; expected tensors"),
        ((None, torch.ones(0)), {}, "has no elements to compare"),
        (torch.ones(1), {"lock": threading.Lock()}, "needs a copy of the inputs"),
    ],
)
def test_what_cannot_be_compared_is_refused(scripted, output, inputs, message):
    model = scripted(lambda self, **_: output)
    with pytest.raises(SamebitsError, match=message):
        measure(model, **inputs)
    assert not model.is_patched


def test_arrays_and_the_tensors_in_other_objects_are_compared(scripted):
    def script(self):
        cache = SimpleNamespace(keys=[torch.full((3,), self.is_patched)], dtype=torch.bool)
        return np.arange(4)[::-1] * self.is_patched, cache

    result = measure(scripted(script))
    assert (result.differ, result.elements) == (3 + 3, 4 + 3)
