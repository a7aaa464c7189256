"""Replays a block's kernels from a CUDA graph, where the GPU would otherwise wait for Python."""
