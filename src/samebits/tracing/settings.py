"""What decides a module's bytes beside its inputs and weights, in words that a user can act on."""

import importlib.metadata
import platform
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ..hosts.diffusers import attention_backend
from ..hosts.peft import describe_adapters
from ..hosts.torch_settings import kernel_settings
from ..hosts.transformers_models import attention_implementation
from ..patching.binding import binding_of
from ..support.torch_private import STOCK_ATTENTION, overridden_kernels
from .tree import Node

_INHERITED = ("LoRA", "samebits patch", "attention backend")


def environment(nodes: Iterable[Node]) -> dict[str, str]:
    """Returns the hardware, and the version of each library that defines one of the modules."""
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
    """Returns the settings of a call whose inputs are on that kind of device."""
    own = {
        "device": device,
        "class": type(node.inner).__name__.removeprefix("FSDP"),
        "mode": "train" if node.inner.training else "eval",
        "compiled": _text(node.is_compiled),
        "LoRA": describe_adapters(node.inner),
        "samebits patch": _patch(node.inner),
        "attention backend": attention_backend(node.inner) or attention_implementation(node.inner),
    }
    inherited = {name: parent[name] for name in _INHERITED if name in parent}
    return _of_torch(device) | inherited | {name: text for name, text in own.items() if text}


def of_pipeline(pipeline: Any) -> dict[str, str]:
    """Returns torch's settings, and the class of each component, such as the scheduler."""
    classes = {name: type(each).__name__ for name, each in pipeline.components.items()}
    return _of_torch(None) | classes | {"class": type(pipeline).__name__}


def _of_torch(device: str | None) -> dict[str, str]:
    """Puts torch's settings into words. A call with no tensor may compute on any device."""
    default = "cuda" if torch.cuda.is_initialized() else "cpu"
    found = kernel_settings(device or default)
    if found.pop("SDPA function") is not STOCK_ATTENTION:
        found["SDPA backends"] = "a function in place of torch's"
    found |= {"grad": torch.is_grad_enabled(), "CPU threads": torch.get_num_threads()}
    return {name: _text(value) for name, value in found.items()}


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return str(value).removeprefix("torch.")


def _patch(module: Any) -> str | None:
    binding = binding_of(module)
    if binding is None:
        return None
    return f"attention is {binding.attention.describe()}" if binding.attention else "on"
