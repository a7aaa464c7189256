"""Files that were stored in each format open whole. Those under data/ are never written again."""

import json
from pathlib import Path

import torch
import yaml

from samebits.formats import documents
from samebits.formats.record import read_record
from samebits.formats.results import read_results
from samebits.formats.variant import FORMAT, Provenance
from samebits.packages.registry import Registry
from samebits.spec import Draw
from samebits.verify.compare import fingerprint

FORMAT_1 = Path(__file__).parent / "data/format-1"


def test_a_format_1_registry_opens_whole():
    stored = yaml.safe_load((FORMAT_1 / "registry.yaml").read_text())
    assert Registry(FORMAT_1).contents.model_dump(exclude_none=True) == stored


def test_a_format_1_record_opens_whole():
    path = FORMAT_1 / "record.json"
    assert json.loads(read_record(path).to_json()) == json.loads(path.read_text())


def test_format_1_benchmark_results_open_whole():
    path = FORMAT_1 / "benchmark.jsonl"
    stored = [json.loads(line) for line in path.read_text().splitlines()]
    assert [result.model_dump() for result in read_results(path)] == stored


def test_a_format_1_variant_description_opens_whole():
    path = FORMAT_1 / "samebits.json"
    assert documents.read(path, Provenance, format=FORMAT).model_dump(
        exclude_unset=True
    ) == json.loads(path.read_text())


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
