"""Reads a job's package versions and metrics from its attempts."""

from collections.abc import Sequence

from gpulane.model.attempts import Attempt, Environment, Measurements
from gpulane.model.measures import Measurement


def latest_metrics(attempts: Sequence[Attempt]) -> tuple[Measurement, ...]:
    records = (record for attempt in reversed(attempts) for record in reversed(attempt.records))
    return next((record.metrics for record in records if isinstance(record, Measurements)), ())


def latest_versions(attempts: Sequence[Attempt]) -> dict[str, str]:
    for attempt in reversed(attempts):
        for record in attempt.records:
            if isinstance(record, Environment):
                others = {"python": record.python, "driver": record.driver, "image": attempt.manifest.image}
                return {**record.packages, **{name: value for name, value in others.items() if value}}
    return {}
