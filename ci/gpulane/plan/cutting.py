"""Decides into how many pieces to cut each file."""

import heapq
import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from gpulane.plan.estimates import Estimate


class Work(NamedTuple):
    """One file to be shared out."""

    file: str
    estimate: Estimate
    startup: float  # for each piece
    width: int = 1  # how many of a shard's workers it keeps busy or waiting
    split: bool = True

    def most_pieces(self, places: int) -> int:
        return min(places, len(self.estimate.tests) or places) if self.split else 1

    def piece_seconds(self, pieces: int) -> list[float]:
        """Estimates each piece's time, by the plan's piece rule where each test's time is known."""
        seconds, tests = self.estimate.seconds, self.estimate.tests
        if pieces > 1 and (total := math.fsum(tests)):
            return [seconds * math.fsum(tests[piece::pieces]) / total for piece in range(pieces)]
        return [seconds / pieces] * pieces


def cuts_against_error(works: Sequence[Work], shards: int) -> list[int]:
    """Cuts for as long as a cut is expected to save the slowest shard more than its start-up costs.

    A file whose time is off by e, in k pieces on different shards, adds e^2 (1/k - 1/N) / N to the
    variance of a shard about the mean of all N. The slowest lies about `reach` deviations above that mean.
    """
    cuts = [1] * len(works)
    if shards == 1:
        return cuts
    reach = _expected_maximum(shards)
    squares = [_square(work.estimate.error * work.width) for work in works]
    variance = math.fsum(squares) * (1 - 1 / shards) / shards

    def offer(index: int) -> tuple[float, int, float]:
        work, pieces = works[index], cuts[index]
        relief = squares[index] / (pieces * (pieces + 1)) / shards
        return (-relief / max(work.startup * work.width, 1e-9), index, relief)

    offers = [offer(index) for index, work in enumerate(works) if work.most_pieces(shards) > 1]
    heapq.heapify(offers)
    while offers:
        _, index, relief = heapq.heappop(offers)
        work, remaining = works[index], max(variance - relief, 0.0)
        if reach * (math.sqrt(variance) - math.sqrt(remaining)) <= work.startup * work.width / shards:
            break
        variance = remaining
        cuts[index] += 1
        if cuts[index] < work.most_pieces(shards):
            heapq.heappush(offers, offer(index))
    return cuts


def cuts_to_fill(works: Sequence[Work], cuts: Sequence[int], shards: int) -> list[int]:
    """Cuts the longest pieces further, until every shard can have one."""
    cuts = list(cuts)
    splittable = [index for index, work in enumerate(works) if work.split]

    def worth(index: int) -> tuple[bool, float, int]:
        work, pieces = works[index], cuts[index]
        return (pieces < work.most_pieces(shards), work.estimate.seconds / pieces, -pieces)

    for _ in range(shards - sum(cuts) if splittable else 0):
        cuts[max(splittable, key=worth)] += 1
    return cuts


def _square(value: float) -> float:
    return value * value


def _expected_maximum(count: int) -> float:
    """Estimates the largest of `count` standard normal values (Blom). Rounded, so that all hosts agree."""
    return round(NormalDist().inv_cdf((count - 0.375) / (count + 0.25)), 3)
