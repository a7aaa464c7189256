"""Every Python snippet of the docs and cards runs. Those of a page share their names."""

import os
import re
import textwrap
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import diffusers
import pytest
import snippet_names
import torch
import transformers
from torch.testing._internal.distributed.fake_pg import FakeStore

import samebits
from samebits.switches import attention

ROOT = Path(__file__).parents[1]
PATTERNS = ("*.md", "docs/*.md", "kernels/*/CARD.md", "models/*/CARD.md", "comfyui/*.md")
SNIPPET = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
# Such code runs only inside a built package, so it is only compiled here.
IN_A_PACKAGE = re.compile(r"^from \.|\b__file__\b", re.MULTILINE)
PAGES = [
    path.relative_to(ROOT)
    for pattern in PATTERNS
    for path in sorted(ROOT.glob(pattern))
    if SNIPPET.search(path.read_text())
]


class Names(dict):
    """Makes a stand-in when a snippet first reads its name."""

    def __init__(self, makers):
        super().__init__(__name__="snippet")
        self.makers = makers

    def __missing__(self, name):
        return self.setdefault(name, self.makers[name]())


@pytest.fixture
def contained(tmp_path, monkeypatch):
    """Snippets run on the CPU, download no model, and leave the process as it was."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)  # diffusers divides by it.
    for name in ("patch", "get_kernel"):  # Other tests run the checks of a first load.
        monkeypatch.setattr(samebits, name, partial(getattr(samebits, name), verify=False))
    monkeypatch.setattr(attention, "get_kernel", samebits.get_kernel)
    monkeypatch.setattr(diffusers.DiffusionPipeline, "from_pretrained", snippet_names.flux_pipeline)
    embeddings = diffusers.models.embeddings
    monkeypatch.setattr(embeddings, "Timesteps", type("Timesteps", (embeddings.Timesteps,), {}))
    with torch._dynamo.config.patch(recompile_limit=8), torch.random.fork_rng([]):
        yield
    torch._dynamo.reset()


@pytest.fixture
def with_transformers(monkeypatch):
    """Any name loads a tiny Qwen3, a KernelConfig takes a CPU, and no class keeps a new hook."""
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", snippet_names.qwen3)
    monkeypatch.setattr("transformers.utils.kernel_config.KERNELS_SUPPORTED_DEVICE_TYPES", ["cpu"])
    monkeypatch.setattr("kernels.replace_kernel_forward_from_hub", partial(hook, monkeypatch))
    with mock.patch.dict(os.environ):
        yield


def hook(monkeypatch, kind, name):
    monkeypatch.setattr(kind, "kernel_layer_name", name, raising=False)


@contextmanager
def two_ranks():
    """This process is the first, and the second is pretended."""
    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=str)
def test_the_snippets_run(page, contained, with_transformers, registry, cli):
    text = (ROOT / page).read_text()
    topic = page.parent.name if page.name == "CARD.md" else page.stem
    makers = snippet_names.EVERYWHERE | snippet_names.by_page(registry).get(topic, {})
    names = Names(makers | {"op": lambda: samebits.get_kernel(topic)})
    for found in SNIPPET.finditer(text):
        source = textwrap.dedent(found[2]).replace('"cuda"', '"cpu"')
        lines_before = text.count("\n", 0, found.start(2))
        code = compile("\n" * lines_before + source, ROOT / page, "exec")
        for name in re.findall(r'"builds/([\w-]+)', source):
            assert cli("build", name, "--out", "builds").code == 0
        if 'Path("builds")' in source:
            assert cli("build", "transformers-layers", "--out", "builds").code == 0
        if '"my-op"' in source:
            assert cli("new", "my-op", "--python").code == 0
        if not IN_A_PACKAGE.search(source):
            with two_ranks() if "enable_parallelism" in source else nullcontext():
                exec(code, names)
