"""`samebits.measure` on whole requests. Most tests take one turn, whatever the clock says."""

import gc
import io
import itertools
import threading
import weakref
from contextlib import redirect_stderr
from functools import partial
from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import torch
from patched import accelerate_offloading, count_ops, offloading, patch, same
from snippet_names import flux, normal
from test_patch import tiny  # noqa: F401
from test_patch_pipeline import from_embeddings, is_stock

from samebits import SamebitsError, measure
from samebits.measuring import Component, Measurement, memory, replay, request, stopwatch, turns

STEPS, PIXELS = 3, 8 * 8 * 3


@pytest.fixture(autouse=True)
def _one_turn(monkeypatch):
    monkeypatch.setattr(turns, "_ENOUGH", [(1, 0)])
    monkeypatch.setattr(turns, "patch", patch)


@pytest.fixture
def pipeline(device):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        sizes = {"block_out_channels": (4,), "norm_num_groups": 2, "latent_channels": 16}
        vae, model = diffusers.AutoencoderKL(**sizes, shift_factor=0.1).bfloat16(), flux()
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    made = diffusers.FluxPipeline(scheduler, vae, *[None] * 4, model).to(device)
    made.set_progress_bar_config(disable=True)
    return made


@pytest.fixture
def inputs(device):
    embedded = {"prompt_embeds": normal(1, 4, 16), "pooled_prompt_embeds": normal(1, 16)}
    sizes = {"height": 8, "width": 8, "num_inference_steps": STEPS}
    return {name: each.to(device) for name, each in embedded.items()} | sizes


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def latents(pipeline, inputs):
    return pipeline(**inputs, generator=seeded(), output_type="latent").images


def fused(call):
    result, ran = count_ops(call, ["norm_modulate"])
    return result, ran.get("norm_modulate", 0)


def attributes(pipeline):
    models = (pipeline.transformer, pipeline.vae)
    return [set(vars(module)) for model in models for module in model.modules()]


def test_a_request_is_run_both_ways_with_every_fusion_and_stays_stock(pipeline, inputs, device):
    expected, before = latents(pipeline, inputs), attributes(pipeline)
    result, ran = fused(lambda: measure(pipeline, **inputs))
    assert (result.differ, result.stock_differ, result.elements) == (0, 0, PIXELS)
    calls = [(name, each.calls) for name, each in result.components.items()]
    assert calls == [("transformer", STEPS), ("vae", 1)]
    assert (bool(result.patched_peak_bytes), result.compiled) == (device == "cuda", {})
    assert attributes(pipeline) == before
    patch(pipeline)
    output, in_one_request = fused(lambda: latents(pipeline, inputs))
    assert same(output, expected)
    assert ran == 2 * in_one_request > 0


@pytest.mark.parametrize("output_type", ["pil", "np", "pt", "latent"])
def test_the_count_is_that_of_the_pictures_which_a_user_gets(pipeline, inputs, output_type):
    def picture():
        (image,) = pipeline(**inputs, generator=seeded()).images
        return image.float().cpu().numpy() if torch.is_tensor(image) else np.asarray(image)

    inputs["output_type"] = output_type
    pipeline.transformer.register_forward_hook(
        lambda model, _, out: None if is_stock(model) else (out[0] * 1.02,)
    )
    stock = picture()
    patch(pipeline)
    differ = int((picture() != stock).sum())
    result = measure(pipeline, **inputs, generator=seeded())
    assert (result.differ, result.elements) == (differ, stock.size)
    assert 0 < differ < stock.size
    assert 0 < result.error < 0.1


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_a_modular_pipeline_with_video_and_sound(tiny, capsys):  # noqa: F811
    pipeline = from_embeddings(tiny)
    inputs = {
        "prompt_embeds": normal(1, 5, 16, dtype=torch.float32).to(tiny.device),
        "text_token_tags": torch.full((5,), pipeline.text_tag),
        "height": 32,
        "width": 32,
        "num_inference_steps": 2,
    }
    made = pipeline(**inputs, output=["videos", "audio"])
    pipeline.set_progress_bar_config()
    capsys.readouterr()
    named = measure(pipeline, **inputs, output=["videos", "audio"])
    pixels = len(made["videos"][0]) * 32 * 32 * 3
    assert (named.differ, named.stock_differ) == (0, 0)
    assert named.elements == pixels + made["audio"].numel()
    assert list(named.components) == ["transformer", "vae", "audio_vae"]
    assert named.unpatched == ("audio_vae",)
    assert "Stock code ran on both sides in: audio_vae." in str(named)
    assert "it/s" not in capsys.readouterr().err

    state = measure(from_embeddings(tiny, "t2va"), **inputs)
    assert (state.differ, state.stock_differ, list(state.components)) == (0, 0, ["transformer"])


