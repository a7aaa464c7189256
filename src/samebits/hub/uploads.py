"""Reads a commit's request with little memory, however large its files are.

Each line is a JSON object, and a file's whole content is one string of base64 in its line.
"""

import binascii
import json
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO, Any

_PIECE = 2**20
_CONTENT = re.compile(rb'"content"\s*:\s*"')


def lines(body: IO[bytes], folder: Path) -> Iterator[tuple[Any, Path | None]]:
    """Yields each object with its content left empty, and a file in `folder` that has it."""
    for number in count():
        piece = body.readline(_PIECE)
        if not piece:
            return
        if found := _CONTENT.search(piece):
            path = folder / str(number)
            with path.open("wb") as file:
                rest = _decode(piece[found.end() :], body, file)
            yield json.loads(piece[: found.end()] + rest), path
        elif piece.strip():
            yield json.loads(piece), None


def _decode(piece: bytes, body: IO[bytes], file: IO[bytes]) -> bytes:
    """Returns the rest of the line, from the string's closing quote."""
    waiting = unfinished = b""
    while True:
        text, quote, rest = (unfinished + piece).partition(b'"')
        # JSON may write any character as an escape of up to six, which a piece may end within.
        cut = -1 if quote else text.find(b"\\", max(len(text) - 5, 0))
        text, unfinished = (text, b"") if cut < 0 else (text[:cut], text[cut:])
        waiting += json.loads(b'"%b"' % text).encode() if b"\\" in text else text
        whole = len(waiting) if quote else len(waiting) // 4 * 4
        file.write(binascii.a2b_base64(waiting[:whole], strict_mode=True))
        waiting = waiting[whole:]
        if quote:
            return quote + rest + (b"" if rest.endswith(b"\n") else body.readline(_PIECE))
        if not (piece := body.readline(_PIECE)):
            raise ValueError("a file's content has no end")
