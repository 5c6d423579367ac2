"""Carries events inside a test process's output stream.

One pipe keeps events and output in order, so each test gets exactly what it printed. A frame is a
random mark, a flag, part of a JSON object and a line end. Frames are short enough to be written
atomically, so the output of other threads and processes can only fall between them.
"""

from collections.abc import Iterator
from json import dumps, loads  # bound early: tests mock these
from os import getpid, set_blocking, urandom, write
from select import PIPE_BUF
from typing import Any

Event = dict[str, Any]

MORE, LAST = b"+", b"."


def new_mark() -> str:
    return "\0" + urandom(8).hex()


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    """Writes all of `data`, even if a test or its child has made the shared pipe non-blocking."""
    while data:
        try:
            data = data[write(descriptor, data) :]
        except BlockingIOError:
            set_blocking(descriptor, True)


class FrameWriter:
    def __init__(self, descriptor: int, mark: str) -> None:
        self.descriptor = descriptor
        self._mark = mark.encode()
        self._room = PIPE_BUF - len(self._mark) - 2
        self._owner = getpid()

    @property
    def in_owner(self) -> bool:
        """Whether this process made the writer. A process that a test forked would repeat every event."""
        return getpid() == self._owner

    def send(self, event: str, **fields: object) -> None:
        if self.in_owner:
            self.send_from_any_process(event, **fields)

    def send_from_any_process(self, event: str, **fields: object) -> None:
        payload = dumps({"event": event, **fields}).encode()
        for start in range(0, len(payload), self._room):
            end = start + self._room
            flag = MORE if end < len(payload) else LAST
            write_all(self.descriptor, self._mark + flag + payload[start:end] + b"\n")


class FrameReader:
    def __init__(self, mark: str) -> None:
        self._mark = mark.encode()
        self._parts: list[bytes] = []
        self.held = b""

    def feed(self, chunk: bytes) -> Iterator[bytes | Event]:
        data, position = self.held + chunk, 0
        while (start := data.find(self._mark, position)) >= 0 and (end := data.find(b"\n", start)) >= 0:
            if start > position:
                yield data[position:start]
            position = end + 1
            frame = data[start + len(self._mark) : end]
            self._parts.append(frame[1:])
            if frame.startswith(LAST):
                payload, self._parts = b"".join(self._parts), []
                yield loads(payload)
        if start < 0:
            start = start_of_partial(data, self._mark, position)
        self.held = data[start:]
        if start > position:
            yield data[position:start]


def start_of_partial(data: bytes, word: bytes, position: int = 0) -> int:
    """Returns where `data` ends in the beginning of `word`, or its length if it does not."""
    start = max(position, len(data) - len(word) + 1)
    while (start := data.find(word[:1], start)) >= 0:
        if word.startswith(data[start:]):
            return start
        start += 1
    return len(data)
