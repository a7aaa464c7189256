"""What runs while a first patch waits for the compilers."""

from dataclasses import replace

import torch

from samebits.spec import Spec
from samebits.verify.rehearsal import rehearse


def test_each_probe_is_rehearsed_and_an_error_is_left_for_the_check(registry):
    function, calls = registry.op("swiglu").spec.functions[0], []

    def failing(**arguments):
        calls.append(torch.rand(1))
        raise RuntimeError("a broken reference")

    state = torch.get_rng_state()
    rehearse([Spec([replace(function, reference=failing)])], "cpu")
    assert len(calls) == sum(case.probe for case in function.cases) > 0
    assert torch.equal(torch.get_rng_state(), state)
