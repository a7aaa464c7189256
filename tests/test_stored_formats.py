"""Files that were stored in each format open whole. Those under data/ are never written again."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
import torch
import yaml

from samebits.formats import documents, model, stock
from samebits.formats.record import read_record
from samebits.formats.results import read_results
from samebits.formats.variant import FORMAT, Provenance
from samebits.packages.package import FrozenPackage, frozen_path
from samebits.packages.registry import Registry
from samebits.spec import Draw
from samebits.verify.compare import fingerprint

FORMAT_1 = Path(__file__).parent / "data/format-1"
every_format = pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_1.with_name("format-2")])


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_registry_opens_whole(number):
    folder = FORMAT_1.with_name(f"format-{number}")
    stored = yaml.safe_load((folder / "registry.yaml").read_text())
    assert Registry(folder).contents.model_dump(exclude_none=True) == stored


@every_format
def test_a_record_opens_whole(folder):
    path = folder / "record.json"
    assert json.loads(read_record(path).to_json()) == json.loads(path.read_text())


@every_format
def test_benchmark_results_open_whole(folder):
    path = folder / "benchmark.jsonl"
    stored = [json.loads(line) for line in path.read_text().splitlines()]
    assert [result.model_dump() for result in read_results(path)] == stored


@every_format
def test_a_variant_description_opens_whole(folder):
    path = folder / "samebits.json"
    opened = documents.read(path, Provenance, format=FORMAT)
    assert opened.model_dump(exclude_unset=True) == json.loads(path.read_text())


def test_a_packages_stock_code_opens_whole():
    path = FORMAT_1 / "stock.json"
    assert documents.read(path, stock.StockFile, format=stock.FORMAT).to_json() == path.read_text()


@every_format
def test_a_model_file_opens_whole(folder):
    path = folder / "model.toml"
    opened = documents.read(path, model.ModelFile, format=model.FORMAT)
    assert opened.model_dump(exclude_unset=True) == tomllib.loads(path.read_text())


def test_a_frozen_version_opens_and_its_format_1_records_count_for_its_sources(tmp_path):
    path = frozen_path(tmp_path, 1)
    path.parent.mkdir(parents=True)
    shutil.copy(FORMAT_1 / "frozen.zip", path)
    package = FrozenPackage(tmp_path, 1)
    found = [(r.format, r.status(package.source_hash, package.code_hash)) for r in package.promised]
    assert (package.name, found) == ("swiglu", [(1, "verified")] * 2)


def test_a_registry_of_real_copies_and_flat_shared_files_keeps_working(tmp_path, monkeypatch, cli):
    """`samebits new` made it, before packages linked to their shared files."""
    archive = FORMAT_1.with_name("format-2") / "flat-registry.tar.gz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    stored = {path: path.read_bytes() for path in tmp_path.glob("kernels/**/*.*")}
    assert cli("sync").out == "nothing to change\n"
    for command in ("check", "build", "new newer", "verify --quick", "check"):
        result = cli(*command.split())
        assert result.code == 0, result.err
    assert {path: path.read_bytes() for path in stored} == stored
    assert [path for path in stored if path.is_symlink()] == []
    assert Registry(tmp_path).op("old-op").package.frozen(1).promised


def test_inputs_are_drawn_and_hashed_as_stored_records_had_them():
    """Otherwise no earlier record's fingerprints could be compared with a new run's."""
    cases = read_record(FORMAT_1 / "record.json").cases
    (case,) = (case for case in cases if (case.function, case.name) == ("row_gather", "bf16"))
    draw = Draw("row_gather/bf16/0", torch.device("cpu"), portable=True)
    inputs = {
        "table": draw.normal(5, 272, dtype=torch.bfloat16),
        "indices": draw.integers(5, 333),
        "out": draw.normal(333, 272, dtype=torch.bfloat16),
    }
    assert fingerprint(inputs) == case.inputs_fingerprint
