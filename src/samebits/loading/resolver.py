"""Loading kernels through the stock `kernels` library, from folders that have been checked."""

from collections.abc import Iterator
from dataclasses import replace

from ..build import Variant, build, find_cached
from ..formats.manifest import Backend
from ..packages.registry import Op
from .pinned import fetch


def resolve(op: Op, backend: Backend, pinned: bool) -> Iterator[tuple[Op, Variant]]:
    """The op's dependencies, and last the op itself."""
    published = fetch(op, backend) if pinned else None
    wanted = (published[1].metadata if published else op.package.manifest.general).kernel_depends
    needs = {}
    for dependency in wanted:
        # By its name, since it may have been published under another org.
        other = op.registry.op(dependency.repo_id.partition("/")[2], dependency.version)
        subtree = list(resolve(other, backend, pinned))
        yield from subtree
        needs[dependency.repo_id] = subtree[-1][1]
    if published:
        yield published[0], replace(published[1], dependencies=needs)
    else:
        variant = None if needs else find_cached(op.package, backend)
        yield op, variant or build(op.package, backend, dependencies=needs)
