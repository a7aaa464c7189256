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
from . import proof
from .plan import Plan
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
        self._plan, self._endpoint = Plan(chosen, org), endpoint
        self._own, ops = self._plan.own, self._plan.ops
        self._shipped_pins: dict[Op, Pin] = {}
        if refusal := next(self._plan.refusals(), None):
            raise SamebitsError(refusal)
        repositories = {op.name: self._destination(op) for op in ops}
        _require_one_own_hub({repository.endpoint for repository in repositories.values()})
        for op in ops:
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
            pins = self._plan.pins_of(op)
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
        pin = next(reversed(self._plan.pins_of(self._plan.leader(op))), None)
        usual = pin.endpoint if pin else os.environ.get("HF_ENDPOINT") or HUGGING_FACE
        endpoint = usual if self._endpoint is None else self._endpoint
        return Repository(endpoint, self._plan.repo_id(op))

    def _earlier(self, shipped: Op, there: Repository) -> Pin | None:
        pins = self._plan.pins_of(shipped)
        same = there.endpoint, there.repo_id, shipped.code_hash
        return next((p for p in pins if (p.endpoint, p.repo_id, p.code_hash) == same), None)


def _require_one_own_hub(endpoints: set[str]) -> None:
    """Raises if one hub's token would go to another too."""
    own = sorted(endpoint for endpoint in endpoints if not is_hugging_face(endpoint))
    if len(own) > 1:
        raise SamebitsError(
            f"these ops go to {' and '.join(own)}, and {TOKEN_VARIABLE} is the token of one hub; "
            "name the ops of one, or give --endpoint"
        )
