"""Once for each forward of the model, decides what attention its blocks run."""

import copy
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ._ops import add_op_namespace_prefix
from ._steps.interface import Request, Wrapper
from ._steps.requested import FUNCTIONS
from .layout import Layout
from .orders import given_to_rope

_PARAMETERS = (
    *("hidden_states", "audio_hidden_states", "encoder_hidden_states", "timestep"),
    *("timestep_indices", "token_tags", "position_ids", "video_indices"),
)
_UNREAD = (
    "exact_steps and Sol read the layout from the arguments of MiniMax-H3's forward, and this "
    "forward takes others; turn them off, or patch the blocks alone"
)
_directors: "weakref.WeakValueDictionary[int, Director]" = weakref.WeakValueDictionary()


class Director(Wrapper):
    """Wraps the forward of one model. `op` is temporal-attention."""

    def __init__(self, op: Any, request: Request, policy: Any) -> None:
        self._op, self._request, self._policy = op, request, policy
        self.steps = request.steps
        self._curve = dict(request.temporal_bias or {})
        self._guide = self._curve.pop("guide", 0)
        self._thread = threading.local()  # It has the tickets of its last call.
        self._id = torch.tensor([id(self)], device="cpu")
        _directors[id(self)] = self
        self.last_call = "it has not been called yet"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Director":
        request = replace(self._request, steps=copy.deepcopy(self.steps, memo))
        return Director(self._op, request, self._policy)

    def __call__(
        self, module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if _is_exporting():  # A ticket would mean nothing in another process.
            return forward(*args, **kwargs)
        inputs, compiling = _inputs(args, kwargs), torch.compiler.is_compiling()
        if inputs is None:
            if self.steps or self._request.kind == "sol":
                raise RuntimeError(_UNREAD)
            self.last_call = "its layout could not be read"
            return forward(*args, **kwargs)
        if not compiling and inputs[0].untyped_storage().device.type == "meta":  # Or it is fake.
            return forward(*args, **kwargs)
        tickets = _decide(self._id, *inputs) if compiling else self.decide(*inputs)
        return given_to_rope(module, tickets, forward, args, kwargs)

    def decide(
        self, position_ids: Tensor, video_rows: Tensor, timestep: Tensor, timestep_rows: Tensor
    ) -> Tensor:
        """Returns the tickets of the blocks that run what was asked for, and of the exact ones."""
        tickets: Tensor | None = getattr(self._thread, "tickets", None)
        capturing = position_ids.is_cuda and torch.cuda.is_current_stream_capturing()
        if capturing and tickets is not None:  # Nothing can be read now: as in the warm-up.
            return tickets
        request, video_rows = self._request, video_rows.cpu()
        layout = Layout.of(position_ids.detach().cpu(), video_rows, self._op.h3_frame_times)
        policy, told = self._policy_for(layout)
        kind = request.kind or "exact"
        if request.steps and layout.clips:
            progress = float(timestep[timestep_rows[layout.clips[-1].rows.start]])
            step = request.steps.advance(progress)
            kind = "exact" if step < request.steps.exact else kind
            told += f"; step {step}"
        tickets = torch.cat([self._ticket(each, policy, layout) for each in (kind, "exact")])
        if kind != "exact" and request.exact_blocks:
            told += f"; exact in the blocks {list(request.exact_blocks)}"
        self.last_call = f"{kind} attention, {told}"
        self._thread.tickets = tickets
        return tickets

    def _policy_for(self, layout: Layout) -> tuple[Any, str]:
        if self._policy is not None:
            if misfit := layout.why_not(self._policy):
                warnings.warn(
                    f"samebits: the policy does not fit, since {misfit}. It biases the wrong rows; "
                    "patch with temporal_bias=True, which follows each call.",
                    stacklevel=1,
                )
            return self._policy, f"by a policy that {'does not fit' if misfit else 'fits'}"
        if self._request.temporal_bias is None:
            return None, "with no bias"
        if not (videos := layout.videos):
            return None, "with no bias, since there was no guide video"
        if self._guide >= len(videos):
            raise ValueError(
                f"temporal_bias has guide={self._guide}, which counts from 0; this call has only "
                f"{len(videos)} among its references"
            )
        guide, target = videos[self._guide], layout.clips[-1]
        policy = self._op.h3_policy(layout.position_ids, guide.rows, target.rows, **self._curve)
        which = f" (video {self._guide} of {len(videos)}, from 0)" if len(videos) > 1 else ""
        return policy, f"with a bias from the guide at {guide}{which} to the target at {target}"

    def _ticket(self, kind: str, policy: Any, layout: Layout) -> Any:
        request = self._request if kind == self._request.kind else self._request.exactly()
        defaults = {"exact_rows": _before(layout.others, policy)} if kind == "sol" else {}
        function = getattr(self._op, FUNCTIONS[kind])
        return self._op.ticket_for(function, policy, **defaults | dict(request.options))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Asks outside the trace, in which torch 2.11 says yes under torch.compile too."""
    return torch.compiler.is_exporting()


def _before(spans: Any, policy: Any) -> list[range]:
    """Cuts the spans at the target, which a policy of the user's may begin anywhere."""
    if policy is None:
        return list(spans)
    stop = policy.target_start
    return [range(span.start, min(span.stop, stop)) for span in spans if span.start < stop]


def _inputs(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor] | None:
    """Finds those of `decide` among the forward's arguments. A subclass may take others."""
    given = dict(zip(_PARAMETERS, args, strict=False)) | dict(kwargs)
    names = "position_ids", "video_indices", "timestep", "timestep_indices"
    found = [given[name].detach() for name in names if isinstance(given.get(name), Tensor)]
    return found if len(found) == len(names) else None


@torch.library.custom_op(
    add_op_namespace_prefix("decide"), mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def _decide(
    director: Tensor,
    position_ids: Tensor,
    video_rows: Tensor,
    timestep: Tensor,
    timestep_rows: Tensor,
) -> Tensor:
    """Decides for a model that is compiled whole, whose graph can read no tensor's values."""
    return _directors[int(director)].decide(position_ids, video_rows, timestep, timestep_rows)


_decide.register_fake(lambda director, *_: director.new_empty(2))
