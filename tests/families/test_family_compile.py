"""The layers and their guards compile with no graph break, and keep their ops."""

import pytest
import torch
from patched import same


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def whole(model):
    return torch.compile(model, fullgraph=True, backend="aot_eager")


def by_block(model):
    model.compile_repeated_blocks(fullgraph=True, backend="eager")
    return model


@pytest.mark.parametrize(
    ("name", "compiler"),
    [
        *(("wan", whole), ("flux", by_block), ("ltx2", by_block)),
        *(
            pytest.param(name, by_block, marks=pytest.mark.slow)
            for name in ("krea2", "qwen-image21", "flux3")
        ),
    ],
)
def test_it_compiles_with_every_fusion(tiny_of, name, compiler):
    tiny = tiny_of(name)
    compiled = compiler(tiny.patched())
    tiny.run(compiled)
    output, ran = tiny.fusions(compiled)
    assert (same(output, tiny.run(tiny.model())), ran) == (True, tiny.every_fusion)
