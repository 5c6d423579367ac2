"""Lays attempts and their processes out in rows: one for each job, and one for each GPU or worker."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar, get_args

from gpulane.model.attempts import Span
from gpulane.model.phrases import duration, plural
from gpulane.model.report import JobSummary
from gpulane.model.timeline import AttemptTimes
from gpulane.report.formats.page.axis import Axis, Interval, covered, union
from gpulane.util.data import Data

# In the order in which they are drawn, so that nothing covers a failure.
Look = Literal["pause", "waiting", "idle", "setup", "tests", "retry", "stopped", "failed"]
LOOKS: tuple[Look, ...] = get_args(Look)

T = TypeVar("T")

MAX_ROWS = 128  # of jobs, and again of GPUs
MAX_BARS = 4000  # past this, bars that touch are drawn as one
TOUCHING = 0.002  # of the axis: about two pixels
SHORTEST_WAIT = 1.0

_STATUS = {"cancelled": "cancelled", "timeout": "reached its time limit", "incomplete": "has no end record"}


class Bar(Data, frozen=True):
    look: Look
    left: float
    width: float
    title: str


class Row(Data, frozen=True, kw_only=True):
    name: str
    place: str
    bars: tuple[Bar, ...]
    held: float
    idle: float | None = None  # held, with no process on it
    remark: str = ""


class Timeline(Data, frozen=True, kw_only=True):
    started: float
    seconds: float
    ticks: list[tuple[float, str]]
    pauses: list[Bar]
    jobs: list[Row]
    devices: list[Row]
    devices_heading: str
    left_out: int  # rows
    gpu_seconds: float
    idle_gpu_seconds: float

    @property
    def looks(self) -> list[Look]:
        used = {bar.look for row in (*self.jobs, *self.devices) for bar in row.bars}
        return [look for look in LOOKS if look in used or (look == "pause" and self.pauses)]


@dataclass
class _Device:
    """A GPU, or a worker of one job that has none."""

    node: str
    name: str
    is_gpu: bool
    leases: list[tuple[str, Interval]] = field(default_factory=list)  # each with its job
    spans: list[Span] = field(default_factory=list)

    @property
    def held(self) -> list[Interval]:
        return union(interval for _, interval in self.leases)

    @property
    def idle(self) -> float:
        held, busy = self.held, list(map(_interval, self.spans))
        return max(0.0, covered([*held, *busy]) - covered(busy))


def build_timeline(attempts: Iterable[AttemptTimes], jobs: Iterable[JobSummary]) -> Timeline | None:
    """Builds the timeline, or None if nothing ran. The doctor's attempts take no time, and are left out."""
    ordered = sorted(
        (attempt for attempt in attempts if attempt.stage != "doctor"), key=lambda attempt: attempt.started
    )
    if not ordered:
        return None
    axis = Axis([(attempt.started, attempt.ended) for attempt in ordered])
    by_job: dict[tuple[str, str], list[AttemptTimes]] = defaultdict(list)
    for attempt in ordered:
        by_job[attempt.stage, attempt.job].append(attempt)
    failed = {job.id for job in jobs if job.verdict not in ("passed", "cancelled")}
    longest = _largest(list(by_job.values()), [_length(own) for own in by_job.values()])
    devices = _devices(ordered)
    idlest = _largest(devices, [device.idle for device in devices])
    room = MAX_BARS // max(1, len(idlest))
    return Timeline(
        started=axis.start,
        seconds=axis.end - axis.start,
        ticks=axis.ticks(),
        pauses=[_bar(axis, "pause", pause, "Nothing ran") for pause in axis.pauses()],
        jobs=[_job_row(axis, own, failed=own[0].job in failed) for own in longest],
        devices=[_device_row(axis, device, room) for device in idlest],
        devices_heading=" or ".join(dict.fromkeys("GPU" if one.is_gpu else "Worker" for one in idlest)),
        left_out=len(by_job) - len(longest) + len(devices) - len(idlest),
        gpu_seconds=sum(covered(device.held) for device in devices if device.is_gpu),
        idle_gpu_seconds=sum(device.idle for device in devices if device.is_gpu),
    )


def _largest(items: list[T], sizes: list[float]) -> list[T]:
    """Keeps the largest items that there are rows for, still in their order."""
    kept = sorted(range(len(items)), key=lambda index: -sizes[index])[:MAX_ROWS]
    return [items[index] for index in sorted(kept)]


def _length(attempts: Iterable[AttemptTimes]) -> float:
    return sum(attempt.ended - attempt.started for attempt in attempts)


def _interval(span: Span) -> Interval:
    return (span.started, span.started + span.seconds)


