"""transformers loads the layers by their repo id, from a hub or from local builds."""

from pathlib import Path

import pytest
from hubs import TOKEN, python
from tiny_language import language_model

from samebits.build import build
from samebits.hub.client import Repository
from samebits.publish.release import assemble
from samebits.publish.upload import Upload

USER = """
import os, kernels, transformers
from patched import count_ops, same
from tiny_language import prompts
from transformers.models.llama.modeling_llama import LlamaMLP

transformers.utils.kernel_config.KERNELS_SUPPORTED_DEVICE_TYPES.append("cpu")  # It lists only GPUs.
kernels.replace_kernel_forward_from_hub(LlamaMLP, "SwiGLUMLP")
hooks = {"RMSNorm": "RMSNorm", "SwiGLUMLP": "GatedMLP"}
hooks["rotary_pos_emb"] = "apply_rotary_transformers"

def logits(**options):
    model = transformers.AutoModelForCausalLM.from_pretrained(os.environ["MODEL"], **options)
    model(**prompts())
    ops = ["norm_modulate", "gated_activation", "rotate"]
    return count_ops(lambda: model(**prompts()).logits, ops)

expected, _ = logits(use_kernels=False)
for org, local in (("acme", {}), ("samebits", {"LOCAL_KERNELS": os.environ["BUILDS"]})):
    os.environ.update(local)
    trusted = {"version": 1, "trust_remote_code": not local}
    names = {hook: (f"{org}/transformers-layers:{name}", trusted) for hook, name in hooks.items()}
    config = transformers.KernelConfig(names, inherit_mapping=False)
    found, ran = logits(use_kernels=True, kernel_config=config)
    print(same(found, expected), *ran.values())
"""


@pytest.mark.slow
def test_a_kernel_config_gives_a_model_all_three_layers(registry, hub, tmp_path):
    top = registry.op("transformers-layers")
    ops = [*(registry.op(each.name) for each in top.package.dependencies), top]
    repo_ids, builds = {op.name: f"acme/{op.name}" for op in ops}, []
    for op in ops:
        variant = build(op.package, "cpu")
        release = assemble(op, [(variant, op.verified_records()[:1])], repo_ids)
        Upload(release, Repository(hub.url, repo_ids[op.name], TOKEN), None).send()
        builds.append(f"{op.repo_id}={variant.path}")
    language_model("llama").save_pretrained(tmp_path / "model")
    hub.requests.clear()

    printed = python(
        f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n{USER}",
        HF_ENDPOINT=hub.url,
        KERNELS_CACHE=tmp_path / "kernels",
        MODEL=tmp_path / "model",
        BUILDS=":".join(builds),
    )
    assert printed.splitlines() == ["True 5 2 2"] * 2
    asked = {path.split("/")[3] for _, path, _ in hub.requests if path.startswith("/api/kernels/")}
    assert asked == {"acme"}
