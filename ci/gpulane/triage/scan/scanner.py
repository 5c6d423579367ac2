"""Finds the few lines of a log that matter, in bulk and in bounded memory."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from gpulane.triage.scan.cleaning import CHUNK_SIZE, is_longer, plain_text, rechunk
from gpulane.triage.scan.cursor import LONGEST_LINE, Block, LineCursor
from gpulane.triage.scan.head_start import LARGE_LOG
from gpulane.triage.scan.hyperscan_filter import HyperscanFilter
from gpulane.triage.scan.lines import Line
from gpulane.triage.scan.read_ahead import map_ahead, map_here
from gpulane.triage.scan.rulebook import Meaning, Rulebook

CONTEXT = 1 << 16  # how far a line can see beyond its chunk

_FRAME = re.compile(rb'File "[^"\n]{1,400}", line \d+, in ')
_LOST_BREAKS = re.compile(
    rb' (?=\[rank\d+\]: |File "[^"\n]{1,400}", line \d|Traceback \(most'
    rb"|During handling of|The above exception"
    rb"|(?:[a-z_]\w{0,40}\.){0,8}[A-Z]\w{0,60}(?:Error|Exception|Failed|Unsupported): )(?<!\]: )(?<!Error: )"
)

# A line's start and end, its fields, and the numbers of the rules that it matches (None: it needs a closer
# look). These are plain tuples, which pass quickly between processes.
_Hit = tuple[int, int, tuple[Any, ...], tuple[int, ...] | None]
_Found = tuple[int, list[_Hit]]
_Scanned = tuple[bytes, _Found]


class ScanOptions(NamedTuple):
    """Ways to scan a large log faster. They change no result."""

    map: Callable[[Callable[[bytes], _Found], Iterable[bytes]], Iterable[_Scanned]] = map_here


SCAN_OPTIONS = ScanOptions(partial(map_ahead, largest=CHUNK_SIZE))


class Scan:
    def __init__(self, book: Rulebook, options: ScanOptions | None = None) -> None:
        self._book, self._options = book, options or ScanOptions()
        self._block = Block(b"", 1)

    def cursors(self, chunks: Iterable[bytes]) -> Iterator[tuple[LineCursor, Meaning]]:
        """Yields the lines that match a rule or are marked as errors, the same with or without Hyperscan."""
        book = self._book
        large, chunks = is_longer(chunks, LARGE_LOG)
        scan_filter = book.scan_filter() if large else None
        texts = (plain_text(chunk) for chunk in rechunk(chunks))
        scanned = (self._options.map if large else map_here)(partial(_scan, book, scan_filter), texts)
        for block, offset, number, hits in _with_context(scanned):
            self._block = block
            for cursor, found in _cursors(hits, block, offset, number):
                if found is not None:
                    yield cursor, book.meaning(found)
                elif parts := _split_line(cursor):
                    for part, known in _cursors(_hits(parts, book, scan_filter, whole=False), parts, 0, 0):
                        yield from self._confirmed(part) if known is None else [(part, book.meaning(known))]
                else:
                    yield from self._confirmed(cursor)

    def _confirmed(self, cursor: LineCursor) -> Iterator[tuple[LineCursor, Meaning]]:
        """Checks a line that Hyperscan found with RE2, as if RE2 had found it."""
        if self._book.is_wanted(cursor.block.data[cursor.start : cursor.end]):
            found = self._book.match(cursor.line.body)
            if found or _is_marked(cursor.line):
                yield cursor, self._book.meaning(found)

    def last_cursor(self) -> LineCursor:
        return self._block.cursor_at(len(self._block.data))


def _scan(book: Rulebook, scan_filter: HyperscanFilter | None, text: bytes) -> _Found:
    """Returns a chunk's number of line breaks, and its hits. It needs no other chunk."""
    block = Block(text, 0)
    hits = list(_hits(block, book, scan_filter, whole=True))
    return block.number_at(len(text)), hits


def _hits(
    block: Block, book: Rulebook, scan_filter: HyperscanFilter | None, *, whole: bool
) -> Iterator[_Hit]:
    """Yields a block's candidate lines. With `whole`, they are as printed, and may have to be split."""
    data = block.data
    candidates = scan_filter.lines(data) if scan_filter else None
    lines = candidates if candidates is not None else ((*span, None) for span in book.finder.lines(data))
    for start, end, possible in lines:
        line, raw = block.line_in(start, end), data[start:end]
        # What Hyperscan saw holds only for a body that parsing has not changed.
        altered = possible and not raw.rstrip(b" \t").endswith(line.body.encode())
        if altered or (whole and (len(raw) > LONGEST_LINE or _restore_breaks(raw))):
            yield start, end, tuple(line), None
        elif found := book.match_among(line.body, possible) if possible else book.match(line.body):
            yield start, end, tuple(line), found
        elif _is_marked(line):
            yield start, end, tuple(line), None if possible else ()


def _is_marked(line: Line) -> bool:
    return line.raised or line.annotated


def _with_context(scanned: Iterable[_Scanned]) -> Iterator[tuple[Block, int, int, list[_Hit]]]:
    """Yields each chunk with the ends of its neighbours, its offset, its first line's number and its hits."""
    behind, number, rest = b"", 1, iter(scanned)
    current = next(rest, None)
    while current:
        (text, (breaks, hits)), current = current, next(rest, None)
        if current and not text.endswith(b"\n"):
            text += b"\r"
        ahead = current[0][:CONTEXT] if current else b""
        yield Block(b"".join((behind, text, ahead)), number, at=len(behind)), len(behind), number, hits
        behind, number = text[-CONTEXT:], number + breaks


def _cursors(hits: Iterable[_Hit], block: Block, offset: int, first: int) -> Iterator[tuple[LineCursor, Any]]:
    for start, end, (number, *fields), found in hits:
        yield LineCursor(block, offset + start, offset + end, Line(first + number, *fields)), found


def _split_line(cursor: LineCursor) -> Block | None:
    raw = cursor.block.data[cursor.start : cursor.end]
    text = _restore_breaks(raw) or (_wrap(raw) if len(raw) > LONGEST_LINE else None)
    return Block(text, cursor.line.number) if text else None


def _restore_breaks(raw: bytes) -> bytes | None:
    """Splits a traceback that was pasted as one line into lines again."""
    if b", in " not in raw or not _FRAME.search(raw):
        return None
    text, breaks = _LOST_BREAKS.subn(b"\r", raw)
    return text if breaks > 1 else None


def _wrap(text: bytes) -> bytes:
    """Breaks a very long line at spaces. The parts overlap, so that no message is only seen cut in two."""
    parts, start = [], 0
    while start + LONGEST_LINE < len(text):
        end = text.rfind(b" ", start + LONGEST_LINE // 2, start + LONGEST_LINE)
        end = start + LONGEST_LINE if end < 0 else end
        parts.append(text[start:end])
        start = text.find(b" ", end - 200, end) + 1 or end
    return b"\r".join([*parts, text[start:]])