def _devices(attempts: Iterable[AttemptTimes]) -> list[_Device]:
    devices: dict[tuple[str, str], _Device] = {}
    for attempt in attempts:
        if attempt.stage != "run":
            continue
        used: dict[str, list[Span]] = {gpu: [] for gpu in attempt.gpus}
        for span in attempt.spans:
            for name in span.gpus if attempt.gpus else [f"worker {span.worker} of {attempt.job}"]:
                used.setdefault(name, []).append(span)
        for name, spans in used.items():
            device = devices.setdefault((attempt.node, name), _Device(attempt.node, name, bool(attempt.gpus)))
            device.leases.append((attempt.job, _lease(attempt, spans)))
            device.spans += spans
    return sorted(devices.values(), key=lambda device: (not device.is_gpu, device.node))


def _lease(attempt: AttemptTimes, spans: Iterable[Span]) -> Interval:
    """Returns when a GPU was held. After a kill it ends at the last record, so lost work is not idle time."""
    if attempt.status == "incomplete":
        return (attempt.leased, max([attempt.leased, *(_interval(span)[1] for span in spans)]))
    return (attempt.leased, attempt.ended)


def _job_row(axis: Axis, attempts: Sequence[AttemptTimes], *, failed: bool) -> Row:
    """Draws a job's attempts. Only the last shows the verdict, which is the whole job's."""
    bars = []
    for attempt in attempts:
        if attempt.leased - attempt.started >= SHORTEST_WAIT:
            bars.append(_bar(axis, "waiting", (attempt.started, attempt.leased), "Waiting for GPUs"))
        look: Look = "tests"
        if attempt.stage != "run":
            look = "setup"
        elif attempt.status != "finished" or attempt is not attempts[-1]:
            look = "stopped"
        elif failed:
            look = "failed"
        title = ", ".join(filter(None, [f"{attempt.job} on {attempt.node}", _STATUS.get(attempt.status)]))
        bars.append(_bar(axis, look, (attempt.leased, attempt.ended), title))
    last = attempts[-1]
    is_named = last.stage == "run" or last.job.startswith(last.stage)
    remarks = [
        plural(len(attempts), "attempt") if len(attempts) > 1 else "",
        _STATUS.get(last.status, "failed" if failed else ""),
    ]
    return Row(
        name=last.job if is_named else f"{last.stage} {last.job}",
        place=last.node,
        bars=tuple(bars),
        held=_length(attempts),
        remark=", ".join(filter(None, remarks)),
    )


def _device_row(axis: Axis, device: _Device, room: int) -> Row:
    bars = [_bar(axis, "idle", interval, f"Held by {job}") for job, interval in device.leases]
    processes = [_bar(axis, _look(span), _interval(span), _describe(span)) for span in device.spans]
    bars += _joined(processes) if len(processes) > room else processes
    failures = sum(span.ending == "failed" for span in device.spans)
    return Row(
        name=device.name,
        place=device.node,
        bars=tuple(sorted(bars, key=lambda bar: LOOKS.index(bar.look))),
        held=covered(device.held),
        idle=device.idle,
        remark=f"{failures:,} of {_processes(len(device.spans))} failed" if failures else "",
    )


def _look(span: Span) -> Look:
    if span.ending != "passed":
        return span.ending
    return "setup" if span.kind == "teardown" else span.kind


def _describe(span: Span) -> str:
    subject = f"Retry of {span.subject}" if span.kind == "retry" else span.subject
    return subject if span.ending == "passed" else f"{subject}, {span.ending}"


def _processes(count: int) -> str:
    return "1 process" if count == 1 else f"{count:,} processes"


def _bar(axis: Axis, look: Look, interval: Interval, title: str) -> Bar:
    left, right = map(axis.position, interval)
    return Bar(look, left, max(0.0, right - left), f"{title} ({duration(interval[1] - interval[0])})")


def _joined(bars: Iterable[Bar]) -> list[Bar]:
    """Joins bars that look alike, but never across a gap that can be seen."""
    groups: list[list[Bar]] = []
    edges: list[float] = []
    for bar in sorted(bars, key=lambda bar: (bar.look, bar.left)):
        if groups and groups[-1][0].look == bar.look and bar.left - edges[-1] <= TOUCHING:
            groups[-1].append(bar)
            edges[-1] = max(edges[-1], bar.left + bar.width)
        else:
            groups.append([bar])
            edges.append(bar.left + bar.width)
    return [
        Bar(first.look, first.left, edge - first.left, _processes(1 + len(others))) if others else first
        for (first, *others), edge in zip(groups, edges, strict=True)
    ]
