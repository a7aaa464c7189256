"""What `place` returns."""

from typing import NoReturn

from ..errors import SamebitsError
from .budget import Budget
from .sizes import format_size
from .weight import ON_DEVICE, Form, bytes_in


class Placement:
    """Where the weights are at the moment when it is read. It keeps no model alive."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    @property
    def device_bytes(self) -> int:
        """Returns what the weights take of the device."""
        return self._budget.fixed_bytes + bytes_in(self._budget.weights, *ON_DEVICE)

    @property
    def host_bytes(self) -> int:
        """Returns what they take of the host. One that has streamed keeps its copy there."""
        return sum(weight.host_bytes for weight in self._budget.weights)

    @property
    def streamed_bytes(self) -> int:
        """Returns what crosses the link in each call of the components that have the room."""
        leading = filter(self._budget.leads, self._budget.components)
        return bytes_in({w for c in leading for w in c.weights if not w.table_bytes}, Form.HOST)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise SamebitsError("place changes the model itself; call that, and not what place returns")

    def __repr__(self) -> str:
        lines = [
            f"{format_size(self.device_bytes)} of weights on {self._budget.link.device}, "
            f"and {format_size(self.host_bytes)} on the host"
        ]
        for component in self._budget.components:
            weights = component.weights
            parts = {
                "plain": sum(component.fixed.values()) + bytes_in(weights, Form.PLAIN),
                "coded": bytes_in(weights, Form.CODED),
                "streamed once a request": bytes_in(
                    (w for w in weights if w.table_bytes), Form.HOST
                ),
                "streamed": bytes_in((w for w in weights if not w.table_bytes), Form.HOST),
            }
            said = ", ".join(f"{format_size(size)} {how}" for how, size in parts.items() if size)
            lines.append(f"  {component.name}: {said or 'no weights'}")
        return "\n".join(lines)
