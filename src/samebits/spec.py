"""What a package's evidence/spec.py declares: functions, references, cases and claims."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from .errors import SamebitsError
from .formats.manifest import Backend
from .formats.record import ClaimKind
from .formats.registry import ClaimEntry, FunctionEntry

Arguments = dict[str, Any]
Implementation = Callable[..., Tensor | Sequence[Tensor]]
Edge = Literal["odd width", "empty", "past 2^31 elements", "past 65,535 rows"]

FAULT_CHECKS = {
    "layout": ["transposed", "sliced", "unaligned", "expanded", "gradient of a sum"],
    "size": ["strides past 2^31"],
    "values": ["NaN", "infinities", "signed zeros", "subnormals"],
    "purity": ["inputs unchanged", "results not shared", "every element written"],
    "batch": ["rows alone", "sub-batches", "other positions", "reversed"],
    "modes": [
        *("torch.compile", "no_grad", "inference_mode", "checkpointing", "autocast"),
        *("missing gradients", "forward-mode derivative", "second derivative"),
        *("torch.export", "opcheck"),
    ],
    "streams": [
        *("side stream", "isolation", "no host sync"),
        *("device guard", "mixed devices", "graph replay"),
    ],
}
"""By kind, the checks from which a function may be exempt."""


class Draw:
    """Seeded inputs that leave torch's global generator alone.

    A portable draw is made from the CPU's random integers, so every machine gets the same bytes:
    torch's own normals vary with the instruction set. The others use the device's generator.
    """

    def __init__(self, seed: str, device: torch.device, *, portable: bool) -> None:
        self.device = device
        self._portable = portable
        self._generator = torch.Generator("cpu" if portable else device)
        self._generator.manual_seed(int.from_bytes(hashlib.sha256(seed.encode()).digest()[:4]))

    def integers(self, high: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
        """Draws integers, uniform in [0, high)."""
        return self._integers(high, shape).to(self.device, dtype)

    def uniform(self, *shape: int) -> Tensor:
        """Draws multiples of 2^-24 in [0, 1), in float32."""
        return (self._integers(2**24, shape).float() * 2.0**-24).to(self.device)

    def normal(self, *shape: int, dtype: torch.dtype, scale: float = 1.0) -> Tensor:
        """Draws with mean 0 and deviation `scale`.

        A portable value is the sum of four uniform ones.
        """
        if not self._portable:
            values = torch.empty(shape, dtype=dtype, device=self.device)
            return values.normal_(std=scale, generator=self._generator)
        bits = self._integers(2**60, shape).to(self.device)
        total = sum((bits >> shift) & 0x7FFF for shift in (0, 15, 30, 45))
        centred = torch.as_tensor(total - 2 * 0x7FFF, device=self.device).float()
        # The factor is sqrt(3) / 2^15. It fills the mantissa, so that sums of these round.
        return (centred * (scale * 5.28579e-5)).to(dtype)

    def _integers(self, high: int, shape: tuple[int, ...]) -> Tensor:
        return torch.randint(high, shape, generator=self._generator, device=self._generator.device)


@dataclass(frozen=True)
class Inputs:
    """A call's keyword arguments, and the incoming gradient of each output that has one."""

    arguments: Arguments
    grads: dict[str, Tensor]

    def in_float64(self) -> "Inputs":
        def widen(value: Any) -> Any:
            floating = isinstance(value, Tensor) and value.is_floating_point()
            return value.detach().double() if floating else value

        parts = (self.arguments, self.grads)
        return Inputs(*({name: widen(value) for name, value in part.items()} for part in parts))

    def gradients(self, function: Implementation, names: Sequence[str]) -> dict[str, Tensor]:
        """Returns autograd's gradients through `function`, as "NAME.grad"."""
        leaves = {name: self.arguments[name].detach().requires_grad_() for name in names}
        outputs = function(**self.arguments | leaves)
        grads = torch.autograd.grad(outputs, list(leaves.values()), list(self.grads.values()))
        return {f"{name}.grad": grad for name, grad in zip(names, grads, strict=True)}


