"""The one list of torch's settings that pick kernels or change the bytes of a result."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import attention

_backends: Any = torch.backends
_cuda, _cudnn, _onednn = _backends.cuda, _backends.cudnn, _backends.mkldnn
_is_tunable = getattr(torch._C, "_cuda_tunableop_is_enabled", bool)  # A CPU build lacks it.
_SDPA_BACKENDS = {
    "cudnn": _cuda.cudnn_sdp_enabled,
    "flash": _cuda.flash_sdp_enabled,
    "mem_efficient": _cuda.mem_efficient_sdp_enabled,
    "math": _cuda.math_sdp_enabled,
}


def kernel_settings(device_type: str) -> dict[str, object]:
    """Returns the settings that this thread's next op on that kind of device would run under.

    The names are words for a user, and the values are hashable. It only reads, in microseconds.
    Grad mode is not among them, since callers treat it in ways of their own.
    """
    casts = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    of_device = _OF_DEVICE.get(device_type, dict)
    return {
        "autocast": casts and torch.get_autocast_dtype(device_type),
        "default dtype": torch.get_default_dtype(),
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "SDPA function": torch.nn.functional.scaled_dot_product_attention,
        "fast path of nn.MultiheadAttention": _backends.mha.get_fastpath_enabled(),
        **settings_read_by_tracing(device_type),
        **of_device(),
    }


def settings_read_by_tracing(device_type: str) -> dict[str, object]:
    """Returns those whose choice a compiled graph keeps, and that Dynamo does not guard itself."""
    found: dict[str, object] = {
        "SDPA backends": tuple(name for name, is_on in _SDPA_BACKENDS.items() if is_on()),
        "16-bit sums in math SDPA": _cuda.fp16_bf16_reduction_math_sdp_allowed(),
        "opt_einsum": _backends.opt_einsum.enabled and _backends.opt_einsum.strategy,
    }
    if device_type == "cuda":
        found |= {
            "SDPA priority": _sdpa_priority(),
            "flash attention": attention.current_flash_attention_impl(),
            "cudnn.enabled": _cudnn.enabled,
            "cudnn.benchmark": _cudnn.benchmark,
            "cudnn.deterministic": _cudnn.deterministic,
        }
    elif device_type == "cpu":
        found["mkldnn.enabled"] = _onednn.enabled
    return found


def _of_cuda() -> dict[str, object]:
    products = _cuda.matmul
    return {
        "TF32 in products": products.fp32_precision == "tf32",
        "TF32 in convolutions": _cudnn.conv.fp32_precision == "tf32",
        "TF32 in RNNs": _cudnn.rnn.fp32_precision == "tf32",
        "float16 accumulation": products.allow_fp16_accumulation,
        "float16 sums in products": products.allow_fp16_reduced_precision_reduction,
        "bfloat16 sums in products": products.allow_bf16_reduced_precision_reduction,
        "split-K in float16": products.allow_fp16_reduced_precision_reduction_split_k,
        "split-K in bfloat16": products.allow_bf16_reduced_precision_reduction_split_k,
        "BLAS library": _cuda.preferred_blas_library().name,
        "TunableOp": _is_tunable(),
        "SM carve-out": torch._C._get_sm_carveout_experimental(),
        "linalg library": _cuda.preferred_linalg_library().name,
    }


def _of_cpu() -> dict[str, object]:
    return {
        "CPU threads": torch.get_num_threads(),
        "flush denormal": sys.float_info.min / 2 == 0,  # torch has no getter for it.
        "mkldnn.deterministic": _onednn.deterministic,
        "float32 in CPU products": _precision(_onednn.matmul),
        "float32 in CPU convolutions": _precision(_onednn.conv),
        "float32 in CPU RNNs": _precision(_onednn.rnn),
    }


_OF_DEVICE: dict[str, Callable[[], dict[str, object]]] = {"cuda": _of_cuda, "cpu": _of_cpu}


def _precision(switch: Any) -> str:
    chosen: str = switch.fp32_precision
    return "ieee" if chosen == "none" else chosen


def _sdpa_priority() -> tuple[int, ...]:
    return tuple(torch._C._get_sdp_priority_order())
