"""`batch_invariant=True` runs a batch in one forward where a trial allows it."""

import copy
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from patched import same
from test_family_batches import chosen, invariant, sample
from test_family_replay import UNTIL_REPLAYED
from tiny_families import fusions
from torch import nn

import samebits
from samebits.patching import together
from samebits.patching.forward_wrappers import wrappers_of
from samebits.patching.replays import replay_of

pytestmark = pytest.mark.usefixtures("without_grad")


@pytest.fixture(autouse=True)
def on_any_device(monkeypatch):
    monkeypatch.setattr(together, "DEVICES", ("cpu", "cuda"))


class Swayed(nn.Linear):
    """Its result follows the size of the batch, as another kernel's would."""

    def forward(self, x):
        return super().forward(x) * len(x)


class Model(nn.Module):
    def __init__(self, last=lambda x: x):
        super().__init__()
        self.shared, self.swayed, self.norm = nn.Linear(8, 8), Swayed(8, 8), nn.LayerNorm(8)
        self.last, self.sizes = last, []

    def forward(self, x, steps):
        self.sizes.append(len(x))
        return self.last(self.norm(self.swayed(x) + self.shared(steps).sum(0)))


class Runner:
    def __init__(self, model):
        self.model, self.together = model, together.Together()

    def apart(self, given):
        return torch.cat([self.model(x, given["steps"]) for x in given["x"].split(1)])

    def sizes(self, x):
        """Of the forwards that a call runs, once it has given each sample its own bytes."""
        given = {"x": x, "steps": torch.arange(24.0).view(3, 8)}
        expected = self.apart(given)
        self.model.sizes.clear()
        modules = list(self.model.modules())
        found = self.together.run(modules, given, len(x), lambda g: self.model(**g), self.apart)
        assert same(found, expected)
        return self.model.sizes


def batch(size, rows=20):
    return torch.randn(size, rows, 8, generator=torch.Generator().manual_seed(size))


def test_one_trial_serves_each_kind_of_call():
    runner = Runner(Model())
    assert runner.sizes(batch(3)) == [1, 1, 1, 3, 3]
    assert runner.sizes(2 * batch(3)) == [3]
    assert runner.sizes(batch(2)) == [1, 1, 2, 2]
    with torch.autocast("cpu"):
        assert runner.sizes(batch(2))[:3] == [1, 1, 2]
    runner.model.shared = Swayed(8, 8)
    assert runner.sizes(batch(2)) == [1, 1, 2, 2]
    assert "_call_impl" not in vars(runner.model.swayed)
    runner = Runner(runner.model)
    state = torch.get_rng_state()
    runner.sizes(batch(3))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("last", [lambda x: x + len(x), lambda x: x * 0])
def test_a_trial_that_differs_or_proves_nothing_keeps_the_samples_apart(last):
    runner = Runner(Model(last))
    runner.sizes(torch.zeros(2, 20, 8))
    assert runner.sizes(batch(2)) == [1, 1]


def test_a_probe_does_not_trust_weights_of_zero(monkeypatch):
    linear = nn.functional.linear
    monkeypatch.setattr(together, "_MOST_PROBES", 2**17)
    monkeypatch.setattr(together, "_has_dead_branch", lambda modules: False)  # As for a LoRA's.
    monkeypatch.setattr(nn.functional, "linear", lambda x, *a, **k: linear(x, *a, **k) * len(x))
    runner = Runner(Model())
    runner.model.swayed = nn.Linear(8, 8, bias=False)
    runner.model.swayed.weight.zero_()
    runner.sizes(batch(2))
    runner.model.swayed.weight.copy_(batch(1, 8)[0])
    assert runner.sizes(batch(2)) == [2]


def test_no_trial_runs_until_a_linear_of_zeros_has_learnt():
    runner = Runner(Model())
    runner.model.shared.weight.zero_()
    assert runner.sizes(batch(2)) == [1, 1]
    runner.model.shared.weight.fill_(0.5)
    assert runner.sizes(batch(2)) == [1, 1, 2, 2]


def test_no_trial_runs_under_grad_or_hooks():
    assert together.can_try()
    with torch.enable_grad():
        assert not together.can_try()
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert not together.can_try()
    runner = Runner(Model())
    runner.model.norm.register_forward_hook(lambda *_: None)
    assert runner.sizes(batch(2)) == [1, 1]


