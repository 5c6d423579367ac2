"""Computes how tests fared from run to run, and where the GPUs' time went."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpulane.model.history import FlakyTest, Group, PastRun, ResultRow, TimedTest

MOST_POINTS = 100

TestKey = tuple[Group, str]


class SuiteTime(NamedTuple):
    suite: str
    gpu_hours: float
    lost: float


def key_of(test: FlakyTest | TimedTest) -> TestKey:
    return ((test.target, test.suite), test.test)


def trends(runs: Sequence[PastRun], tests: Iterable[TestKey]) -> dict[TestKey, list[ResultRow]]:
    """Returns each test's results, oldest first. Of many runs it takes an even sample, with both ends."""
    results: dict[TestKey, list[ResultRow]] = {key: [] for key in sorted(set(tests))}
    for group in {group for group, _ in results}:
        own = [key for key in results if key[0] == group]
        for run in reversed(_sample([run for run in runs if group in run.sheets])):
            for key in own:  # in order, so that each block of a record is read once
                results[key].append(run.row(*key))
    return results


def _sample(runs: Sequence[PastRun]) -> Sequence[PastRun]:
    if len(runs) <= MOST_POINTS:
        return runs
    return [runs[point * (len(runs) - 1) // (MOST_POINTS - 1)] for point in range(MOST_POINTS)]


def suite_times(runs: Sequence[PastRun]) -> list[SuiteTime]:
    """Adds up each suite's GPU-hours over all targets, the largest first."""
    held: dict[str, float] = defaultdict(float)
    lost: dict[str, float] = defaultdict(float)
    for sheet in (sheet for run in runs for sheet in run.summary.sheets):
        for booking in sheet.bookings:
            held[sheet.suite] += booking.seconds * len(booking.gpus) / 3600
            lost[sheet.suite] += sum(booking.lost.values()) / 3600
    times = [SuiteTime(suite, hours, lost[suite]) for suite, hours in held.items() if hours > 0]
    return sorted(times, key=lambda time: (-time.gpu_hours, time.suite))
