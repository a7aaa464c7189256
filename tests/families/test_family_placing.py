"""Whole tiny pipelines within a budget: their pixels, their tables, LoRAs and offloading."""

import copy
import gc
import itertools
import re
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from patched import accelerate_offloading, offloading, patch, same
from placed import forms, least_budget, size_of, traffic
from test_family_pipelines import PIPELINES
from tiny_families import fusions
from torch.utils._pytree import tree_leaves
from user_features import fp8_storage, lora

import samebits
from samebits import SamebitsError
from samebits.contract.interface import Timestep
from samebits.hosts.diffusers_requests import reaches_its_end
from samebits.placing import tables
from samebits.placing.component import TIMESTEP_NAMES
from samebits.placing.schedule import Schedule
from samebits.placing.tensor import Placed
from samebits.placing.weight import Form

STEPS = 6


@pytest.fixture
def scene(tiny_of, device):
    """Makes a family's pipeline on the host, and its stock twin on the device."""

    def make(name):
        tiny = tiny_of(name)
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            pipeline, inputs, _ = PIPELINES[name](
                tiny, lambda *shape: torch.randn(shape).to(device, torch.bfloat16)
            )
        pipeline.to("cpu").set_progress_bar_config(disable=True)
        stock, models = copy.deepcopy(pipeline).to(device), pipeline.components.values()
        size = size_of(*(each for each in models if isinstance(each, torch.nn.Module)))

        def pixels(which, seed=0, **changed):
            options = {"height": 16, "width": 16, "num_inference_steps": STEPS, "output_type": "pt"}
            generator = torch.Generator().manual_seed(seed)
            return which(**inputs | options | changed, generator=generator)[0]

        return SimpleNamespace(
            tiny=tiny,
            pipeline=pipeline,
            stock=stock,
            inputs=inputs,
            pixels=pixels,
            agrees=lambda **changed: same(pixels(pipeline, **changed), pixels(stock, **changed)),
            place=lambda share: samebits.place(
                pipeline, max_memory=int(share * size), device=device
            ),
        )

    return make


def tabled(model):
    weights = {n: p.weight for n, p in model.named_parameters() if hasattr(p, "weight")}
    return {name for name, each in weights.items() if each.table_bytes and each.form is Form.HOST}


@pytest.fixture
def passes(monkeypatch):
    """Counts how often each table's weights are used to make results."""
    counts, value = Counter(), Placed.value

    def counted(self):
        counts[self.weight] += 1
        return value(self)

    monkeypatch.setattr(Placed, "value", counted)
    return counts


