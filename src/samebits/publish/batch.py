"""One run of `publish`: some ops and all that they need, each with its place on a hub."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import SamebitsError
from ..formats.registry import Pin
from ..hub import TOKEN_VARIABLE
from ..hub.client import HUGGING_FACE, Repository, is_hugging_face
from ..packages import lockfile
from ..packages.registry import Op, with_dependencies
from . import card, proof
from .release import assemble
from .upload import Upload


class Batch:
    """Making one proves every variant, and raises if any op is to be refused."""

    def __init__(
        self,
        chosen: Sequence[Op],
        builds: Path | None,
        org: str | None,
        endpoint: str | None,
        *,
        dry_run: bool,
        replace: bool,
    ) -> None:
        self._chosen, self._org, self._endpoint = chosen, org, endpoint
        self._own, ops = chosen[0].registry, with_dependencies(chosen)
        self._shipped_pins: dict[Op, Pin] = {}
        self._require_distinct_names(ops)
        repositories = {op.name: self._destination(op) for op in ops}
        _require_one_own_hub({repository.endpoint for repository in repositories.values()})
        for op in ops:
            card.read(op.package)
            for needed in op.package.dependencies:
                if repositories[needed.name].endpoint != repositories[op.name].endpoint:
                    raise SamebitsError(
                        f"{op.name} and {needed.name} must share a hub; give --endpoint"
                    )
        repo_ids = {name: repository.repo_id for name, repository in repositories.items()}
        variants = {op: proof.gather(op, builds) for op in ops}

        self.uploads = []
        for op in ops:
            own = op.registry == self._own
            proved = [
                (variant, proof.prove(op, variant, builds, save=not dry_run, own=own))
                for variant in variants[op]
            ]
            earlier = op.entry.published if own else self._earlier(op, repositories[op.name])
            release = assemble(op, proved, repo_ids)
            pins = self._pins_of(op)
            upload = Upload(release, repositories[op.name], earlier, pins, replace=replace)
            self.uploads.append(upload)

    def send(self, upload: Upload) -> str:
        """Sends and pins the next upload. A shipped op's pin goes into those that need it."""
        op, pin = upload.release.op, upload.send()
        if op.registry != self._own:
            self._shipped_pins[op] = pin
        else:
            needed = with_dependencies([op])
            pins = {each.name: its for each, its in self._shipped_pins.items() if each in needed}
            lockfile.pin(op, pin.model_copy(update={"shipped": pins or None}))
        return pin.commit

    def _destination(self, op: Op) -> Repository:
        if op.registry != self._own:  # A shipped op goes beside the package that needs it.
            user = next(each for each in self._chosen if op in with_dependencies([each]))
            beside = self._destination(user)
            return Repository(beside.endpoint, f"{beside.repo_id.partition('/')[0]}/{op.name}")
        pin = next(reversed(self._pins_of(op)), None)
        owner, _, name = (pin.repo_id if pin else op.repo_id).partition("/")
        usual = pin.endpoint if pin else os.environ.get("HF_ENDPOINT") or HUGGING_FACE
        endpoint = usual if self._endpoint is None else self._endpoint
        return Repository(endpoint, f"{self._org or owner}/{name}")

    def _pinned_shipped(self) -> list[tuple[str, Pin]]:
        pins = filter(None, (op.entry.published for op in self._own.all_versions()))
        return [item for pin in pins for item in (pin.shipped or {}).items()]

    def _pins_of(self, op: Op) -> list[Pin]:
        """Lists this registry's pins of every version of an op, be it its own or a shipped one."""
        if op.registry != self._own:
            return [pin for name, pin in self._pinned_shipped() if name == op.name]
        versions = self._own.contents.ops[op.name].versions.values()
        return [entry.published for entry in versions if entry.published]

    def _earlier(self, shipped: Op, there: Repository) -> Pin | None:
        pins = self._pins_of(shipped)
        same = there.endpoint, there.repo_id, shipped.code_hash
        return next((p for p in pins if (p.endpoint, p.repo_id, p.code_hash) == same), None)

    def _require_distinct_names(self, ops: Sequence[Op]) -> None:
        """Raises if an op has the name of a shipped one, since both would go to one repository."""
        shipped = {op.name for op in ops if op.registry != self._own}
        shipped |= {name for name, _ in self._pinned_shipped()}
        for op in ops:
            if op.name in shipped and op.name in self._own.contents.ops:
                raise SamebitsError(
                    f"your {op.name} has the name of a shipped op that one of your packages needs, "
                    "and a hub can hold only one of them; rename yours"
                )


def _require_one_own_hub(endpoints: set[str]) -> None:
    """Raises if one hub's token would go to another too."""
    own = sorted(endpoint for endpoint in endpoints if not is_hugging_face(endpoint))
    if len(own) > 1:
        raise SamebitsError(
            f"these ops go to {' and '.join(own)}, and {TOKEN_VARIABLE} is the token of one hub; "
            "name the ops of one, or give --endpoint"
        )
