"""Blocks that run from graphs do as stock ones would. On a CPU, recorded ops stand in for those."""

import copy
import gc
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext

import pytest
import torch
from patched import same
from tiny_families import FAMILIES
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from user_features import linears_in_blocks, lora

import samebits
from samebits.patching.replays import replay_of
from samebits.replaying import block, gain, graphs
from samebits.support.torch_private import stall_gpu

pytestmark = pytest.mark.usefixtures("without_grad", "lane")

BLOCK = "transformer_blocks.0"
UNTIL_REPLAYED = 9  # Calls of a tiny model, of which the first few show the pace.


def warm(tiny, model, **changed):
    return [tiny.run(model, **changed) for _ in range(UNTIL_REPLAYED)][-1]


def fewer_words(tiny, count):
    inputs = tiny.fixed | tiny.values
    words, places = inputs["encoder_hidden_states"], inputs["txt_ids"]
    return {"encoder_hidden_states": words[:, :count], "txt_ids": places[:count]}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_default_patch_replays_with_stocks_bytes(tiny_of, launches, name):
    tiny = tiny_of(name)
    model = tiny.model()
    report = tiny.patch(model)
    warm(tiny, model)
    launches.clear()
    other = {key: 0.5 * x for key, x in tiny.values.items() if key.endswith("states") or key == "t"}
    assert other
    assert same(tiny.run(model, **other), tiny.run(tiny.model(), **other))
    assert set(report.replay.values()) == {"1 graph"}
    assert len(launches) == len(report.replay)


def changes(tiny):
    """Each takes a model, the keywords of its calls and a number, or is a context for its calls."""

    def adapter(model, _, n):
        config = pytest.importorskip("peft").LoraConfig(
            r=2, target_modules=linears_in_blocks(tiny.model()), init_lora_weights=False
        )
        if len(getattr(model, "peft_config", ())) < 2:
            torch.manual_seed(n)
            model.add_adapter(config, f"a{n}")

    def with_adapters(change):
        return lambda model, _, n: change(model, list(model.peft_config), n)

    def linear(model):
        return model.get_submodule(f"{BLOCK}.attn").to_out[0]

    def hook(model, _, n):
        if hooks := linear(model)._forward_hooks:
            hooks.clear()
        else:
            linear(model).register_forward_hook(lambda _, args, out: out * 0.5)

    def move(model, _, n):
        for weight in model.get_submodule(BLOCK).parameters():
            weight.data = weight.data * 0.875

    def activation(model, _, n):
        gelu = model.get_submodule(f"{BLOCK}.ff").net[0]
        gelu.approximate = "none" if gelu.approximate == "tanh" else "tanh"

    def cache(model, _, n):
        import diffusers

        if model.is_cache_enabled:
            model.disable_cache()
        else:
            model.enable_cache(diffusers.FirstBlockCacheConfig(threshold=-1.0))

    return [
        adapter,
        with_adapters(lambda model, names, n: model.set_adapters(names, [n / 7] * len(names))),
        with_adapters(lambda model, names, n: model.set_adapter(names[n % len(names)])),
        with_adapters(lambda model, names, n: model.disable_adapters()),
        with_adapters(lambda model, names, n: model.enable_adapters()),
        with_adapters(lambda model, names, n: model.unfuse_lora() or model.fuse_lora()),
        with_adapters(lambda model, names, n: model.unfuse_lora()),
        lambda _, keywords, n: keywords.update(joint_attention_kwargs={"scale": 1 / (2 + n % 2)}),
        lambda _, keywords, n: keywords.update(fewer_words(tiny, 2 + n % 3)),
        lambda model, _, n: linear(model).weight.data.mul_(1.125),
        lambda model, _, n: setattr(model.get_submodule(BLOCK).norm2, "eps", 1 / (1 + n)),
        hook,
        move,
        activation,
        cache,
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(2))
def test_whatever_changes_between_calls_takes_effect(tiny_of, launches, monkeypatch, device, seed):
    monkeypatch.setattr(graphs, "_LONGEST_PAUSE", 0)  # So that each change meets a graph.
    tiny, draw = tiny_of("flux"), random.Random(seed)
    stock, model, keywords = tiny.model(), tiny.patched(), {}
    contexts = [
        nullcontext,
        lambda: torch.autocast(device, torch.float16),
        lambda: sdpa_kernel(SDPBackend.MATH),
        torch.inference_mode,
    ]

    def run(each, context):
        with ExitStack() as stack:
            stack.enter_context(context())
            stack.enter_context(each.cache_context("request"))
            return tiny.run(each, **copy.deepcopy(keywords))

    first, *others = every = changes(tiny)
    warm(tiny, model)
    steps_replayed = 0
    for n, change in enumerate([first, *draw.sample(every + others[-4:], len(every) + 4)]):
        change(stock, keywords, n), change(model, keywords, n)
        context = draw.choice(contexts)
        expected, before = run(stock, context), len(launches)
        for _ in range(3):
            assert same(run(model, context), expected), (n, change)
        steps_replayed += len(launches) > before
    assert steps_replayed >= 6


