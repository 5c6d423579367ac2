"""Records the metrics that a `command` suite wrote, and measures again what looks worse."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.measures.slowdowns import slowdown, with_another_try
from gpulane.model.attempts import Fault, Measurements, Note
from gpulane.model.measures import Measurement
from gpulane.model.phrases import listing
from gpulane.model.root_causes import make_finding
from gpulane.results.metrics import read_metrics
from gpulane.run.context import JobContext
from gpulane.util.errors import InputError
from gpulane.util.secrets import mask_id


def record_metrics(
    context: JobContext, written: Sequence[Path], run_again: Callable[[], Sequence[Path]]
) -> None:
    """Records the metrics of a command that passed. Without them it has shown nothing, which is not green.

    `run_again` gives the file that the command wrote anew, and raises InputError if the command failed.
    """
    if crowded := ", ".join(context.devices.crowded):
        context.record(Note(text=f"Another program was using {crowded}, which may have skewed the metrics."))
    try:
        metrics = _read(context, written)
    except InputError as error:
        action = f"Correct the command, or `metrics` in [suite.{context.suite.name}]."
        context.record(
            Fault(step="command", finding=make_finding("unknown", None, str(error), action=action))
        )
        return
    context.record(Measurements(metrics=metrics))
    try:
        _remeasure(context, metrics, run_again)
    except InputError as error:
        context.record(Note(text=f"Measuring again failed, so the earlier figures stand: {error}"))


def _remeasure(
    context: JobContext, metrics: tuple[Measurement, ...], run_again: Callable[[], Sequence[Path]]
) -> None:
    """Measures again while a metric looks worse. A real slowdown lasts, and a busy moment does not."""
    past, percent = context.job.base_metrics, context.suite.regression_percent
    for _ in range(context.suite.remeasure):
        if not (worse := [metric.name for metric in metrics if slowdown(metric, past, percent)]):
            return
        context.record(Note(text=f"Measured again, as this looked worse at first: {listing(worse, 5)}"))
        again = {metric.series: metric for metric in _read(context, run_again())}
        metrics = tuple(
            with_another_try(metric, again[metric.series]) if metric.series in again else metric
            for metric in metrics
        )
        context.record(Measurements(metrics=metrics))


def _read(context: JobContext, written: Sequence[Path]) -> tuple[Measurement, ...]:
    if not written:
        raise InputError(f"The command did not write {context.suite.metrics}")
    metrics = read_metrics(written[0], os.path.relpath(written[0], context.root))
    return tuple(replace(metric, name=mask_id(metric.name)) for metric in metrics)
