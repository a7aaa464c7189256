"""attention="int8" in the families that have no temporal bias."""

import asyncio
import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from patched import count_ops, patch, same
from tiny_families import ATTENDING

from samebits import SamebitsError, measure


def calls(tiny, model, **changed):
    output, ran = count_ops(lambda: tiny.run(model, **changed), ["int8_attention"])
    return output, ran.get("int8_attention", 0)


def test_measure_refuses_a_model_that_counts_steps(tiny_of):
    tiny = tiny_of("wan")
    model = tiny.model()
    patch(model, attention="int8", exact_steps=np.int64(1), exact_blocks=np.array([0]))
    with pytest.raises(SamebitsError, match="with exact_steps"):
        measure(model, **tiny.values, **tiny.fixed)
    patch(model, exact_steps=0, exact_blocks=[])
    assert 0 < measure(model, **tiny.values, **tiny.fixed).error < 0.03


@pytest.mark.parametrize("name", ATTENDING)
def test_it_is_close_to_stock_and_the_first_steps_are_stock(tiny_of, name):
    tiny = tiny_of(name)
    stock, model = tiny.model(), tiny.model()
    report = patch(model, attention="int8", attention_options={"fast": True}, exact_steps=1)
    assert report.approximate
    argument, onward = ("t", 1.2) if name == "z-image" else ("timestep", 0.8)
    first = (tiny.fixed | tiny.values)[argument].clamp(min=0.1)
    for step in (0, 0, 1, 2, 0):
        timestep = {argument: (first * onward**step).to(first.dtype)}
        expected, (output, ran) = tiny.run(stock, **timestep), calls(tiny, model, **timestep)
        assert report.last_call == {"": f"{'int8' if step else 'exact'} attention; step {step}"}
        assert (ran >= len(report.attention), same(output, expected)) == (step > 0, step == 0)
        assert (output - expected).float().norm() < 0.03 * expected.float().norm()


@pytest.mark.parametrize(
    ("name", "case"), [("qwen-image", "a padded prompt"), ("hunyuan-video15", "bf16")]
)
def test_padded_text_stays_hidden(tiny_of, name, case):
    tiny = tiny_of(name, case)
    model, given = tiny.model(), tiny.fixed | tiny.values
    patch(model, attention="int8")
    key = "encoder_hidden_states_mask" if name == "qwen-image" else "encoder_attention_mask"
    expected, found = tiny.run(tiny.model()).float(), tiny.run(model)
    unmasked = tiny.run(model, **{key: torch.ones_like(given[key])})
    assert 3 * (found - expected).norm() < (unmasked - expected).norm()


def test_exact_blocks_counts_blocks_and_not_their_attentions(tiny_of):
    tiny = tiny_of("wan")
    model = tiny.model()
    report = patch(model, attention="int8", exact_blocks=[-1])
    approximate = [name for name, text in report.attention.items() if "APPROXIMATE" in text]
    assert (approximate, calls(tiny, model)[1]) == (["blocks.0.attn1", "blocks.0.attn2"], 2)


def test_a_subclass_that_passes_its_arguments_along_counts_steps(tiny_of):
    tiny = tiny_of("wan")
    model, first = tiny.model(), tiny.fixed["timestep"]

    class Passing(type(model)):
        def forward(self, *args, **kwargs):
            return super().forward(*args, **kwargs)

    model.__class__ = Passing
    patch(model, attention="int8", exact_steps=1)
    assert [calls(tiny, model, timestep=first - i)[1] for i in range(2)] == [0, 4]


def test_two_experts_count_their_steps_together(tiny_of):
    tiny = tiny_of("wan")
    high, low = tiny.model(), tiny.model()
    patch(torch.nn.ModuleList([high, low]), attention="int8", exact_steps=2)
    patch(low)
    first = tiny.fixed["timestep"]
    ran = [calls(tiny, each, timestep=first - i)[1] for i, each in enumerate([high] * 3 + [low])]
    assert ran == [0, 0, 4, 4]


