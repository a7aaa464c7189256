"""Times an op beside its peers and the memory ceiling, once its outputs have been checked."""

from .workload import Benchmark, Workload

__all__ = ["Benchmark", "Workload"]
