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
        # No model that uses this layer rotates a part of the head. gpt-oss has a column per pair.
        if 2 * cos.shape[-1] == q.shape[-1]:
            cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
            return functions.rotate_qk(q, k, cos, sin)
        return functions.apply_rotary_transformers(q, k, cos, sin, unsqueeze_dim)
