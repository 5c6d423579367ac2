"""Finds the few lines of a log that matter, in bulk and in bounded memory."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from gpulane.triage.cleaning import PIECE, is_longer, pieces, plain
from gpulane.triage.cursor import LONGEST_LINE, Block, LineCursor
from gpulane.triage.hyperscan_filter import Cache, HyperscanFilter
from gpulane.triage.lines import Line
from gpulane.triage.rulebook import Meaning, Rulebook
from gpulane.triage.sidecar import map_ahead
from gpulane.util.cache import FileCache

LARGE_LOG = 16 << 20  # about where the sieve starts to repay its cost
CONTEXT = 1 << 16  # how far a line can see beyond its piece

_FRAME = re.compile(rb'File "[^"\n]{1,400}", line \d+, in ')
_LOST_BREAKS = re.compile(
    rb' (?=\[rank\d+\]: |File "[^"\n]{1,400}", line \d|Traceback \(most'
    rb"|During handling of|The above exception"
    rb"|(?:[a-z_]\w{0,40}\.){0,8}[A-Z]\w{0,60}(?:Error|Exception|Failed|Unsupported): )(?<!\]: )(?<!Error: )"
)

# A line's start and end, its fields, and the numbers of the rules that it matches (None: it needs a closer
# look). These are plain tuples, which pass quickly between processes.
_Find = tuple[int, int, tuple[Any, ...], tuple[int, ...] | None]
_Survey = tuple[bytes, tuple[int, list[_Find]]]


class ScanOptions(NamedTuple):
    """What speeds up a large log, and changes no answer."""

    cache: Cache | None = None
    map: Callable[[Callable[[Any], _Survey], Iterable[memoryview]], Iterable[_Survey]] = map


SCAN_OPTIONS = ScanOptions(FileCache("rules"), partial(map_ahead, largest=PIECE))


class Scan:
    def __init__(self, book: Rulebook, options: ScanOptions | None = None) -> None:
        self._book, self._options = book, options or ScanOptions()
        self._block = Block(b"", 1)

    def cursors(self, chunks: Iterable[bytes]) -> Iterator[tuple[LineCursor, Meaning]]:
        """The lines that match a rule or are marked as errors. They are the same with a sieve and without."""
        book = self._book
        large, chunks = is_longer(chunks, LARGE_LOG)
        scan_filter = book.scan_filter(self._options.cache) if large else None
        surveys = (self._options.map if large else map)(partial(_survey, book, scan_filter), pieces(chunks))
        for block, offset, number, finds in _in_context(surveys):
            self._block = block
            for cursor, found in _placed(finds, block, offset, number):
                if found is not None:
                    yield cursor, book.meaning(found)
                elif parts := _broken_up(cursor):
                    for part, known in _placed(_finds(parts, book, scan_filter, whole=False), parts, 0, 0):
                        yield from self._confirmed(part) if known is None else [(part, book.meaning(known))]
                else:
                    yield from self._confirmed(cursor)

    def _confirmed(self, cursor: LineCursor) -> Iterator[tuple[LineCursor, Meaning]]:
        """Reads a line of the sieve's as it would have been read without."""
        if self._book.is_wanted(cursor.block.data[cursor.start : cursor.end]):
            found = self._book.match(cursor.line.body)
            if found or _is_marked(cursor.line):
                yield cursor, self._book.meaning(found)

    def last_cursor(self) -> LineCursor:
        return self._block.cursor_at(len(self._block.data))


def _survey(book: Rulebook, scan_filter: HyperscanFilter | None, piece: bytes | memoryview) -> _Survey:
    """A piece's plain text, its number of line breaks, and its finds. It needs no other piece."""
    text = plain(bytes(piece))
    block = Block(text, 0)
    finds = list(_finds(block, book, scan_filter, whole=True))
    return text, (block.number_at(len(text)), finds)


def _finds(
    block: Block, book: Rulebook, scan_filter: HyperscanFilter | None, *, whole: bool
) -> Iterator[_Find]:
    """`whole`: the lines are as they were printed, and so may have to be broken up."""
    data = block.data
    sifted = scan_filter.lines(data) if scan_filter else None
    for start, end, suspects in _searched(data, book) if sifted is None else sifted:
        line, raw = block.line_in(start, end), data[start:end]
        # What the sieve saw holds only for a body that stands in the log as it is.
        altered = suspects and not raw.rstrip(b" \t").endswith(line.body.encode())
        if altered or (whole and (len(raw) > LONGEST_LINE or _restore_breaks(raw))):
            yield start, end, tuple(line), None
        elif found := book.match_among(line.body, suspects) if suspects else book.match(line.body):
            yield start, end, tuple(line), found
        elif _is_marked(line):
            yield start, end, tuple(line), None if suspects else ()


def _is_marked(line: Line) -> bool:
    return line.raised or line.text.startswith("##[error]")


def _searched(data: bytes, book: Rulebook) -> Iterator[tuple[int, int, None]]:
    position = 0
    while position < len(data) and (found := book.find(data, position, len(data))) >= 0:
        inside = max(found - 1, position)
        end = data.find(b"\n", inside)
        position = (len(data) if end < 0 else end) + 1
        yield data.rfind(b"\n", 0, inside) + 1, position - 1, None


def _in_context(surveys: Iterable[_Survey]) -> Iterator[tuple[Block, int, int, list[_Find]]]:
    """Each piece between the ends of its neighbours, with its offset there and its first line's number."""
    behind, number, rest = b"", 1, iter(surveys)
    current = next(rest, None)
    while current:
        (text, (breaks, finds)), current = current, next(rest, None)
        if current and not text.endswith(b"\n"):
            text += b"\r"
        ahead = current[0][:CONTEXT] if current else b""
        yield Block(b"".join((behind, text, ahead)), number, at=len(behind)), len(behind), number, finds
        behind, number = text[-CONTEXT:], number + breaks


def _placed(
    finds: Iterable[_Find], block: Block, offset: int, first: int
) -> Iterator[tuple[LineCursor, Any]]:
    for start, end, (number, *fields), found in finds:
        yield LineCursor(block, offset + start, offset + end, Line(first + number, *fields)), found


def _broken_up(cursor: LineCursor) -> Block | None:
    raw = cursor.block.data[cursor.start : cursor.end]
    text = _restore_breaks(raw) or (_wrap(raw) if len(raw) > LONGEST_LINE else None)
    return Block(text, cursor.line.number) if text else None


def _restore_breaks(raw: bytes) -> bytes | None:
    """A traceback that was pasted as one line, in lines again."""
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
