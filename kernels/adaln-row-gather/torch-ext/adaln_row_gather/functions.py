"""The public functions. Their arguments are checked in the binding."""

from torch import Tensor

from ._call import call
from ._op import ADALN_GATHER, GATHER


def adaln_row_gather(
    table: Tensor, timestep_indices: Tensor, token_tags: Tensor, *, check: bool = False
) -> tuple[Tensor, ...]:
    """Looks up the six AdaLN parameters of every position in a packed sequence.

    Args:
        table: (3T, 6H) in bfloat16, float16 or float32, with any strides.
        timestep_indices: (S,) in int32 or int64, each in [0, T).
        token_tags: (S,) in int32 or int64: 0 for video, 1 for text, 2 for audio.
        check: On CUDA, wait for the stream and raise IndexError for a value out of range, instead
            of a device-side assert. On CPU it is always raised.

    Returns:
        shift_msa, scale_msa, gate_msa, shift_mlp, scale_mlp and gate_mlp, each a contiguous (S, H):
        row `3 * timestep_indices + token_tags` of each sixth of the table's columns.
    """
    parts: tuple[Tensor, ...] = call(ADALN_GATHER, (table, timestep_indices, token_tags), check)
    return parts


def row_gather(table: Tensor, indices: Tensor, *, check: bool = False) -> Tensor:
    """Returns `table.index_select(0, indices)` for an (R, W) table and (S,) indices.

    Dtypes, strides and `check` are as for `adaln_row_gather`.
    """
    rows: Tensor = call(GATHER, (table, indices), check)
    return rows