MODULATIONS = {
    "wan": "blocks.0.attn2.to_k.weight",
    "flux": "transformer_blocks.0.norm1.linear.weight",
    "flux2": "double_stream_modulation_img.linear.weight",
    "qwen-image": "transformer_blocks.0.img_mod.1.weight",
    "z-image": "layers.0.adaLN_modulation.0.weight",
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_request_keeps_its_pixels_and_fusions_and_makes_each_table_once(scene, passes, name):
    s = scene(name)
    s.place({"wan": 0.72, "qwen-image": 0.9}.get(name, 1.0))
    patch(s.pipeline)
    assert s.agrees()
    for each in tree_leaves(s.inputs):
        if torch.is_tensor(each) and each.is_floating_point():
            each.copy_(each.roll(1, -1))  # A new prompt.
    passes.clear()
    with traffic() as counts:
        output, ran = fusions(lambda: s.pixels(s.pipeline, seed=1))
    assert counts["ahead"] <= counts["used"]  # Nothing crosses the link in vain.
    assert same(output, s.pixels(s.stock, seed=1))
    assert ran.keys() == s.tiny.every_fusion.keys()
    last = s.pipeline.transformer_2 if name == "wan" else s.pipeline.transformer
    assert MODULATIONS[name] in tabled(last)
    weight = last.get_parameter(MODULATIONS[name]).weight
    assert passes[weight] == (2 if name in ("wan", "flux") else 1)  # These depend on the prompt.


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_step_reads_back_no_more_for_more_blocks(scene, device, monkeypatch, mode):
    s = scene("qwen-image")
    for pipeline in (s.pipeline, s.stock):
        blocks = pipeline.transformer.transformer_blocks
        blocks.extend(copy.deepcopy(blocks[0]) for _ in range(4))
    samebits.place(s.pipeline, size_of(s.pipeline.transformer) * 3 // 4, device=device)
    assert s.agrees(num_inference_steps=3)
    assert len(tabled(s.pipeline.transformer)) >= 12
    reads, read = [], tables._bytes_of
    monkeypatch.setattr(tables, "_bytes_of", lambda x: reads.append(1) or read(x))
    s.pipeline.transformer.register_forward_pre_hook(lambda *_: reads.clear())
    with mode(), traffic() as counts:
        s.pixels(s.pipeline, num_inference_steps=3)
    assert counts["ahead"] > counts["late"]
    assert 0 < len(reads) <= 4  # The text, two of the timestep's embedding, and the blocks' one.


def modulation(pipeline):
    return pipeline.transformer.transformer_blocks[1].img_mod[1]


def edit_the_embedding_between_blocks(pipeline, part=lambda x: x):
    def edit(_module, _args, inputs):
        part(inputs["temb"]).mul_(2)

    pipeline.transformer.transformer_blocks[1].register_forward_pre_hook(edit, with_kwargs=True)


def hook_the_activation(pipeline):
    activation = pipeline.transformer.transformer_blocks[1].img_mod[0]
    activation.register_forward_hook(lambda _module, _args, out: out + 1, prepend=True)


def edit_a_result(pipeline):
    modulation(pipeline).register_forward_hook(lambda _module, _args, out: out.add_(1))


CHANGES = {
    "a weight": lambda pipeline: modulation(pipeline).weight.data.mul_(2),
    "a bias": lambda pipeline: modulation(pipeline).bias.data.add_(1),
    "the embedder": lambda p: (
        p.transformer.time_text_embed.timestep_embedder.linear_2.weight.neg_()
    ),
    "the timesteps": lambda pipeline: pipeline.scheduler.timesteps.mul_(0.9),
    "the embedding": edit_the_embedding_between_blocks,
    "its data": lambda pipeline: edit_the_embedding_between_blocks(pipeline, lambda x: x.data),
    "the activation": hook_the_activation,
    "a result": edit_a_result,
}


@pytest.mark.parametrize(
    ("change", "mode"),
    [*((name, torch.no_grad) for name in CHANGES), ("the embedding", torch.inference_mode)],
)
def test_a_change_within_a_request_is_never_hidden_by_a_table(scene, change, mode):
    def at_a_step(pipeline, index, _timestep, tensors):
        if index == 1:
            assert pipeline is s.stock or tabled(pipeline.transformer)
            CHANGES[change](pipeline)
        return tensors

    s = scene("qwen-image")
    s.place(0.9)
    with mode():
        assert s.agrees(callback_on_step_end=at_a_step, num_inference_steps=4)


def test_weights_come_back_if_their_results_cannot_be_foreseen(scene):
    def noise(_module, _args, out):
        return out + next(calls)

    s, calls = scene("qwen-image"), itertools.count()
    s.place(0.9)
    s.pipeline.transformer.time_text_embed.register_forward_hook(noise)
    s.pixels(s.pipeline)
    assert MODULATIONS["qwen-image"] not in tabled(s.pipeline.transformer)


def test_two_schedulers_and_a_given_frame_are_foreseen():
    """H3 passes the distinct timesteps of its video, its sound and its given rows."""
    series = torch.tensor([0.1, 0.4, 0.9]), torch.tensor([0.2, 0.6, 0.95])
    video, audio = (SimpleNamespace(timesteps=each, set_timesteps=None) for each in series)
    schedule = Schedule([]).now_in(SimpleNamespace(video=video, audio=audio))
    expected = torch.stack([*series, torch.full((3,), 0.999)], dim=1)
    assert torch.equal(torch.stack(schedule.after(expected[0])), expected[1:])
    assert schedule.after(torch.tensor([0.3])) == []
    assert not schedule.is_likely_of(torch.tensor([0.3]))


def test_too_small_a_budget_names_the_least_for_the_whole_request(scene, device):
    def place(budget):
        samebits.place(s.pipeline, max_memory=budget, device=device)

    def hungry(_module, _args, out):
        out.new_empty(2**24)

    s, calls = scene("flux2"), []
    s.pipeline.vae.decoder.register_forward_hook(hungry)
    s.pipeline.transformer.register_forward_hook(lambda *_: calls.append(1))
    place(least_budget(lambda: place(1)))
    of_denoiser = least_budget(lambda: s.pixels(s.pipeline, output_type="latent"))
    calls.clear()
    least = least_budget(lambda: s.pixels(s.pipeline))
    assert least > 2**25 > of_denoiser
    assert 0 < len(calls) < STEPS
    place(least)
    assert s.agrees(num_inference_steps=2)


@pytest.mark.parametrize("keeps_traceback", [False, True])
def test_a_refused_request_that_is_interrupted_leaves_the_next_alone(
    scene, device, keeps_traceback
):
    def interrupt(*_):
        raise KeyboardInterrupt

    s = scene("flux2")
    samebits.place(s.pipeline, least_budget(lambda: samebits.place(s.pipeline, 1)), device=device)
    with pytest.raises(KeyboardInterrupt) as caught:
        s.pixels(s.pipeline, callback_on_step_end=interrupt)
    if not keeps_traceback:
        del caught
        gc.collect()
    assert ("maybe_free_model_hooks" in vars(s.pipeline)) == keeps_traceback
    s.place(2)
    assert s.agrees(num_inference_steps=2)


def test_only_a_request_that_is_sure_to_raise_at_its_end_is_cut_short():
    def with_latents(self, output_type):
        if output_type == "latent":
            return
        self.maybe_free_model_hooks()

    def in_a_branch(self, is_last):
        if is_last:
            self.maybe_free_model_hooks()

    def after_a_return(self, is_done):
        if is_done:
            return
        self.maybe_free_model_hooks()

    calls = with_latents, in_a_branch, after_a_return
    assert [reaches_its_end(each.__code__) for each in calls] == [True, False, False]


def test_every_packages_timestep_is_found(registry):
    """`place` needs no package, so it has the names of its own."""
    sources = (path.read_text() for path in registry.root.glob("models/*/torch-ext/*/__init__.py"))
    names = {name for text in sources for name in re.findall(r'Timestep\("(\w+)"', text)}
    assert names
    assert names | {Timestep().name} <= set(TIMESTEP_NAMES)


def test_loras_load_scale_swap_fuse_and_unload(scene):
    s = scene("flux")
    files = []
    for scale in (1, -2):
        trained = s.tiny.model().cpu()
        lora(trained)
        state = pytest.importorskip("peft").get_peft_model_state_dict(trained)
        files.append({f"transformer.{key}": scale * value for key, value in state.items()})
    steps = [
        lambda pipeline: pipeline.load_lora_weights(dict(files[0]), adapter_name="a"),
        lambda pipeline: pipeline.load_lora_weights(dict(files[1]), adapter_name="b"),
        lambda pipeline: pipeline.set_adapters(["a", "b"], [0.5, 0.25]),
        lambda pipeline: pipeline.fuse_lora(lora_scale=0.7),
        lambda pipeline: pipeline.unfuse_lora(),
        lambda pipeline: pipeline.fuse_lora(safe_fusing=True, adapter_names=["b"]),
        lambda pipeline: pipeline.unload_lora_weights(),
    ]
    s.place(0.8)
    patch(s.pipeline)
    options, seen = {"num_inference_steps": 3, "true_cfg_scale": 1.0}, []
    for step in steps:
        step(s.pipeline), step(s.stock)
        seen.append(s.pixels(s.stock, **options))
        assert same(s.pixels(s.pipeline, **options), seen[-1])
    assert not any(map(same, seen[:3], seen[1:4]))
    assert MODULATIONS["flux"] in tabled(s.pipeline.transformer)


@pytest.mark.usefixtures("without_cudnn")
def test_a_lora_trains_with_the_gradients_that_it_has_unplaced(tiny_of, device):
    def gradients(model):
        trained = [each for each in model.parameters() if each.requires_grad]
        return torch.autograd.grad(tiny.run(model).float().square().mean(), trained)

    tiny = tiny_of("flux")
    unplaced, model = tiny.model(), tiny.model()
    for each in (unplaced, model):
        lora(each)
        each.enable_gradient_checkpointing()
        tiny.patch(each)
    samebits.place(model, max_memory=int(0.9 * size_of(model)), device=device)
    for _ in range(2):
        assert all(map(same, gradients(model), gradients(unplaced)))
    assert forms(model)["HOST"]


def test_a_pipeline_saves_its_own_bytes(scene, tmp_path):
    s = scene("flux")
    s.place(0.5)
    for pipeline, folder in ((s.pipeline, "placed"), (s.stock, "stock")):
        pipeline.transformer.save_pretrained(tmp_path / folder, max_shard_size="2MB")
    saved = [{f.name: f.read_bytes() for f in folder.iterdir()} for folder in tmp_path.iterdir()]
    assert len(saved[0]) > 3
    assert saved[0] == saved[1]


@pytest.mark.parametrize("offload", [offloading("block_level"), accelerate_offloading])
def test_offloading_is_refused_in_either_order(tiny_of, device, tmp_path, offload):
    tiny = tiny_of("flux")
    model, other = tiny.model(), tiny.model()
    offload(other, tiny.device, folder=tmp_path / "other")
    with pytest.raises(SamebitsError, match="offloading hooks"):
        samebits.place(other, device=device)

    samebits.place(model, max_memory=size_of(model) // 2, device=device)
    with pytest.raises(SamebitsError, match="unplace"):
        offload(model, tiny.device, folder=tmp_path)
    samebits.unplace(model)
    pytest.importorskip("accelerate.hooks").remove_hook_from_module(model, recurse=True)
    assert same(tiny.run(model.to(device)), tiny.run(tiny.model()))


def test_a_pipelines_offloading_is_refused_before_it_moves_anything(scene):
    s = scene("flux2")
    s.place(0.8)
    for kind in ("model_cpu", "sequential_cpu", "group"):
        with pytest.raises(SamebitsError, match="unplace first"):
            getattr(s.pipeline, f"enable_{kind}_offload")()
    assert s.agrees(num_inference_steps=1)
    samebits.unplace(s.pipeline)
    s.pipeline.enable_group_offload(s.tiny.device, offload_type="leaf_level")
    assert s.agrees(num_inference_steps=1)


def test_weights_that_are_stored_in_float8_move_too(tiny_of, device):
    tiny = tiny_of("flux")
    model, unplaced = tiny.model(), tiny.model()
    fp8_storage(model), fp8_storage(unplaced)
    samebits.place(model, int(0.9 * size_of(model)), device=device)
    for _ in range(2):
        assert same(tiny.run(model), tiny.run(unplaced))


def test_measure_and_batch_invariance_work_on_a_placed_model(tiny_of, device):
    tiny = tiny_of("flux")
    model, unplaced = tiny.model(), tiny.model()
    samebits.place(model, max_memory=int(0.8 * size_of(model)), device=device)
    for each in (model, unplaced):
        patch(each, batch_invariant=True)
    for _ in range(2):
        assert same(tiny.run(model), tiny.run(unplaced))
    patch(model, batch_invariant=False)
    assert samebits.measure(model, **tiny.fixed | tiny.values).differ == 0
    assert forms(model)["HOST"]
