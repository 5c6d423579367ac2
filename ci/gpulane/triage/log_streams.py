"""Decompresses a log and turns it into UTF-8, within limits on what one input may unpack to."""

import io
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, cast

import msgspec

from gpulane.util.errors import InputError
from gpulane.util.files import decode
from gpulane.util.limits import GIBIBYTE, MEBIBYTE, shown

LARGEST_LOG = 16 * GIBIBYTE
# Logs pack about 10 to 50 times, and a bomb about 1,000 times. Below this size it does not matter.
SMALL_UNPACKED = 256 * MEBIBYTE
HIGHEST_RATIO = 200

ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
_CHUNK = MEBIBYTE
_HEAD = 4096
# How ZIP, gzip, xz, zstd, 7z, RAR and LZ4 begin. What is still one of these after unpacking is no log.
_ARCHIVE_MARKS = (
    *ZIP_MARKS,
    b"\x1f\x8b",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
    b"7z\xbc\xaf",
    b"Rar!\x1a",
    b"\x04\x22\x4d\x18",
)
_BZIP2 = re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90|.{0,5}\Z)", re.DOTALL)
_BUILDKITE = re.compile(rb'\s*\{\s*(?:"\w+"\s*:\s*(?:"[^"]*"|\d+)\s*,\s*){0,4}"content"\s*:\s*"')


@dataclass
class Budget:
    """Enforces the limits on what one file unpacks to, with all the archives in it."""

    source: str
    packed: int = 0
    unpacked: int = 0

    def spend(self, size: int) -> None:
        self.unpacked += size
        if self.unpacked > LARGEST_LOG:
            raise InputError(
                f"{self.source}: holds more than the limit of {shown(LARGEST_LOG)}; "
                "give one job's log, or the end of it"
            )
        if self.unpacked > max(SMALL_UNPACKED, HIGHEST_RATIO * self.packed):
            raise InputError(
                f"{self.source}: unpacks to more than the limit of {HIGHEST_RATIO} times its size; "
                "if you trust it, unpack it first"
            )


class _CountingReader(io.RawIOBase):
    """Counts a file's bytes as they are read, since a pipe has no size.

    It has no name, so xopen goes by the content: a browser may unpack a download and keep its ".gz".
    """

    def __init__(self, file: IO[bytes], budget: Budget) -> None:
        self._file, self._budget = cast(io.BufferedIOBase, file), budget

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)
        self._budget.packed += size
        return size


def unpack(file: IO[bytes], source: str, budget: Budget | None = None) -> tuple[bytes, Iterator[bytes]]:
    """The start of a plain or compressed file's content, and all of it. `budget` is that of its archive."""
    chunks, head = _decompressed(file, source, budget), b""
    while len(head) < _HEAD and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head, chain([head], chunks)


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar" and b"\0" in head[:257]


def read_log_file(file: IO[bytes], source: str, budget: Budget | None = None) -> Iterator[bytes]:
    """Yields a plain or compressed log in UTF-8."""
    yield from as_log(*unpack(file, source, budget), source)


def as_log(head: bytes, chunks: Iterator[bytes], source: str) -> Iterator[bytes]:
    if _is_packed(head) or is_tar(head):
        raise InputError(f"{source}: is a 7z, a RAR, piped, or an archive within an archive; unpack it")
    if is_buildkite_json(head):
        chunks = _buildkite_log(chunks)
    encoding = decode([head[:4]])[1]
    logging.getLogger(__name__).debug("reading %s as a log in %s", source, encoding)
    # A terminal shows no NULs. Without them, the ASCII text of unmarked UTF-16 and UTF-32 is readable too.
    for chunk in chunks if encoding == "utf-8" else map(str.encode, decode(chunks)[0]):
        yield chunk.replace(b"\0", b"")


class _BuildkiteLog(msgspec.Struct):
    content: str


def is_buildkite_json(head: bytes) -> bool:
    return bool(_BUILDKITE.match(head[:_HEAD]))


def _buildkite_log(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The log in a reply of Buildkite's API. What only begins like one is read as text."""
    held = bytearray()
    for chunk in chunks:
        held += chunk
        if len(held) > SMALL_UNPACKED:
            break
    try:
        yield msgspec.json.decode(held, type=_BuildkiteLog).content.encode(errors="replace")
    except (msgspec.MsgspecError, UnicodeError):
        yield bytes(held)
        yield from chunks


def _unpacking(packed: "io.BufferedReader[Any]") -> io.BufferedIOBase:
    # xopen is slow to import, and takes any text that starts with "BZh" for bzip2.
    if not _is_packed(packed.peek(10)):
        return packed
    from xopen import xopen

    return cast(io.BufferedIOBase, xopen(packed, "rb", threads=0))


def _is_packed(head: bytes) -> bool:
    return head.startswith(_ARCHIVE_MARKS) or bool(_BZIP2.match(head))


def _decompressed(file: IO[bytes], source: str, budget: Budget | None) -> Iterator[bytes]:
    own = Budget(source)
    packed = io.BufferedReader(_CountingReader(file, own))
    try:
        with _unpacking(packed) as stream:
            while chunk := stream.read1(_CHUNK):
                if budget is None or stream is not packed:  # the archive has counted a plain member
                    (budget or own).spend(len(chunk))
                yield chunk
    except InputError:
        raise
    except EOFError:  # the last block is lost with it, and the end of a log is what tells most
        raise InputError(f"{source}: is cut off; download it again, or unpack what it holds") from None
    except Exception as error:  # each format has errors of its own
        raise InputError(f"{source}: cannot be read, or is damaged: {error}") from None
