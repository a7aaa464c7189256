"""Run by .ci/versions: the compile backend as a user meets it, with no import of samebits."""

import torch


def step(x, shift):
    normed = torch.nn.functional.layer_norm(x, (16,)) * (1 + shift) + shift
    return torch.nn.functional.interpolate(normed * 0.3 + x, scale_factor=2.0)


fast = torch.compile(step, backend="samebits", dynamic=True, options={"strict": True})
for rows in (5, 9):
    x, shift = torch.randn(2, rows, 16).bfloat16(), torch.randn(2, 1, 16).bfloat16()
    assert torch.equal(fast(x, shift).view(torch.int16), step(x, shift).view(torch.int16))
print(f"The backend gives eager's bytes on torch {torch.__version__}")
