"""Whole models through the backend: with no package, with real weights, and patched."""

import pytest
import torch
from patched import same

import samebits
from samebits.spec import Draw

OPTIONS = {"backend": "samebits", "options": {"strict": True}}

pytestmark = pytest.mark.usefixtures("without_grad")


def test_a_pretrained_language_model(smollm, device):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.bfloat16).to(device)
    for layer in model.model.layers:
        layer.compile(**OPTIONS)
    tokens = torch.arange(100, 119, device=device)[None]
    ours = model(tokens, use_cache=False).logits
    with torch.compiler.set_stance("force_eager"):
        assert same(ours, model(tokens, use_cache=False).logits)
    (graph,) = samebits.compile_report().graphs
    assert (graph.registry, graph.fused.total()) == ({"norm-modulate": 2}, 14)


def test_the_repeated_blocks_of_a_patched_model(registry, kernel, device):
    function = registry.op("qwen-image").spec.function("layers")
    arguments = function.case("bf16").make(Draw("inputs", torch.device(device), portable=True))
    expected, model = function.reference(**arguments), arguments["setting"].model
    samebits.patch(model, family=kernel("qwen-image").FAMILY)
    model.compile_repeated_blocks(fullgraph=True, **OPTIONS)
    assert same(function.reference(**arguments), expected)
    assert samebits.compile_report().graphs[0].registry["norm-rotary"] == 2


def test_a_pretrained_convolutional_network(resnet, device):
    model = resnet.to(device)
    images = Draw("images", torch.device(device), portable=True).normal(
        2, 3, 64, 64, dtype=torch.float32
    )
    assert same(torch.compile(model, **OPTIONS)(images), model(images))
    assert samebits.compile_report().graphs[0].fused["add"] >= 8
