"""Reads text as people save it, and writes files whole or not at all."""

import codecs
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import webencodings

from gpulane.util import limits
from gpulane.util.errors import InputError

WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_text(path: Path, *, limit: int = limits.DATA_FILE) -> str:
    return as_text(read_bytes(path, limit), path)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            check_size(path, os.fstat(file.fileno()).st_size, limit)
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    check_size(path, len(data), limit)  # a pipe does not tell its size
    return data


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path}: larger than the limit of {limits.shown(limit)}; is it the right file?")


def decode(chunks: Iterable[bytes], errors: str = "replace") -> tuple[Iterator[str], str]:
    """Turns a user's file or log into text, and names its encoding: UTF-8, or that of its byte order mark.

    Nothing is guessed, since detectors take UTF-8 with a few bad bytes or NULs for other encodings.
    """
    text, encoding = webencodings.iter_decode(chunks, "utf-8", errors)
    return text, encoding.name


def as_text(data: bytes, path: Path) -> str:
    """Decodes a file in which every character must be right. Line ends become LF."""
    try:
        text = "".join(decode([data], "strict")[0])
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, len(data) - len(error.object) + error.start) + 1
        raise InputError(f"{path}: line {line} is not valid text; save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path}: holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_utf8(path: str) -> str:
    """Returns a path if it is valid UTF-8, as it must be in plans and records."""
    try:
        path.encode()
    except UnicodeError:
        raise InputError(f"{path!a}: the name is not UTF-8; rename it") from None
    return path


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes `path`'s place once it is complete."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except BaseException:
        if partial.exists():
            partial.unlink()
        raise


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