def test_a_replaced_function_takes_effect(tiny_of, monkeypatch):
    tiny = tiny_of("flux")
    model = tiny.model()
    report = tiny.patch(model)
    before, silu = warm(tiny, model), nn.functional.silu
    monkeypatch.setattr(nn.functional, "silu", lambda x, inplace=False: silu(x) * 0.5)
    found = warm(tiny, model)
    assert (same(found, tiny.run(tiny.model())), same(found, before)) == (True, False)
    assert "not stock" in report.replay[BLOCK]


def test_a_module_of_unknown_code_runs_in_every_call(tiny_of):
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            Counting.calls += 1
            return x

    tiny = tiny_of("flux")
    model = tiny.model()
    report = tiny.patch(model)
    model.get_submodule(BLOCK).ff = Counting()
    warm(tiny, model)
    assert Counting.calls == UNTIL_REPLAYED
    assert report.replay[BLOCK] == "not replayed, since it has a Counting, whose code is not known"


def test_a_hook_on_the_block_itself_runs_around_its_graph(tiny_of, launches):
    tiny = tiny_of("flux")
    stock, model = tiny.model(), tiny.model()
    report = tiny.patch(model)
    warm(tiny, model)
    for each in (stock, model):
        each.get_submodule(BLOCK).register_forward_hook(lambda *call: (call[2][0], call[2][1] * 2))
    launches.clear()
    assert same(tiny.run(model), tiny.run(stock))
    assert len(launches) == len(report.replay)


def test_a_result_is_never_overwritten(tiny_of, launches):
    tiny, given = tiny_of("flux"), []
    model = tiny.patched()
    one = model.get_submodule(BLOCK)
    with one.register_forward_pre_hook(lambda _, *call: given.append(call[1]), with_kwargs=True):
        tiny.run(model)
    warm(tiny, model)
    launches.clear()
    kept = one(**given[0])
    copies = [x.clone() for x in kept]
    later = one(**given[0] | {"hidden_states": given[0]["hidden_states"] * 2})
    assert len(launches) == 2
    assert all(map(same, kept, copies))
    assert not same(later[1], kept[1])


def test_threads_share_a_model_and_each_has_its_stream(tiny_of, launches, device):
    tiny = tiny_of("flux")
    stock, model = tiny.model(), tiny.patched()
    inputs = [{"hidden_states": tiny.values["hidden_states"] * n} for n in (1, 2, 3)]
    expected = [tiny.run(stock, **each) for each in inputs]
    warm(tiny, model)

    @torch.no_grad()
    def work(n):
        with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" and n else nullcontext():
            return all(same(tiny.run(model, **inputs[n]), expected[n]) for _ in range(6))

    launches.clear()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [True] * 3
    assert launches


@pytest.mark.gpu
def test_a_users_own_graph_holds_the_kernels_themselves(kernel, launches):
    from tiny_families import Tiny

    tiny = Tiny("flux", "bf16", "cuda", kernel("flux").FAMILY)
    model, x = tiny.patched(), tiny.values["hidden_states"].clone()
    warm(tiny, model)
    launches.clear()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = tiny.run(model, hidden_states=x)
    x *= 2
    graph.replay()
    assert (same(out, tiny.run(tiny.model(), hidden_states=x)), launches) == (True, [])


def test_nothing_is_captured_where_the_device_is_the_limit(kernel, lane):
    from tiny_families import Tiny

    tiny, lane.lags = Tiny("flux", "bf16", "cpu", kernel("flux").FAMILY), True
    model = tiny.model()
    report = tiny.patch(model)
    warm(tiny, model)
    assert (lane.captures, report.replay) == (0, {})


