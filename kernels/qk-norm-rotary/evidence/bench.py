"""What qk-norm-rotary is timed on, against what, and the fewest bytes that it must move."""

from diffusers.models.transformers.transformer_minimax_h3 import _apply_rotary_emb
from torch import Tensor
from torch.nn.functional import rms_norm

from samebits.bench import Benchmark, Workload

from .spec import HEAD_SIZE, HEADS, INPUTS, ROTATED, case


def eager(
    q: Tensor, k: Tensor, q_weight: Tensor, k_weight: Tensor, cos: Tensor, sin: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    q, k = rms_norm(q, q_weight.shape, q_weight, eps), rms_norm(k, k_weight.shape, k_weight, eps)
    return _apply_rotary_emb(q, cos, sin), _apply_rotary_emb(k, cos, sin)


def workload(direction: str, positions: int, *, headline: bool = False) -> Workload:
    backward = direction == "backward"
    name = f"{direction}, S={positions}"
    return Workload(
        function="qk_norm_rotary",
        case=case(name, (1, positions, HEADS, HEAD_SIZE), ROTATED, full=True),
        eager=eager,
        bytes_moved=((6 if backward else 4) * HEADS * HEAD_SIZE * 2 + 2 * ROTATED * 4) * positions,
        ceiling="copy",
        gradients=INPUTS if backward else [],
        shape={"positions": positions},
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[
        workload("forward", 32768, headline=True),
        workload("backward", 4097),
        workload("backward", 32768, headline=True),
    ],
    cpu=[workload("forward", 64, headline=True)],
)
