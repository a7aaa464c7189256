"""Layers for `kernels.kernelize`."""

from torch import Tensor, nn

from .functions import adaln_row_gather


class AdaLNRowGather(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self, table: Tensor, timestep_indices: Tensor, token_tags: Tensor
    ) -> tuple[Tensor, ...]:
        return adaln_row_gather(table, timestep_indices, token_tags)
