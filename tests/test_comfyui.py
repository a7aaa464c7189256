"""The node pack, against stand-ins that make the calls which ComfyUI documents."""

import copy
import importlib.util
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from patched import count_ops, same
from spied_attention import attended  # noqa: F401
from torch.nn.functional import scaled_dot_product_attention as sdpa

import samebits

OVERRIDE = "optimized_attention_override"
OPS = ["attention", "int8_attention", "sol_attention"]
HEADS, BLOCKS, TEXT = 2, 3, 5
TICKS = [0, 5 / 3, 25 / 3, 15, 65 / 3, 85 / 3, 30]


def layout_of(*segments):
    """Each is a kind, its first time, its frames, and their rows. The text and target are added."""
    times, spans = [], []
    ends = ("text", 0, TEXT, 1), *segments, ("audio", 100, 4, 1), ("video", 100, 7, 50)
    for kind, origin, frames, rows in ends:
        ticks = TICKS if kind in ("cond", "ref_img", "video") else range(frames)
        spans.append((len(times), len(times) + frames * rows, kind))
        times += [origin + tick for tick in ticks[:frames] for _ in range(rows)]
    position_ids = torch.tensor(times, dtype=torch.float64)[:, None].repeat(1, 3)
    return SimpleNamespace(seq_len=len(times), segments=spans, position_ids=position_ids)


STILL, SOUND, CLIP = ("ref_img", 5, 1, 6), ("ref_audio", 6, 3, 1), ("ref_img", 6, 2, 4)
GUIDED = layout_of(STILL, SOUND, CLIP)


def attention_pytorch(q, k, v, heads, mask=None, **more):
    return sdpa(q, k, v, mask, scale=more.get("scale")).transpose(1, 2).flatten(2)


def attention_sage(*args, **kwargs):
    return attention_pytorch(*args, **kwargs) * 2


class MiniMaxH3Model(torch.nn.Module):
    """A refiner's attention and those of the blocks, each on the same q, k and v."""

    def __init__(self, is_early=False):
        super().__init__()
        self.is_early = is_early

    def __call__(self, qkv, timestep, context, transformer_options, minimax_payload):
        if not self.is_early:
            transformer_options["minimax_h3_layout"] = minimax_payload["layout"]
        override = transformer_options.get(OVERRIDE)
        attend = partial(override, attention_pytorch) if override else attention_pytorch
        options = {"mask": None, "skip_reshape": True, "transformer_options": transformer_options}
        calls = [[x[:, :, :TEXT] for x in qkv], *[qkv] * BLOCKS]
        return [attend(*each, HEADS, **options) for each in calls]


class Patcher:
    def __init__(self, network):
        self.network, self.model_options, self.wrappers = network, {"transformer_options": {}}, []

    def clone(self):
        clone = copy.copy(self)
        clone.model_options = copy.deepcopy(self.model_options)
        clone.wrappers = list(self.wrappers)
        return clone

    def get_model_object(self, name):
        assert name == "diffusion_model"
        return self.network

    def add_wrapper_with_key(self, kind, key, wrapper):
        assert kind == "diffusion_model"
        self.wrappers.append(wrapper)

    def forward(self, qkv, layout, sigma=1.0):
        call = self.network
        for wrapper in reversed(self.wrappers):
            call = partial(wrapper, call)
        sampler = {
            "sigmas": torch.tensor([sigma]),
            "sample_sigmas": torch.tensor([1, 0.75, 0.5, 0]),
        }
        options = self.model_options["transformer_options"] | sampler
        with torch.inference_mode():
            return call(qkv, None, None, options, minimax_payload={"layout": layout})


@pytest.fixture(scope="module")
def op(kernel):
    return kernel("temporal-attention")


@pytest.fixture
def nodes(monkeypatch):
    """Imported by the pack's path."""
    path = Path(__file__).parents[1] / "comfyui/__init__.py"
    spec = importlib.util.spec_from_file_location("any-folder", path)
    monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules[spec.name].NODE_CLASS_MAPPINGS


@pytest.fixture
def node(nodes, op, monkeypatch):
    """The temporal bias, run with the defaults that it declares."""
    monkeypatch.setattr(samebits, "get_kernel", partial(samebits.get_kernel, verify=False))
    kind = nodes["SamebitsH3TemporalBias"]
    declared = {name: each for group in kind.INPUT_TYPES().values() for name, each in group.items()}
    defaults = {n: each[-1]["default"] for n, each in declared.items() if "default" in each[-1]}

    def run(model=None, attention="exact", **inputs):
        function = getattr(kind(), kind.FUNCTION)
        model = model or Patcher(MiniMaxH3Model())
        (clone,) = function(model=model, attention=attention, **defaults | inputs)
        return clone

    return run


