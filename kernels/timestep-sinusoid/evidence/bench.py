"""What timestep-sinusoid is timed on, against what, and the fewest bytes that it must move."""

from diffusers.models.embeddings import get_timestep_embedding
from torch import Tensor

from samebits.bench import Benchmark, Workload

from .spec import H3_WIDTH, case, uniform


def one_aten_op(timesteps: Tensor, **options: object) -> Tensor:
    return timesteps.sin()


def workload(count: int, *, backward: bool = False, headline: bool = False) -> Workload:
    small = count <= 4096
    size = "2^20" if count == 2**20 else count
    return Workload(
        function="timestep_sinusoid",
        case=case(f"{size} timesteps{', backward' * backward}", uniform(count), full=True),
        eager=get_timestep_embedding,
        bytes_moved=4 * count * (H3_WIDTH + 1 + backward),
        ceiling="read" if backward else "fill",
        gradients=["timesteps"] if backward else [],
        clock="wall" if small else "device",
        yardsticks={"one ATen op": one_aten_op} if small else {},
        shape={"timesteps": count, "embedding_dim": H3_WIDTH},
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[
        workload(3, headline=True),
        workload(4096),
        workload(2**20, headline=True),
        workload(2**20, backward=True),
    ],
    cpu=[workload(3, headline=True), workload(4096)],
)
