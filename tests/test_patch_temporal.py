"""`temporal_bias=`, and how a policy or an approximation follows each call of MiniMax-H3."""

import copy
import inspect
import pickle
import sys
from functools import partial, wraps
from unittest import mock

import pytest
import torch
from h3_layouts import Packed, Part
from hypothesis import given, settings
from hypothesis import strategies as st
from patched import accelerate_offloading, count_ops, offloading, patch, same
from test_patch import tiny  # noqa: F401
from test_patch_attention import OPS, distance
from test_patch_pipeline import from_embeddings

import samebits
from samebits import SamebitsError

STILL, SOUND = Part(1), Part(audio=3)
OTHER = Packed(9, (Part(2, 3, audio=2),), Part(7, 2, audio=4))

pytestmark = pytest.mark.filterwarnings("error:samebits")


@pytest.fixture
def op(kernel):
    return kernel("temporal-attention")


@pytest.fixture
def h3(tiny, kernel):  # noqa: F811
    """Its `patch` is without the search for the package, which takes longer than a tiny model."""
    ops = {name: kernel(name) for name in ("temporal-attention", "adaln-row-gather")}
    tiny.patch = partial(samebits.patch, family=kernel("minimax-h3").FAMILY.using(ops))
    tiny.model = partial(tiny.model, attention_head_dim=128)

    def run(model, packed=Packed(), **options):  # noqa: B008
        outputs = model(**packed.inputs(tiny.device, **options), return_dict=False)
        return torch.cat([out.flatten() for out in outputs])

    def by_hand(packed, policy, **options):
        """The blocks are patched apart from their model, so nothing reads a layout."""
        model = tiny.model()
        tiny.patch(model.transformer_blocks, policy=policy, **options)
        return run(model, packed)

    tiny.run, tiny.by_hand = run, by_hand
    tiny.attentions = lambda *given, **options: count_ops(lambda: run(*given, **options), OPS)[1]
    return tiny


SIDES, AUDIO = st.integers(1, 2), st.sampled_from([0, 1, 2, 40])
PARTS = st.one_of(
    st.builds(Part, st.sampled_from([2, 3, 4, 7, 12]), SIDES, AUDIO),
    st.builds(Part, st.just(1), SIDES),
    st.builds(Part, audio=st.integers(1, 3)),
)


@settings(max_examples=100)
@given(
    text=st.sampled_from([1, 5, 3000]),
    references=st.lists(PARTS, max_size=4),
    target=st.builds(Part, st.sampled_from([1, 2, 3, 7, 22]), SIDES, st.integers(1, 3)),
    dtype=st.sampled_from([torch.float64, torch.float32]),
)
def test_every_clip_of_a_packed_sequence_is_found(kernel, text, references, target, dtype):
    packed, op = Packed(text, tuple(references), target), kernel("temporal-attention")
    layout = sys.modules[kernel("minimax-h3").__name__ + ".layout"].Layout
    given = packed.layout()
    position_ids = given["position_ids"].to(dtype)
    found = layout.of(position_ids, given["video_indices"], op.h3_frame_times)
    assert found.clips == [(rows, part.frames) for rows, part in packed.clips()]
    others = {*given["text_indices"].tolist(), *given["audio_indices"].tolist()}
    assert {row for rows in found.others for row in rows} == others
    for guide, video in enumerate(found.videos):
        policy = op.h3_policy(position_ids, video.rows, found.clips[-1].rows)
        assert (policy, found.why_not(policy)) == (packed.policy(op, guide), None)


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_one_patch_of_a_pipeline_serves_each_prompt_and_size(h3, op):
    pipeline = from_embeddings(h3, "ref2va")

    def latents(packed):
        generator = torch.Generator().manual_seed(0)
        size = 32 * packed.target.side
        return pipeline(
            prompt_embeds=torch.randn(1, packed.text, 16, generator=generator).to(h3.device),
            **packed.conditions(),
            **{"height": size, "width": size, "num_frames": 22, "num_inference_steps": 3},
            generator=generator,
            output="latents",
        )

    references = STILL, Part(2, 3, audio=8)
    calls = [Packed(text, references, Part(7, side, 37)) for text in (5, 11) for side in (1, 2)]
    stock, by_hand = [latents(packed) for packed in calls], []
    for packed in calls:
        h3.patch(pipeline.transformer_ref.transformer_blocks, policy=packed.policy(op))
        by_hand.append(latents(packed))
    report = patch(pipeline, temporal_bias=True)
    assert all(map(same, map(latents, calls), by_hand))
    assert not any(map(same, stock, by_hand))
    assert report.last_call == {
        "transformer_ref": "exact attention, with a bias from the guide at rows 31 to 49, "
        "2 frames of 9 to the target at rows 123 to 151, 7 frames of 4",
    }


