"""What a new user does first. .ci/versions runs it beside other versions of each dependency."""

import torch

import samebits
from samebits.loading import open_registry
from samebits.spec import Draw


def assert_same_bytes(found, expected):
    for ours, stock in zip(found, expected, strict=True):
        assert torch.equal(ours.view(torch.uint8), stock.view(torch.uint8))


function = open_registry(None).op("minimax-h3").spec.function("layers")
arguments = function.cases[0].make(Draw("first patch", torch.device("cpu"), portable=True))
expected = function.reference(**arguments)
report = samebits.patch(arguments["setting"].model)
print(f"torch {torch.__version__}\n{report}")

assert report.unfused == {}
assert list(report.left) == ["token_refiner.refiner_blocks.0.attn"]
assert_same_bytes(function.reference(**arguments), expected)

# What torch.compile can trace differs between releases.
arguments = function.case("real heads").make(Draw("bias", torch.device("cpu"), portable=True))
model = arguments["setting"].model
samebits.patch(model, temporal_bias=True, verify=False)
with torch.no_grad():
    expected = function.reference(**arguments)
    model.compile(backend="eager", fullgraph=True)
    assert_same_bytes(function.reference(**arguments), expected)
