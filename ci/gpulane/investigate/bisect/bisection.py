"""Decides what a bisection runs next. It keeps no state: the runs so far are replayed each time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

Mark = Literal["good", "bad", "skip"]
Runs = Mapping[str, Sequence[Mark]]

RUNS_TO_SEEM_STEADY = 3
RUNS_TO_MEASURE = 10  # of a bad end that sometimes passes
PASSES_AT_THE_EDGE = 4  # the last good step decides the result, so chance must not have made it good
CHANCE_OF_A_MISS = 0.01  # that a bad step passes every time
MOST_PASSES = 100


@dataclass(frozen=True)
class Next:
    candidate: str


@dataclass(frozen=True)
class WrongEnd:
    end: Literal["good", "bad"]
    mark: Mark  # what it proved to be


@dataclass(frozen=True)
class Narrowed:
    suspects: tuple[str, ...]  # oldest first; all but the last were skipped


class Range:
    def __init__(self, good: str, parents: Mapping[str, Sequence[str]]) -> None:
        """Takes `parents`: what the bad end has and `good` has not, parents first, the bad end last."""
        self.good, self.parents = good, parents
        self.candidates = list(parents)
        self.bad = self.candidates[-1]
        # Sets of candidates are bits, since a range may hold thousands of commits.
        self._bit = {candidate: 1 << index for index, candidate in enumerate(parents)}
        self._reach: dict[str, int] = {}
        for candidate, own in parents.items():
            self._reach[candidate] = self._bit[candidate]
            for parent in own:
                self._reach[candidate] |= self._reach.get(parent, 0)

    @classmethod
    def of_list(cls, entries: Sequence[str]) -> "Range":
        return cls(entries[0], {entry: [before] for before, entry in pairwise(entries)})

    def decide(self, runs: Runs, repeat: int | None = None) -> Next | WrongEnd | Narrowed:
        if pending := _check_bad_end(self.bad, runs.get(self.bad, ()), repeat):
            return pending
        passes = passes_needed(runs, repeat)
        mark = settled(runs.get(self.good, ()), passes)
        if mark != "good":
            return WrongEnd("good", mark) if mark else Next(self.good)
        found = self._narrow(runs, passes)
        if isinstance(found, Narrowed) and repeat is None:
            for edge in (parent for suspect in found.suspects for parent in self.parents[suspect]):
                marks = runs.get(edge, ())
                if settled(marks, passes) == "good" and not settled(marks, PASSES_AT_THE_EDGE):
                    return Next(edge)
        return found

    def _narrow(self, runs: Runs, passes: int) -> Next | Narrowed:
        suspects, skipped = self._reach[self.bad], set[str]()
        while candidate := self._best_split(suspects, skipped):
            mark = settled(runs.get(candidate, ()), passes)
            if mark is None:
                return Next(candidate)
            if mark == "skip":
                skipped.add(candidate)
            else:
                suspects &= self._reach[candidate] if mark == "bad" else ~self._reach[candidate]
        return Narrowed(tuple(self._members(suspects)))

    def _members(self, bits: int) -> list[str]:
        return [candidate for candidate in self.candidates if self._bit[candidate] & bits]

    def _best_split(self, suspects: int, skipped: set[str]) -> str | None:
        """Picks the step farthest from the ends and from skipped steps, whose neighbours often break."""
        *members, _ = self._members(suspects)
        depth = {member: (self._reach[member] & suspects).bit_count() for member in members}
        known = {0, suspects.bit_count(), *(depth[member] for member in members if member in skipped)}
        return max(
            (member for member in members if member not in skipped),
            key=lambda member: min(abs(depth[member] - point) for point in known),
            default=None,
        )


def passes_needed(runs: Runs, repeat: int | None = None) -> int:
    """Works out how often a step must pass to be good, from how often bad steps have passed."""
    failures, total = failure_rate(runs)
    if repeat or failures == total:
        return repeat or 1
    cautious_rate = failures / (total + 2)
    return min(MOST_PASSES, math.ceil(math.log(CHANCE_OF_A_MISS) / math.log(1 - cautious_rate)))


def failure_rate(runs: Runs) -> tuple[int, int]:
    """Counts the failures and all the runs of the steps that are bad."""
    marks = [mark for own in runs.values() if "bad" in own for mark in own if mark != "skip"]
    return marks.count("bad"), len(marks)


def _check_bad_end(end: str, marks: Sequence[Mark], repeat: int | None) -> Next | WrongEnd | None:
    if "bad" not in marks:
        mark = settled(marks, repeat or RUNS_TO_MEASURE)
        return WrongEnd("bad", mark) if mark else Next(end)
    wanted = RUNS_TO_MEASURE if "good" in marks else RUNS_TO_SEEM_STEADY
    return Next(end) if repeat is None and len(marks) < wanted else None


def settled(marks: Sequence[Mark], passes: int) -> Mark | None:
    if "bad" in marks:
        return "bad"
    if marks.count("good") >= passes:
        return "good"
    return "skip" if marks.count("skip") > marks.count("good") else None
