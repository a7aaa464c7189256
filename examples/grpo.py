"""One GRPO-style round on a small Wan with random weights, stock beside patched.

    python examples/grpo.py

The rollout samples a group of videos in one batch. The trainer then scores each step of each video
alone, and trains a LoRA. Before the first update the two have the same weights, so the ratio of
their probabilities should be exactly 1. It needs peft.
"""

import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from diffusers import WanTransformer3DModel
from peft import LoraConfig
from torch import Tensor

import samebits

GROUP, NOISE, CLIP = 4, 0.1, 1e-4
SIGMAS = [1.0, 0.75, 0.5, 0.25, 0.0]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class Step:
    """Of the whole group: from `before` at `sigma` to `after` at `next_sigma`."""

    sigma: float
    next_sigma: float
    before: Tensor
    after: Tensor
    log_probs: list[Tensor]


def make_model() -> Any:
    """With the mixture of dtypes that a checkpoint loads in."""
    model: Any = WanTransformer3DModel(
        num_attention_heads=6, text_dim=64, ffn_dim=512, num_layers=2
    )
    for name, weight in model.named_parameters():
        if not set(name.split(".")) & set(model._keep_in_fp32_modules):
            weight.data = weight.data.bfloat16()
    targets = ["to_q", "to_k", "to_v"]
    model.add_adapter(LoraConfig(r=4, target_modules=targets, init_lora_weights=False))
    return model.to(DEVICE)


def mean_after(model: Any, latents: Tensor, prompt: Tensor, sigma: float, to: float) -> Tensor:
    timestep = torch.full((len(latents),), 1000 * sigma, device=DEVICE)
    velocity: Tensor = model(latents.bfloat16(), timestep, prompt.repeat(len(latents), 1, 1)).sample
    return latents + (to - sigma) * velocity.float()


def log_prob(sample: Tensor, mean: Tensor) -> Tensor:
    """Up to a constant. It takes one sample, since torch's sums too depend on the batch."""
    return -((sample - mean) / NOISE).square().sum() / 2


@torch.no_grad()
def roll_out(model: Any, prompt: Tensor) -> list[Step]:
    latents, steps = torch.randn(GROUP, 16, 2, 8, 8, device=DEVICE), []
    for sigma, next_sigma in pairwise(SIGMAS):
        mean = mean_after(model, latents, prompt, sigma, next_sigma)
        after = mean + NOISE * torch.randn_like(mean)
        steps.append(Step(sigma, next_sigma, latents, after, list(map(log_prob, after, mean))))
        latents = after
    return steps


def train(model: Any, prompt: Tensor, steps: list[Step]) -> Tensor:
    """Makes one update, and returns the ratio of each step of each video."""
    rewards = -steps[-1].after.flatten(1).std(1)
    advantages = (rewards - rewards.mean()) / rewards.std()
    optimiser = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], lr=1e-3)
    ratios = []
    for step in steps:
        for i, advantage in enumerate(advantages):
            mean = mean_after(model, step.before[i : i + 1], prompt, step.sigma, step.next_sigma)
            ratio = (log_prob(step.after[i], mean[0]) - step.log_probs[i]).exp()
            clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
            (-torch.minimum(ratio * advantage, clipped * advantage)).backward()
            ratios.append(ratio.detach())
    optimiser.step()
    return torch.stack(ratios)


def main() -> None:
    torch.manual_seed(0)
    stock, prompt = make_model(), torch.randn(1, 12, 64, device=DEVICE).bfloat16()
    patched = copy.deepcopy(stock)
    samebits.patch(patched, batch_invariant=True, repeatable=True)

    print(f"{'':10}{'ratios that are not 1':24}furthest from 1")
    for name, model in (("stock", stock), ("patched", patched)):
        torch.manual_seed(1)
        ratios = train(model, prompt, roll_out(model, prompt))
        wrong = f"{int((ratios != 1).sum())} of {len(ratios)}"
        print(f"{name:10}{wrong:24}{float((ratios - 1).abs().max()):.2g}")
    if (ratios != 1).any():
        raise SystemExit("The patched model's ratios are not all 1.")


if __name__ == "__main__":
    main()
