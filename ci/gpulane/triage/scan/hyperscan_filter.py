"""Finds the prefilter's fragments with Hyperscan, which scans several times faster than RE2.

It is slow to compile, so only large logs use it. It may raise false alarms: RE2 has the last word.
"""

import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from gpulane.triage.scan.prefilter import best_substring, fragments, spellings
from gpulane.util.cache import FileCache

_CHARACTER = r"(?:[ !\"#%&',\-/0-9:;<=>@A-Z_`a-z~]|\\[ -/:-@\[-`{-~])"
_LITERAL = re.compile(rf"(?:{_CHARACTER}|[^\0-\x7f])+|\(\?i:{_CHARACTER}+\)")
_LITERALS = re.compile(rf"(?>{_LITERAL.pattern})+")
# What means the same to both. Hyperscan reads bytes, not characters, and lets a class match a line break.
_PORTABLE = re.compile(
    rf"(?:{_CHARACTER}|\\[bdw]|\(\?i?:|\(\?m:\$\)|[|)*+?]|\{{\d+(?:,\d*)?\}}"
    rf"|\[(?:{_CHARACTER}|\\[dw]|\\t(?!-)|[.$()*+?|])+\])*"
)
# RE2 takes the long s and the Kelvin sign for s and k where case does not count.
_FOLDED = (r"\xc5\xbf", r"\xe2\x84\xaa")

# A literal compiles many times faster than an expression. By its weight, it is seldom a false alarm, or
# next to never.
_UNCOMMON, _RARE = 7, 16
# With more hits than one in so many bytes, RE2 is quicker, as it stops at the first in each line.
_DENSEST = 16


class HyperscanFilter:
    def __init__(self, database: Any, owners: list[frozenset[int]]) -> None:
        """Wraps a compiled database. `owners` has, for each expression, the numbers of its rules."""
        import hyperscan

        self._hyperscan: Any = hyperscan
        self._database, self._owners = database, owners
        self._local = threading.local()  # threads cannot share scratch space

    def lines(self, data: bytes) -> list[tuple[int, int, frozenset[int]]] | None:
        """The start and end of each line that may hold a fragment, and the only rules that it can match.

        None if there are too many hits to be quick.
        """
        hits = self._hits(data)
        if hits is None:
            return None
        lines: list[tuple[int, int, frozenset[int]]] = []
        first = end = -1
        for offset, index in hits:
            last_byte, owners = offset - 1, self._owners[index]
            if last_byte > end:
                first, end = data.rfind(b"\n", 0, last_byte) + 1, data.find(b"\n", last_byte)
                end = len(data) if end < 0 else end
                lines.append((first, end, owners))
            elif not owners <= lines[-1][2]:
                lines[-1] = first, end, owners | lines[-1][2]
        return lines

    def _hits(self, text: bytes) -> list[tuple[int, int]] | None:
        """The end offset and expression of each match, in order. None if there are too many."""
        found: list[tuple[int, int]] = []
        most = len(text) // _DENSEST + 100

        def note(index: int, _start: int, end: int, _flags: int, _context: None) -> bool:
            found.append((end, index))
            return len(found) > most

        if not hasattr(self._local, "scratch"):
            self._local.scratch = self._hyperscan.Scratch(self._database)
        with suppress(self._hyperscan.ScanTerminated):
            self._database.scan(text, match_event_handler=note, scratch=self._local.scratch)
        return sorted(found) if len(found) <= most else None


def scan_filter_for(patterns: Mapping[int, str], cache: FileCache | None = None) -> HyperscanFilter | None:
    """Compiles numbered patterns. None if Hyperscan is missing, or refuses this processor or a pattern."""
    try:
        import hyperscan
    except ImportError:
        return None
    key = repr((getattr(hyperscan, "__version__", ""), os.uname().machine, patterns)).encode() + _source()
    if cache and (saved := cache.get(key)):
        with suppress(hyperscan.error):  # another kind of processor shares this home
            compiled, owners = msgspec.msgpack.decode(saved, type=tuple[bytes, list[frozenset[int]]])
            return HyperscanFilter(hyperscan.loadb(compiled, hyperscan.HS_MODE_BLOCK), owners)
    expressions = _expressions(patterns)
    try:
        database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
        database.compile([text.encode() for text in expressions], ids=list(range(len(expressions))))
    except hyperscan.error:
        return None
    owners = list(expressions.values())
    if cache:
        cache.put(key, msgspec.msgpack.encode((hyperscan.dumpb(database), owners)))
    return HyperscanFilter(database, owners)


def _source() -> bytes:
    """The source code that builds a filter, for the cache key, so that a change leaves no stale filter."""
    return b"".join(
        Path(__file__).with_name(name).read_bytes() for name in ("hyperscan_filter.py", "prefilter.py")
    )


def _expressions(patterns: Mapping[int, str]) -> dict[str, frozenset[int]]:
    owners = dict.fromkeys(_FOLDED, frozenset(patterns))
    for number, pattern in patterns.items():
        for expression in (one for fragment in fragments(pattern) for one in _hyperscan_forms(fragment)):
            owners[expression] = owners.get(expression, frozenset()) | {number}
    return owners


def _hyperscan_forms(fragment: str) -> list[str]:
    """The expressions that Hyperscan looks for: the fragment, or substrings of which it must hold one."""
    if _LITERALS.fullmatch(fragment):
        return [fragment]
    weight, literals = spellings(fragment, _LITERAL, enough=_RARE)
    if weight >= _UNCOMMON:
        return literals
    if _PORTABLE.fullmatch(fragment):
        return [fragment]
    portable = best_substring(fragment, _PORTABLE)
    return literals if weight >= portable[0] else [portable[1]]
