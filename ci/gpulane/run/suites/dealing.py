"""Deals tests that are listed in the job to its suite's shards. Every shard works out the same answer."""

import heapq
import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpulane.model.plan import OTHER_TESTS
from gpulane.run.protocol import FoundTest

PIECES_PER_WORKER = 4  # more pieces balance better, and each costs a start


class Piece(NamedTuple):
    """The tests of one binary or build folder that run in one process, in their own order."""

    file: str
    number: int
    tests: tuple[str, ...]
    seconds: float


class Times:
    def __init__(self, known: Mapping[str, float]) -> None:
        self._known, self._other = known, known.get(OTHER_TESTS, 1.0)

    def of(self, tests: Sequence[FoundTest]) -> float:
        return math.fsum(max(self._known.get(one.test, self._other), 0.001) for one in tests)


def cut_in_order(
    found: Mapping[str, Sequence[FoundTest]], times: Times, may_cut: Container[str], workers: int
) -> list[Piece]:
    """Cuts long binaries into runs of neighbouring cases, which share their suite's set-up."""
    longest = math.fsum(map(times.of, found.values())) / (workers * PIECES_PER_WORKER)
    pieces = []
    for file, tests in found.items():
        runs: list[list[FoundTest]] = []
        room = 0.0
        for test in tests:
            if not runs or (file in may_cut and times.of([test]) > room + 1e-9):
                runs.append([])
                room = longest
            runs[-1].append(test)
            room -= times.of([test])
        pieces += _pieces(file, runs, times)
    return pieces


def cut_by_dependencies(found: Mapping[str, Sequence[FoundTest]], times: Times) -> list[Piece]:
    """Makes a piece of each test, or of all tests that DEPENDS or a fixture ties together."""
    return [piece for file, tests in found.items() for piece in _pieces(file, list(_tied(tests)), times)]


def _tied(tests: Sequence[FoundTest]) -> Iterator[list[FoundTest]]:
    position = {one.test: at for at, one in enumerate(tests)}
    links: dict[str, list[str]] = defaultdict(list)
    for one in tests:
        for other in (*filter(position.__contains__, one.after), *(f"\0{name}" for name in one.fixtures)):
            links[one.test].append(other)
            links[other].append(one.test)
    seen: set[str] = set()
    for one in tests:
        if one.test not in seen:
            group = reachable([one.test], links)
            seen.update(group)
            yield [tests[at] for at in sorted(position[name] for name in group if name in position)]


def reachable(starts: Sequence[str], links: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns `starts`, followed by all that they lead to."""
    found, seen = list(starts), set(starts)
    for name in found:
        new = [other for other in dict.fromkeys(links.get(name, ())) if other not in seen]
        seen.update(new)
        found += new
    return found


def _pieces(file: str, groups: Sequence[Sequence[FoundTest]], times: Times) -> list[Piece]:
    return [
        Piece(file, number, tuple(one.test for one in group), times.of(group))
        for number, group in enumerate(groups, 1)
    ]


def deal(pieces: Sequence[Piece], shards: int) -> list[list[Piece]]:
    """Gives each piece, longest first, to the shard with the least work so far."""
    hands: list[list[Piece]] = [[] for _ in range(shards)]
    loads = [(0.0, shard) for shard in range(shards)]
    for piece in sorted(pieces, key=lambda piece: (-piece.seconds, piece.file, piece.number)):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + piece.seconds, shard))
        hands[shard].append(piece)
    return hands
