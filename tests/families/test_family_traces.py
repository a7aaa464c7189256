"""Traces of diffusers' models: patched beside stock, and offloaded."""

import pytest
import torch
from patched import accelerate_offloading, fresh_memory_poisoned, offloading
from test_family_pipelines import PIPELINES
from tiny_families import FAMILIES

import samebits


def traced(tiny, model):
    with torch.no_grad(), samebits.trace(model) as run:
        tiny.run(model)
    return run


@pytest.mark.filterwarnings("error:Not compared", "error:Most modules")
@pytest.mark.parametrize("name", FAMILIES)
def test_a_patched_run_keeps_its_fusions_and_compares_with_a_stock_one(tiny_of, name):
    tiny = tiny_of(name)
    stock, model = traced(tiny, tiny.model()), tiny.patched()
    with torch.no_grad(), samebits.trace(model) as patched:
        assert tiny.fusions(model)[1] == tiny.every_fusion
    assert samebits.diff(stock, patched) is None
    assert samebits.diff(patched, stock) is None


@pytest.mark.filterwarnings("error:Not compared")
@pytest.mark.parametrize(("name", "output_type"), [("wan", "pil"), ("flux", "latent")])
def test_a_pipelines_result_is_compared_patched_beside_stock(tiny_of, name, output_type):
    def generate():
        options = {"height": 16, "width": 16, "num_inference_steps": 1, "output_type": output_type}
        with samebits.trace(pipeline) as run:
            pipeline(**inputs, **options, generator=torch.Generator().manual_seed(0))
        return run

    tiny = tiny_of(name)
    pipeline, inputs, _ = PIPELINES[name](
        tiny, lambda *shape: torch.randn(shape).to(tiny.device, torch.bfloat16)
    )
    pipeline.to(tiny.device).set_progress_bar_config(disable=True)
    stock = generate()
    samebits.patch(pipeline, verify=False)
    assert samebits.diff(stock, generate()) is None
    step = pipeline.scheduler.step
    pipeline.scheduler.step = lambda *given, **more: (step(*given, **more)[0] * 2,)
    assert samebits.diff(stock, generate()).module.partition(".")[0] in ("", "vae")


def test_the_weight_of_a_norm_that_is_fused_away_is_named(tiny_of):
    tiny = tiny_of("wan")
    other = tiny.patched()
    other.blocks[1].norm2.weight.data += 1
    found = samebits.diff(traced(tiny, tiny.model()), traced(tiny, other))
    assert (found.module, found.inputs_differ) == ("blocks.1.attn2.to_q", True)
    assert 'the code of "blocks.1"' in str(found)
    assert "blocks.1.norm2.weight" in str(found)


@pytest.mark.parametrize(
    ("offload", "verdict"),
    [
        (offloading("block_level"), False),
        (offloading("leaf_level"), None),
        (accelerate_offloading, None),
    ],
)
def test_an_offloaded_weight_is_never_read_while_it_is_away(tiny_of, tmp_path, offload, verdict):
    tiny = tiny_of("flux")
    stock, model = traced(tiny, tiny.model()), tiny.model()
    model.transformer_blocks[0].attn.to_k.register_forward_hook(lambda _, __, out: -out)
    with fresh_memory_poisoned():
        offload(model, tiny.device, folder=tmp_path)
        found = samebits.diff(stock, traced(tiny, model))
    assert (found.module, found.weights_differ) == ("transformer_blocks.0.attn.to_k", verdict)