@pytest.fixture
def qkv(device):
    def make(layout):
        fused = torch.randn(
            layout.seq_len, 3, HEADS, 128, generator=torch.Generator().manual_seed(0)
        )
        return list(fused.to(device, torch.bfloat16).permute(1, 2, 0, 3)[:, None])

    return make


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize(("kind", "name"), [*zip(["exact", "int8", "sol"], OPS, strict=True)])
def test_each_block_calls_the_op_once_with_the_policy_made_by_hand(
    node, op, qkv, kind, name, is_early
):
    model, tensors = node(Patcher(MiniMaxH3Model(is_early)), kind, cap=4.0), qkv(GUIDED)
    (refined, *blocks), ran = count_ops(lambda: model.forward(tensors, GUIDED), OPS)
    times = {"frame_times": op.h3_frame_times(7), "source_frame_times": op.h3_frame_times(2)}
    policy = op.TemporalPolicy(14, 22, 26, 376, 4, 50, **times, cap=4.0)
    options = {"exact_rows": [(0, 5), (11, 14), (22, 26)]} if kind == "sol" else {}
    expected = getattr(op, name)(*tensors, policy, **options).transpose(1, 2).flatten(2)
    assert (ran, all(same(each, expected) for each in blocks)) == ({name: BLOCKS}, True)
    assert same(refined, attention_pytorch(*(x[:, :, :TEXT] for x in tensors), HEADS))


def test_each_forward_has_its_own_layout_and_an_added_guide_its_place_in_time(node, op, qkv):
    model, added = node(guide=1), ("cond", 100 + 17 * 5 / 3, 2, 50)
    for first, start in ((CLIP, 13), (("ref_img", 6, 7, 4), 33)):
        layout = layout_of(first, added)
        rows = start, start + 100, start + 104, start + 454, 50, 50
        policy = op.TemporalPolicy(*rows, op.h3_frame_times(7), source_frame_times=[17 / 24, 0.75])
        expected = op.attention(*qkv(layout), policy).transpose(1, 2).flatten(2)
        assert same(model.forward(qkv(layout), layout)[1], expected)
    with pytest.raises(ValueError, match=r"guide is 1, which counts from 0; .* only 1"):
        model.forward(qkv(GUIDED), GUIDED)


def test_an_earlier_override_gets_every_call_that_is_declined_and_the_model_is_unchanged(node, qkv):
    calls, original = [], Patcher(MiniMaxH3Model())

    def earlier(func, q, *args, **kwargs):
        calls.append((q.shape[2], sorted(kwargs)))
        return func(q, *args, **kwargs)

    original.model_options["transformer_options"][OVERRIDE] = earlier
    model, unguided = node(original), layout_of(STILL, SOUND)
    model.forward(qkv(GUIDED), GUIDED)
    assert calls == [(TEXT, ["mask", "skip_reshape", "transformer_options"])]
    model.forward(qkv(unguided), unguided)
    assert len(calls) == 2 + BLOCKS
    assert (original.model_options, original.wrappers, vars(original.network)) == (
        {"transformer_options": {OVERRIDE: earlier}},
        [],
        vars(MiniMaxH3Model()),
    )


def test_the_first_steps_stay_exact(node, qkv):
    forward = partial(node(attention="int8", exact_steps=2).forward, qkv(GUIDED), GUIDED)
    ran = [list(count_ops(partial(forward, sigma), OPS)[1]) for sigma in (1.0, 0.75, 0.6, 0.5)]
    assert ran == [["attention"]] * 3 + [["int8_attention"]]


@pytest.mark.parametrize("curve", [{"strength": 0.0}, {"cap": 0.0}, {"window": 5.0}])
def test_with_no_penalty_the_model_runs_the_users_own_attention(node, qkv, curve):
    seen, original = [], Patcher(MiniMaxH3Model())

    def users(func, *args, **kwargs):
        seen.append(kwargs["transformer_options"][OVERRIDE])
        return func(*args, **kwargs) * 2

    original.model_options["transformer_options"][OVERRIDE] = users
    outputs = [model.forward(qkv(GUIDED), GUIDED) for model in (original, node(original, **curve))]
    assert all(map(same, *outputs))
    assert seen == [users] * 2 * (1 + BLOCKS)


