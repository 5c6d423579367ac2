"""Keeps the head and tail of output, however much of it there is."""

import contextlib
from pathlib import Path

KIBIBYTE = 1 << 10
LOG_HEAD = LOG_TAIL = 16 << 20


def gap(size: int) -> bytes:
    return b"\n[gpulane left out %d bytes]\n" % size if size else b""


class HeadAndTail:
    def __init__(self, head: int = 8 * KIBIBYTE, tail: int = 24 * KIBIBYTE) -> None:
        self._head_size, self._tail_size = head, tail
        self._data = bytearray()
        self._left_out = 0

    def add(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > self._head_size + 2 * self._tail_size:
            self._trim()

    def _trim(self) -> None:
        excess = max(0, len(self._data) - self._head_size - self._tail_size)
        del self._data[self._head_size : self._head_size + excess]
        self._left_out += excess

    def content(self) -> bytes:
        self._trim()
        return bytes(self._data[: self._head_size] + gap(self._left_out) + self._data[self._head_size :])

    def text(self) -> str:
        return self.content().decode(errors="replace")


def shortened(text: str, head: int = 8 * KIBIBYTE, tail: int = 24 * KIBIBYTE) -> str:
    kept = HeadAndTail(head, tail)
    kept.add(text.encode(errors="backslashreplace"))
    return kept.text()


class Log:
    """A log file that is given its head at once, and its tail when closed. A full disk costs only the log."""

    def __init__(self, path: Path, *, append: bool = False) -> None:
        self._room = LOG_HEAD
        self._tail = HeadAndTail(0, LOG_TAIL)
        self._file = None
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab" if append else "wb", buffering=0)

    def add(self, data: bytes) -> None:
        self._tail.add(data[self._room :])
        self._write(data[: self._room])
        self._room = max(0, self._room - len(data))

    def close(self) -> None:
        self._write(self._tail.content())
        if self._file:
            self._file.close()

    def _write(self, data: bytes) -> None:
        if data and self._file:
            with contextlib.suppress(OSError):
                self._file.write(data)
