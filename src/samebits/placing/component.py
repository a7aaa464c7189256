"""One placed model: its weights, and what its earlier calls have shown."""

import math
import weakref
from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import SamebitsError
from ..hosts.forwards import has_offloading, parameters_of
from ..patching.blocks import LISTS
from ..patching.target import unwrapped
from ..support.nested import leaves
from ..support.torch_private import modules_of
from .dataflow import TIMESTEP
from .plan import spread
from .prefetch import Order
from .tables import Tables
from .tensor import Placed
from .watch import Need
from .weight import Weight

TIMESTEP_NAMES = ("timestep", "timesteps", "t")
_SIZES_IN_AN_OCTAVE = 8  # Inputs that are this close in size count as one kind.
_MOST_KINDS = 256
_CONVOLUTIONS = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)


@dataclass
class Kind:
    """What is known of one kind of call.

    Attributes:
        setting: What it has in common with calls that differ only in size.
        sample: The same for those that differ only in their prompt.
        size: The elements of its first input.
        is_known: It need not be watched.
    """

    setting: Hashable
    sample: Hashable
    size: int
    need: Need = field(default_factory=Need)
    is_known: bool = False


class Component:
    """The model's attributes hold this, and it holds the model only weakly.

    Attributes:
        origin: The device on which the model was found.
        fixed: The size of each tensor that stays on the device as it is, by its id.
        nbytes: Of the weights that can move, if all were plain.
        largest: The same of one of those.
        convolves: It has convolutions that are not a denoiser's embedding of patches.
        convolutions: The kinds whose trial has had its room.
        trains: Its last call was under grad.
        blocks: The length of its longest list of modules.
        orders: In which each kind of call uses the weights.
        recent_needs: The activations of its last calls.
        tables: For a denoiser, by `Kind.sample`.
    """

    def __init__(self, name: str, module: nn.Module, origin: torch.device) -> None:
        self.name, self.module, self.origin = name, weakref.ref(module), origin
        self._arguments = parameters_of(unwrapped(module))
        self._timestep = next((n for n in TIMESTEP_NAMES if n in self._arguments[1:]), None)
        self._kinds: dict[Hashable, Kind] = {}
        self._parameters: list[Placed] = []
        self.nbytes = self.largest = 0
        self.fixed: dict[int, int] = {}
        self.orders: dict[Hashable, Order] = {}
        self.recent_needs: deque[int] = deque(maxlen=2)
        self.tables: dict[Hashable, Tables] = {}
        self._serving: Tables | None = None
        self.blocks, self.trains = 1, False
        convolutions = (each for each in modules_of(module) if isinstance(each, _CONVOLUTIONS))
        self.convolves = any(
            c.kernel_size != c.stride or not self.is_denoiser for c in convolutions
        )
        self.convolutions: set[Hashable] = set()

    @property
    def is_denoiser(self) -> bool:
        return self._timestep is not None

    @property
    def weights(self) -> list[Weight]:
        """Lists them in the order in which they leave the device.

        A training step waits for Python, so it streams the largest, in the fewest uploads.
        """
        weights = [each.weight for each in self._placed()]
        return sorted(weights, key=lambda each: -each.nbytes) if self.trains else weights

    @property
    def result_bytes(self) -> int:
        """Returns about what its tables hold now."""
        tables = self._serving.all if self._serving else []
        return sum(len(t.rows) * sum(t.sizes[each] for each in t.biases) for t in tables)

    def recount(self) -> None:
        """Looks at the model anew, which may have gained adapters or hooks."""
        module: Any = self.module()
        require_no_offloading(self.name, module)
        tensors = [*module.parameters(), *module.buffers()]
        self._parameters = spread([each for each in tensors if isinstance(each, Placed)])
        sizes = [each.nbytes for each in self.weights]
        self.nbytes, self.largest = sum(sizes), max(sizes, default=0)
        self.fixed = {id(t): t.nbytes for t in tensors if not isinstance(t, Placed)}
        lists = (len(each) for each in modules_of(module) if isinstance(each, LISTS))
        self.blocks = max([1, *lists])
        present = set(self._parameters)
        for tables in self.tables.values():
            tables.all = [each for each in tables.all if each.sizes.keys() <= present]

    def kind_of(self, method: str, args: Any, kwargs: Any, negligible: int) -> Kind:
        """Tells calls apart by all that may change their memory. A change brings a recount.

        Args:
            negligible: A call that can hardly need more than this is not worth watching.
        """
        tensors = _tensors((args, kwargs))
        first = _tensors(args[:1] or kwargs.get(next(iter(self._arguments), ""))) or tensors[:1]
        setting, size = self._setting(method, first), 1 + sum(map(Tensor.numel, first))
        sample = setting, _class_of(size)
        # In rows, a prompt counts for as little as it adds to the activations.
        key = sample, _class_of(1 + sum(math.prod(x.shape[:-1]) for x in tensors)), len(tensors)
        is_as_before = bool(self._kinds) and next(reversed(self._kinds.values())).setting == setting
        if key not in self._kinds:
            self._kinds[key] = self._new_kind(Kind(setting, sample, size), negligible)
        kind = self._kinds[key] = self._kinds.pop(key)
        if not (is_as_before and kind.is_known):
            self.recount()
        if len(self._kinds) > _MOST_KINDS:
            self.tables.pop(self._kinds.pop(next(iter(self._kinds))).sample, None)
        return kind

    def _setting(self, method: str, first: list[Tensor]) -> Hashable:
        module: Any = self.module()
        modules, has_grad = modules_of(module), torch.is_grad_enabled()
        return (
            *(method, has_grad, has_grad and getattr(module, "is_gradient_checkpointing", False)),
            *((x.dtype, torch.is_autocast_enabled(x.device.type)) for x in first),
            *(len(modules), sum(["forward" in each.__dict__ for each in modules])),
            *(name for name, value in vars(unwrapped(module)).items() if value is True),
        )

    def _new_kind(self, kind: Kind, negligible: int) -> Kind:
        """Spares a text encoder the watching of each new length. Memory may grow as its square."""
        needs = (
            int(other.need.with_margins() * max(kind.size / other.size, 1) ** 2)
            for other in self._kinds.values()
            if other.is_known and other.setting == kind.setting and other.need.peak
        )
        need = min(needs, default=negligible + 1)
        if self.is_denoiser or torch.is_grad_enabled() or need > negligible:
            return kind
        return replace(kind, need=Need(hidden=need), is_known=True)

    def serve(self, tables: Tables | None, sizes: Mapping[Placed, int] = {}) -> None:
        """Sets aside room for these tables' results, and frees those of any others."""
        if self._serving and self._serving is not tables:
            self._serving.clear()
        self._serving = tables
        for parameter in self._placed():
            parameter.weight.table_bytes = sizes.get(parameter, 0)

    def _placed(self) -> list[Placed]:
        return [each for each in self._parameters if type(each) is Placed]  # Or it was unplaced.

    def inputs_of(self, args: Any, kwargs: Any) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Splits the tensors of a denoiser's call into its sample and the others, by name."""
        given = dict(zip(self._arguments, args, strict=False)) | kwargs
        sample = _tensors(given.pop(self._arguments[0], None))
        given[TIMESTEP] = given.pop(self._timestep, None)
        named = (pair for name, value in given.items() for pair in leaves(value, name))
        return sample, {name: x for name, x in named if type(x) is Tensor}


def require_no_offloading(name: str, module: nn.Module) -> None:
    if any(map(has_offloading, modules_of(module))):
        raise SamebitsError(
            f"{name} has offloading hooks or a device map, whose work place does; "
            "load it without them"
        )


def _tensors(value: Any) -> list[Tensor]:
    return [each for _, each in leaves(value) if isinstance(each, Tensor)]


def _class_of(size: int) -> int:
    return int(math.log2(size) * _SIZES_IN_AN_OCTAVE)
