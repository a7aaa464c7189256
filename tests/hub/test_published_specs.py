"""A hub gets an op's spec without the package around it."""

import pytest

from samebits.errors import SamebitsError
from samebits.packages.evidence import require_alone
from samebits.packages.package import SPEC


def test_every_shipped_spec_runs_alone(registry):
    for name in registry.contents.ops:
        require_alone(name, registry.op(name).package.sources[SPEC])


def test_a_spec_that_reads_its_package_is_refused():
    source = b"import pathlib\n(pathlib.Path(__file__).parents[1] / 'build.toml').read_text()"
    with pytest.raises(SamebitsError, match=r"spec of mine is published alone.*build\.toml"):
        require_alone("mine", source)
