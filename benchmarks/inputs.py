"""Turns the inputs of a spec's case into one sample, a smaller one, or a padded batch.

It goes by a package's model.toml and by the names that diffusers' models share, so that it serves a
family that it has never seen.
"""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from samebits.formats.model import Batch

Inputs = Mapping[str, Any]

_LATENTS = ("hidden_states", "x", "sample")
_TEXT = "encoder_hidden_states"
_TEXT_MASKS = ("encoder_hidden_states_mask", "encoder_attention_mask")
_SLOTS, _ROWS_IN_A_SLOT = "img_mask", 4  # It ends with the places of the picture in the prompt.


def one_sample(inputs: Inputs, batch: Batch) -> Inputs:
    return _per_sample(inputs, batch, lambda x: x[:1], lambda items: items[:1])


def padded_pair(sample: Inputs, batch: Batch) -> Inputs:
    """Adds a sample with other latents and a quarter of the prompt, if the model takes a mask."""
    pair = dict(_per_sample(sample, batch, lambda x: torch.cat([x, x]), lambda items: 2 * items))
    latents = _latents_name(pair)
    pair[latents] = _with_second(pair[latents], torch.neg)
    for name in batch.lists:
        if pair.get(name) and getattr(pair[name][0], "ndim", 0) == 2:  # A prompt's rows.
            pair[name] = _with_second(pair[name], lambda rows: rows[: _quarter(len(rows))])
    for name in set(_TEXT_MASKS) & pair.keys():
        mask, text = pair[name], pair[_TEXT]
        mask = text.new_ones(text.shape[:2], dtype=torch.bool) if mask is None else mask
        pair[name] = _with_second(mask, lambda seen: seen * _is_in_first_quarter(seen))
    return pair


def smaller(inputs: Inputs) -> Inputs:
    """Halves the picture's height and width. The prompt and the frames stay."""
    latents = inputs[_latents_name(inputs)]
    if isinstance(latents, Tensor) and latents.ndim == 3:
        return _with_fewer_rows(inputs, latents.shape[1])
    sides = latents[0].shape[-2:]
    height, width = (2 * _quarter(side) for side in sides)  # Even, for patches of 2 by 2.
    return _changed(inputs, lambda _, x: x[..., :height, :width] if x.shape[-2:] == sides else x)


def _with_fewer_rows(inputs: Inputs, rows: int) -> Inputs:
    """Shortens the picture's rows, and every table that has them alone or beside other streams'."""
    sizes: dict[str, Any] = {}
    kept = _quarter(rows)
    if "img_shapes" in inputs:
        first = -1 if _SLOTS in inputs else 0  # The pictures inside a prompt stay.
        shapes = [
            [*each[:first], *((f, h // 2, w // 2) for f, h, w in each[first:])]
            for each in inputs["img_shapes"]
        ]
        sizes, kept = {"img_shapes": shapes}, sum(f * h * w for f, h, w in shapes[0])
    elif "height" in inputs:
        sizes = {side: inputs[side] // 2 for side in ("height", "width")}
        kept = rows // (inputs["height"] * inputs["width"]) * sizes["height"] * sizes["width"]
    streams = {
        name: x.shape[1]
        for name, x in inputs.items()
        if name.endswith("_hidden_states") and isinstance(x, Tensor)
        if name == _TEXT or x.shape[1] != rows  # A given picture of the same size shrinks too.
    }
    others = list(streams.values())
    lengths = {rows + sum(some) for n in range(len(others) + 1) for some in combinations(others, n)}

    def shorten(name: str, x: Tensor) -> Tensor:
        if name == _SLOTS:
            return x[:, : x.shape[1] - (rows - kept) // _ROWS_IN_A_SLOT]
        has_features = x.is_floating_point() and "timestep" not in name and "mask" not in name
        for axis, length in enumerate(x.shape[:-1] if has_features else x.shape):
            if length in lengths and name not in streams:
                return x.narrow(axis, 0, length - rows + kept)
        return x

    return {**_changed(inputs, shorten), **sizes}


def _changed(inputs: Inputs, change: Callable[[str, Tensor], Tensor]) -> Inputs:
    def changed(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [changed(name, each) for each in value]
        if isinstance(value, dict):
            return {key: changed(name, each) for key, each in value.items()}
        return change(name, value).contiguous() if isinstance(value, Tensor) else value

    return {name: changed(name, value) for name, value in inputs.items()}


def _per_sample(
    inputs: Inputs,
    batch: Batch,
    of_tensor: Callable[[Tensor], Tensor],
    of_list: Callable[[list[Any]], list[Any]],
) -> Inputs:
    def change(name: str, x: Tensor) -> Tensor:
        has_samples = name in batch.tensors or (name in batch.matrices and x.ndim == 3)
        return of_tensor(x) if has_samples and x.ndim else x

    lists = {name: of_list(inputs[name]) for name in batch.lists if inputs.get(name)}
    return {**_changed(inputs, change), **lists}


def _with_second(pair: Any, change: Callable[[Tensor], Tensor]) -> Any:
    both = [pair[0], change(pair[1])]
    return both if isinstance(pair, list) else torch.stack(both)


def _is_in_first_quarter(seen: Tensor) -> Tensor:
    return seen.bool().cumsum(0) <= _quarter(int(seen.bool().sum()))


def _latents_name(inputs: Inputs) -> str:
    for name in _LATENTS:
        if name in inputs:
            return name
    raise LookupError(f"its inputs have no latents by the name {' or '.join(_LATENTS)}")


def _quarter(length: int) -> int:
    return max(length // 4, 1)
