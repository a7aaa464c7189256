"""What decides a module's bytes beside its inputs and weights, in words that a user can act on."""

import importlib.metadata
import platform
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ..patching.attention import describe
from ..patching.forwards import plan_on
from ..support.diffusers_private import attention_backend
from ..support.torch_private import SDPA_BACKENDS, STOCK_ATTENTION, overridden_kernels
from ..support.transformers_private import attention_implementation
from .tree import Node

_INHERITED = ("LoRA", "samebits patch", "attention backend")


def environment(nodes: Iterable[Node]) -> dict[str, str]:
    """With the version of each library that defines one of the modules."""
    homes = {type(node.module).__module__.partition(".")[0] for node in nodes} | {"torch"}
    versions = {home: getattr(sys.modules.get(home), "__version__", None) for home in sorted(homes)}
    found = {
        **{home: str(version) for home, version in versions.items() if version},
        "samebits": importlib.metadata.version("samebits"),
        "CPU": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "replaced kernels": ", ".join(overridden_kernels()) or "none",
    }
    if torch.cuda.is_initialized():
        found["GPU"] = torch.cuda.get_device_name()
        found["CUDA"], found["cuDNN"] = str(torch.version.cuda), str(torch.backends.cudnn.version())
    return found


def of_call(node: Node, device: str | None, parent: Mapping[str, str]) -> dict[str, str]:
    """`device` is the kind that the call's inputs are on."""
    own = {
        "device": device,
        "class": type(node.inner).__name__.removeprefix("FSDP"),
        "mode": "train" if node.inner.training else "eval",
        "compiled": _on(node.is_compiled),
        "LoRA": _adapters(node.inner),
        "samebits patch": _patch(node.inner),
        "attention backend": attention_backend(node.inner) or attention_implementation(node.inner),
    }
    inherited = {name: parent[name] for name in _INHERITED if name in parent}
    return _of_torch(device) | inherited | {name: text for name, text in own.items() if text}


def _of_torch(device: str | None) -> dict[str, str]:
    backends: Any = torch.backends
    devices = (kind for kind in ("cuda", "cpu") if device in (kind, None))
    casts = (torch.get_autocast_dtype(kind) for kind in devices if torch.is_autocast_enabled(kind))
    attentions = (name for name in SDPA_BACKENDS if getattr(backends.cuda, f"{name}_sdp_enabled")())
    is_stock = torch.nn.functional.scaled_dot_product_attention is STOCK_ATTENTION
    return {
        "autocast": str(next(casts, "off")).removeprefix("torch."),
        "grad": _on(torch.is_grad_enabled()),
        "SDPA backends": ", ".join(attentions) if is_stock else "a function in place of torch's",
        "TF32 in products": _on(backends.cuda.matmul.fp32_precision == "tf32"),
        "TF32 in convolutions": _on(backends.cudnn.conv.fp32_precision == "tf32"),
        "deterministic algorithms": _on(torch.are_deterministic_algorithms_enabled()),
        "cudnn.benchmark": _on(backends.cudnn.benchmark),
        "CPU threads": str(torch.get_num_threads()),
    }


def _adapters(module: Any) -> str | None:
    """Of one of peft's layers."""
    if "merged_adapters" not in vars(module):
        return None
    if module.disable_adapters:
        return "disabled"
    state = "merged" if module.merged_adapters else "not merged"
    scaling = getattr(module, "scaling", {})
    names = module.merged_adapters or module.active_adapters
    named = (f"{name} at scale {scaling[name]}" if name in scaling else name for name in names)
    return f"{state} ({', '.join(named)})"


def _patch(module: Any) -> str | None:
    plan = plan_on(module)
    if plan is None:
        return None
    return f"attention is {describe(plan.attention)}" if plan.attention else "on"


def _on(flag: bool) -> str:
    return "on" if flag else "off"