@pytest.mark.parametrize("kind", ["exact", "int8"])
@pytest.mark.parametrize(
    ("references", "fields"),
    [
        ((Part(12),), {}),
        ((SOUND, Part(2), STILL), {"strength": 9, "window": 0, "falloff": 0.5, "cap": 3}),
        ((Part(7), Part(2)), {}),
        ((Part(7), STILL, Part(2, audio=1)), {"guide": 1}),
    ],
)
def test_the_bias_is_that_of_the_policy_made_by_hand(h3, op, kind, references, fields):
    model, packed = h3.model(), Packed(references=references)
    h3.patch(model, attention=kind, temporal_bias=fields)
    assert same(
        h3.run(model, packed), h3.by_hand(packed, packed.policy(op, **fields), attention=kind)
    )


@pytest.mark.parametrize("references", [(), (STILL, STILL, SOUND)])
def test_a_call_with_no_guide_has_stocks_bytes_and_the_report_says_so(h3, references):
    model, packed = h3.model(), Packed(references=references)
    expected = h3.run(model, packed)
    report = h3.patch(model, temporal_bias=True)
    assert same(h3.run(model, packed), expected)
    assert "the model (1): exact attention, with no bias, since there was no guide" in str(report)


def test_the_bias_stays_until_it_is_turned_off_or_replaced(h3, op):
    model, policy = h3.model(), Packed().policy(op, strength=9)
    stock, biased = h3.run(model), h3.by_hand(Packed(), Packed().policy(op))
    for options, expected in [
        ({"temporal_bias": True}, biased),
        ({}, biased),
        ({"repeatable": True}, biased),
        ({"policy": policy}, h3.by_hand(Packed(), policy)),
        ({"temporal_bias": True}, biased),
        ({"temporal_bias": False}, stock),
    ]:
        h3.patch(model, **options)
        assert same(h3.run(model), expected)
        h3.patch(model.transformer_blocks[0])
        assert same(h3.run(model), expected)


def test_a_guide_that_the_call_lacks_is_an_error(h3):
    model = h3.model()
    h3.patch(model, temporal_bias={"guide": 1})
    with pytest.raises(ValueError, match="guide=1, which counts from 0; this call has only 1"):
        h3.run(model)


@pytest.mark.parametrize("by_policy", [False, True])
def test_a_checkpointed_block_runs_again_as_its_own_forward_did(h3, op, by_policy):
    def gradients(checkpointed):
        model, loss = h3.model().requires_grad_(), 0
        if checkpointed:
            model.enable_gradient_checkpointing()
        for packed in (OTHER, Packed()):
            bias = {"policy": packed.policy(op)} if by_policy else {"temporal_bias": True}
            h3.patch(model, repeatable=True, **bias)
            loss += h3.run(model, packed).float().square().mean()
        return torch.autograd.grad(loss, list(model.parameters()))

    assert all(map(same, gradients(True), gradients(False)))


@pytest.mark.parametrize(
    ("call", "misfit"),
    [
        (Packed(text=6), "this call generates rows 42 to 105, 7 frames of 9"),
        (Packed(9, (Part(6),)), "this call's guide is at rows 9 to 33, 6 frames of 4"),
        (Packed(33, ()), "this call has no guide video"),
    ],
)
def test_a_policy_that_does_not_fit_the_call_warns(h3, op, call, misfit):
    model, policy = h3.model(), Packed().policy(op)
    report = h3.patch(model, policy=policy)
    h3.run(model)
    with pytest.warns(UserWarning, match=f"the policy does not fit, since {misfit}"):
        assert same(h3.run(model, call), h3.by_hand(call, policy))
    assert "does not fit" in report.last_call[""]


@pytest.mark.slow
@pytest.mark.parametrize(("whole", "by_policy"), [(False, False), (True, False), (False, True)])
def test_ten_prompt_lengths_compile_no_more_often_than_stock(h3, op, whole, by_policy):
    def compilations(model, call):
        graphs = []
        options = {"fullgraph": True, "backend": lambda graph, _: graphs.append(graph) or graph}
        torch.compiler.reset()
        model.compile(**options) if whole else model.compile_repeated_blocks(**options)
        with torch.no_grad():
            for text in range(5, 15):
                call(model, Packed(text, (Part(7),) if text < 12 else (Part(2), STILL)))
        return len(graphs)

    def biased(model, packed):
        if by_policy:
            h3.patch(model, policy=packed.policy(op))
        assert same(h3.run(model, packed), h3.by_hand(packed, packed.policy(op)))

    model = h3.model()
    h3.patch(model, temporal_bias=not by_policy)
    assert compilations(model, biased) == compilations(h3.model(), h3.run)


