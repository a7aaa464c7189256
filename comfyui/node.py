"""The node: its inputs, and the clone of a model that it returns."""

from typing import Any

import samebits

from .override import Wrapper
from .plan import FUNCTIONS, Settings


def _number(default: float, least: float, tooltip: str) -> tuple[str, dict[str, Any]]:
    kind, step = ("INT", 1) if isinstance(default, int) else ("FLOAT", 0.05)
    return kind, {"default": default, "min": least, "max": 100, "step": step, "tooltip": tooltip}


class TemporalBias:
    CATEGORY = "samebits"
    DESCRIPTION = "Makes a MiniMax-H3 video follow the timing of its guide video."
    FUNCTION = "apply"
    RETURN_TYPES = ("MODEL",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, dict[str, Any]]:
        return {
            "required": {
                "model": ("MODEL",),
                "attention": (list(FUNCTIONS), {"tooltip": "int8 and sol are approximations."}),
                "strength": _number(2.0, 0, "How fast the penalty grows. 0 turns the bias off."),
                "window": _number(0.2, 0, "Frames up to so many seconds apart have no penalty."),
                "falloff": _number(0.25, 0.05, "Seconds past the window at which it is strength."),
                "cap": _number(6.0, 0, "The largest penalty."),
            },
            "optional": {
                "guide": _number(0, 0, "Which of several videos is the guide, from 0."),
                "exact_steps": _number(0, 0, "So many first steps are not approximated."),
                "tau": _number(1.3, -10, "For sol: less is slower, and closer to exact."),
            },
        }

    def apply(
        self,
        model: Any,
        attention: str = "exact",
        guide: int = 0,
        exact_steps: int = 0,
        tau: float = 1.3,
        **curve: float,
    ) -> tuple[Any]:
        network = type(model.get_model_object("diffusion_model"))
        if not any(kind.__name__ == "MiniMaxH3Model" for kind in network.__mro__):
            raise ValueError(f"this node is for MiniMax-H3, and the model is a {network.__name__}")
        if attention not in FUNCTIONS:
            raise ValueError(f"attention is {attention!r}; choose from {', '.join(FUNCTIONS)}")
        op = samebits.get_kernel("temporal-attention", version=2)
        op.TemporalPolicy(0, 1, 1, 2, 1, 1, [0], **curve)  # Refuses a bad curve before any step.

        clone, settings = model.clone(), Settings(op, attention, curve, guide, exact_steps, tau)
        if not settings.changes_nothing:
            clone.add_wrapper_with_key("diffusion_model", "samebits", Wrapper(settings))
        return (clone,)
