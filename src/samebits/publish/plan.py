"""Which repository each op goes to, and all that can be refused with no build and no hub."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from ..errors import SamebitsError
from ..formats.registry import Pin
from ..packages.evidence import require_alone
from ..packages.package import SPEC
from ..packages.registry import Op, Registry, with_dependencies
from . import card


class Plan:
    """For some ops of one registry. `ops` has all that they need too, each before its users."""

    def __init__(self, chosen: Sequence[Op], org: str | None = None) -> None:
        self._chosen, self._org = chosen, org
        self.own, self.ops = chosen[0].registry, with_dependencies(chosen)

    def leader(self, op: Op) -> Op:
        """Returns the op whose hub and org this one takes. A shipped one goes beside its user."""
        if op.registry == self.own:
            return op
        return next(each for each in self._chosen if op in with_dependencies([each]))

    def repo_id(self, op: Op) -> str:
        leader = self.leader(op)
        pin = next(reversed(self.pins_of(leader)), None)
        owner, _, name = (pin.repo_id if pin else leader.repo_id).partition("/")
        return f"{self._org or owner}/{name if op == leader else op.name}"

    def pins_of(self, op: Op) -> list[Pin]:
        """Lists this registry's pins of every version of an op, be it its own or a shipped one."""
        if op.registry != self.own:
            return [pin for name, pin in self._pinned_shipped() if name == op.name]
        versions = self.own.contents.ops[op.name].versions.values()
        return [entry.published for entry in versions if entry.published]

    def refusals(self) -> Iterator[str]:
        for op in self.ops:
            for require in (
                partial(self._require_own_name, op),
                partial(self._require_no_fixed_ids, op),
                partial(card.read, op.package),
                partial(require_alone, op.name, op.package.sources[SPEC]),
            ):
                try:
                    require()
                except SamebitsError as error:
                    yield str(error)

    def _pinned_shipped(self) -> list[tuple[str, Pin]]:
        pins = filter(None, (op.entry.published for op in self.own.all_versions()))
        return [item for pin in pins for item in (pin.shipped or {}).items()]

    def _require_own_name(self, op: Op) -> None:
        """Raises if an op has the name of a shipped one, since both would go to one repository."""
        is_shipped = op.registry != self.own or op.name in dict(self._pinned_shipped())
        if is_shipped and op.name in self.own.contents.ops:
            raise SamebitsError(
                f"your {op.name} has the name of a shipped op that one of your packages needs, "
                "and a hub can hold only one of them; rename yours"
            )

    def _require_no_fixed_ids(self, op: Op) -> None:
        """Raises if code names a dependency by a repo id that publishing will change."""
        for needed in op.package.dependencies:
            published = self.repo_id(op.registry.needed(needed.repo_id, needed.version))
            call = rf"""get_kernel_dep\(\s*["']{re.escape(needed.repo_id)}["']""".encode()
            for name in op.package.python_files if published != needed.repo_id else ():
                if re.search(call, op.package.sources[name]):
                    raise SamebitsError(
                        f"{op.package.root / name} names {needed.repo_id}, which is published as "
                        f"{published}; read the id from metadata.json (docs/new-op.md)"
                    )


def refusals_in(registry: Registry) -> list[str]:
    """Lists why `publish` would refuse a registry's packages, whichever hub they were to go to."""
    chosen = registry.select(None)
    return list(dict.fromkeys(Plan(chosen).refusals())) if chosen else []