@pytest.mark.parametrize(
    ("generator", "is_stochastic"),
    [(None, False), (None, True), (seeded(), True), ([seeded(1), seeded(2)], False)],
)
def test_the_noise_repeats_and_no_generator_moves(
    pipeline, inputs, generator, is_stochastic, monkeypatch
):
    """This pipeline does not pass its generator to the scheduler, which uses the process's."""

    def states():
        given = generator if isinstance(generator, list) else [generator or seeded()]
        return [each.get_state().tolist() for each in (torch.default_generator, *given)]

    monkeypatch.setattr(threading, "active_count", lambda: 2)  # As in a notebook.
    if not is_stochastic:
        monkeypatch.setattr(torch, "set_rng_state", lambda _: pytest.fail("it was rewound"))
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(stochastic_sampling=is_stochastic)
    pipeline.scheduler, before = scheduler, states()
    result = measure(pipeline, **inputs, generator=generator, num_images_per_prompt=2)
    assert (result.differ, result.stock_differ, result.elements) == (0, 0, 2 * PIXELS)
    assert states() == before


class Steps(diffusers.DiffusionPipeline):
    """Goes on from wherever its scheduler is, with noise from the process's generator."""

    def __init__(self, transformer, scheduler, vae):
        self.register_modules(transformer=transformer, scheduler=scheduler, vae=vae)

    def __call__(self, count):
        x = torch.randn(1, 4)
        for step in self.scheduler.timesteps[self.scheduler.step_index or 0 :][:count]:
            x = self.scheduler.step(x.sin(), step, x).prev_sample
        return x


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_scheduler_begins_each_run_as_it_was_and_ends_so(pipeline, threads, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: threads)
    scheduler = diffusers.DPMSolverMultistepScheduler(algorithm_type="sde-dpmsolver++")
    scheduler.set_timesteps(4)
    steps = Steps(pipeline.transformer, scheduler, None)
    steps(1)
    outputs, generator = list(scheduler.model_outputs), torch.get_rng_state()
    result = measure(steps, 2)
    assert (result.differ, result.stock_differ, scheduler.step_index) == (0, 0, 1)
    assert list(map(id, scheduler.model_outputs)) == list(map(id, outputs))
    assert torch.get_rng_state().equal(generator)


def with_cache(pipeline, **_):
    pipeline.transformer.enable_cache(diffusers.FirstBlockCacheConfig(threshold=10))


def with_sequential_offloading(pipeline, device, **_):
    for model in (pipeline.transformer, pipeline.vae):
        accelerate_offloading(model, device)