def test_graphs_that_lose_to_the_plain_call_are_few_and_go_for_a_while(kernel, lane, monkeypatch):
    from tiny_families import Tiny

    tiny, lane.seconds = Tiny("flux", "bf16", "cpu", kernel("flux").FAMILY), 3600.0
    model = tiny.model()
    model.transformer_blocks.extend(copy.deepcopy(model.transformer_blocks[0]) for _ in range(12))
    stock, report = copy.deepcopy(model), tiny.patch(model)
    assert same(warm(tiny, model), tiny.run(stock))
    reason = "not replayed, since its graph takes the GPU longer than its Python takes the host"
    assert set(report.replay.values()) == {reason}
    assert 2 <= lane.captures <= 6  # At most three for each class of blocks.

    lane.seconds = 0.0
    monkeypatch.setattr(gain, "_UNTIL_RETRIED", 1)
    for module in filter(replay_of, model.modules()):
        replay_of(module).graphs.pauses.clear()
    warm(tiny, model)
    assert report.replay["transformer_blocks.12"] == "1 graph"


def test_slow_first_launches_do_not_lose_the_race(kernel, lane, monkeypatch):
    from tiny_families import Tiny

    def timed(run):
        seconds = 0.0 if id(run.func) in launched else 3600.0
        launched.add(id(run.func))
        return run(), lambda: seconds

    tiny, launched = Tiny("flux", "bf16", "cpu", kernel("flux").FAMILY), set()
    monkeypatch.setattr(lane, "timed", timed)
    model = tiny.model()
    model.transformer_blocks.extend(copy.deepcopy(model.transformer_blocks[0]) for _ in range(4))
    report = tiny.patch(model)
    warm(tiny, model)
    assert set(report.replay.values()) == {"1 graph"}


def test_one_slow_call_brings_no_graph(kernel, lane):
    from tiny_families import Tiny

    tiny = Tiny("flux", "bf16", "cpu", kernel("flux").FAMILY)
    model = tiny.model()
    model.transformer_blocks.extend(copy.deepcopy(model.transformer_blocks[0]) for _ in range(12))
    report = tiny.patch(model)
    for lane.lags in (False, True, True, False, True, True):
        tiny.run(model)
    assert (lane.captures, report.replay) == (0, {})


def test_captures_that_do_not_pay_become_rare_and_their_number_is_bounded(tiny_of, launches):
    tiny = tiny_of("flux")
    model = tiny.patched()
    x, places = tiny.values["hidden_states"], (tiny.fixed | tiny.values)["img_ids"]
    for rows in range(2, 4 + graphs.MAX_GRAPHS):
        for _ in range(4):
            tiny.run(model, hidden_states=x[:, :rows], img_ids=places[:rows])
    assert launches
    assert len(replay_of(model.get_submodule(BLOCK)).graphs) <= graphs.MAX_GRAPHS
    launches.clear()
    for words in range(2, 5):
        for _ in range(4):
            tiny.run(model, **fewer_words(tiny, words))
    assert launches == []
    for _ in range(8 * UNTIL_REPLAYED):
        tiny.run(model)
    assert launches


def test_a_block_that_cannot_be_captured_seldom_tries(tiny_of, lane, monkeypatch):
    def full(*_):
        tries.append(1)
        raise graphs.NotNow("there is no room")

    tiny, tries = tiny_of("flux"), []
    for each in (lane, block.Lane):
        monkeypatch.setattr(each, "capture", full)
    model = tiny.model()
    report = tiny.patch(model)
    assert same(warm(tiny, model), tiny.run(tiny.model()))
    assert report.replay[BLOCK] == "not replayed, since there is no room"
    assert len(tries) == len(report.replay)


@pytest.mark.gpu
def test_a_mark_tells_whether_the_gpu_has_caught_up(monkeypatch):
    monkeypatch.undo()
    stall_gpu(1 << 30)
    has_caught_up = block.Lane.mark(torch.device("cuda", 0))
    assert not has_caught_up()
    torch.cuda.synchronize()
    assert has_caught_up()


@pytest.mark.gpu
def test_a_replay_is_timed_with_no_wait(monkeypatch):
    monkeypatch.undo()
    result, seconds = block.Lane.timed(lambda: stall_gpu(1 << 30) or "result")
    assert (result, seconds()) == ("result", None)
    torch.cuda.synchronize()
    assert seconds() > 0.1


