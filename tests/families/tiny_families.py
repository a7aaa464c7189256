"""Each family's tiny models, which are its spec's cases, and the fused ops that they must run."""

import copy
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import torch
from patched import count_ops

import samebits
from samebits.packages.registry import Registry
from samebits.spec import Draw
from samebits.spec_parts.models import Setting, stock

REGISTRY = Registry(Path(__file__).parents[2])
OPS = ("norm_modulate", "gate_residual", "norm_rotary", "gated_activation")


@dataclass(frozen=True)
class Expected:
    """Counts are in the order of OPS.

    Attributes:
        norm: One that a single call of norm_modulate stands in for.
        attention: One that calls norm_rotary twice.
        residuals: The norms whose backward adds a residual's gradient.
        sinusoids: The calls of timestep_sinusoid.
        cases: The counts of the cases that have others.
    """

    counts: tuple[int, ...]
    norm: str
    attention: str
    residuals: int
    sinusoids: int
    cases: dict[str, tuple[int, ...]] = field(default_factory=dict)


FIRST, CONTROL = "transformer_blocks.0", "controlnet.control_layers.0"
FAMILIES = {
    "wan": Expected(
        (6, 4, 8),
        "blocks.0.norm2",
        "blocks.0.attn1",
        6,
        0,
        # Cast as a whole, it has rotary tables in bfloat16, and rotates as stock.
        {"an image": (6, 4, 10), "fused qkv": (6, 4, 10), "cast as a whole": (6, 4, 4)},
    ),
    "flux": Expected((11, 10, 8, 2), f"{FIRST}.norm1.norm", f"{FIRST}.attn", 4, 2),
    "flux2": Expected((11, 10, 8, 6), f"{FIRST}.norm2_context", f"{FIRST}.attn", 10, 2),
    "qwen-image": Expected((9, 8, 4), f"{FIRST}.img_norm1", f"{FIRST}.attn", 6, 1),
    "z-image": Expected((12, 0, 6, 3), "layers.0.ffn_norm2", "layers.0.attention", 6, 0),
    "ltx2": Expected(
        (10, 6, 12),
        f"{FIRST}.norm3",
        f"{FIRST}.attn1",
        6,
        6,
        {"2.3": (10, 8, 12), "isolated modalities": (6, 4, 8), "perturbed": (10, 8, 8)},
    ),
    "hunyuan-video15": Expected((9, 8, 4), f"{FIRST}.norm2", f"{FIRST}.attn", 3, 0),
}
# These meet fewer tests. The counts are of the package alone, with no other beside it.
MORE_FAMILIES = {
    "chroma": Expected((6, 5, 0, 1), f"{FIRST}.norm2", f"{FIRST}.attn", 2, 0),
    "wan-vace": Expected((6, 4), "vace_blocks.0.norm2", "vace_blocks.0.attn1", 6, 0),
    "z-image-controlnet": Expected((8,), f"{CONTROL}.ffn_norm2", f"{CONTROL}.attention", 4, 0),
    "sd3": Expected(
        (9, 7, 6),
        f"{FIRST}.norm2",
        f"{FIRST}.attn",
        3,
        1,
        {"fp16, one attention": (8, 6, 4), "a ControlNet": (4, 4)},
    ),
    "krea2": Expected((12, 2, 2, 3), f"{FIRST}.norm1", f"{FIRST}.attn", 2, 0),
    "qwen-image21": Expected((3, 2, 2, 1), f"{FIRST}.img_norm1", f"{FIRST}.attn", 2, 0),
    "flux3": Expected(
        (5, 4, 6, 3),
        "txt_mode_blocks.0.norm",
        "txt_mode_blocks.0.attn",
        4,
        2,
        {"bf16": (6, 5, 8, 4)},
    ),
}
EVERY_FAMILY = FAMILIES | MORE_FAMILIES
# Their own package has a layer for every attention module.
ATTENDING = (*FAMILIES, "krea2", "qwen-image21", "flux3")
# Between them they take every shared step. The others meet only what touches their own code.
IN_FULL = ("wan", "flux")


def counted(*counts):
    return {op: count for op, count in zip(OPS, counts, strict=False) if count}


def fusions(call):
    return count_ops(call, OPS)


def cases_of(name):
    cases = REGISTRY.op(name).spec.function("layers").cases
    derived = ("under autocast", "with hooks")
    return {case.name: case for case in cases if not case.full and not case.name.endswith(derived)}


@cache
def _arguments(name, case, device):
    return cases_of(name)[case].make(Draw("inputs", device, portable=True))


class Tiny:
    """One case of a family. `layers` is its package's FAMILY."""

    arguments = staticmethod(_arguments)

    def __init__(self, name, case, device, layers):
        self.family, self.device, self.layers = EVERY_FAMILY.get(name), torch.device(device), layers
        self.values = dict(self.arguments(name, case, self.device))
        setting = self.values.pop("setting")
        self._model, self.fixed = setting.model, setting.fixed
        self.every_fusion = self.family and counted(
            *self.family.cases.get(case, self.family.counts)
        )

    def model(self):
        return copy.deepcopy(self._model)

    def patch(self, model):
        """Without the search for the package, which takes longer than a tiny model."""
        return samebits.patch(model, family=self.layers)

    def patched(self):
        model = self.model()
        self.patch(model)
        return model

    def run(self, model, **changed):
        return stock(Setting(model, {}), **self.fixed | self.values | changed)

    def fusions(self, model, **changed):
        return fusions(lambda: self.run(model, **changed))

    def all_but(self, **lost):
        return counted(*(self.every_fusion.get(op, 0) - lost.get(op, 0) for op in OPS))

    def inputs_in(self, dtype):
        """Those that have the case's dtype, in another."""
        own = next(iter(self.values.values())).dtype

        def cast(given):
            if isinstance(given, list):
                return [cast(each) for each in given]
            return given.to(dtype) if getattr(given, "dtype", None) == own else given

        return {name: cast(given) for name, given in (self.fixed | self.values).items()}


class Real(Tiny):
    """A family's first case of real size, on the GPU. For Wan it is the smallest."""

    def __init__(self, name, layers=None):
        super().__init__(name, "1.3B" if name == "wan" else None, "cuda", layers)

    @staticmethod
    def arguments(name, case, device):
        cases = REGISTRY.op(name).spec.function("layers").cases
        found = next(each for each in cases if each.full and case in (None, each.name))
        return found.make(Draw("real", device, portable=False))