FEATURES = {
    "a cache": with_cache,
    "model offloading": lambda p, device, **_: p.enable_model_cpu_offload(device=device),
    "sequential offloading": with_sequential_offloading,
    "leaf offloading": lambda p, **where: offloading("leaf_level")(p.transformer, **where),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_patched_pipeline_keeps_its_patch_and_features(
    pipeline, inputs, feature, device, tmp_path
):
    FEATURES[feature](pipeline, device=torch.device(device), folder=tmp_path)
    patch(pipeline)
    expected, in_one_request = fused(lambda: latents(pipeline, inputs))
    result, ran = fused(lambda: measure(pipeline, **inputs))
    assert (result.differ, result.stock_differ, ran) == (0, 0, 2 * in_one_request)
    output, afterwards = fused(lambda: latents(pipeline, inputs))
    assert same(output, expected)
    assert afterwards == in_one_request > 0


@pytest.mark.parametrize(("exact_steps", "is_exact"), [(1, False), (STEPS, True)])
def test_every_request_counts_its_exact_steps_anew(pipeline, inputs, exact_steps, is_exact):
    stock = latents(pipeline, inputs)
    patch(pipeline, attention="int8", exact_steps=exact_steps)
    ours = latents(pipeline, inputs)
    result = measure(pipeline, **inputs, generator=seeded(), output_type="latent")
    assert (result.differ, result.differ == 0) == ((stock != ours).sum(), is_exact)
    assert same(latents(pipeline, inputs), ours)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
@pytest.mark.parametrize("failing_run", [0, 2])
def test_a_request_that_is_cut_short_changes_nothing(pipeline, inputs, error, failing_run):
    def callback(*_):
        if next(steps) == STEPS * failing_run + 1:
            raise error
        return {}

    with_cache(pipeline)
    steps, expected, before = itertools.count(), latents(pipeline, inputs), attributes(pipeline)
    with pytest.raises(error):
        measure(pipeline, **inputs, callback_on_step_end=callback, generator=seeded(5))
    assert (attributes(pipeline), pipeline._progress_bar_config) == (before, {"disable": True})
    assert same(latents(pipeline, inputs), expected)


def test_a_callback_is_called_itself_and_not_a_copy(pipeline, inputs):
    class Server:
        def __init__(self):
            self.lock, self.steps = threading.Lock(), 0

        def on_step(self, pipeline, *arguments):
            self.steps += 1
            pipeline.vae.decode(pipeline.vae.encode(preview).latent_dist.mode())
            return {}

    server, preview = Server(), normal(1, 3, 4, 4).to(pipeline.device)
    result = measure(pipeline, **inputs, callback_on_step_end=server.on_step)
    assert (server.steps, result.components["vae"].calls) == (4 * STEPS, 2 * STEPS + 1)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bars_name_the_run_and_stay_out_of_a_log(
    pipeline, inputs, is_terminal, monkeypatch
):
    monkeypatch.setattr(request, "err", SimpleNamespace(is_terminal=is_terminal, is_jupyter=False))
    pipeline.set_progress_bar_config(ncols=60)
    with redirect_stderr(io.StringIO()) as shown:
        measure(pipeline, **inputs)
    assert [each in shown.getvalue() for each in ("stock:", "patched:")] == [is_terminal] * 2
    assert "\n" not in shown.getvalue()
    assert pipeline._progress_bar_config == {"ncols": 60}


def test_a_result_does_not_keep_the_pipeline_alive(pipeline, inputs):
    measure(pipeline, **inputs)  # Imports leave garbage that holds their callers' frames.
    own = type(pipeline)(**pipeline.components | {"transformer": flux().to(pipeline.device)})
    held = [weakref.ref(each) for each in (own, *own.transformer.parameters())]
    result = measure(own, **inputs)
    del own
    gc.collect()  # diffusers' own hook registry makes a cycle.
    assert (sum(each() is not None for each in held), result.differ) == (0, 0)


class Gpu:
    """Stands in for torch.cuda: a clock that work moves on, and the allocator's counts."""

    def __init__(self, allocated, peak, reserved):
        self.now, self.allocated, self.peak, self.reserved = 0.0, allocated, peak, reserved
        self.waits = 0

    def work(self, ms, size):
        self.now += ms
        self.allocate(size)

    def allocate(self, size, gpu=1):
        block = threading.Event()
        self.allocated += size
        self.peak, self.reserved = (max(n, self.allocated) for n in (self.peak, self.reserved))
        weakref.finalize(block, lambda: setattr(self, "allocated", self.allocated - size))
        return block

    def install(self, monkeypatch):
        def event(enable_timing):
            made = SimpleNamespace(elapsed_time=lambda end: end.at - made.at)
            made.record = lambda stream: setattr(made, "at", self.now)
            return made

        def wall_ms(call, device):
            start, _ = self.now, call()
            return self.now - start

        cuda = SimpleNamespace(
            Event=event,
            current_stream=lambda gpu: gpu,
            is_current_stream_capturing=lambda: False,
            synchronize=lambda gpu: setattr(self, "waits", self.waits + 1),
            memory_allocated=lambda gpu: self.allocated,
            memory_reserved=lambda gpu: self.reserved,
            max_memory_allocated=lambda gpu: self.peak,
            reset_peak_memory_stats=lambda gpu: setattr(self, "peak", self.allocated),
        )
        for module in (memory, replay, stopwatch):
            monkeypatch.setattr(module, "torch", SimpleNamespace(**vars(torch) | {"cuda": cuda}))
        monkeypatch.setattr(memory, "_allocate", self.allocate)
        monkeypatch.setattr(replay, "wall_ms", wall_ms)
        monkeypatch.setattr(replay, "Draws", partial(lambda draws, gpus: draws(()), replay.Draws))
        monkeypatch.setattr(request, "_index_of", lambda device: {1})


GB = 10**9


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize(
    ("peak", "reserved", "afterwards"), [(10, 10, 13), (20, 20, 20), (70, 15, 15)]
)
def test_times_and_peaks_on_a_made_up_gpu(
    pipeline, inputs, monkeypatch, peak, reserved, afterwards
):
    def denoise(model, arguments):
        gpu.work(*((100, 3 * GB) if is_stock(model) else (60, 2 * GB)))

    gpu = Gpu(10 * GB, peak * GB, reserved * GB)
    gpu.install(monkeypatch)
    pipeline.transformer.register_forward_pre_hook(denoise)
    pipeline.vae.decoder.register_forward_pre_hook(lambda *_: gpu.work(90, GB))
    result = measure(pipeline, **inputs, callback_on_step_end=lambda *_: gpu.work(1, 0) or {})
    assert str(result).splitlines() == [
        "0 of 192 output elements differ from stock.",
        "Stock takes 393.00 ms and patched 273.00 ms: 1.44 times the speed (one run each).",
        "The GPU's memory peaks at 13.00 GB stock and 12.00 GB patched.",
        "",
        "Component     Calls   Stock, ms   Patched, ms",
        "transformer       3      300.00        180.00",
        "vae               1       90.00         90.00",
        "the rest                   3.00          3.00",
    ]
    assert gpu.waits == 4 * 2  # Before and after each request.
    assert (round(gpu.peak / GB), gpu.allocated) == (afterwards, 10 * GB)
    assert gpu.reserved < (max(reserved, 13) + 0.2) * GB


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_an_earlier_peak_is_neither_lost_nor_taken_for_the_requests(pipeline, inputs):
    torch.empty(2**30, dtype=torch.uint8, device="cuda")
    before = torch.cuda.max_memory_allocated()
    result = measure(pipeline, **inputs)
    assert 0 < result.patched_peak_bytes < before <= torch.cuda.max_memory_allocated()


def test_the_rest_is_never_negative():
    result = Measurement(0, 0, 1, 9.0, 9.0, 5, components={"unet": Component(2, 9.5, 8.0)})
    assert str(result).splitlines()[-1].split() == ["the", "rest", "0.00", "1.00"]


def test_what_cannot_make_a_request_is_refused(pipeline):
    with pytest.raises(SamebitsError, match="SimpleNamespace cannot be called"):
        measure(SimpleNamespace(components=pipeline.components), prompt="A cat")
    with pytest.raises(SamebitsError, match="holds no model; load its components first"):
        measure(Steps(None, pipeline.scheduler, None), 1)
