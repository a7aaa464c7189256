"""Checks a built kernel against its spec. Nothing here knows any op."""

from .environment import describe_environment
from .run import Findings, examine, verify

__all__ = ["Findings", "describe_environment", "examine", "verify"]
