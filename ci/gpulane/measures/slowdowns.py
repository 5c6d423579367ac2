"""Tells a metric that got worse from one that is merely noisy."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpulane.model.findings import Evidence, Finding
from gpulane.model.measures import Measurement
from gpulane.model.root_causes import make_finding

FEWEST_RUNS = 3  # to learn a metric's noise from
MOST_RUNS = 20
_WINDOW = 5  # runs whose median is the level, so that the base branch's own changes soon become the norm
_DEVIATIONS = 4.0
_RANGES = 10.0
_SPREADS = 2.0  # where the rounds within two runs are all that is known of the noise
_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))


@dataclass(frozen=True)
class MetricComparison:
    metric: Measurement
    base: float
    noise: float  # the largest change that chance explains

    @property
    def loss(self) -> float:
        change = self.metric.value - self.base
        return change if self.metric.better == "lower" else -change

    def is_worse(self, percent: float) -> bool:
        return self.loss > max(self.noise, abs(self.base) * percent / 100)

    def figures(self, than: str) -> str:
        unit = self.metric.unit
        share = f" ({(self.metric.value - self.base) / abs(self.base):+.1%})" if self.base else ""
        return f"{_figure(self.metric.value, unit)}, against {_figure(self.base, unit)} {than}{share}"


def against_runs(metric: Measurement, earlier: Sequence[float]) -> MetricComparison:
    """Compares a metric with `earlier` values: FEWEST_RUNS or more, newest first."""
    values, level = earlier[:MOST_RUNS], statistics.median(earlier[:_WINDOW])
    worst = max(values) if metric.better == "lower" else min(values)
    # Times that jump between two levels deviate much, yet never stray far beyond the worst so far.
    beyond_worst = abs(worst - level) + (max(values) - min(values)) * _RANGES / (len(values) - 2)
    return MetricComparison(metric, level, max(min(_noise(values), beyond_worst), metric.spread or 0))


def slowdown(
    metric: Measurement, past: Mapping[str, Sequence[float]], percent: float
) -> MetricComparison | None:
    """Returns the comparison if the metric is worse than `past`: the base branch's values, newest first."""
    earlier = past.get(metric.series, ())
    if len(earlier) >= FEWEST_RUNS and (found := against_runs(metric, earlier)).is_worse(percent):
        return found
    return None


def with_another_try(metric: Measurement, again: Measurement) -> Measurement:
    """Keeps the better of two measurements, since a disturbance only ever costs speed."""
    best = (min if metric.better == "lower" else max)(metric, again, key=lambda one: one.value)
    return replace(best, tries=(*(metric.tries or (metric.value,)), again.value))


def against_one(metric: Measurement, old: Measurement) -> MetricComparison:
    return MetricComparison(metric, old.value, _SPREADS * max(metric.spread or 0, old.spread or 0))


def _noise(values: Sequence[float]) -> float:
    """Estimates noise from distances to a moving median: an outlier counts, and a lasting step does not."""
    starts = (max(0, min(index - _WINDOW // 2, len(values) - _WINDOW)) for index in range(len(values)))
    levels = [statistics.median(values[start : start + _WINDOW]) for start in starts]
    deviation = math.dist(values, levels) / math.sqrt(len(values) - 1)
    # Few runs may be alike by luck, so they get a wider margin, as with Student's t.
    return deviation * _DEVIATIONS * (1 + 3 / (len(values) - 2))


def slowdown_finding(comparison: MetricComparison, *, than: str, percent: float, source: str) -> Finding:
    metric = comparison.metric
    limits = f"noise explains up to {_figure(comparison.noise, metric.unit)}; the threshold is {percent:g}%"
    if metric.tries:
        limits += f"; the best of {', '.join(_figure(value, metric.unit) for value in metric.tries)}"
    return make_finding(
        "test",
        "regression",
        f"{metric.name} is worse: {comparison.figures(than)}",
        evidence=[Evidence(source, 0, f"{metric.better} is better; {limits}")],
        action="Author: find what made it worse. If that is intended, merge it: it becomes the new base.",
        key=f"metric {metric.name}",
    )


def _figure(value: float, unit: str) -> str:
    if unit == "s":
        unit, scale = next((entry for entry in _TIME_UNITS if abs(value) >= entry[1]), _TIME_UNITS[0])
        value /= scale
    return f"{f'{value:,.0f}' if abs(value) >= 1000 else f'{value:.4g}'} {unit}".rstrip()
