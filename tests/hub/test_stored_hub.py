"""A hub's folder and its pin, as format 1 stored them. They are never written again."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml
from hubs import running

import samebits
from samebits.packages.registry import Registry

STORED = Path(__file__).parents[1] / "data/format-1/published"


def test_a_format_1_pin_opens_whole():
    stored = yaml.safe_load((STORED / "registry.yaml").read_text())
    assert Registry(STORED).contents.model_dump(exclude_none=True) == stored


def test_a_format_1_hub_serves_a_kernel_that_passes_its_own_spec(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    shutil.unpack_archive(STORED / "hub.tar.gz", tmp_path / "hub", filter="data")
    registry = yaml.safe_load((STORED / "registry.yaml").read_text())
    version = registry["ops"]["my-op"]["versions"][1]
    if not samebits.build.fit.fitting(version["published"]["variants"], "cpu"):
        pytest.skip("the stored kernel is for x86-64")
    with running(tmp_path / "hub", token=None) as hub:
        version["published"]["endpoint"], version["records"] = hub.url, []
        (tmp_path / "registry.yaml").write_text(yaml.safe_dump(registry))
        op = samebits.get_kernel("my-op", registry=tmp_path)
    assert op.mul_add(*[torch.full((1, 1), 3.0)] * 3) == 12