def test_a_trial_leaves_the_calls_of_other_threads_alone():
    def call_beside(x):
        with ThreadPoolExecutor() as pool:
            pool.submit(runner.model.swayed, batch(1, 5)).result()
        return x

    runner = Runner(Model(call_beside))
    runner.sizes(batch(2))
    assert runner.sizes(batch(2)) == [2]


def test_a_batch_that_runs_out_of_memory_goes_apart_from_then_on():
    def too_large(x):
        if len(x) > 1:
            raise torch.OutOfMemoryError
        return x

    runner = Runner(Model())
    runner.sizes(batch(2))
    runner.model.last = too_large
    assert runner.sizes(batch(2)) == [2, 1, 1]
    assert runner.sizes(batch(2)) == [1, 1]


@pytest.mark.parametrize("name", ["flux", "flux2"])
def test_samples_with_position_ids_of_their_own_stay_apart(tiny_of, monkeypatch, name):
    monkeypatch.setattr(together, "_trial", lambda *_: {})
    family = tiny_of(name)
    inputs, model = family.fixed | family.values, invariant(family)
    ids = inputs["img_ids"].reshape(-1, *inputs["img_ids"].shape[-2:])[0]
    two = chosen(inputs, [0, 1]) | {"img_ids": torch.stack([ids, 2 * ids])}
    alone = chosen(inputs, [1]) | {"img_ids": 2 * ids}
    assert same(sample(model, two, 1), sample(family.model(), alone, 0))


@pytest.mark.gpu
@pytest.mark.heavy
def test_a_batch_of_real_size_has_the_bytes_of_each_sample(registry, monkeypatch, capsys):
    monkeypatch.syspath_prepend(registry.root / "examples")
    monkeypatch.setattr(sys, "argv", ["batches.py", "minimax-h3"])
    importlib.import_module("batches").main()
    rows = [line.split()[-3:-1] for line in capsys.readouterr().out.splitlines()[1:]]
    assert [(int(stock) > 0, int(ours)) for stock, ours in rows] == [(True, 0)] * 2


@pytest.mark.parametrize("name", ["wan", "flux", "flux2", "qwen-image"])
@pytest.mark.parametrize("is_large_enough", [False, True])
def test_a_family_runs_a_batch_at_once_unless_it_is_too_small_to_try(
    tiny_of, monkeypatch, name, is_large_enough
):
    """At this size a trial may miss a difference, so only the test above compares bytes."""
    monkeypatch.setattr(together, "_bytes_of", lambda output: [torch.ones(1)])
    if is_large_enough:
        monkeypatch.setattr(together, "_ENOUGH_RESULTS", 1)
    family = tiny_of(name)
    inputs, model = family.fixed | family.values, copy.deepcopy(invariant(family))
    three = chosen(inputs, [0, 1, 1])
    expected = sample(family.model(), chosen(inputs, [1]), 0)
    torch.testing.assert_close(sample(model, three, 2), expected, rtol=0.1, atol=0.1)
    ran = fusions(lambda: sample(model, three, 0))[1]["gate_residual"]
    assert ran == family.every_fusion["gate_residual"] * (1 if is_large_enough else 3)
    with samebits.trace(model) as run:
        model(**three)
    assert sum(call.parent is None for call in run.trace.calls) == 3


def test_a_graph_repeats_the_parts_that_it_was_recorded_with(tiny_of, lane, monkeypatch):
    def trial(modules, given, size, whole, apart):
        linears = (i for i, m in enumerate(modules) if m is modules[0].get_submodule(split))
        return {i: frozenset([torch.Size([size, modules[i].in_features])]) for i in linears}

    def swayed(self, *call):
        return in_parts(self, *call) * (1 + len(self.shapes))

    def run(model):
        return [sample(model, three, 2) for _ in range(UNTIL_REPLAYED)][-1]

    split, in_parts = "transformer_blocks.0.norm1.linear", together._InParts.__call__
    monkeypatch.setattr(together, "_trial", trial)
    monkeypatch.setattr(together._InParts, "__call__", swayed)
    family = tiny_of("flux")
    three = chosen(family.fixed | family.values, [0, 1, 1])
    model, plain = invariant(family), invariant(family)
    samebits.patch(plain, replay=False, family=family.layers)
    assert same(run(model), run(plain))
    assert len(replay_of(model.transformer_blocks[0]).graphs) == 1
    (wrapper,) = wrappers_of(model)
    for splits in wrapper._together._found.values():
        splits.update(dict.fromkeys(splits, frozenset()))
    assert same(run(model), run(family.model()))
    assert not same(run(model), run(plain))
