"""Turns a log's bytes into UTF-8, and bounds how much one input may unpack to."""

import codecs
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO

from gpulane.util.errors import InputError
from gpulane.util.limits import GIBIBYTE, MEBIBYTE, shown

LARGEST_LOG = 16 * GIBIBYTE
# Logs pack about 10 to 50 times, and a bomb about 1,000 times. Below this size it does not matter.
SMALL_UNPACKED = 256 * MEBIBYTE
HIGHEST_RATIO = 200

ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
_CHUNK = MEBIBYTE
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")


@dataclass
class Budget:
    """What one file has unpacked to, with all the archives in it."""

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

    def fed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Counts the file's own bytes as they come, since a pipe has no size."""
        for chunk in chunks:
            self.packed += len(chunk)
            yield chunk

    def spent(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.spend(len(chunk))
            yield chunk


def read_chunks(file: IO[bytes], source: str) -> Iterator[bytes]:
    try:
        while chunk := file.read(_CHUNK):
            yield chunk
    except Exception as error:  # a ZIP's member has errors of its own
        raise InputError(f"{source}: cannot be read: {error}") from None


def text_of(chunks: Iterator[bytes], source: str, budget: Budget | None = None) -> Iterator[bytes]:
    """`budget` is that of the ZIP that holds the log, which has counted the log's own bytes."""
    alone = budget is None
    if budget is None:
        budget = Budget(source)
        chunks = budget.fed(chunks)
    head, chunks = peek(chunks)
    if head.startswith(_GZIP):
        head, chunks = peek(budget.spent(_gunzipped(chunks, source)))
    elif alone:
        chunks = budget.spent(chunks)
    if head.startswith((_GZIP, *ZIP_MARKS)):
        raise InputError(f"{source}: is an archive within an archive; unpack it first")
    if head.startswith(_OTHER_ARCHIVES) or head[257:262] == b"ustar":
        raise InputError(f"{source}: only gzip and ZIP archives can be read; unpack it first")
    yield from decoded(chunks)


def peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first chunk, and all of them."""
    head = next(chunks, b"")
    return head, chain([head], chunks)


def _gunzipped(chunks: Iterator[bytes], source: str) -> Iterator[bytes]:
    stream, complete = zlib.decompressobj(wbits=31), False
    try:
        for chunk in chunks:
            while chunk and not (complete and not chunk.strip(b"\0")):
                if text := stream.decompress(chunk, _CHUNK):
                    yield text
                chunk, complete = stream.unconsumed_tail, stream.eof
                if complete:  # another member may follow
                    chunk, stream = stream.unused_data, zlib.decompressobj(wbits=31)
        yield stream.flush()  # a file that was cut off reads as a log that was cut off
    except zlib.error as error:
        raise InputError(f"{source}: the gzip data is damaged ({error}); download it again") from None


def decoded(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head, chunks = peek(chunks)
    encoding = _wide_encoding(head)
    if encoding is None:
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="replace")


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows as a zero in every other byte.
    sample = head[:400]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) // 3 and min(even, odd) <= len(sample) // 40:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None
