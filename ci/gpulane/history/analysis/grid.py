"""Computes the grid of commits by jobs, and the causes that its cells point to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpulane.model.findings import FLAKY
from gpulane.model.history import Group, PastRun, SuiteSummary

State = Literal["failed", "unknown", "infra", "cancelled", "excused", "flaky", "passed"]
WORST_FIRST: tuple[State, ...] = ("failed", "unknown", "infra", "cancelled", "excused", "flaky", "passed")


class Cell(NamedTuple):
    state: State
    causes: tuple[str, ...] = ()  # the fingerprints of what blocked it
    kinds: tuple[str, ...] = ()  # "verdict/cause"


class Row(NamedTuple):
    commit: str
    time: float  # of its first run
    cells: dict[Group, Cell]

    @property
    def state(self) -> State:
        return min((cell.state for cell in self.cells.values()), key=WORST_FIRST.index, default="unknown")


@dataclass
class Cause:
    """One root cause, with everything that it made fail."""

    fingerprint: str
    kind: str
    summary: str
    commits: dict[str, None] = field(default_factory=dict)  # newest first
    groups: dict[Group, None] = field(default_factory=dict)
    tests: dict[str, None] = field(default_factory=dict)


def commit_rows(runs: Sequence[PastRun]) -> list[Row]:
    """Makes a row for each commit. Runs and rows come newest first; a rerun does not move its commit up."""
    by_commit = defaultdict(list)
    for run in runs:
        by_commit[run.summary.origin.commit].append(run)
    rows = []
    for commit, own in by_commit.items():
        groups = {group for run in own for group in run.sheets}
        cells = {group: _cell([run for run in own if group in run.sheets], group) for group in groups}
        rows.append(Row(commit, own[-1].summary.time, cells))
    return sorted(rows, key=lambda row: -row.time)


def _cell(runs: Sequence[PastRun], group: Group) -> Cell:
    """Shows the worst run since the last complete one. Only a run of the same tests replaces another."""
    standing: list[Cell] = []
    replaced: list[Cell] = []
    settled: set[str | None] = set()
    for run in runs:
        sheet = run.sheets[group]
        (replaced if sheet.selection in settled else standing).append(_judge(run, sheet))
        if sheet.complete:
            settled.add(sheet.selection)
    worst = min(standing, key=lambda cell: WORST_FIRST.index(cell.state))
    if worst.state == "passed" and any(cell.state in ("failed", "flaky") for cell in replaced):
        return Cell("flaky")
    return worst


def _judge(run: PastRun, sheet: SuiteSummary) -> Cell:
    if sheet.green:
        if any(not failure.passed for failure in sheet.troubles):
            return Cell("excused")
        return Cell("flaky" if any(one.kind.startswith("test") for one in sheet.troubles) else "passed")
    blocking = dict(_blocking(run, sheet))
    kinds = list(blocking.values())
    # An attempt that ran to its end is lost to whatever blocked its job.
    ended = (booking for booking in sheet.bookings if not booking.stopped_by)
    kinds += [cause for booking in ended for cause in booking.lost if cause != FLAKY]
    if not sheet.complete:
        kinds += [booking.stopped_by for booking in sheet.bookings if booking.stopped_by]
    verdicts = {kind.partition("/")[0] for kind in kinds}
    state: State = "unknown"
    if verdicts & {"test", "build"} or (sheet.complete and not verdicts):
        state = "failed"
    elif verdicts and verdicts <= {"infra", "cancelled"}:
        state = "infra" if "infra" in verdicts else "cancelled"
    return Cell(state, tuple(blocking), tuple(dict.fromkeys(kinds)))


def _blocking(run: PastRun, sheet: SuiteSummary) -> Iterator[tuple[str, str]]:
    """Yields the fingerprint and kind of each failure that blocked."""
    for fingerprint in sheet.faults:
        known = run.summary.gists.get(fingerprint)
        yield fingerprint, known.kind if known else "test"
    yield from ((failure.fingerprint, failure.kind) for failure in sheet.troubles if failure.blocking)


def causes_of(runs: Sequence[PastRun]) -> list[Cause]:
    """Lists what blocked in these runs, the latest first."""
    causes: dict[str, Cause] = {}
    for run in runs:
        for group, sheet in run.sheets.items():
            for fingerprint, kind in _blocking(run, sheet):
                known = run.summary.gists.get(fingerprint)
                cause = causes.setdefault(
                    fingerprint, Cause(fingerprint, kind, known.summary if known else kind)
                )
                cause.commits[run.summary.origin.commit] = cause.groups[group] = None
            for failure in sheet.troubles:
                if failure.blocking:
                    causes[failure.fingerprint].tests[failure.test] = None
    return list(causes.values())