@dataclass(frozen=True)
class Case:
    """One set of arguments.

    Attributes:
        dtype: The dtype that claims are scoped by.
        full: A real size. Only a GPU's complete run has it, and it has no fingerprint.
        probe: The fault checks vary this case. It should be small.
        edges: The edges of shape that it stands for in the record.
        traits: What sets it apart, in words that a claim's `unless` can name.
        differentiable: False if its arguments take no gradient, as integers do not.
    """

    name: str
    dtype: torch.dtype
    make: Callable[[Draw], Arguments]
    full: bool = False
    probe: bool = False
    edges: Sequence[Edge] = ()
    traits: Sequence[str] = ()
    differentiable: bool = True


@dataclass(frozen=True)
class Exact:
    """A tensor's value in float64, and how far from it each element may be.

    With `any_non_finite`, an infinity may stand for a NaN or the other way round: which of them
    comes out depends on how a formula is factored. Where the whole would cost too much, `part`
    takes from a result the part that `value` is.
    """

    value: Tensor
    limit: Tensor
    any_non_finite: bool = False
    part: Callable[[Tensor], Tensor] | None = None

    @classmethod
    def of_float32_work(
        cls, value: Tensor, magnitude: Tensor, roundings: float, dtype: torch.dtype
    ) -> "Exact":
        """Bounds `roundings` steps in float32 on terms whose sizes add up to `magnitude`.

        One rounding to `dtype` follows. Underflow gets an allowance of float32's smallest normal.
        """
        limit = roundings * 2.0**-24 * magnitude + 2.0**-126
        info = torch.finfo(dtype)
        return cls(value, limit + (value.abs() + limit).clamp(min=info.tiny) * (info.eps / 2), True)


@dataclass(frozen=True)
class Bound:
    """A stated limit on error.

    Attributes:
        correctly_rounded: The least share of elements, per dtype.
        times_reference: Per dtype, the most that the RMS error may be, over the reference's own.
        relative: For a case, the most that the error's norm may be, over the exact value's.
        given: Outputs of the implementation under test that `exact` gets among the arguments.
    """

    text: str
    exact: Callable[[Inputs], Mapping[str, Exact]]
    correctly_rounded: Mapping[torch.dtype, float] = field(default_factory=dict)
    times_reference: Mapping[torch.dtype, float] = field(default_factory=dict)
    relative: Callable[[Case], float] | None = None
    given: Sequence[str] = ()


@dataclass(frozen=True)
class Claim:
    """`tensors` are outputs by name, and gradients as "ARGUMENT.grad".

    It is not made of a case that has one of the traits in `unless`.
    """

    kind: ClaimKind
    tensors: Sequence[str]
    devices: Sequence[Backend] = ("cpu", "cuda")
    dtypes: Sequence[torch.dtype] | None = None
    bound: Bound | None = None
    unless: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.kind not in get_args(ClaimKind):
            raise ValueError(f"{self.kind!r} is no claim; choose from {get_args(ClaimKind)}")
        if (self.kind == "bounded") != (self.bound is not None):
            raise ValueError("a bounded claim, and no other, needs a bound")

    def applies(self, device: str, case: Case) -> bool:
        in_scope = device in self.devices and (self.dtypes is None or case.dtype in self.dtypes)
        return in_scope and not set(self.unless) & set(case.traits)


@dataclass(frozen=True)
class Rebuild:
    """The op's own sources, compiled with more nvcc flags."""

    cuda_flags: tuple[str, ...]


@dataclass(frozen=True)
class Control:
    """A plausible other implementation, which must break a claim: proof that the check can fail."""

    name: str
    implementation: Implementation | Rebuild
    case: str
    breaks: Literal["bitwise", "portable", "bounded", "repeatable"]
    tensor: str


