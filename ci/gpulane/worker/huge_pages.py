"""Copies a forked process's heap in one go, into huge pages.

Python writes reference counts all over its heap, and an exit frees all of it. So a test process comes to copy
most of the heap anyway, with a page fault for every 4 kB, which takes several times as long.
"""

import contextlib
import ctypes
import re
from pathlib import Path

MADV_COLLAPSE = 25  # since Linux 6.1; an older one refuses it
HUGE_PAGE = 2 << 20
MOST_BYTES = 512 << 20  # a larger heap holds data, which is only read
ANONYMOUS = re.compile(
    rb"^(\w+)-(\w+) rw-p \w+ 00:00 0 +(?:\[heap\])?\n(?:.*\n)*?Rss: +(\d+) kB", re.MULTILINE
)

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def heap_ranges() -> list[range]:
    """Returns this process's anonymous memory that is mostly in use, as the addresses of huge pages."""
    ranges = []
    with contextlib.suppress(OSError):
        for found in ANONYMOUS.finditer(Path("/proc/self/smaps").read_bytes()):
            start, end = int(found[1], 16), int(found[2], 16)
            if int(found[3]) << 10 >= (end - start) / 2:
                ranges.append(range(start + -start % HUGE_PAGE, end - HUGE_PAGE + 1, HUGE_PAGE))
    return list(filter(None, ranges)) if sum(map(len, ranges)) * HUGE_PAGE <= MOST_BYTES else []


def copy(ranges: list[range]) -> None:
    """What the kernel has no huge pages for stays as it is."""
    for pages in ranges:
        _madvise(pages.start, len(pages) * HUGE_PAGE, MADV_COLLAPSE)
