"""All that the tool takes from the `kernels` library's private modules."""

from collections.abc import Iterable
from contextlib import suppress


def fitting(names: Iterable[str], backend: str) -> list[str]:
    """The names of the variants that the stock loader would accept, its favourite first.

    Its public functions choose only among the variants of a folder or a hub's repository.
    """
    from kernels._internals.variants import parse_variant, resolve_variants

    parsed = []
    for name in sorted(set(names)):
        with suppress(ValueError):
            parsed.append(parse_variant(name))
    try:
        return [variant.variant_str for variant in resolve_variants(parsed, backend)[0]]
    except ValueError:  # This torch lacks the backend.
        return []


KERNEL_FUNCTIONS = "_kernel_funcs"  # A module's attribute, which only `kernelize` reads.
