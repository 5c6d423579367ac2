"""Remembers what a passing run of the same job printed, since none of that is why this one failed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpulane.triage.scan.cleaning import plain_text, rechunk
from gpulane.triage.scan.cursor import LONGEST_LINE
from gpulane.triage.scan.lines import Line, parse_line

_MOST_LINES = 1_000_000
# What differs between two runs. Numbers up to 999 stay, as they may be a count, a status or an exit code.
_VARYING = re.compile(
    r"\d+(?:[-:.]\d+)+|\d{4,}|\b0x[0-9a-f]+|\b(?=[a-f-]*\d)[0-9a-f][0-9a-f-]{6,}\b|/tmp[\w/.-]+"
    r"|(?<=pid[= ])\d+"
    r"|\d+(?= ?m?s\b)"
)


def _key(line: Line) -> int:
    return hash(_VARYING.sub("#", line.body[:500]))


@dataclass(frozen=True)
class Baseline:
    keys: frozenset[int]

    def printed(self, line: Line) -> bool:
        return _key(line) in self.keys


def read_baseline(chunks: Iterable[bytes]) -> Baseline:
    """Reads a passing run's log. Of a huge one, only the first million different lines count."""
    keys: set[int] = set()
    for chunk in rechunk(chunks):
        for raw in set(plain_text(chunk).splitlines()):
            keys.add(_key(parse_line(0, raw[:LONGEST_LINE].decode(errors="replace"))))
        if len(keys) > _MOST_LINES:
            break
    return Baseline(frozenset(keys))
