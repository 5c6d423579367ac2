"""Decompresses a log and turns it into UTF-8, within limits on what one input may unpack to."""

import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, cast

from xopen import xopen

from gpulane.util.errors import InputError
from gpulane.util.files import decode
from gpulane.util.limits import GIBIBYTE, MEBIBYTE, shown

LARGEST_LOG = 16 * GIBIBYTE
# Logs pack about 10 to 50 times, and a bomb about 1,000 times. Below this size it does not matter.
SMALL_UNPACKED = 256 * MEBIBYTE
HIGHEST_RATIO = 200

ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
_CHUNK = MEBIBYTE
# How ZIP, gzip, xz, bzip2, zstd and 7z begin. What is still one of these after unpacking is no log.
_ARCHIVE_MARKS = (*ZIP_MARKS, b"\x1f\x8b", b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")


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


def read_log_file(file: IO[bytes], source: str, zip_budget: Budget | None = None) -> Iterator[bytes]:
    """Yields a plain or compressed log in UTF-8. `zip_budget` is that of the ZIP that holds the log."""
    chunks = _decompressed(file, source, zip_budget)
    head = next(chunks, b"")
    if head.startswith(_ARCHIVE_MARKS) or head[257:262] == b"ustar":
        raise InputError(f"{source}: is a tar, a 7z, a piped ZIP or an archive within an archive; unpack it")
    chunks, encoding = chain([head], chunks), decode([head[:4]])[1]
    logging.getLogger(__name__).debug("reading %s as a log in %s", source, encoding)
    # A terminal shows no NULs. Without them, the ASCII text of unmarked UTF-16 and UTF-32 is readable too.
    for chunk in chunks if encoding == "utf-8" else map(str.encode, decode(chunks)[0]):
        yield chunk.replace(b"\0", b"")


def _decompressed(file: IO[bytes], source: str, zip_budget: Budget | None) -> Iterator[bytes]:
    own = Budget(source)
    packed = io.BufferedReader(_CountingReader(file, own))
    try:
        with cast(io.BufferedIOBase, xopen(packed, "rb", threads=0)) as stream:
            while chunk := stream.read1(_CHUNK):
                if zip_budget is None or stream is not packed:  # the ZIP has counted a plain member
                    (zip_budget or own).spend(len(chunk))
                yield chunk
    except InputError:
        raise
    except EOFError:  # the last block is lost with it, and the end of a log is what tells most
        raise InputError(f"{source}: is cut off; download it again, or unpack what it holds") from None
    except Exception as error:  # each format has errors of its own
        raise InputError(f"{source}: cannot be read, or is damaged: {error}") from None
