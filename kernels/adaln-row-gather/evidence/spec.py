"""What adaln-row-gather is equal to, and the cases that show it."""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from samebits.spec import (
    Arguments,
    Bound,
    Case,
    Claim,
    Control,
    Draw,
    Exact,
    Function,
    Implementation,
    Inputs,
    Refusal,
    Spec,
)

HIDDEN = 5376
PARTS = ("shift_msa", "scale_msa", "gate_msa", "shift_mlp", "scale_mlp", "gate_mlp")
VIDEO, TEXT, AUDIO = range(3)
LEAF = 32
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

Layout = Callable[[Draw, int, int], tuple[Tensor, Tensor]]


class _Tap:
    """Stands in for a sixth of the table, and keeps the rows that the block selects from it."""

    def __init__(self, part: Tensor) -> None:
        self.part = part

    def index_select(self, dim: int, index: Tensor) -> Tensor:
        self.rows = self.part.index_select(dim, index)
        return self.rows[:0]

    def __getitem__(self, index: Tensor) -> Tensor:
        return self.index_select(0, index)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        known = func is torch.index_select
        return cls.index_select(*args, **(kwargs or {})) if known else NotImplemented


def diffusers_gather(table: Tensor, timestep_indices: Tensor, token_tags: Tensor) -> list[Tensor]:
    """Runs diffusers' block with no other work, since it has no function for this."""
    from diffusers.models.transformers import transformer_minimax_h3 as h3

    def unchanged(hidden_states: Tensor, *_: object, **__: object) -> Tensor:
        return hidden_states

    taps = [_Tap(part) for part in table.chunk(len(PARTS), dim=-1)]
    idle = dict.fromkeys(("norm1", "attn", "norm2", "ff"), unchanged)
    block = SimpleNamespace(adaln_proj=lambda _: taps, **idle)
    no_rows = table.new_empty(1, 0, table.shape[1] // len(PARTS))
    forward: Any = h3.MiniMaxH3TransformerBlock.forward
    forward(block, no_rows, None, timestep_indices * h3.MINIMAX_H3_MODALITY_NUM + token_tags, None)
    return [tap.rows for tap in taps]


def index_select(table: Tensor, indices: Tensor) -> Tensor:
    return table.index_select(0, indices)


def exact_table_gradient(inputs: Inputs) -> dict[str, Exact]:
    """Returns the fp64 sum, and the most that the defined order and a rounding can be off by."""
    arguments = inputs.arguments
    table = arguments["table"]
    if "indices" in arguments:
        rows = arguments["indices"].long()
    else:
        rows = 3 * arguments["timestep_indices"].long() + arguments["token_tags"]

    def add_up(terms: Tensor) -> Tensor:
        return terms.new_zeros(len(table), terms.shape[1]).index_add_(0, rows, terms)

    value = torch.cat([add_up(grad.double()) for grad in inputs.grads.values()], dim=1)
    magnitude = torch.cat([add_up(grad.abs().double()) for grad in inputs.grads.values()], dim=1)
    terms = add_up(value.new_ones(len(rows), 1))
    additions = terms.clamp(max=LEAF) + (terms / LEAF).ceil().clamp(min=1).log2().ceil()
    limit = additions * 2.0**-24 * magnitude
    if table.dtype != torch.float32:
        info = torch.finfo(table.dtype)
        limit += (value.abs() + limit).clamp(min=info.tiny) * (info.eps / 2)
    return {"table.grad": Exact(value, limit)}


def shuffled(draw: Draw, positions: int, timesteps: int) -> tuple[Tensor, Tensor]:
    return draw.integers(timesteps, positions), draw.integers(3, positions)


def long_runs(draw: Draw, positions: int, timesteps: int) -> tuple[Tensor, Tensor]:
    """Packs a clip: 2% text, 8% audio and 90% video, each at a timestep of its own."""
    position = torch.arange(positions, device=draw.device)
    tags = torch.full_like(position, VIDEO)
    tags[position < positions // 10] = AUDIO
    tags[position < positions // 50] = TEXT
    return tags % timesteps, tags


def per_frame(draw: Draw, positions: int, timesteps: int) -> tuple[Tensor, Tensor]:
    """Packs the same runs, with a timestep for each frame."""
    _, tags = long_runs(draw, positions, timesteps)
    return torch.arange(positions, device=draw.device) * timesteps // positions, tags


def adaln_case(
    name: str,
    positions: int,
    hidden: int,
    dtype: torch.dtype = torch.bfloat16,
    *,
    timesteps: int = 3,
    layout: Layout = shuffled,
    index_dtypes: Sequence[torch.dtype] = (torch.int64, torch.int64),
    **options: Any,
) -> Case:
    def make(draw: Draw) -> Arguments:
        timestep_indices, token_tags = layout(draw, positions, timesteps)
        return {
            "table": draw.normal(3 * timesteps, len(PARTS) * hidden, dtype=dtype, scale=0.1),
            "timestep_indices": timestep_indices.to(index_dtypes[0]),
            "token_tags": token_tags.to(index_dtypes[1]),
        }

    return Case(name, dtype, make, **options)


def row_case(
    name: str,
    positions: int,
    rows: int,
    width: int,
    dtype: torch.dtype = torch.bfloat16,
    *,
    index_dtype: torch.dtype = torch.int64,
    **options: Any,
) -> Case:
    def make(draw: Draw) -> Arguments:
        table = draw.normal(rows, width, dtype=dtype)
        return {"table": table, "indices": draw.integers(rows, positions, dtype=index_dtype)}

    return Case(name, dtype, make, **options)


def claims(outputs: Sequence[str]) -> list[Claim]:
    bound = Bound(
        "against the fp64 sum of a row's n terms: (min(n, 32) + ceil(log2(ceil(n / 32)))) * 2^-24 *"
        " sum(|term|) short of overflow, then one rounding; in bfloat16, 99.9% of each case is"
        " correctly rounded",
        exact_table_gradient,
        correctly_rounded={torch.bfloat16: 0.999},
    )
    return [
        Claim("bitwise", outputs),
        Claim("batch-invariant", outputs),
        Claim("repeatable", [*outputs, "table.grad"]),
        Claim("portable", [*outputs, "table.grad"]),
        Claim("bounded", ["table.grad"], bound=bound),
    ]


def controls(reference: Implementation, output: str) -> list[Control]:
    def through(dtype: torch.dtype, table: Tensor, **indices: Tensor) -> list[Tensor]:
        returned = reference(table.to(dtype), **indices)
        return [
            t.to(table.dtype) for t in ([returned] if isinstance(returned, Tensor) else returned)
        ]

    narrow, wide = partial(through, torch.bfloat16), partial(through, torch.float64)
    return [
        Control("a table kept in bfloat16", narrow, "fp32", "bitwise", output),
        Control("a sum in bfloat16", narrow, "long fp32", "bounded", "table.grad"),
        Control("a sum in float64", wide, "long fp32", "portable", "table.grad"),
        Control("eager's order of summation", reference, "long fp32", "portable", "table.grad"),
    ]


def refusal(case: Case, name: str, error: type[Exception], mentions: str, **edits: Any) -> Refusal:
    """Makes a refusal with check=True, since a device-side assert would end the process."""

    def make(draw: Draw) -> Arguments:
        arguments = case.make(draw)
        edited = {key: edit(arguments[key]) for key, edit in edits.items()}
        return arguments | edited | {"check": draw.device.type == "cuda"}

    return Refusal(name, make, error, mentions)


def last_is(value: int) -> Callable[[Tensor], Tensor]:
    return lambda vector: torch.cat([vector[:-1], vector.new_full((1,), value)])


_INT32, _INT64 = torch.int32, torch.int64
_adaln_refusal = partial(refusal, adaln_case("", 5, 8))
_row_refusal = partial(refusal, row_case("", 5, 4, 8))

ADALN_ROW_GATHER = Function(
    name="adaln_row_gather",
    reference=diffusers_gather,
    reference_name="the six index_select calls of diffusers' MiniMaxH3TransformerBlock.forward",
    outputs=PARTS,
    differentiable=["table"],
    batch_axes=dict.fromkeys(("timestep_indices", "token_tags", *PARTS), 0),
    cases=[
        adaln_case("bf16", 403, 40, timesteps=2, probe=True),
        adaln_case("fp16", 150, 24, torch.float16, index_dtypes=(_INT32, _INT32), probe=True),
        adaln_case("fp32", 301, 20, torch.float32, timesteps=1, probe=True),
        adaln_case("mixed indices", 64, 8, index_dtypes=(_INT32, _INT64)),
        *(adaln_case(f"long {k}", 5000, 16, v, layout=long_runs) for k, v in DTYPES.items()),
        *(adaln_case(f"odd {k}", 700, 13, v, edges=["odd width"]) for k, v in DTYPES.items()),
        adaln_case("two strips", 130, 264, timesteps=1),
        adaln_case("per frame", 3000, 8, torch.float32, timesteps=700, layout=per_frame),
        adaln_case("empty", 0, 8, edges=["empty"]),
        adaln_case("1", 1, HIDDEN),
        # "1", "257", "4097" and "32768" are the cases that RL-Kernel published.
        *(adaln_case(str(s), s, HIDDEN, full=True) for s in (257, 4097, 32768)),
        # Past 2^31 over the six outputs together. row_gather's "66577 wide" passes it in one.
        adaln_case(
            "131072", 131072, HIDDEN, full=True, edges=["past 2^31 elements", "past 65,535 rows"]
        ),
        adaln_case("32768 per frame", 32768, HIDDEN, timesteps=1024, layout=per_frame, full=True),
        adaln_case("4097 fp16", 4097, HIDDEN, torch.float16, full=True),
        adaln_case("4097 fp32", 4097, HIDDEN, torch.float32, full=True),
        adaln_case("32768 long runs", 32768, HIDDEN, layout=long_runs, full=True),
    ],
    claims=claims(PARTS),
    controls=controls(diffusers_gather, PARTS[0]),
    refusals=[
        _adaln_refusal("a tag of 3", IndexError, "token_tags[4] is 3", token_tags=last_is(3)),
        _adaln_refusal("a negative tag", IndexError, "is -1", token_tags=last_is(-1)),
        _adaln_refusal("a timestep too high", IndexError, "is 3", timestep_indices=last_is(3)),
        _adaln_refusal("rows not in threes", ValueError, "8 rows", table=lambda t: t[1:]),
        _adaln_refusal("columns not in sixes", ValueError, "47 columns", table=lambda t: t[:, 1:]),
        _adaln_refusal("too few tags", ValueError, "4 entries", token_tags=lambda t: t[1:]),
    ],
)

ROW_GATHER = Function(
    name="row_gather",
    reference=index_select,
    reference_name="torch.index_select",
    outputs=["out"],
    differentiable=["table"],
    batch_axes={"indices": 0, "out": 0},
    cases=[
        row_case("bf16", 333, 5, 272, probe=True),
        row_case("fp32", 100, 300, 7, torch.float32, probe=True, edges=["odd width"]),
        row_case("fp16", 900, 4, 64, torch.float16, index_dtype=_INT32),
        row_case("long fp32", 70001, 2, 4, torch.float32, edges=["past 65,535 rows"]),
        row_case("tall table", 2000, 70001, 4, torch.float32, edges=["past 65,535 rows"]),
        row_case("no positions", 0, 3, 8, edges=["empty"]),
        row_case("no columns", 5, 3, 0, edges=["empty"]),
        row_case("32768", 32768, 3, HIDDEN, full=True),
        row_case("66577 wide", 66577, 9, 6 * HIDDEN, full=True, edges=["past 2^31 elements"]),
    ],
    claims=claims(["out"]),
    controls=controls(index_select, "out"),
    refusals=[
        _row_refusal("an index too high", IndexError, "indices[4] is 4", indices=last_is(4)),
        _row_refusal("a negative index", IndexError, "is -1", indices=last_is(-1)),
        _row_refusal("an index that wraps", IndexError, "4294967296", indices=last_is(2**32)),
        _row_refusal("a float64 table", ValueError, "table has dtype", table=Tensor.double),
        _row_refusal("float indices", ValueError, "indices has dtype", indices=Tensor.float),
    ],
)

SPEC = Spec(
    [ADALN_ROW_GATHER, ROW_GATHER],
    libraries=["diffusers"],
    modules=["diffusers.models.transformers.transformer_minimax_h3"],
)
