"""The files that pytest captures output in. The worker owns them, so they outlive a crash."""

import ctypes
import fcntl
import os
import tempfile
from collections.abc import Iterator
from select import select

from .output import LOG_HEAD, LOG_TAIL, gap

NAMES = ("stdout", "stderr", "a fixture's stdout", "a fixture's stderr")  # such as capfd's
LOWEST_DESCRIPTOR = 100  # out of the way of tests that expect the low ones to be free
CRASH_BEGINS = b"Fatal Python error"
PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE


def moved_aside(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, LOWEST_DESCRIPTOR)


def new_file() -> int:
    try:
        with tempfile.TemporaryFile() as file:
            return moved_aside(file.fileno())
    except OSError:  # pytest will say that it has no temporary folder, if it needs one
        with open(os.memfd_create("output"), "rb") as memory:
            return moved_aside(memory.fileno())


def read_ends(descriptor: int) -> list[bytes]:
    """Reads a file's content, in parts. Of a long one, it reads only the head and the tail."""
    size = os.fstat(descriptor).st_size
    if (left_out := size - LOG_HEAD - LOG_TAIL) <= 0:
        return [os.pread(descriptor, size, 0)] if size else []
    return [os.pread(descriptor, LOG_HEAD, 0), gap(left_out), os.pread(descriptor, LOG_TAIL, size - LOG_TAIL)]


class CaptureFiles:
    """Follows the files from outside, so that a long test's output shows while it runs.

    When a phase ends, the test process empties a file and sends its content through the pipe, between two
    events. So the pipe alone says which test printed what.
    """

    def __init__(self, descriptors: list[int]) -> None:
        self._of_fixtures = descriptors[2:]  # the test may still read these, so only a crash shows them
        self._sizes = dict.fromkeys(descriptors[:2], 0)
        self._followed = dict.fromkeys(self._sizes, 0)  # how much of each file's head has been returned
        self._repeated: int | None = None  # while the pipe carries a file: how much more of it is known

    def have_changed(self) -> bool:
        """Also frees the space between head and tail, where the file system can."""
        earlier, self._sizes = self._sizes, {file: os.fstat(file).st_size for file in self._sizes}
        for file, size in self._sizes.items():
            if size != earlier[file] and (middle := size - LOG_HEAD - LOG_TAIL) > 0:
                ctypes.CDLL(None).fallocate(file, PUNCH_HOLE, *map(ctypes.c_int64, (LOG_HEAD, middle)))
        return self._sizes != earlier

    def follow(self, pipe: int) -> Iterator[bytes]:
        """Yields what is new in each file's head, unless unread events may say that it was emptied."""
        for file, size in self._sizes.items():
            start = self._followed[file]
            if self._repeated is None and (length := min(size, LOG_HEAD) - start) > 0:
                data = os.pread(file, length, start)
                if CRASH_BEGINS in data and any(os.fstat(held).st_size for held in self._of_fixtures):
                    data = data.partition(CRASH_BEGINS)[0]  # `rest` puts the stack after what they hold
                # Whole lines only, or the other file's output could cut a secret in two.
                data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
                if data and not select([pipe], [], [], 0)[0]:
                    self._followed[file] += len(data)
                    yield data

    def set_sending(self, file: int | None) -> None:
        self._repeated = None if file is None else self._followed.get(file, 0)
        if file in self._followed:
            self._followed[file] = 0

    def without_repeats(self, data: bytes) -> bytes:
        if known := min(self._repeated or 0, len(data)):
            self._repeated = (self._repeated or 0) - known
        return data[known:]

    def rest(self) -> Iterator[bytes]:
        """Yields what the test process will not get to send, and stops following."""
        followed, self._followed, self._sizes = self._followed, {}, {}
        # Standard error goes last, since it ends with a crash's stack.
        for file in (*list(followed)[:1], *self._of_fixtures, *list(followed)[1:]) if followed else ():
            known = followed.get(file, 0)
            head, *others = read_ends(file) or [b""]
            yield from (head[known:], *others)
