"""Finds the lines that may hold a fragment, and their rules, faster than one RE2 automaton of them all.

Hyperscan is given plain strings only. They compile quickly, and its engines for expressions have missed
matches at some alignments. RE2 looks for the few fragments that hold no rare string, and has the last word.
"""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gpulane.triage.rules.patterns import LineFinder, compiled_set, matcher
from gpulane.triage.scan.cursor import LONGEST_LINE
from gpulane.triage.scan.head_start import compiled_ahead
from gpulane.triage.scan.literals import Words, is_plain, required_words
from gpulane.triage.scan.prefilter import parsed_fragments

# RE2 takes the long s and the Kelvin sign for s and k where case does not count.
_FOLDED = ("\u017f", "\u212a")
# With more hits than one in so many bytes, RE2 alone is quicker, as it stops at the first in each line.
_DENSEST = 16

_Owners = frozenset[int]  # the numbers of rules
# Hyperscan's database; for each of its strings, the rules, and what a line must also match unless the string
# is a whole fragment; and the other fragments with their rules. `marshal` can write it.
Compiled = tuple[bytes, list[tuple[_Owners, str | None]], dict[str, _Owners]]


class HyperscanFilter:
    def __init__(self, compiled: Compiled) -> None:
        import hyperscan

        database, self._owners, others = compiled
        self._hyperscan: Any = hyperscan
        self._database = self._hyperscan.loadb(database, hyperscan.HS_MODE_BLOCK)
        self._other_owners = list(others.values())
        self._finder, self._others = LineFinder(others), compiled_set(others)
        self._local = threading.local()  # threads cannot share scratch space

    def lines(self, data: bytes) -> list[tuple[int, int, _Owners]] | None:
        """The start and end of each line that may hold a fragment, and the only rules that it can match.

        None if there are too many hits to be quick.
        """
        hits = self._hits(data)
        if hits is None:
            return None
        found = {start: (end, self._of_others(data[start:end])) for start, end in self._finder.lines(data)}
        start = end = -1
        none: _Owners = frozenset()
        line, tried = b"", set[int]()
        for offset, index in hits:
            if offset > end:
                start, end = data.rfind(b"\n", 0, offset) + 1, data.find(b"\n", offset)
                end = len(data) if end < 0 else end
                line, tried = data[start:end], set()
            elif index in tried:
                continue
            tried.add(index)
            known, (owners, fragment) = found[start][1] if start in found else none, self._owners[index]
            if owners <= known:
                continue
            # A long line that is wanted anyway is not worth reading again for each string in it.
            if fragment is None or (known and len(line) > LONGEST_LINE) or matcher(fragment).Match(line):
                found[start] = end, known | owners
        return [(start, *found[start]) for start in sorted(found)]

    def rules_for(self, line: bytes) -> _Owners | None:
        """Like `lines`, for one line."""
        hits = self._hits(line)
        return (
            None if hits is None else self._of_others(line).union(*[self._owners[hit[1]][0] for hit in hits])
        )

    def _of_others(self, line: bytes) -> _Owners:
        return _Owners().union(*[self._other_owners[place] for place in self._others.Match(line) or ()])

    def _hits(self, text: bytes) -> list[tuple[int, int]] | None:
        """The last byte's offset and the string of each match, in order. None if there are too many."""
        found: list[tuple[int, int]] = []
        most = len(text) // _DENSEST + 100

        def note(index: int, _start: int, end: int, _flags: int, _context: object) -> bool:
            found.append((end - 1, index))
            return len(found) > most

        if not hasattr(self._local, "scratch"):
            self._local.scratch = self._hyperscan.Scratch(self._database)
        with suppress(self._hyperscan.ScanTerminated):
            ended = text if text.endswith(b"\n") else text + b"\n"  # a string may end with its line
            self._database.scan(ended, match_event_handler=note, scratch=self._local.scratch)
        return sorted(found) if len(found) <= most else None


def scan_filter_for(patterns: Mapping[int, str]) -> HyperscanFilter | None:
    """The filter for numbered patterns. None if Hyperscan is missing, or refuses this processor."""
    compiled = compiled_ahead(patterns) or compile_rules(patterns)
    return HyperscanFilter(compiled) if compiled else None


def compile_rules(patterns: Mapping[int, str]) -> Compiled | None:
    try:
        import hyperscan
    except ImportError:
        return None
    strings = {Words(text, caseless=False): {"": frozenset(patterns)} for text in _FOLDED}
    others: dict[str, _Owners] = {}
    for number, pattern in patterns.items():
        owner = frozenset([number])
        for fragment, parts in parsed_fragments(pattern).items():
            choices = required_words(parts)
            key = "" if is_plain(parts) and choices else fragment
            for rules in [strings.setdefault(words, {}) for words in choices] or [others]:
                rules[key] = rules[key] | owner if key in rules else owner
    try:
        database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
        database.compile(
            [words.text.encode() for words in strings],
            ids=list(range(len(strings))),
            flags=[hyperscan.HS_FLAG_CASELESS if words.caseless else 0 for words in strings],
            literal=True,
        )
    except hyperscan.error:
        return None
    owners = [
        (_Owners().union(*rules.values()), None if "" in rules else "|".join(rules))
        for rules in strings.values()
    ]
    return hyperscan.dumpb(database), owners, others
