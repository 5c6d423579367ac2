"""Cuts a log into chunks of whole lines, and removes the terminal's escape codes."""

import re
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from gpulane.util.escape import ANSI_ESCAPE

CHUNK_SIZE = 1 << 20
_EDITED_AT_ONCE = 4096
_ANSI_ESCAPE = re.compile(ANSI_ESCAPE.pattern.encode())


def is_longer(chunks: Iterable[bytes], size: int) -> tuple[bool, Iterator[bytes]]:
    """Whether a log exceeds `size`, and all its chunks again, since this has to read ahead."""
    rest, ahead = iter(chunks), deque[bytes]()
    while size >= 0 and (chunk := next(rest, None)) is not None:
        ahead.append(chunk)
        size -= len(chunk)
    return size < 0, chain((ahead.popleft() for _ in range(len(ahead))), rest)


def rechunk(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Regroups bytes into chunks of at most CHUNK_SIZE, which end at a line break where there is one."""
    held: list[bytes | memoryview] = []
    size = 0
    for chunk in chunks:
        start = 0
        while size + len(chunk) - start > CHUNK_SIZE:
            stop = start + CHUNK_SIZE - size
            cut = chunk.rfind(b"\n", start, stop) + 1
            if not cut and held:  # the place to cut may be in what is held
                chunk, held, size = b"".join([*held, chunk]), [], 0
                continue
            cut = cut or chunk.rfind(b" ", start, stop) + 1 or stop
            yield b"".join([*held, memoryview(chunk)[start:cut]])
            held, size, start = [], 0, cut
        if start < len(chunk):
            held.append(memoryview(chunk)[start:])
            size += len(chunk) - start
    if size:
        yield b"".join(held)


def plain_text(text: bytes) -> bytes:
    # `gh run view` and `cat -v` spell an escape as "^[".
    text = _edit_from(b"^", text, lambda part: part.replace(b"^[[", b"\x1b["))
    text = _edit_from(b"\x1b", text, lambda part: _ANSI_ESCAPE.sub(b"", part))
    text = _edit_from(b"\xef", text, lambda part: part.replace(BOM_UTF8, b""))
    # Text that was copied from a web page can have no-break spaces.
    text = _edit_from(b"\xc2", text, lambda part: part.replace(b"\xc2\xa0", b" "))
    return _edit_from(b"\r", text, lambda part: part.replace(b"\r\n", b"\n"))


def _edit_from(first: bytes, text: bytes, edit: Callable[[bytes], bytes]) -> bytes:
    """Applies `edit` only to the parts of lines that start with the byte `first`.

    A search for one byte is many times quicker than the edit's own, and passes over most of a log.
    """
    view = memoryview(text)
    parts: list[bytes | memoryview] = []
    copied = searched = 0
    while (start := text.find(first, searched)) >= 0:
        searched = text.find(b"\n", text.rfind(first, start, start + _EDITED_AT_ONCE)) + 1 or len(text)
        part = text[start:searched]
        if (edited := edit(part)) != part:
            parts += view[copied:start], edited
            copied = searched
    return b"".join([*parts, view[copied:]]) if parts else text
