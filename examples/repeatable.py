"""Trains MiniMax-H3 with random weights in two fresh processes, and compares their bytes.

    python examples/repeatable.py [--positions 4097]

Stock is the control. On a GPU the model has two blocks of its real width; on a CPU it is tiny.
Another machine that prints the same digests computed the same bytes.
"""

import argparse
import hashlib
import multiprocessing
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from diffusers import MiniMaxH3Transformer3DModel
from torch import Tensor

import samebits

STEPS = 5
TINY = {"num_attention_heads": 2, "hidden_size": 64, "ffn_dim": 64, "time_embed_hidden_dim": 16}


def noise(*shape: int, device: str, scale: float = 1.0) -> Tensor:
    """Uniform, and from the CPU's integers: torch's own normals differ between machines."""
    integers = torch.randint(-127, 128, shape, dtype=torch.int8)
    return integers.to(device).float() * (scale / 73)


def make_model(device: str) -> Any:
    with torch.device("meta"):
        model: Any = MiniMaxH3Transformer3DModel(
            num_layers=2, num_refiner_layers=1, **({} if device == "cuda" else TINY)
        )
    state = {}
    for name, weight in model.state_dict().items():
        values = noise(*weight.shape, device=device, scale=weight.shape[-1] ** -0.5)
        values += weight.dim() == 1 and name.endswith("weight")
        kept = name.partition(".")[0] in model._keep_in_fp32_modules
        state[name] = values if kept else values.bfloat16()
    model.load_state_dict(state, assign=True)
    model.rope = type(model.rope)(model.config.rope_freq_dim).to(device)
    return model


def make_inputs(config: Any, positions: int, device: str) -> dict[str, Any]:
    counts = [positions - 2 * (positions // 16), positions // 16, positions // 16]
    video, text, audio = torch.arange(positions, device=device).split(counts)
    tags = torch.repeat_interleave(torch.tensor(counts, device=device))
    return {
        "hidden_states": noise(1, len(video), 4 * config.in_channels, device=device),
        "encoder_hidden_states": noise(1, len(text), config.text_dim, device=device),
        "audio_hidden_states": noise(1, len(audio), config.audio_in_channels, device=device),
        "timestep": torch.tensor([0.25, 0.5, 0.75], device=device),
        "position_ids": torch.randint(64, (positions, 3)).to(device),
        "token_tags": tags,
        "timestep_indices": tags,
        "video_indices": video,
        "text_indices": text,
        "audio_indices": audio,
    }


def digest(tensors: Iterable[Tensor]) -> str:
    found = hashlib.sha256()
    for tensor in tensors:
        found.update(tensor.detach().flatten().view(torch.uint8).cpu().numpy().data)
    return found.hexdigest()[:16]


def train(repeatable: bool, positions: int) -> list[str]:
    """The digests of the first output, of the first gradients, and of the last weights."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = make_model(device)
    inputs = make_inputs(model.config, positions, device)
    if repeatable:
        samebits.patch(model, repeatable=True)

    optimiser, digests = torch.optim.AdamW(model.parameters(), lr=1e-4), []
    for step in range(STEPS):
        video, audio = model(**inputs, return_dict=False)
        (video.square().mean() + audio.square().mean()).backward()
        if step == 0:
            digests += [digest([video, audio]), digest(p.grad for p in model.parameters())]
        optimiser.step()
        optimiser.zero_grad()
    return [*digests, digest(model.parameters())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--positions", type=int, default=4097 if torch.cuda.is_available() else 64)
    parser.add_argument("--at-once", type=int, default=1, help="processes, of about 22 GB each")
    options = parser.parse_args()

    runs = [False, False, True, True]
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.at_once, fresh, max_tasks_per_child=1) as pool:
        found = list(pool.map(train, runs, [options.positions] * len(runs)))
    print(f"{'':12}{'output':18}{'gradients':18}weights after {STEPS} steps")
    for repeatable, digests in zip(runs, found, strict=True):
        print(f"{'repeatable' if repeatable else 'stock':12}{'  '.join(digests)}")
    print(f"The stock runs {'repeat' if found[0] == found[1] else 'differ'}.")
    if found[2] != found[3] or found[2][0] != found[0][0]:
        raise SystemExit("The repeatable runs differ, or their output is not the stock model's.")
    print("The repeatable runs repeat, and have the stock model's output.")


if __name__ == "__main__":
    main()
