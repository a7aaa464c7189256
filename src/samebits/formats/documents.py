"""Strict reading of the YAML, JSON and TOML files that people edit, copy and commit."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
import yaml

from ..errors import SamebitsError

SIZE_LIMIT = 8 * 2**20
LIMIT_TEXT = f"the limit of {SIZE_LIMIT // 2**20} MiB"
_YAML_NODE_SIZE = 16  # What a value counts for beside its text, so that empty ones add up too.
_YAML_DEPTH = 64


def _whole_number(value: object) -> int:
    if type(value) not in (int, str) or not re.fullmatch(r"0|[1-9][0-9]{0,8}", str(value)):
        raise ValueError(f"expected a whole number such as 1, not {value!r}")
    return int(str(value))


Number = Annotated[int, pydantic.BeforeValidator(_whole_number)]
"""A version or format number, quoted or not."""


class Schema(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)


S = TypeVar("S", bound=pydantic.BaseModel)


def read(
    path: Path, schema: type[S], *, format: int | None = None, content: bytes | None = None
) -> S:
    """Reads a file by its suffix. `format` is the newest value of its `format` key that we know.

    With `content`, the path only names those bytes.
    """
    return validate(parse(path, content=content), path, schema, format=format)


def read_lines(path: Path, schema: type[S], *, format: int) -> list[S]:
    """Reads JSON Lines."""
    lines = _parse_with(path, lambda raw: [_json(s) for s in _text(raw).splitlines() if s.strip()])
    return [validate(line, path, schema, format=format) for line in lines]


def parse(path: Path, suffix: str | None = None, *, content: bytes | None = None) -> Any:
    parsers: dict[str, Callable[[bytes], Any]] = {".json": _json, ".toml": _toml}
    return _parse_with(path, parsers.get(suffix or path.suffix, parse_yaml), content)


def validate(data: object, path: Path, schema: type[S], *, format: int | None = None) -> S:
    if not isinstance(data, dict):
        raise SamebitsError(f"{path}: expected keys and values at the top level")
    if format is not None:
        require_known(path, "format", data.get("format"), format, oldest=1)
    try:
        return schema.model_validate(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(part) for part in first["loc"])
        cause = "unknown key" if first["type"] == "extra_forbidden" else first["msg"]
        cause = cause.removeprefix("Value error, ")
        raise SamebitsError(f"{path}: {where + ': ' if where else ''}{cause}") from None


def require_known(
    path: Path, key: str, value: object, newest: int, oldest: int | None = None
) -> None:
    """Comes before the schema, which a newer file would fail in ways that explain nothing."""
    try:
        number = _whole_number(value)
    except ValueError as error:
        raise SamebitsError(f"{path}: {key}: {'missing' if value is None else error}") from None
    if number > newest:
        raise SamebitsError(
            f"{path}: {key} {number} is newer than this samebits reads ({newest}); upgrade samebits"
        )
    if number < (oldest or newest):
        raise SamebitsError(f"{path}: {key} {number} is not supported; expected {newest}")


def _parse_with(path: Path, parser: Callable[[bytes], Any], content: bytes | None = None) -> Any:
    try:
        if content is None:
            with path.open("rb") as file:
                content = file.read(SIZE_LIMIT + 1)
        if len(content) > SIZE_LIMIT:
            raise ValueError(f"the file is larger than {LIMIT_TEXT}")
        return parser(content)
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not UTF-8; save the file as UTF-8"
    except yaml.reader.ReaderError as error:
        cause = f"position {error.position}: {error.reason}; save the file as UTF-8"
    except RecursionError:
        cause = "it is nested too deeply, or refers to itself"
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = f"{line}{error.problem}"
    except (ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
    raise SamebitsError(f"{path}: {cause}")


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"duplicate key {key!r}; keep one")
        mapping[key] = value
    return mapping


def _text(content: bytes) -> str:
    """Decodes a file for the parsers that take no bytes."""
    return content.decode(json.detect_encoding(content))


def _json(content: str | bytes) -> Any:
    return json.loads(content, object_pairs_hook=_unique)


def _toml(content: bytes) -> Any:
    try:
        return tomllib.loads(_text(content))
    except tomllib.TOMLDecodeError as error:
        if re.search("overwrite|twice|Duplicate", str(error)):
            raise ValueError(f"duplicate key: {error}; keep one") from None
        raise


def parse_yaml(text: str | bytes) -> Any:
    """Scalars stay text for the schema to convert: YAML would read a hash like 12e45 as a float."""
    _require_small(text)

    def expand(node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return _unique((str(expand(key)), expand(value)) for key, value in node.value)
        if isinstance(node, yaml.SequenceNode):
            return [expand(item) for item in node.value]
        return None if node.tag == "tag:yaml.org,2002:null" else node.value

    root = yaml.compose(text, Loader=yaml.CSafeLoader)
    return None if root is None else expand(root)


def _require_small(text: str | bytes) -> None:
    """Counts the values as they are read, an alias as all that it stands for, and keeps none."""
    size = 0
    anchored: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []  # Each one's anchor, and the size before it.
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unclosed):
                raise RecursionError
            size += anchored.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = _YAML_NODE_SIZE + len(event.value)
            size += anchored[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, size))
            size += _YAML_NODE_SIZE
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            anchored[anchor] = size - before
        if size > SIZE_LIMIT:
            raise ValueError(f"it expands past {LIMIT_TEXT}")
        if len(unclosed) > _YAML_DEPTH:
            raise RecursionError
