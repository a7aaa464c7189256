"""`samebits compare`: two machines' quick runs."""

import json

import pytest


@pytest.fixture
def compare(checkout, cli, tmp_path):
    """Compares a record with a changed copy, which is saved as PowerShell would."""

    def run(change):
        ours, theirs = (json.loads(checkout.cpu_record.read_text()) for _ in range(2))
        others = change(theirs) or [theirs]
        (tmp_path / "trainer.json").write_text(json.dumps([ours]))
        (tmp_path / "rollout.txt").write_text(json.dumps(others), encoding="utf-16")
        return cli("compare", tmp_path / "trainer.json", tmp_path / "rollout.txt")

    return run


def test_a_quick_run_agrees_with_the_record(checkout, cli, tmp_path):
    (tmp_path / "here.json").write_text(cli("verify", "--quick", "--json").out)
    result = cli("compare", tmp_path / "here.json", checkout.cpu_record)
    assert result.code == 0
    assert "adaln-row-gather: the same bytes in 112 tensors" in result.out


def test_other_bytes_are_named_with_the_difference_in_environment(compare):
    def change(record):
        record["cases"][0]["tensors"]["table.grad"]["fingerprint"] = "0" * 64
        record["environment"]["torch"] = "9.9"
        record["environment"]["libraries"]["diffusers"] = "0.1"

    result = compare(change)
    assert result.code == 1
    assert "adaln-row-gather: DIFFERENT bytes in 1 of 112 tensors" in result.out
    assert "adaln_row_gather: table.grad of case bf16 (claimed portable)" in result.out
    differences = result.out.partition("What differs")[2].splitlines()[1:]
    assert [line.split()[::3] for line in differences] == [["torch:", "9.9"], ["diffusers:", "0.1"]]


def test_what_could_not_be_compared_does_not_agree(compare):
    def other_inputs(record):
        for case in record["cases"]:
            case["inputs_fingerprint"] = "0" * 64

    for change, message in [
        (lambda record: record["cases"][0].update(name="renamed"), "cases bf16, renamed"),
        (other_inputs, "no case had the same inputs"),
        (lambda record: [record, record | {"op": "rotary"}], "rotary: not compared; it is only in"),
        (lambda record: record["claims"][0].update(status="failed"), "FAILED"),
    ]:
        result = compare(change)
        assert (result.code, message in result.out) == (1, True)


def test_a_file_that_is_not_records_is_named(compare):
    assert "rollout.txt: format: missing" in compare(lambda _: [{"op": "x"}]).err