def test_the_layout_is_read_once_however_many_blocks_there_are(h3, kernel, monkeypatch):
    layout, model = sys.modules[kernel("minimax-h3").__name__ + ".layout"].Layout, h3.model()
    readings, read = [], layout.of
    monkeypatch.setattr(layout, "of", lambda *given: readings.append(None) or read(*given))
    h3.patch(model, temporal_bias=True)
    assert (h3.attentions(model), len(readings)) == ({"attention": 2}, 1)


@pytest.mark.parametrize(
    "feature", [offloading("block_level"), offloading("leaf_level"), accelerate_offloading]
)
@pytest.mark.parametrize("patched_first", [False, True])
def test_the_layout_passes_through_offloading_hooks(h3, op, tmp_path, feature, patched_first):
    model = h3.model()
    steps = [
        partial(feature, model, device=h3.device, folder=tmp_path),
        partial(h3.patch, model, temporal_bias=True),
    ]
    for step in steps[::-1] if patched_first else steps:
        step()
    with torch.no_grad():
        assert same(h3.run(model), h3.by_hand(Packed(), Packed().policy(op)))


@pytest.mark.parametrize(
    "undo", [partial(patch, attention=False, temporal_bias=False), samebits.unpatch]
)
def test_one_block_may_be_patched_otherwise_afterwards(h3, undo):
    model = h3.model()
    h3.patch(model, attention="sol", temporal_bias=True)
    undo(model.transformer_blocks[0])
    assert h3.attentions(model) == {"sol_attention": 1}


def test_the_model_keeps_its_signature_and_is_stock_again_afterwards(h3):
    model, other = h3.model(), h3.model()
    report = h3.patch(model, temporal_bias=True)
    assert inspect.signature(model.forward) == inspect.signature(other.forward)
    assert same(h3.run(copy.deepcopy(model), OTHER), h3.run(model, OTHER))
    h3.run(copy.deepcopy(model))
    assert "2 frames of 9" in report.last_call[""]
    with pytest.raises(pickle.PicklingError):
        pickle.dumps(model)
    samebits.unpatch(model)
    assert [vars(m).keys() for m in model.modules()] == [vars(m).keys() for m in other.modules()]


def test_a_ticket_stays_on_the_cpu_and_depends_on_no_earlier_call(h3, op):
    model, tables = h3.model(), []
    model.rope.register_forward_hook(lambda *call: tables.append(call[2]))
    h3.patch(model, temporal_bias=True)
    h3.run(model)
    entries = sys.modules[op.ticket_for.__module__]._entries
    with mock.patch.dict(entries, clear=True):
        for packed in (OTHER, Packed()):
            h3.run(model, packed)
    first, other, again = (each.to("meta").tickets.tolist() for each in tables)
    assert first == again != other


def test_a_policy_still_serves_a_forward_whose_layout_cannot_be_read(h3, op):
    model, policy = h3.model(), Packed().policy(op)
    inputs = Packed().inputs(h3.device)
    h3.patch(model, policy=policy)
    expected = model(**inputs).sample
    assert copy.deepcopy(model).to("meta")(**Packed().inputs("meta")).sample.is_meta

    class OneArgument(type(model)):
        def forward(self, batch):
            return super().forward(**batch)

    samebits.unpatch(model)
    model.__class__ = OneArgument
    h3.patch(model, policy=policy)
    assert same(model(inputs).sample, expected)
    h3.patch(model, attention="int8", exact_steps=1)
    with pytest.raises(RuntimeError, match="this forward takes others"):
        model(inputs)


def test_the_calls_are_followed_around_an_unknown_wrapper(h3, op):
    model = h3.model()
    model.forward = theirs = wraps(forward := model.forward)(lambda **given: forward(**given))
    h3.patch(model, temporal_bias=True)
    assert same(h3.run(model), h3.by_hand(Packed(), Packed().policy(op)))
    samebits.unpatch(model)
    assert (model.forward, vars(model).keys()) == (theirs, {*vars(h3.model()), "forward"})


def test_a_block_may_be_inside_a_module_of_the_users(h3):
    class Wrapper(torch.nn.Sequential):
        def forward(self, *given):
            return self[0](*given)

    model = h3.model()
    h3.patch(model, temporal_bias=True)
    expected = h3.run(model)
    model.transformer_blocks[0] = Wrapper(model.transformer_blocks[0])
    assert same(h3.run(model), expected)


