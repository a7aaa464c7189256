"""A hash of what a source file says to its compiler: no comment, docstring or layout counts."""

import ast
import re
from functools import cache
from pathlib import PurePosixPath

from ..support.files import content_hash, sha256_hex

_CXX_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp")
_CXX_TOKEN = re.compile(
    rb"""(?P<newline> \n )
    | (?P<space> (?: [ \t\f\v\r] | //[^\n]* | /\*.*?\*/ )+ )
    | (?:u8|[uUL])? (?: R"(?P<fence>[^(\s]*)\(.*?\)(?P=fence)"
                      | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' ) \w*
    | \.?\d (?: [eEpP][+-] | '\w | [\w.] )*
    | \w+
    | <<< | >>> | <=> | <<= | >>= | ->\*? | \.\.\. | \.\* | :: | \#\#
    | \+\+ | -- | << | >> | && | \|\| | [-+*/%&|^<>=!]= | .""",
    re.VERBOSE | re.DOTALL,
)


def meaning(name: str, content: bytes) -> str:
    """Hashes a file's code. One that is neither Python nor C++ counts byte for byte."""
    return _meaning(PurePosixPath(name).suffix, content)


@cache  # Not by name, since a shared file has another in each package.
def _meaning(suffix: str, content: bytes) -> str:
    if suffix in _CXX_SUFFIXES:
        return sha256_hex(b"\0".join(_tokens(content)))
    if suffix in (".py", ".pyi"):
        try:
            return content_hash(_tree(ast.parse(content)))
        except (SyntaxError, ValueError):
            pass  # Whatever runs the file reports that.
    return sha256_hex(content)


def _tokens(content: bytes) -> list[bytes]:
    """Splits C++ into tokens. In a directive spaces count: `F (x)` is not `F(x)`."""
    tokens: list[bytes] = []
    in_directive = False
    for found in _CXX_TOKEN.finditer(content.replace(b"\\\n", b"") + b"\n"):
        if not (found["newline"] or found["space"]):
            tokens.append(found[0])
            in_directive |= found[0] == b"#"
        elif in_directive:
            if tokens[-1] == b" ":
                tokens.pop()
            tokens.append(found["newline"] or b" ")
            in_directive = not found["newline"]
    return tokens


def _tree(node: object) -> object:
    """Dumps a syntax tree without its empty fields, which differ between Pythons."""
    if isinstance(node, list):
        return [_tree(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_tree(part) for part in node.values if getattr(part, "value", None) != "")]
    if isinstance(node, ast.AST):
        fields = {name: _tree(value) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    return node


def _does_nothing(node: object) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Pass)