@dataclass(frozen=True)
class Refusal:
    """Arguments that must raise `error`, with `mentions` in the message."""

    name: str
    make: Callable[[Draw], Arguments]
    error: type[Exception]
    mentions: str


@dataclass(frozen=True)
class Function:
    """One public function of a kernel.

    Attributes:
        reference: The code that it replaces, taking the same keyword arguments.
        differentiable: The arguments that get a gradient.
        batch_axes: For each argument, output and gradient that has one, the axis of the rows.
        through: For a function that writes to its arguments: makes of it one that is called as the
            reference is, and returns its results.
        exempt: The reason why a fault check does not apply, by "KIND: CHECK" or by "KIND". It is
            recorded as skipped.
        export: What the kernel calls it, if not `name`.
        needs: Optional ops of a model package. `through` gets their modules too, by name. A load
            that does without them does not check this function.
    """

    name: str
    reference: Implementation
    reference_name: str
    outputs: Sequence[str]
    differentiable: Sequence[str]
    batch_axes: Mapping[str, int]
    cases: Sequence[Case]
    claims: Sequence[Claim]
    controls: Sequence[Control] = ()
    refusals: Sequence[Refusal] = ()
    through: Callable[..., Implementation] | None = None
    exempt: Mapping[str, str] = field(default_factory=dict)
    export: str | None = None
    needs: Sequence[str] = ()

    def __post_init__(self) -> None:
        names = [case.name for case in self.cases]
        if len(set(names)) != len(names):
            raise ValueError(f"{self.name}: two cases share a name")
        if not self.claims or not any(case.probe and not case.full for case in self.cases):
            raise ValueError(f"{self.name}: it needs a claim, and a small case with probe=True")
        for claim in self.claims:
            known = self.batch_axes if claim.kind == "batch-invariant" else self.tensors
            if unknown := [name for name in claim.tensors if name not in known]:
                raise ValueError(f"{self.name}: {claim.kind} names {unknown}, not in {list(known)}")
        for control in self.controls:
            if control.case not in names or control.tensor not in self.tensors:
                raise ValueError(f"{self.name}: control {control.name!r} names no case or tensor")
        for key in self.exempt:
            kind, colon, check = key.partition(": ")
            if kind not in FAULT_CHECKS or (colon and check not in FAULT_CHECKS[kind]):
                keys = [f"{kind}: {each}" for each in FAULT_CHECKS.get(kind, ())] or [*FAULT_CHECKS]
                raise ValueError(f"{self.name}: exempt has {key!r}; choose from {keys}")

    @property
    def tensors(self) -> list[str]:
        return [*self.outputs, *(f"{name}.grad" for name in self.differentiable)]

    def case(self, name: str) -> Case:
        return {case.name: case for case in self.cases}[name]

    def entry(self) -> FunctionEntry:
        claims = [
            ClaimEntry(
                kind=claim.kind,
                tensors=list(claim.tensors),
                devices=list(claim.devices),
                dtypes=[dtype_name(dtype) for dtype in claim.dtypes] if claim.dtypes else None,
                bound=claim.bound.text if claim.bound else None,
                unless=list(claim.unless) or None,
            )
            for claim in self.claims
        ]
        return FunctionEntry(reference=self.reference_name, claims=claims)


@dataclass(frozen=True)
class Spec:
    """A package's functions, and what their references depend on beside torch.

    Attributes:
        libraries: Distributions. A check holds for their versions.
        modules: The modules of theirs that define the references. It holds for those files, too.
    """

    functions: Sequence[Function]
    libraries: Sequence[str] = ()
    modules: Sequence[str] = ()

    def function(self, name: str) -> Function:
        functions = {function.name: function for function in self.functions}
        if name not in functions:
            raise SamebitsError(f"the spec has no function {name!r}; it has {list(functions)}")
        return functions[name]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
