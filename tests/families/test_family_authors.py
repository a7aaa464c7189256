"""An author's mistakes in a model package are named before any user meets them."""

import itertools
import json
import shutil
from dataclasses import replace

import pytest
import torch

from samebits.errors import SamebitsError
from samebits.packages import stock_file
from samebits.packages.package import Package
from samebits.spec import Draw

LAYERS = "torch-ext/wan/layers.py"


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("model.toml", ":WanTransformerBlock", ":WanBlock", "names .*WanBlock, which is missing"),
        ("model.toml", ":WanTransformerBlock", ".WanBlock", "expected MODULE:CLASS"),
        ("build.toml", "/gate-residual", "/swiglu", "gate-residual, which kernel-depends lacks"),
        (LAYERS, "    call: Call,\n", "", "second parameter of the layer Wan.* must be `call`"),
        ("torch-ext/wan/stock.json", "{", "", "delete it and run `samebits sync`"),
    ],
)
def test_sync_names_a_mistake(registry, tmp_path, file, old, new, message):
    root = shutil.copytree(registry.op("wan").package.root, tmp_path / "models/wan")
    (root / file).write_text((root / file).read_text().replace(old, new))
    with pytest.raises(SamebitsError, match=message):
        stock_file.update(Package(root))


def test_sync_drops_the_releases_that_were_noted_before_a_layer_got_a_part(registry, tmp_path):
    root = shutil.copytree(registry.op("wan").package.root, tmp_path / "models/wan")
    path, linear = root / "torch-ext/wan/stock.json", "torch.nn.modules.linear:Linear.forward"
    noted = json.loads(path.read_text())
    for release in itertools.chain(*noted["layers"].values()):
        release["functions"].remove(linear)
        release["first_seen"] = "diffusers 0.1"
    path.write_text(json.dumps(noted))
    stock_file.update(Package(root))
    releases = itertools.chain(*json.loads(path.read_text())["layers"].values())
    assert [linear in release["functions"] for release in releases] == [True, True]


def test_the_spec_names_a_module_that_a_layer_skips_undeclared(registry, kernel):
    family, function = kernel("flux").FAMILY, registry.op("flux").spec.function("layers")
    arguments = function.case("bf16 with hooks").make(
        Draw("hooks", torch.device("cpu"), portable=True)
    )
    assert function.through(family)(**arguments).equal(function.reference(**arguments))
    layers = tuple(
        replace(each, parts={path.replace("norm2_", "norm_2"): p for path, p in each.parts.items()})
        for each in family.layers
    )
    arguments = function.case("bf16 with hooks").make(
        Draw("hooks", torch.device("cpu"), portable=True)
    )
    with pytest.raises(AssertionError, match=r"skips transformer_blocks\.0\.norm2_context"):
        function.through(replace(family, layers=layers))(**arguments)
