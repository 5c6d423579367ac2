"""Finds which of many dicts have changed, without touching what they hold.

Comparing their values writes reference counts, so a forked process would copy most of its memory.
Up to 3.13, CPython keeps a version in each dict. Without one, every dict counts as changed.
"""

import ctypes
import itertools
import operator
import sys
from collections.abc import Sequence

WORD = 8


def _position(watched: object) -> int:
    """Returns where in `_MEMORY` a dict's version is. It follows the object's header and its length."""
    return (id(watched) + object.__basicsize__) // WORD


def _memory() -> memoryview | None:
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != WORD:
        return None
    words = memoryview((ctypes.c_char * (1 << 62)).from_address(WORD)).cast("B").cast("Q")
    probe = {"name": 1}
    before = words[_position(probe)]
    probe["name"] = 2
    return words if words[_position(probe)] != before else None


_MEMORY = _memory()


class DictVersions:
    def __init__(self, dicts: Sequence[object]) -> None:
        """Watches at least two dicts, and keeps them alive."""
        self._dicts = dicts
        self._read = operator.itemgetter(*map(_position, dicts))
        self._seen = list(self._read(_MEMORY)) if _MEMORY else []

    def changed(self) -> Sequence[int]:
        """Returns the indexes of the dicts that have changed since the last call."""
        if not _MEMORY:
            return range(len(self._dicts))
        before, self._seen = self._seen, list(self._read(_MEMORY))
        differ = () if before == self._seen else map(operator.ne, before, self._seen)
        return list(itertools.compress(itertools.count(), differ))

    def overlook(self, index: int) -> None:
        """Counts one dict as unchanged so far."""
        if _MEMORY:
            self._seen[index] = _MEMORY[_position(self._dicts[index])]