def test_what_needs_a_layout_or_the_model_is_refused(tiny_of):
    model = tiny_of("flux").model()
    with pytest.raises(SamebitsError, match='not known for this model; it takes attention="int8"'):
        patch(model, attention="sol")
    with pytest.raises(SamebitsError, match="exact_steps reads the model's timestep"):
        patch(model.transformer_blocks, attention="int8", exact_steps=1)


def test_an_option_of_another_family_is_refused_with_that_familys_name(tiny_of):
    with pytest.raises(SamebitsError, match="temporal_bias=; it is for MiniMax-H3"):
        patch(tiny_of("flux").model(), temporal_bias=True)


def step_of(tiny, model, index):
    """Whether that step of a denoising was approximated."""
    return calls(tiny, model, timestep=tiny.fixed["timestep"] - index)[1] > 0


def test_threads_that_take_turns_count_for_themselves(tiny_of):
    tiny = tiny_of("wan")
    model, stock = tiny.model(), tiny.model()
    patch(model, attention="int8", exact_steps=2)

    def is_exact(timestep):
        return same(tiny.run(model, timestep=timestep), tiny.run(stock, timestep=timestep))

    first = tiny.fixed["timestep"]
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        turns = [
            (thread, first - 10 * i - j) for i in range(3) for j, thread in enumerate([one, other])
        ]
        found = [thread.submit(is_exact, timestep).result() for thread, timestep in turns]
    assert found == [True] * 4 + [False] * 2


def test_tasks_that_take_turns_count_for_themselves(tiny_of):
    tiny = tiny_of("wan")
    model = tiny.model()
    patch(model, attention="int8", exact_steps=2)

    async def request(offset):
        return [await asyncio.sleep(0, step_of(tiny, model, 10 * i + offset)) for i in range(3)]

    async def serve():
        return await asyncio.gather(request(0), request(1))

    assert asyncio.run(serve()) == [[False, False, True]] * 2


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_counts_for_itself(tiny_of, duplicate):
    tiny = tiny_of("wan")
    model = tiny.model()
    patch(model, attention="int8", exact_steps=2)
    models = [model, duplicate(model)]
    found = [step_of(tiny, each, 10 * i + j) for i in range(3) for j, each in enumerate(models)]
    assert found == [False] * 4 + [True] * 2


def test_a_compiled_block_follows_the_count(tiny_of):
    tiny = tiny_of("wan")
    model = tiny.model()
    patch(model, attention="int8", exact_steps=1)
    torch.compiler.reset()
    model.compile_repeated_blocks(fullgraph=True, backend="eager")
    stock, first = tiny.model(), tiny.fixed["timestep"]
    runs = [[tiny.run(each, timestep=first - i) for each in (model, stock)] for i in (0, 1, 0)]
    assert [same(*pair) for pair in runs] == [True, False, True]


def test_an_option_stays_until_it_is_named(tiny_of):
    tiny = tiny_of("wan")
    model, fast = tiny.model(), "APPROXIMATE: in 8 bits, fast=True"

    def kinds(part, **options):
        patch(part, **options)
        return list(patch(model).attention.values())[::2]

    options = {"attention_options": {"fast": True}, "exact_steps": 1, "exact_blocks": [-1]}
    assert kinds(model, attention="int8", **options) == [fast, "exact"]
    assert [step_of(tiny, model, index) for index in (0, 1)] == [False, True]
    assert kinds(model.blocks[1]) == kinds(model.blocks) == [fast, "exact"]
    assert kinds(model, exact_blocks=[0]) == ["exact", fast]
    assert kinds(model.blocks[0], attention=False) == [fast]
    with pytest.raises(SamebitsError, match="pass repeatable=False or attention=False"):
        patch(model, repeatable=True)
    assert kinds(model, attention=False) == []
    assert same(tiny.run(model), tiny.run(tiny.model()))
