"""A pipeline's trace has its result too, which its own code computes after the last module."""

import copy
import inspect
import weakref

import diffusers
import pytest
import torch

import samebits
from samebits import SamebitsError


class Nudged(diffusers.DDPMScheduler):
    def step(self, *arguments, **options):
        result = super().step(*arguments, **options)
        result.prev_sample[-1] += 0.1
        return result


def pipeline(scheduler=diffusers.DDPMScheduler):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        unet = diffusers.UNet2DModel(
            4,
            block_out_channels=[4],
            layers_per_block=1,
            norm_num_groups=2,
            add_attention=False,
            **blocks,
        )
    made = diffusers.DDPMPipeline(unet, scheduler())
    made.set_progress_bar_config(disable=True)
    return made


def generate(pipeline, **options):
    generator = torch.Generator().manual_seed(0)
    return pipeline(2, generator, **{"num_inference_steps": 1} | options).images


def traced(pipeline, **options):
    with samebits.trace(pipeline) as run:
        generate(pipeline, **options)
    return run


@pytest.mark.filterwarnings("error:Not compared")
@pytest.mark.parametrize("output_type", ["pil", "np"])
def test_another_scheduler_step_is_a_difference(output_type, tmp_path, cli):
    pipelines = pipeline(), pipeline(), pipeline(Nudged)
    first, again, other = (traced(each, output_type=output_type) for each in pipelines)
    assert samebits.diff(first, again) is None
    found = samebits.diff(first, other)
    assert (found.module, found.phase, found.inputs_differ) == ("", "forward", False)
    assert found.settings == {"scheduler": ("DDPMScheduler", "Nudged")}
    assert samebits.diff(first, other, samples=(0, 0)) is None
    assert samebits.diff(first, other, samples=(1, 1)).module == ""
    assert samebits.diff(first, other, calls=(0, 0)) is None
    first.save(tmp_path / "first")
    other.save(tmp_path / "other")
    printed = cli("diff", tmp_path / "first", tmp_path / "other")
    assert (printed.code, "in the result of the pipeline" in printed.out) == (1, True)


def test_a_step_that_is_replaced_on_the_instance_is_blamed_on_the_pipelines_code():
    other = pipeline()
    other.scheduler.step = pipeline(Nudged).scheduler.step
    assert "the pipeline's own code" in str(samebits.diff(traced(pipeline()), traced(other)))


def test_an_earlier_step_shows_at_the_next_call_of_the_model():
    runs = (traced(each, num_inference_steps=2) for each in (pipeline(), pipeline(Nudged)))
    found = samebits.diff(*runs)
    assert (found.module, found.call, found.inputs_differ) == ("unet.conv_in", 1, True)


def test_a_result_that_was_not_recorded_is_no_agreement():
    whole = traced(pipeline())
    unseen = (other := pipeline()).__call__
    with samebits.trace(other) as run:
        generate(unseen)
    with pytest.raises(SamebitsError, match="result of the pipeline is only in the first run"):
        samebits.diff(whole, run)
    run.trace = run.trace.model_copy(update={"format": 1})
    with pytest.raises(SamebitsError, match="format 1, which holds no pipeline's result"):
        samebits.diff(run, run)


def test_the_class_and_its_other_instances_stay_as_they_are():
    first, second, stock = pipeline(), pipeline(), diffusers.DDPMPipeline.__call__
    expected, runs = generate(first), [samebits.trace(first), samebits.trace(second)]
    for run in runs:
        run.__enter__()
    assert inspect.signature(type(first).__call__) == inspect.signature(stock)
    assert generate(copy.deepcopy(first)) == expected
    runs[0].__exit__()
    assert generate(second) == expected
    runs[1].__exit__()
    assert diffusers.DDPMPipeline.__call__ is stock
    assert runs[0].trace.calls == ()
    assert samebits.diff(runs[1], traced(first)) is None


def test_a_run_does_not_keep_the_pipeline_alive(without_collector):
    run = traced(made := pipeline())
    held = [weakref.ref(each) for each in (made, made.unet, made.unet.conv_in.weight)]
    del made
    assert [each() is None for each in held] == [True] * 3
    assert run.trace.calls
