"""Turns a package into variants that the stock `kernels` loader accepts."""

from .store import build, build_all, default_backend, find_cached, install
from .variant import Variant

__all__ = ["Variant", "build", "build_all", "default_backend", "find_cached", "install"]
