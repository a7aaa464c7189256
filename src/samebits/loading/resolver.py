"""Finds a variant of an op and of all that it needs: a pinned, a cached or a new one."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from ..build import Variant, find_cached
from ..build.fit import archs_here
from ..build.recipe import Recipe
from ..build.store import carry_out, damage, side_by_side
from ..errors import CacheError, SamebitsError
from ..formats.manifest import Backend
from ..formats.model import Option
from ..formats.registry import Pin
from ..packages.package import Package
from ..packages.registry import Op, Registry
from ..support.console import step_done
from ..support.forks import LOADING
from .pinned import fetch


@dataclass(eq=False)
class _Node:
    """`variant` is None until it has been built for `archs`."""

    op: Op
    variant: Variant | None = None
    archs: list[str] = field(default_factory=list)
    needs: dict[str, "_Node"] = field(default_factory=dict)
    optional: dict[str, "_Node"] = field(default_factory=dict)

    def whole(self) -> Variant:
        assert self.variant
        return replace(
            self.variant,
            dependencies={name: node.whole() for name, node in self.needs.items()},
            optional={name: node.whole() for name, node in self.optional.items()},
        )


class Resolution:
    """Making one downloads what is pinned and refuses an unsupported GPU. `variants` compiles.

    Args:
        options: Those of `patch` whose ops are wanted too. With None, all.
        ops_from: A registry whose entry is taken for an op that it has too, since it may be pinned.
    """

    def __init__(
        self,
        ops: Sequence[Op],
        backend: Backend,
        pinned: bool,
        options: Collection[Option] | None = (),
        ops_from: Registry | None = None,
    ) -> None:
        self._backend, self._pinned, self._options = backend, pinned, options
        self._ops_from = ops_from
        self._nodes: dict[Op, _Node] = {}  # Each after all that it needs.
        with LOADING:
            for op in ops:
                self._add(op, {})

    @property
    def steps(self) -> int:
        """Counts the builds that are needed and the checks, for a progress bar."""
        return sum(1 if node.variant else 2 for node in self._nodes.values())

    def variants(
        self,
        meanwhile: Callable[[Op, Variant], object] = lambda op, variant: None,
        at_first: Callable[[list[Op]], object] = lambda ops: None,
    ) -> list[tuple[Op, Variant]]:
        """Returns each op's variant, after those that it needs.

        Two functions may use the wait for a compiler. `at_first` gets every op when it begins, and
        `meanwhile` the new builds of ops that need no others.
        """

        def built(nodes: list[_Node], index: int, variant: Variant) -> None:
            if not (nodes[index].needs or nodes[index].optional):
                meanwhile(nodes[index].op, variant)

        while waiting := [node for node in self._nodes.values() if not node.variant]:
            ready = [node for node in waiting if all(n.variant for n in node.needs.values())]
            with LOADING:
                builds = [self._build_of(node) for node in ready]
            compiles = any(node.op.package.manifest.torch for node in ready)
            begin = partial(
                at_first, [node.op for node in self._nodes.values()] if compiles else []
            )
            variants = side_by_side(builds, partial(built, ready), begin)
            for node, variant in zip(ready, variants, strict=True):
                node.variant = variant
        return [(node.op, node.whole()) for node in self._nodes.values()]

    def _add(self, op: Op, lent: Mapping[str, Pin]) -> _Node:
        """Adds an op and all that it needs. `lent` pins the shipped ops that its user needs."""
        if op in self._nodes:
            return self._nodes[op]
        pin = lent.get(op.name) if op.registry == op.registry.shipped else None
        if published := fetch(op, self._backend, pin) if self._pinned else None:
            lent = published[0].pin.shipped or lent
            node, wanted = _Node(*published), published[1].metadata.kernel_depends
        else:
            wanted = op.package.manifest.general.kernel_depends
            node = _Node(op, archs=archs_here(op.package) if self._backend == "cuda" else [])
            node.variant = None if wanted else find_cached(op.package, self._backend)
        for each in wanted:
            node.needs[each.repo_id] = self._beside(op, each.repo_id, each.version, lent)
        for name, version in (op.entry.model.ops(self._options) if op.entry.model else {}).items():
            node.optional[name] = self._beside(op, name, version, lent)
        self._nodes[op] = node
        return node

    def _beside(self, op: Op, wanted: str, version: int, lent: Mapping[str, Pin]) -> _Node:
        for name in (name for name, pin in lent.items() if wanted in (name, pin.repo_id)):
            return self._add(op.registry.shipped.op(name, version), lent)
        found, first = op.registry.needed(wanted, version), self._ops_from
        entry = first.contents.ops.get(found.name) if first else None
        if first and entry and entry.repo_id == found.repo_id and version in entry.versions:
            found = first.op(found.name, version)
        return self._add(found, lent)

    def _build_of(self, node: _Node) -> Callable[[], Variant]:
        package, ids = node.op.package, [n.whole().metadata.id for n in node.needs.values()]
        with _blaming_damage(package, self._backend):
            return partial(_counted, Recipe.plan(package, self._backend, node.archs, (), ids))


def _counted(recipe: Recipe) -> Variant:
    with _blaming_damage(recipe.package, recipe.backend, CacheError):
        variant = carry_out(recipe)
    step_done()
    return variant


@contextmanager
def _blaming_damage(
    package: Package, backend: Backend, kind: type[SamebitsError] = SamebitsError
) -> Iterator[None]:
    """Names a damaged cached build as the cause of an error that a whole one would avoid."""
    try:
        yield
    except kind as error:
        if not (found := damage(package, backend)):
            raise
        raise kind(
            f"the cached build of {package.name} is damaged: {found}\n"
            f"Load it once where it can be built again, which it cannot here: {error}"
        ) from None


def resolve(op: Op, backend: Backend, pinned: bool) -> Iterator[tuple[Op, Variant]]:
    """Yields the op's dependencies, its optional ops, and last the op itself."""
    return iter(Resolution([op], backend, pinned, options=None).variants())