def test_with_no_guide_no_override_turns_off_a_checkpoints_own_attention(node, qkv):
    model, unguided = node(), layout_of(STILL, SOUND)
    model.network = lambda qkv, timestep, context, options, minimax_payload: OVERRIDE in options
    assert (model.forward(None, unguided), model.forward(None, GUIDED)) == (False, True)


def test_the_bias_outlasts_a_later_node_and_the_later_of_two_counts(node, qkv, monkeypatch):
    model, warned = node(node(cap=1.0)), []
    monkeypatch.setattr("logging.warning", warned.append)
    model.model_options["transformer_options"][OVERRIDE] = lambda func, *a, **k: func(*a, **k)
    expected = node().forward(qkv(GUIDED), GUIDED)
    assert (all(map(same, model.forward(qkv(GUIDED), GUIDED), expected)), warned) == (True, [])


def test_a_forward_whose_blocks_were_all_replaced_is_reported(node, monkeypatch):
    model, warned = node(), []
    monkeypatch.setattr("logging.warning", warned.append)
    model.network = lambda *arguments, **more: None
    model.forward(None, GUIDED)
    assert ["had no effect" in message for message in warned] == [True]


def test_another_model_or_a_bad_curve_is_refused_at_the_node(node):
    with pytest.raises(ValueError, match="for MiniMax-H3, and the model is a Linear"):
        node(Patcher(torch.nn.Linear(1, 1)))
    with pytest.raises(ValueError, match="falloff is 0"):
        node(falloff=0.0)


@pytest.fixture
def with_attention(nodes, attended, monkeypatch):  # noqa: F811
    """The attention node. `comfy` stands for ComfyUI's module, and `calls` reach our op."""
    comfy = SimpleNamespace(optimized_attention=attention_pytorch)
    monkeypatch.setitem(sys.modules, "comfy.ldm.modules.attention", comfy)
    kind = nodes["SamebitsAttention"]

    def run(model):
        (clone,) = getattr(kind(), kind.FUNCTION)(model=model)
        return clone

    run.comfy, run.calls = comfy, attended
    return run


def override_of(model):
    return model.model_options["transformer_options"].get(OVERRIDE)


def test_the_attention_node_runs_our_op_inside_torchs_backend_alone(with_attention, qkv):
    original, tensors = Patcher(torch.nn.Identity()), qkv(GUIDED)
    override = override_of(with_attention(with_attention(original)).clone())
    options = {"heads": HEADS, "mask": tensors[0][0, 0, None, :, 0] > -1, "scale": 0.2}
    for backend in (attention_pytorch, attention_sage):
        assert same(override(backend, *tensors, **options), backend(*tensors, **options))
    assert (len(with_attention.calls), override_of(original)) == (1, None)


def test_an_earlier_override_keeps_every_call_and_gets_our_op_as_its_backend(with_attention, qkv):
    seen, original = [], Patcher(MiniMaxH3Model())

    def earlier(func, q, *args, **kwargs):
        seen.append((func.__name__, sorted(kwargs)))
        return (func if q.shape[2] == TEXT else attention_sage)(q, *args, **kwargs)

    original.model_options["transformer_options"][OVERRIDE] = earlier
    outputs = [model.forward(qkv(GUIDED), GUIDED) for model in (original, with_attention(original))]
    assert (all(map(same, *outputs)), len(with_attention.calls)) == (True, 1)
    assert seen == seen[:1] * 2 * (1 + BLOCKS)


def test_the_two_nodes_work_in_either_order(with_attention, node, qkv):
    expected = node().forward(qkv(GUIDED), GUIDED)
    for model in (with_attention(node()), node(with_attention(Patcher(MiniMaxH3Model())))):
        assert all(map(same, model.forward(qkv(GUIDED), GUIDED), expected))
    assert len(with_attention.calls) == 2  # The refiner's, which the bias declines.


@pytest.mark.parametrize("chooser", ["ComfyUI runs", "an earlier node", "its checkpoint"])
def test_another_attention_that_an_override_would_turn_off_stays(
    with_attention, monkeypatch, chooser
):
    original, warned, earlier = Patcher(torch.nn.Sequential(torch.nn.Identity())), [], None
    monkeypatch.setattr("logging.warning", warned.append)
    if chooser == "ComfyUI runs":
        with_attention.comfy.optimized_attention = attention_sage
    elif chooser == "an earlier node":
        earlier = original.model_options["transformer_options"][OVERRIDE] = lambda *_: None
        earlier.container_function = attention_sage
    else:
        original.network[0].comfy_attention = SimpleNamespace(function=attention_sage)
    assert override_of(with_attention(original)) is earlier
    assert [chooser in message for message in warned] == [True]
