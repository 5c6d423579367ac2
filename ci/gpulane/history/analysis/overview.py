"""Computes the lists of `gpulane history`."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gpulane.history.analysis.baseline import lately
from gpulane.history.analysis.flakes import Flakes
from gpulane.history.analysis.suspects import find_suspects
from gpulane.model.history import Group, LostTime, Overview, PastRun, TimedTest

# Medians of this many runs, at each end of the period.
RUNS_COMPARED = 3
SLOWED_FACTOR = 1.5
SLOWED_SECONDS = 1.0


def make_overview(
    runs: Sequence[PastRun], branch: str | None, on_branch: Sequence[PastRun], top: int
) -> Overview:
    """Builds the overview. Machines and GPU time cover all of `runs`. Both lists come newest first."""
    recent, on_branch = lately(runs), lately(on_branch)
    suspects = find_suspects(runs)
    flaky = sorted(Flakes(on_branch, suspects).all(), key=lambda test: (-test.rate, test.test))
    groups = sorted({group for run in on_branch for group in run.sheets})
    timed = [test for group in groups for test in _timed_tests(group, on_branch)]
    slowed = [
        test
        for test in timed
        if test.before is not None
        and test.seconds >= max(test.before * SLOWED_FACTOR, test.before + SLOWED_SECONDS)
    ]
    bookings = [booking for run in recent for sheet in run.summary.sheets for booking in sheet.bookings]
    return Overview(
        branch=branch,
        runs=len(recent),
        gpu_hours=_hours(math.fsum(booking.seconds * len(booking.gpus) for booking in bookings)),
        flaky=tuple(flaky[:top]),
        slowest=tuple(sorted(timed, key=lambda test: -test.seconds)[:top]),
        slowed=tuple(sorted(slowed, key=lambda test: (test.before or 0.0) - test.seconds)[:top]),
        suspects=tuple(suspects[:top]),
        lost_time=tuple(_lost_time(recent)[:top]),
    )


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 3)


def _timed_tests(group: Group, runs: Sequence[PastRun]) -> Iterator[TimedTest]:
    complete = [run for run in runs if group in run.sheets and run.sheets[group].complete]
    each = max(1, min(RUNS_COMPARED, len(complete) // 2))
    now = _times(group, complete[:each])
    before = _times(group, complete[each:][-each:])
    for test, times in now.items():
        # Low against high, so that one slow run does not pass for a trend.
        earlier = statistics.median_high(before[test]) if test in before else None
        seconds = statistics.median_low(times)
        yield TimedTest(target=group[0], suite=group[1], test=test, seconds=seconds, before=earlier)


def _times(group: Group, runs: Sequence[PastRun]) -> dict[str, list[float]]:
    times = defaultdict(list)
    for run in runs:
        for test, row in run.rows(group):
            if row.status == "passed":
                times[test].append(row.seconds)
    return times


def _lost_time(runs: Sequence[PastRun]) -> list[LostTime]:
    seconds: dict[str, float] = defaultdict(float)
    hit: Counter[str] = Counter()
    for run in runs:
        losses = [booking.lost for sheet in run.summary.sheets for booking in sheet.bookings]
        hit.update({cause for lost in losses for cause in lost})
        for cause, amount in (item for lost in losses for item in lost.items()):
            seconds[cause] += amount
    ranked = sorted(seconds, key=lambda cause: -seconds[cause])
    return [LostTime(cause=cause, gpu_hours=_hours(seconds[cause]), runs=hit[cause]) for cause in ranked]
