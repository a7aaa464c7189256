"""Writes values as Python, laid out as a formatter would."""

import json
from collections.abc import Mapping

LINE = 100


def literal(value: object, indent: int = 0) -> str:
    if isinstance(value, Mapping):
        return table({key: literal(each, indent + 4) for key, each in value.items()}, indent)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def table(expressions: Mapping[str, str], indent: int = 0) -> str:
    """Writes a dict with a line for each entry, for a statement that is indented so far."""
    lines = (f"{' ' * indent}    {literal(key)}: {text},\n" for key, text in expressions.items())
    return f"{{\n{''.join(lines)}{' ' * indent}}}" if expressions else "{}"
