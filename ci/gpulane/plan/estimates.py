"""Forecasts how long each file will take, and how far off that may be."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpulane.model.planning import FoundFile
from gpulane.model.timings import Timing

Run = Mapping[str, Timing]
Series = Sequence[float]  # one file's times, newest first

# Until its own record says otherwise, a file of the size that holds most of the work is off by this share.
PRIOR_ERROR = 0.1
# A time below this share of a file's usual one is taken for a run that stopped early or skipped its tests.
COLLAPSE = 1 / 4
MOST_SAMPLES = 10
# With no timings at all, little but the proportions matter.
BYTES_PER_SECOND = 1000
UNSIZED_SECONDS = 60.0


class Estimate(NamedTuple):
    seconds: float
    error: float = 0.0  # one standard deviation
    measured: bool = False
    tests: tuple[float, ...] = ()  # as `Timing.tests`


def estimate(files: Sequence[FoundFile], runs: Sequence[Run]) -> dict[str, Estimate]:
    """Estimates each file's time from `runs`, which come newest first."""
    history = {file.path: samples for file in files if (samples := _samples(file.path, runs))}
    estimates = _forecasts(history) if history else {}
    guess = _Guess([(file.size, estimates[file.path].seconds) for file in files if file.path in estimates])
    for file in files:
        if file.path not in estimates:
            at_least = max((run[file.path].seconds for run in runs if file.path in run), default=0.0)
            estimates[file.path] = guess.for_size(file.size, at_least)
    return estimates


class _Samples(NamedTuple):
    by_age: dict[int, Timing]  # newest first
    doubt: float  # if the newest time collapsed, by how much: the file may really have become quick


def _samples(file: str, runs: Sequence[Run]) -> _Samples | None:
    trusted = [(age, run[file]) for age, run in enumerate(runs) if file in run and run[file].trusted]
    trusted = trusted[:MOST_SAMPLES]
    if not trusted:
        return None
    usual = statistics.median_high(timing.seconds for _, timing in trusted)
    kept = {age: timing for age, timing in trusted if timing.seconds >= usual * COLLAPSE}
    newest_age, newest = trusted[0]
    return _Samples(kept, 0.0 if newest_age in kept else usual - newest.seconds)


def _forecasts(history: Mapping[str, _Samples]) -> dict[str, Estimate]:
    latest = {file: next(iter(samples.by_age.values())) for file, samples in history.items()}
    ages = {age for samples in history.values() for age in samples.by_age}
    drift = {age: _drift_since(age, history, latest) for age in ages}
    series = {
        file: [timing.seconds * drift[age] for age, timing in samples.by_age.items()]
        for file, samples in history.items()
    }
    weight = _weight_of_newest(list(series.values()))
    means = {file: _blend(times, weight) for file, times in series.items()}
    # A file is a sum of tests that vary apart, so its variance grows in step with its length.
    bulk = math.fsum(mean * mean for mean in means.values()) / (math.fsum(means.values()) or 1)
    estimates = {}
    for file, mean in means.items():
        deviations = [history[file].doubt, *(time - mean for time in series[file])]
        squares = [PRIOR_ERROR * PRIOR_ERROR * bulk * mean, *(each * each for each in deviations)]
        error = math.sqrt(math.fsum(squares) / len(series[file]))
        estimates[file] = Estimate(mean, error, measured=True, tests=latest[file].tests)
    return estimates


def _drift_since(age: int, history: Mapping[str, _Samples], latest: Mapping[str, Timing]) -> float:
    """Finds by what factor the usual file has slowed since that run. A common change unbalances nothing."""
    pairs = [(samples.by_age.get(age), latest[file]) for file, samples in history.items()]
    # A median, weighted by precision, so that one file that changed does not pass for a trend.
    votes = sorted(
        (now.seconds / then.seconds, math.sqrt(min(now.seconds, then.seconds)))
        for then, now in pairs
        if then and then.seconds and now.seconds
    )
    remaining = math.fsum(weight for _, weight in votes) / 2
    for ratio, weight in votes:
        remaining -= weight
        if remaining <= 0:
            return ratio
    return 1.0


def _blend(times: Series, weight: float) -> float:
    return weight * times[0] + (1 - weight) * math.fsum(times) / len(times)


def _weight_of_newest(all_series: Sequence[Series]) -> float:
    """Weighs the newest time, which suits times that step, against the mean, which suits jitter.

    Fits the blend of the two that would have foretold the recorded times best, from two runs before.
    """
    products, squares = [], []
    for times in all_series:
        for later in range(len(times) - 3):
            earlier = times[later + 2 :]
            if mean := math.fsum(earlier) / len(earlier):
                products.append((earlier[0] - mean) * (times[later] - mean) / mean)
                squares.append((earlier[0] - mean) * (earlier[0] - mean) / mean)
    spread = math.fsum(squares)
    return min(1.0, max(0.0, math.fsum(products) / spread)) if spread > 1e-9 else 1.0


class _Guess:
    """Guesses the times of files that have none, from the sizes and times of the others."""

    def __init__(self, known: Sequence[tuple[int | None, float]]) -> None:
        rates = [seconds / size for size, seconds in known if size]
        self._rate = statistics.median(rates) if rates else 1 / BYTES_PER_SECOND
        self._unsized = statistics.median(seconds for _, seconds in known) if known else UNSIZED_SECONDS
        self._calibrated = bool(known)

    def for_size(self, size: int | None, at_least: float) -> Estimate:
        seconds = max(at_least, self._unsized if size is None else size * self._rate)
        # With nothing measured, the gain from a cut cannot be weighed against its start-up.
        return Estimate(seconds, seconds if self._calibrated else 0.0)
