"""Writes the first spec of a model package, and tries it on the stock model alone."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from ..packages import evidence
from ..spec import Case, Draw, Function, Spec
from ..spec_parts.models import after
from ..verify import describe_environment, examine
from ..verify.subject import Subject
from .literals import literal, table
from .search import Attempt
from .sizes import nested
from .writing import TEMPLATE, filled

_DTYPES = {"bf16": "bfloat16", "fp32": "float32", "fp16": "float16"}
_CPU = torch.device("cpu")
_SPEC = TEMPLATE / "model/evidence/spec.py.in"


def spec_fields(model: str, method: str, found: Attempt) -> dict[str, str]:
    """Fills the template with the dtypes and the checks that the stock model itself can take.

    Raises:
        ValueError: The stock model does not repeat its own bytes, or they do not show its blocks.
    """
    module, _, name = model.partition(":")
    varied = {n: e for n, e in found.expressions.items() if re.fullmatch(r"normal\([\d, ]+\)", e)}
    fields = {
        "MODULE": module,
        "CLASS": name,
        "CONFIG": literal(nested(found.config)),
        "VALUES": table(varied, 4),
        "FIXED": table({n: e for n, e in found.expressions.items() if n not in varied}, 4),
        "METHOD": f'method="{method}", ' * (method != "forward"),
    }
    exempt = {} if varied else {"values": "the model takes no floating input"}
    layers = _spec(fields | _checks(list(_DTYPES), exempt)).function("layers")
    failing = {case.name[:4] for case in layers.cases if not _runs(layers, case)}
    dtypes = [each for each in _DTYPES if each not in failing or each == "bf16"]

    spec = _spec(fields | _checks(dtypes[:1], exempt))
    subject = Subject(spec.function("layers"), after(lambda model: None), _CPU, quick=False)
    findings = examine([subject], describe_environment(spec, "cpu"))
    for verdict in (*findings.claims, *findings.controls):
        if verdict.status == "failed":
            raise ValueError(f"the stock model fails the check {verdict.check!r}: {verdict.detail}")
    failed = (verdict.check for verdict in findings.faults if verdict.status == "failed")
    return fields | _checks(
        dtypes, exempt | dict.fromkeys(failed, "the stock model fails it on a CPU")
    )


def _checks(dtypes: Sequence[str], exempt: Mapping[str, str]) -> dict[str, str]:
    marks = [", probe=True", *[""] * len(dtypes)]
    cases = (
        f'        case("{name}", torch.{_DTYPES[name]}{mark}),'
        for name, mark in zip(dtypes, marks, strict=False)
    )
    listed = f"\n    exempt={literal(exempt, 4)}," if exempt else ""
    return {"CASES": "\n".join(cases), "EXEMPT": listed}


def _spec(fields: Mapping[str, str]) -> Spec:
    source = filled(_SPEC, fields).encode()
    return evidence.value(evidence.run_spec(Path("spec.py"), source), "SPEC", Spec)


def _runs(function: Function, case: Case) -> bool:
    try:
        out = function.reference(**case.make(Draw(case.name, _CPU, portable=True)))
    except Exception:  # A model may refuse a dtype in any way.
        return False
    return isinstance(out, torch.Tensor) and not out.isnan().any()
