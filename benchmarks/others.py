"""Times the whole models that are not rows of the sweep, beside stock. The weights are random.

    python -m benchmarks.others [ROWS ...]

With no GPU the models are tiny, and the times mean nothing.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import kernels
import torch
import transformers

import samebits
from samebits.bench.table import markdown, markdown_row
from samebits.loading import open_registry

from . import forwards, models
from .race import Call, Settings, race
from .results import PATCHED, STOCK

Makers = dict[str, Callable[[], Call]]

_QWEN3_4B = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36}
_TINY_QWEN3 = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 64}


@contextmanager
def deterministic_wan(settings: Settings) -> Iterator[Makers]:
    """Wan 1.3B on 32,760 rows in deterministic mode, where torch runs its flash kernel."""
    wan = _denoiser("wan", settings)
    patched = models.patched(wan.model)
    call = partial(forwards.forward, given=wan.inputs)
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield {STOCK: partial(call, wan.model), PATCHED: partial(call, patched)}
    finally:
        torch.use_deterministic_algorithms(before)


@contextmanager
def replayed_sdxl(settings: Settings) -> Iterator[Makers]:
    """SDXL with a batch of two, beside stock in one CUDA graph, which waits for no Python."""
    sdxl = _denoiser("stable-diffusion", settings)
    patched = models.patched(sdxl.model)
    stock = forwards.forward(sdxl.model, sdxl.inputs)
    yield {
        STOCK: lambda: forwards.replayed(stock) if settings.device.type == "cuda" else stock,
        PATCHED: partial(forwards.forward, patched, sdxl.inputs),
    }


@contextmanager
def encoding_qwen3(settings: Settings) -> Iterator[Makers]:
    """Qwen3 4B on a prompt that is padded to 512 tokens, as Flux.2 klein's pipeline calls it."""
    stock, ids = _qwen3(settings, 512)
    patched = models.patched(stock)
    mask = torch.ones_like(ids)
    mask[:, ids.shape[1] // 4 :] = 0
    given = {"input_ids": ids, "attention_mask": mask, "output_hidden_states": True}
    call = partial(forwards.forward, given=given | {"use_cache": False})
    yield {STOCK: partial(call, stock), PATCHED: partial(call, patched)}


@contextmanager
def kernelized_qwen3(settings: Settings) -> Iterator[Makers]:
    """Qwen3 4B on 8,192 tokens with all their logits, through `kernelize` and our attention."""
    stock, ids = _qwen3(settings, 8192)
    samebits.register()
    ours, layers = models.twin(stock), samebits.get_kernel("transformers-layers")
    ours.set_attn_implementation("samebits")
    kernels.replace_kernel_forward_from_hub(type(ours.model.layers[0].mlp), "SwiGLUMLP")
    with kernels.use_kernel_mapping(layers.mapping(), inherit_mapping=False):
        kernels.kernelize(ours, mode=kernels.Mode.INFERENCE)
    call = partial(forwards.forward, given={"input_ids": ids, "use_cache": False})
    yield {STOCK: partial(call, stock), PATCHED: partial(call, ours)}


def _denoiser(family: str, settings: Settings) -> models.Denoiser:
    op = models.families(open_registry(None))[family]
    return models.build(op, settings.device, tiny=settings.tiny)


def _qwen3(settings: Settings, tokens: int) -> tuple[Any, torch.Tensor]:
    sizes, tokens = (_TINY_QWEN3, 32) if settings.tiny else (_QWEN3_4B, tokens)
    config = transformers.AutoConfig.for_model(
        "qwen3", num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True, **sizes
    )
    automatic: Any = transformers.AutoModelForCausalLM
    with settings.device:
        model = automatic.from_config(config, dtype=torch.bfloat16).eval()
        return model, torch.randint(config.vocab_size, (1, tokens))


ROWS: dict[str, Callable[[Settings], AbstractContextManager[Makers]]] = {
    "deterministic-wan": deterministic_wan,
    "replayed-sdxl": replayed_sdxl,
    "encoding-qwen3": encoding_qwen3,
    "kernelized-qwen3": kernelized_qwen3,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Prints a line for each row. Returns 1 if a byte differs from stock's."""
    parser = argparse.ArgumentParser("python -m benchmarks.others", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROWS", help=f"by default {', '.join(ROWS)}")
    parser.add_argument("--tiny", action="store_true", help="use tiny models")
    options = parser.parse_args(arguments)
    names = options.rows or list(ROWS)
    if unknown := sorted(set(names) - set(ROWS)):
        parser.error(f"there is no row {unknown[0]!r}; expected {' or '.join(ROWS)}")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    tiny = options.tiny or device.type == "cpu"
    settings = Settings(device, tiny, backend="", without=(), turns=3, turn_ms=0 if tiny else 500)
    print(markdown(["Row", "Stock, ms", "samebits, ms", "Over stock", "Bytes that differ"]))
    differs = False
    for name in names:
        torch.manual_seed(0)
        with ROWS[name](settings) as makers:
            figures = race(makers, settings)
        stock, ours = figures[STOCK], figures[PATCHED]
        assert stock.ms is not None
        assert ours.ms is not None
        times = f"{stock.ms:.1f}", f"{ours.ms:.1f}", f"{ours.ms / stock.ms:.2f}"
        differing = f"{ours.differing_bytes} of {ours.output_bytes}"
        print(markdown_row([name, *times, differing]), flush=True)
        differs |= bool(ours.differing_bytes)
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
