"""Shrinks a list to the entries that a failure needs."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Entry = TypeVar("Entry")


def shrink(entries: Sequence[Entry], fails: Callable[[list[Entry]], bool]) -> list[Entry]:
    """Returns, in order, only the entries that the failure needs. All of `entries` together must fail.

    Each needed entry costs about log2(len(entries)) tries.
    """
    needed: list[Entry] = []
    rest = list(entries)
    while rest and not fails(needed):
        # The shortest start of the rest that still fails ends in an entry that is needed.
        passing, failing = 0, len(rest)
        while failing - passing > 1:
            middle = (passing + failing) // 2
            passing, failing = (passing, middle) if fails([*rest[:middle], *needed]) else (middle, failing)
        needed.insert(0, rest[failing - 1])
        rest = rest[: failing - 1]
    return _without_spares(needed, fails)


def _without_spares(needed: list[Entry], fails: Callable[[list[Entry]], bool]) -> list[Entry]:
    """Drops each entry that is not needed. Halving can keep too many where one undoes what another did."""
    for index in range(len(needed)):
        if fails(fewer := [*needed[:index], *needed[index + 1 :]]):
            return _without_spares(fewer, fails)
    return needed
