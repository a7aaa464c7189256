"""Layers for `kernels.kernelize`."""

from torch import Tensor, nn

from . import functions


class apply_rotary_transformers(nn.Module):
    """For the layer that transformers calls `rotary_pos_emb`."""

    has_backward = True
    can_torch_compile = True

    def forward(
        self, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
    ) -> tuple[Tensor, Tensor]:
        return functions.apply_rotary_transformers(q, k, cos, sin, unsqueeze_dim)