def test_a_forward_that_the_class_gets_later_runs(h3, monkeypatch):
    model = h3.model()
    report = h3.patch(model, temporal_bias=True)
    expected, stock = h3.run(model), type(model).forward
    monkeypatch.setattr(type(model), "forward", lambda *a, **k: [-x for x in stock(*a, **k)])
    assert same(h3.run(model), -expected)
    samebits.unpatch(model.transformer_blocks)
    assert report.last_call == {}
    samebits.unpatch(model)
    assert "forward" not in vars(model)


def test_a_block_that_is_called_apart_from_its_model_raises(h3):
    model, calls = h3.model(), []
    block = model.transformer_blocks[0]
    with block.register_forward_pre_hook(lambda _, given: calls.append(given)):
        h3.run(model)
    h3.patch(model, temporal_bias=True)
    with pytest.raises(RuntimeError, match="call the whole model, or patch with policy="):
        block(*calls[0])
    with pytest.raises(SamebitsError, match="patch that or its pipeline"):
        h3.patch(block, temporal_bias=True)


@pytest.mark.parametrize("biased", [False, True])
def test_sol_keeps_the_rows_of_text_and_audio_exact(h3, biased):
    packed = Packed(70, (Part(7, 6, audio=20),), Part(7, 9, audio=40))
    layout = packed.layout()
    rows = torch.cat([layout["text_indices"], layout["audio_indices"]])

    def attended(kind, **options):
        model, seen = h3.model(), []
        model.transformer_blocks[0].attn.register_forward_hook(lambda *io: seen.append(io[2]))
        h3.patch(model, attention=kind, temporal_bias=biased, attention_options=options)
        h3.run(model, packed)
        return seen[0]

    exact, sol, rough = attended("exact"), attended("sol"), attended("sol", exact_rows=())
    assert distance(sol[:, rows], exact[:, rows]) < 0.004 < 0.04 < distance(sol, exact)
    assert distance(rough[:, rows], exact[:, rows]) > 0.04


def test_the_first_steps_of_each_video_and_chosen_blocks_stay_exact(h3, op):
    model = h3.model()
    report = h3.patch(model, attention="int8", temporal_bias=True, exact_steps=2, exact_blocks=[-1])
    exact, mixed = {"attention": 2}, {"attention": 1, "int8_attention": 1}
    levels = 0.0, 0.0, 0.3, 0.6, 0.6, 0.9, 0.3, 0.5, 0.7
    ran = [h3.attentions(model, timestep=level) for level in levels]
    assert ran == [exact, exact, exact, mixed, mixed, mixed, exact, exact, mixed]
    assert [text.split(",")[0] for text in report.attention.values()][1:] == ["exact"]
    assert report.last_call[""].endswith("; step 2; exact in the blocks [-1]")
    assert same(h3.run(model), h3.by_hand(Packed(), Packed().policy(op)))


def test_measure_gives_an_approximations_error_and_keeps_the_patch(h3):
    model, inputs = h3.model(), Packed().inputs(h3.device)
    expected = h3.run(model)
    h3.patch(model, attention="int8")
    result = samebits.measure(model, **inputs)
    assert result.error == pytest.approx(distance(h3.run(model), expected), rel=1e-3)
    assert f"relative error is {result.error:.2g}" in str(result)
    assert result.error > 0
    h3.patch(model, attention="int8", exact_steps=1)
    with pytest.raises(SamebitsError, match="with exact_steps"):
        samebits.measure(model, **inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temporal_bias": "true"}, "expected True, False or a dict"),
        ({"temporal_bias": {"strenght": 1}}, "has no field 'strenght'; it has strength"),
        ({"temporal_bias": {"falloff": 0}}, "temporal_bias: falloff is 0.0; expected more than 0"),
        ({"temporal_bias": {"guide": -1}}, "guide is -1"),
        ({"exact_steps": 2}, "exact_steps needs an approximation"),
        ({"attention": "sol", "exact_steps": 0.2}, "expected a whole number"),
        ({"attention": "sol", "exact_blocks": 0}, "expected indices"),
        ({"attention": "sol", "exact_blocks": [2]}, "exact_blocks has 2; the model has 2 blocks"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(h3, options, message):
    model = h3.model()
    with pytest.raises(SamebitsError, match=message):
        h3.patch(model, **options)
    assert not any("forward" in vars(module) for module in model.modules())