@pytest.mark.parametrize("end", ["unpatch", "replay=False", "del"])
def test_graphs_are_freed_at_once(tiny_of, launches, end):
    tiny = tiny_of("flux")
    model = tiny.patched()
    warm(tiny, model)
    assert any(each() for each in launches)
    gc.disable()
    try:
        if end == "unpatch":
            samebits.unpatch(model)
        elif end == "del":
            del model
        else:
            samebits.patch(model, family=tiny.layers, replay=False)
            warm(tiny, model)
        assert not any(each() for each in launches)
    finally:
        gc.enable()


def test_a_copy_has_graphs_of_its_own_and_a_pickle_has_none(tiny_of):
    tiny = tiny_of("flux")
    stock, model = tiny.model(), tiny.patched()
    warm(tiny, model)
    assert b"samebits." not in pickle.dumps(model.get_submodule(BLOCK))
    other = copy.deepcopy(model)
    for each in (stock, other):
        each.get_submodule(BLOCK).attn.to_q.weight.mul_(2)
    assert same(warm(tiny, other), tiny.run(stock))
    assert replay_of(other.get_submodule(BLOCK)).graphs.describe() == "1 graph"


def trainee(tiny, **options):
    model = tiny.model()
    lora(model)
    samebits.patch(model, family=tiny.layers, **options)
    model.train().enable_gradient_checkpointing()
    return model


def step(tiny, model, **changed):
    """Returns the output and the gradients, and then changes the trained weights."""
    weights = [each for each in model.parameters() if each.requires_grad]
    with torch.enable_grad():
        out = tiny.run(model, **changed)
        gradients = torch.autograd.grad(out.float().square().mean(), weights, allow_unused=True)
    torch._foreach_mul_(weights, 1.0625)
    return out.detach(), *gradients


@pytest.mark.usefixtures("without_cudnn")
@pytest.mark.parametrize("name", ["flux", "qwen-image"])
def test_a_checkpointed_step_has_the_gradients_of_one_with_no_replay(tiny_of, launches, name):
    tiny = tiny_of(name, "fp32")
    plain, model = trainee(tiny, replay=False), trainee(tiny)
    for _ in range(6):
        launches.clear()
        (expected, *wanted), (out, *found) = step(tiny, plain), step(tiny, model)
        assert same(out, expected)
        torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-6)
    blocks = [each for each in model.modules() if replay_of(each)]
    assert len(launches) == 2 * len(blocks)


@pytest.mark.usefixtures("without_cudnn")
def test_a_step_with_a_scale_has_the_gradients_of_stock_with_no_checkpoint(tiny_of, launches):
    tiny = tiny_of("flux", "fp32")
    stock, model = trainee(tiny), trainee(tiny)
    samebits.unpatch(stock)
    stock.disable_gradient_checkpointing()
    for _ in range(6):
        launches.clear()
        scaled = [step(tiny, m, joint_attention_kwargs={"scale": 0.25}) for m in (model, stock)]
    assert launches
    torch.testing.assert_close(*scaled, rtol=1e-3, atol=1e-5)


@pytest.mark.usefixtures("without_cudnn")
def test_a_hook_that_saves_tensors_in_a_checkpoint_keeps_its_gradients(tiny_of):
    tiny = tiny_of("flux", "fp32")
    plain, model = trainee(tiny, replay=False), trainee(tiny)
    for each in (plain, model):
        hooked = each.get_submodule(BLOCK)
        hooked.register_forward_hook(lambda *call: tuple(x.tanh() for x in call[2]))
    for _ in range(6):
        steps = step(tiny, model), step(tiny, plain)
    torch.testing.assert_close(*steps, rtol=1e-4, atol=1e-6)


def test_repeatable_gradients_do_not_depend_on_when_graphs_begin(tiny_of, launches):
    tiny = tiny_of("flux")
    warmed, fresh = trainee(tiny, repeatable=True), trainee(tiny, repeatable=True)
    for _ in range(5):
        step(tiny, warmed)
    fresh.load_state_dict(warmed.state_dict())
    launches.clear()
    expected = step(tiny, fresh)
    assert launches == []
    found = step(tiny, warmed)
    assert launches
    assert [x is None for x in found] == [x is None for x in expected]
    assert all(same(a, b) for a, b in zip(found, expected, strict=True) if a is not None)
