"""The stock code that a layer stands in for: what it does, and whether it is still there."""
