"""A block of a log in memory, and cursors that read the lines around a line."""

from collections.abc import Iterator

from gpulane.triage.scan.lines import Line, parse_line

LONGEST_LINE = 2000
_FAR = 2000
_MOST_KEPT = 1000


class Block:
    def __init__(self, text: bytes, number: int, *, at: int = 0) -> None:
        """Wraps `text`, in which the line at position `at` has this `number`."""
        # What a carriage return redraws is a line of its own, but shares its line number.
        self.data = text.replace(b"\r", b"\n")
        self._text = text
        self._counted, self._number = at, number
        self._lines: dict[int, Line] = {}  # by their starts: the lines of one traceback read each other

    def count_from(self, position: int, number: int) -> None:
        self._counted, self._number = position, number

    def number_at(self, position: int) -> int:
        if position - self._counted > _FAR:
            # `replace` leaps from one line break to the next, where `count` looks at every byte.
            passed = self._text[self._counted : position]
            self._number += len(passed) - len(passed.replace(b"\n", b""))
        elif position >= self._counted:
            self._number += self._text.count(b"\n", self._counted, position)
        else:
            self._number -= self._text.count(b"\n", position, self._counted)
        self._counted = position
        return self._number

    def line_in(self, start: int, end: int) -> Line:
        if line := self._lines.get(start):
            return line
        if end - start <= LONGEST_LINE:
            raw = self.data[start:end].decode("utf-8", "replace")
        else:
            raw = self.data[start : start + LONGEST_LINE].decode("utf-8", "replace")
            if " " in raw:
                raw = raw.rpartition(" ")[0] + " …"  # half a secret would escape masking
        if len(self._lines) >= _MOST_KEPT:
            self._lines.clear()
        line = self._lines[start] = parse_line(self.number_at(start), raw)
        return line

    def cursor_at(self, position: int) -> "LineCursor":
        end = self.data.find(b"\n", position)
        start, end = self.data.rfind(b"\n", 0, position) + 1, len(self.data) if end < 0 else end
        return LineCursor(self, start, end, self.line_in(start, end))


class LineCursor:
    """A line of a block, with access to the lines before and after it."""

    __slots__ = ("block", "end", "line", "start")

    def __init__(self, block: Block, start: int, end: int, line: Line) -> None:
        self.block, self.start, self.end, self.line = block, start, end, line
        block.count_from(start, line.number)  # its neighbours are likely to be asked for next

    def before(self, limit: int) -> Iterator[Line]:
        """The lines that are not blank among the `limit` above, nearest first."""
        block, start = self.block, self.start
        for _ in range(limit):
            if start <= 0:
                return
            start, end = block.data.rfind(b"\n", 0, start - 1) + 1, start - 1
            if start < end and (line := block.line_in(start, end)).body:
                yield line

    def after(self, limit: int) -> Iterator[Line]:
        block, end = self.block, self.end
        size = len(block.data)
        for _ in range(limit):
            if (start := end + 1) >= size:
                return
            if (end := block.data.find(b"\n", start)) < 0:
                end = size
            if start < end and (line := block.line_in(start, end)).body:
                yield line

    def text_before(self, size: int) -> bytes:
        return self.block.data[max(0, self.start - size) : self.start]

    def text_after(self, size: int) -> bytes:
        return self.block.data[self.end : self.end + size]
