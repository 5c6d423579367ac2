"""Sums up what a run's jobs took: GPU time, and how their own time divides."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpulane.model.attempts import Span
from gpulane.model.timeline import AttemptTimes
from gpulane.model.usage import Usage


def usage_of(timeline: Iterable[AttemptTimes]) -> Usage | None:
    attempts = [attempt for attempt in timeline if attempt.stage == "run"]
    if not attempts:
        return None
    times: dict[str, float] = defaultdict(float)
    held = sampled = busy = 0.0
    for attempt in attempts:
        for phase, seconds in _phases(attempt):
            times[phase] += seconds
        use = attempt.gpu_use
        gpu_seconds = (attempt.ended - attempt.leased) * (len(attempt.gpus) or (use.gpus if use else 0))
        held += gpu_seconds
        if use and use.utilisation is not None:
            sampled, busy = sampled + gpu_seconds, busy + gpu_seconds * use.utilisation
    peaks = (attempt.gpu_use.peak_memory for attempt in attempts if attempt.gpu_use)
    return Usage(
        gpu_minutes=round(held / 60, 3),
        gpu_utilisation=round(busy / sampled, 3) if sampled else None,
        gpu_peak_memory=max((peak for peak in peaks if peak is not None), default=None),
        startup_seconds=round(times["startup"], 3),
        test_seconds=round(times["tests"], 3),
        retry_seconds=round(times["retry"], 3),
        waiting_seconds=round(times["waiting"], 3),
    )


def _phases(attempt: AttemptTimes) -> Iterator[tuple[str, float]]:
    """Divides each moment equally among the processes that ran in it."""
    yield "waiting", attempt.leased - attempt.started
    edges = sorted(edge for span in attempt.spans for edge in _edges(span))
    running: dict[str, int] = defaultdict(int)
    at, idle = attempt.leased, "startup"
    for moment, change, phase in edges:
        seconds, count = max(0.0, moment - at), sum(running.values())
        if count:
            yield from ((name, seconds * own / count) for name, own in running.items())
        else:
            yield idle, seconds
        running[phase] += change
        at, idle = max(at, moment), idle if phase == "startup" else "waiting"
    yield "startup", max(0.0, attempt.ended - at)  # closing down counts with it, as tear-down does


def _edges(span: Span) -> list[tuple[float, int, str]]:
    end = span.started + span.seconds
    if span.kind != "tests":
        phase = "retry" if span.kind == "retry" else "startup"
        return [(span.started, 1, phase), (end, -1, phase)]
    ready = min(end, span.started + span.startup)
    return [(span.started, 1, "startup"), (ready, -1, "startup"), (ready, 1, "tests"), (end, -1, "tests")]
