"""Where the packages that come with samebits are."""

from pathlib import Path

from ..formats.registry import FILE_NAME


def shipped_path() -> Path:
    """Finds the registry in the wheel, or the checkout's for an editable install."""
    here = Path(__file__).resolve().parents[1]
    in_wheel = here / "_shipped" / FILE_NAME
    return in_wheel if in_wheel.exists() else here.parents[1] / FILE_NAME
