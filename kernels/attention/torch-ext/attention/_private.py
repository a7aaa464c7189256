"""The private names of torch's that only this op takes."""

import torch

without_dispatch_modes = torch._C._DisableTorchDispatch
without_function_modes = torch._C.DisableTorchFunction
without_transforms = torch._C._DisableFuncTorch

# What torch.nn.functional exports, where other libraries replace it. Unlike the ATen op, it lets a
# tensor's subclass take the call.
sdpa = torch._C._nn.scaled_dot_product_attention
