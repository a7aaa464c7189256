"""What `batch_invariant=True` gives and costs, on models of real width with random weights.

    python examples/batches.py [NAME ...]

It needs a GPU. Each row counts the bytes in which batches of 1, 2, 3, 4 and 8 differ from stock's
samples run alone. The cost is the time at batch 3, over the default patch's.
"""

import copy
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import samebits
from samebits.bench import timing
from samebits.loading import open_registry
from samebits.spec import Draw

SIZES = (1, 2, 3, 4, 8)
Row = tuple[str, dict[str, Any], dict[str, Any]]  # A title, each sample's inputs, and the others.


def noise(*shape: int) -> Tensor:
    return torch.randn(SIZES[-1], *shape, dtype=torch.bfloat16)


def steps() -> Tensor:
    return torch.linspace(0.7, 0.3, SIZES[-1])


def minimax_h3(config: Any) -> Iterator[Row]:
    for rows in (1201, 4097):
        place, text, audio = torch.arange(rows), rows // 50, rows // 10
        own = {
            "encoder_hidden_states": noise(text, config.text_dim),
            "audio_hidden_states": noise(audio - text, 32).float(),
            "hidden_states": noise(rows - audio, 96).float(),
        }
        is_audio = (text <= place) & (place < audio)
        shared = {
            "timestep": torch.tensor([0.3, 0.6]),
            "timestep_indices": is_audio.long(),
            "token_tags": (place < text) + 2 * is_audio,
            "position_ids": 64 * torch.rand(rows, 3),
            "text_indices": place[:text],
            "audio_indices": place[text:audio],
            "video_indices": place[audio:],
        }
        yield f"MiniMax-H3, {rows} rows", own, shared


def wan(config: Any) -> Iterator[Row]:
    own = {"hidden_states": noise(16, 21, 60, 104), "timestep": 1000 * steps()}
    yield "Wan 1.3B", own | {"encoder_hidden_states": noise(512, config.text_dim)}, {}


def image(config: Any, side: int, tokens: int) -> dict[str, Any]:
    text = noise(tokens, config.joint_attention_dim)
    return {"hidden_states": noise(side**2, 64), "encoder_hidden_states": text, "timestep": steps()}


def flux(config: Any) -> Iterator[Row]:
    for side in (16, 64):
        own = image(config, side, 512) | {"pooled_projections": noise(768), "guidance": 5 * steps()}
        ids = torch.cartesian_prod(*map(torch.arange, (1, side, side)))
        yield f"Flux.1, {16 * side} pixels", own, {"img_ids": ids, "txt_ids": ids.new_zeros(512, 3)}


def qwen_image(config: Any) -> Iterator[Row]:
    for side in (16, 64):
        own = image(config, side, 100) | {"img_shapes": [[(1, side, side)]] * SIZES[-1]}
        yield f"Qwen-Image, {16 * side} pixels", own, {}


FAMILIES = {  # With the case of its spec that has the model.
    "minimax-h3": ("4097", minimax_h3),
    "wan": ("1.3B", wan),
    "flux": ("dev", flux),
    "qwen-image": ("Qwen-Image", qwen_image),
}


def run(row: Row, model: Any, samples: slice) -> Tensor:
    _, own, shared = row
    batch = {name: value[samples] for name, value in own.items()}
    outputs = model(**batch, **shared, return_dict=False)
    return torch.cat([out.flatten(1) for out in outputs], 1).view(torch.uint8)


def compare(row: Row, stock: Any, default: Any, invariant: Any) -> None:
    alone = torch.cat([run(row, stock, slice(i, i + 1)) for i in range(SIZES[-1])])
    differ = [
        sum(int((run(row, model, slice(size)) != alone[:size]).sum()) for size in SIZES)
        for model in (stock, invariant)
    ]
    batch = {name: value[:3] for name, value in row[1].items()} | row[2]
    ms = timing.device_times({"a": partial(default, **batch), "b": partial(invariant, **batch)}, 9)
    print(f"{row[0]:<26}{differ[0]:>10}{differ[1]:>10}{ms['b'].p50 / ms['a'].p50 - 1:>8.0%}")


@torch.no_grad()
def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("this example needs a CUDA GPU")
    print(f"{'':<26}{'stock':>10}{'patched':>10}{'cost':>8}")
    for name in sys.argv[1:] or FAMILIES:
        size, rows_for = FAMILIES[name]
        case = open_registry(None).op(name).spec.function("layers").case(size)
        stock = case.make(Draw(name, torch.device("cuda"), portable=False))["setting"].model
        default, invariant = copy.deepcopy(stock), copy.deepcopy(stock)
        samebits.patch(default)
        samebits.patch(invariant, batch_invariant=True)
        with torch.device("cuda"):
            rows = list(rows_for(stock.config))
        for row in rows:
            compare(row, stock, default, invariant)


if __name__ == "__main__":
    main()
