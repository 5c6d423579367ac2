"""Shows a build's log as it grows, as text that neither a terminal nor another CI's log will obey."""

from collections.abc import Iterable
from typing import TextIO

from gpulane.util.console import print_text
from gpulane.util.escape import ANSI_ESCAPE, inert_line
from gpulane.util.secrets import mask

_LONGEST_LINE = 1 << 16


class Console:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._held = b""

    def show(self, chunks: Iterable[bytes]) -> int:
        """Holds back a line until it is whole. Returns how many it showed."""
        shown = 0
        for chunk in chunks:
            *lines, rest = (self._held + chunk).split(b"\n")
            self._held = rest[:_LONGEST_LINE]
            self._write(lines)
            shown += len(lines)
        return shown

    def finish(self) -> None:
        self._write([self._held] if self._held else [])
        self._held = b""

    def _write(self, lines: list[bytes]) -> None:
        print_text("".join(f"{_plain(line)}\n" for line in lines), self._stream)


def _plain(line: bytes) -> str:
    text = ANSI_ESCAPE.sub("", line[:_LONGEST_LINE].decode(errors="replace"))
    last_drawn = text.rstrip("\r").rpartition("\r")[2]  # of a progress bar
    return inert_line(mask(last_drawn), _LONGEST_LINE)
