"""The sweep: every family as people use it, beside stock and torch.compile. See docs/sweep.md."""
