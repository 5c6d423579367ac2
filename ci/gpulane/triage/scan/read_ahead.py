"""Processes chunks of bytes ahead of time in a forked process, so that a second core shares the load.

A thread would not do, since the work holds the GIL. A process pool would pipe each chunk there and back.
"""

import gc
import marshal
import mmap
import os
import select
import socket
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, Generic, NoReturn, TypeVar

from gpulane.triage.scan.head_start import may_fork

T = TypeVar("T")
Work = Callable[[bytes], T]

_AHEAD = 8
_MOST_WAITING = 16
_SPAN = struct.Struct("qq")


def map_ahead(work: Work[T], chunks: Iterable[bytes], *, largest: int) -> Iterator[tuple[bytes, T]]:
    """Yields each chunk with the result of `work`, which must be pure and return what `marshal` can write.

    No chunk may exceed `largest` bytes. What the child cannot do, or has no time for, is done here.
    """
    rest, waiting = iter(chunks), deque[tuple[bytes, T | None]]()  # None: the child has it
    # Once glibc has freed a block this large, it stops handing each chunk's memory back to the kernel,
    # only to fault it in again.
    bytes(16 * largest)
    child = _start_child(work, largest)
    if child:
        try:
            while True:
                for chunk in islice(rest, min(_AHEAD - child.pending, _MOST_WAITING - len(waiting))):
                    waiting.append((chunk, None))
                    child.send(chunk)
                if not waiting:
                    break
                chunk, result = waiting[0]
                if result is None and len(waiting) < _MOST_WAITING and not child.has_answer():
                    own = list(map_here(work, islice(rest, 1)))
                    waiting += own
                    if own:
                        continue
                if result is None and (result := child.receive()) is None:
                    break
                waiting.popleft()
                yield chunk, result
        finally:
            child.close()
    yield from map_here(work, chain((chunk for chunk, _ in waiting), rest))


def map_here(work: Work[T], chunks: Iterable[bytes]) -> Iterator[tuple[bytes, T]]:
    return ((chunk, work(chunk)) for chunk in chunks)


def _start_child(work: Work[T], largest: int) -> "_Child[T] | None":
    if may_fork():
        with suppress(OSError):
            return _Child(work, largest)
    return None


class _Child(Generic[T]):
    """A child process fed through a ring of shared slots. Requests are tiny, so sending never blocks."""

    def __init__(self, work: Work[T], largest: int) -> None:
        self._largest, self._sent = largest, 0
        self.pending = 0  # how many chunks it has not answered
        self._slots = mmap.mmap(-1, _AHEAD * largest)
        self._connection, theirs = socket.socketpair()
        with theirs:
            self._pid = os.fork()
            if not self._pid:
                self._serve(work, theirs)
        self._poll = select.poll()
        self._poll.register(self._connection, select.POLLIN)

    def _serve(self, work: Work[Any], connection: socket.socket) -> NoReturn:
        """Serves until the parent hangs up or dies. The parent redoes failed work, and so sees its error."""
        try:
            gc.freeze()  # a collection would copy every page of the parent's objects
            self._connection.close()
            requests = connection.makefile("rb")
            while request := requests.read(_SPAN.size):
                start, size = _SPAN.unpack(request)
                answer = marshal.dumps(work(self._slots[start : start + size]))
                connection.sendall(_SPAN.pack(start, len(answer)) + answer)
        finally:
            os._exit(0)

    def send(self, chunk: bytes) -> None:
        start = self._sent % _AHEAD * self._largest
        self._slots[start : start + len(chunk)] = chunk
        self._sent += 1
        self.pending += 1
        with suppress(OSError):  # `receive` tells that it has gone
            self._connection.sendall(_SPAN.pack(start, len(chunk)))

    def has_answer(self) -> bool:
        return bool(self._poll.poll(0))

    def receive(self) -> T | None:
        self.pending -= 1
        try:
            _, length = _SPAN.unpack(self._read(_SPAN.size))
            result: T = marshal.loads(self._read(length))
        except (OSError, EOFError, struct.error):
            return None
        return result

    def _read(self, size: int) -> bytes:
        """Reads with no buffer, which would hide an answer from `has_answer`."""
        data = b""
        while len(data) < size and (more := self._connection.recv(size - len(data), socket.MSG_WAITALL)):
            data += more
        return data

    def close(self) -> None:
        self._connection.close()
        self._slots.close()
        with suppress(ChildProcessError):  # where the caller ignores SIGCHLD
            os.waitpid(self._pid, 0)
