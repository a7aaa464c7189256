"""Amounts of memory, as users write and read them."""

from pydantic import ByteSize, TypeAdapter

from ..errors import SamebitsError

_UNITS = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3}


def parse_size(given: object) -> int:
    """Returns the bytes in a budget. Text needs a unit, since "22" more likely means GB."""
    is_whole = isinstance(given, int | float) and not isinstance(given, bool) and given % 1 == 0
    is_text = isinstance(given, str) and given.strip().lower().endswith("b") and "," not in given
    try:
        size = TypeAdapter(ByteSize).validate_python(given) if is_whole or is_text else 0
    except ValueError:
        size = 0
    if size <= 0:
        raise SamebitsError(
            f"max_memory is {given!r}; expected a size such as '22GB' or '20GiB', "
            "or a whole number of bytes"
        )
    return int(size)


def format_size(size: int, *, down: bool = False) -> str:
    """Writes three digits. By default it rounds up, so that a budget which it names is enough."""
    for name, unit in _UNITS.items():
        if size >= unit:
            decimals = max(3 - len(str(size // unit)), 0)
            steps = (size * 10**decimals + (0 if down else unit - 1)) // unit
            return f"{steps / 10**decimals:.{decimals}f} {name}"
    return f"{size} B"
