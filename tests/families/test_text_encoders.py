"""A pipeline's text encoder is patched beside its denoiser, and never stands in its way."""

import copy

import diffusers
import pytest
import torch
from patched import patch, same
from tiny_families import cases_of, fusions

import samebits
from samebits.spec import Draw


class Pipeline(diffusers.DiffusionPipeline):
    def __init__(self, text_encoder, transformer):
        self.register_modules(text_encoder=text_encoder, transformer=transformer)


def encoder_of(case, device):
    """The model, and a function that calls it."""
    values = cases_of("qwen-text")[case].make(Draw("inputs", torch.device(device), portable=True))
    setting = values.pop("setting")
    return setting.model.encoder, lambda model: model(**values, **setting.fixed).last_hidden_state


@pytest.mark.parametrize(("case", "norms"), [("bf16", 5), ("Qwen2.5-VL", 3)])
def test_its_norms_are_fused_and_it_gets_no_option(tiny_of, device, case, norms):
    stock, run = encoder_of(case, device)
    pipeline = Pipeline(copy.deepcopy(stock), tiny_of("flux2").model())
    report = patch(pipeline, repeatable=True, batch_invariant=True)
    output, ran = fusions(lambda: run(pipeline.text_encoder))
    assert (same(output, run(stock)), ran) == (True, {"norm_modulate": norms})
    assert (report.unfused, report.batch_invariant) == ({}, ["transformer"])


@pytest.mark.slow
def test_one_whose_norms_are_replaced_is_left_and_the_denoiser_is_patched(
    tiny_of, device, monkeypatch
):
    for case in ("Qwen2.5-VL", "bf16"):
        model, run = encoder_of(case, device)
        monkeypatch.setattr(type(model.norm), "forward", lambda self, x: x)
    expected = run(model)
    report = samebits.patch(Pipeline(model, tiny_of("flux2").model()))
    assert {name.partition(".")[0] for name in report.swapped} == {"transformer"}
    assert "has been replaced" in report.left["text_encoder.norm"]
    assert same(run(model), expected)
