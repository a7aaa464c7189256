"""Parts that the specs and benchmarks of several packages are made of."""
