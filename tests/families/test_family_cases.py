"""The specs show that the bytes are stock's. These show that the fused ops gave them."""

import copy
import pickle
import re

import pytest
import torch
from patched import count_ops, patch, same
from tiny_families import EVERY_FAMILY, IN_FULL, REGISTRY, cases_of

import samebits


def test_every_model_package_is_tested():
    packages = {op.name for op in REGISTRY.select(None) if op.entry.model}
    autoencoders = {name for name in packages if name.startswith("autoencoder-")}
    with_tests_of_their_own = {"minimax-h3", "qwen-text", "stable-diffusion", "wan-animate"}
    assert packages - autoencoders == {*EVERY_FAMILY, *with_tests_of_their_own}


@pytest.mark.parametrize(
    ("name", "case"), [(n, case) for n in EVERY_FAMILY for case in cases_of(n)]
)
def test_a_case_runs_every_fusion_and_keeps_its_bytes(tiny_of, name, case):
    tiny = tiny_of(name, case)
    model = tiny.model()
    expected = tiny.run(model)
    before = [set(vars(module)) for module in model.modules()]
    is_searched_for = case == "bf16" and name not in ("chroma", "wan-vace")  # Those would get two.
    report = (patch if is_searched_for else tiny.patch)(model)
    output, ran = tiny.fusions(model)
    assert (same(output, expected), ran, report.unfused) == (True, tiny.every_fusion, {})
    assert [each for each in report.left if not re.search("token_refiner|text_fusion", each)] == []

    samebits.unpatch(model)
    assert [set(vars(module)) for module in model.modules()] == before
    assert same(tiny.run(model), expected)


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_a_timestep_is_embedded_in_one_launch(tiny_of, name):
    tiny = tiny_of(name)
    model = tiny.patched()
    _, ran = count_ops(lambda: tiny.run(model), ["timestep_sinusoid"])
    assert sum(ran.values()) == tiny.family.sinusoids


@pytest.mark.parametrize("dtype", [torch.uint16, torch.int8, torch.int32, torch.float64])
def test_a_timestep_of_any_dtype_keeps_its_bytes(tiny_of, dtype):
    tiny = tiny_of("ltx2")
    timesteps = torch.tensor([3, 100], device=tiny.device).to(dtype)
    ours, stock = (m.time_embed.emb.time_proj(timesteps) for m in (tiny.patched(), tiny.model()))
    assert same(ours, stock)


def test_the_checks_of_a_first_patch_leave_nothing_out(tiny_of):
    tiny = tiny_of("wan")
    model = tiny.model()
    report = samebits.patch(model)
    assert (tiny.fusions(model)[1], report.left, report.unfused) == (tiny.every_fusion, {}, {})


@pytest.mark.parametrize("name", IN_FULL)
def test_a_copy_keeps_the_patch_and_a_pickle_drops_it(tiny_of, name):
    tiny = tiny_of(name)
    model, expected = tiny.patched(), tiny.run(tiny.model())
    duplicate, loaded = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    samebits.unpatch(model)
    for each, fused in ((duplicate, tiny.every_fusion), (loaded, {}), (model, {})):
        output, ran = tiny.fusions(each)
        assert (same(output, expected), ran) == (True, fused)


@pytest.mark.parametrize("name", [*IN_FULL, "ltx2"])
def test_a_float64_model_runs_as_stock(tiny_of, name):
    tiny = tiny_of(name, "fp32")
    inputs = tiny.inputs_in(torch.float64)
    expected = tiny.run(tiny.model().double(), **inputs)
    output, ran = tiny.fusions(tiny.patched().double(), **inputs)
    assert (same(output, expected), ran) == (True, {})
