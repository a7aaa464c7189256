"""Packages on disk, and the registry that lists them."""
