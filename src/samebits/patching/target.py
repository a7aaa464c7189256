"""What a caller hands over: one model, or a pipeline that holds several."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import SamebitsError
from ..support.forks import LOADING


@dataclass(frozen=True)
class Target:
    """A pipeline's models by name, in `components`. A model alone has the name ""."""

    title: str
    components: Mapping[str, Any]

    @classmethod
    def of(cls, given: Any) -> "Target":
        title = type(given).__name__
        if _is_module(given):
            return cls(type(unwrapped(given)).__name__, {"": given})
        try:
            components = getattr(given, "components", None)
        except ValueError as error:  # diffusers', for a pipeline that registers them wrongly.
            raise SamebitsError(
                f"{title} cannot list its components; pass each of its models alone"
            ) from error
        if not isinstance(components, Mapping):
            found = f"is the class {given.__name__}" if isinstance(given, type) else None
            raise SamebitsError(
                f"model {found or f'has type {title}'}; "
                "expected a torch.nn.Module or a diffusers pipeline"
            )
        return cls(title, {name: each for name, each in components.items() if _is_module(each)})

    @property
    def is_pipeline(self) -> bool:
        return "" not in self.components

    def modules(self, *components: str) -> dict[str, Any]:
        """Lists those of some components, or of all. One that is shared has only its first name."""
        seen: set[Any] = set()
        return {
            name: module
            for component in components or self.components
            for name, module in self.components[component].named_modules(seen, component)
        }


def unwrapped(model: Any) -> Any:
    """Returns the user's own module, from inside any of torch's wrappers."""
    with LOADING:
        from ..support.torch_private import wrapped_by  # It imports torch.
    inner = wrapped_by(model)
    return unwrapped(getattr(model, inner)) if inner else model


def _is_module(value: Any) -> bool:
    return hasattr(value, "named_modules") and not isinstance(value, type)
