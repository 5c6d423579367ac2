"""Holds a log's steps, and the signals and failed tests of each, in bounded memory."""

import re
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from gpulane.triage.matches import Signal
from gpulane.triage.scan.cursor import LineCursor
from gpulane.triage.scan.lines import Line

# An error that stops a job is followed by at most this many lines of unwinding and summaries.
NEARBY = 200
MAX_TESTS = 5000
_MAX_PER_RULE = 40
_MAX_PER_TEST = 12
_TAIL_LINES = 50
_NUMBERS = re.compile(r"[0-9][0-9a-fx]*")


class GpuUse(NamedTuple):
    line: Line
    share: float  # of its memory


@dataclass(slots=True)
class MachineReport:
    """What a job's log shows of its machine. The steps of one job share it."""

    full_disk: Line | None = None
    full_shared_memory: Line | None = None
    gpus_at_start: list[GpuUse] = field(default_factory=list)
    work_began: bool = False
    driver_trouble: Line | None = None  # the last complaint that no GPU could be used, even a warning
    has_gpu: bool = False
    has_nvidia_gpu: bool = False
    amd_gpu: Line | None = None  # shows that the machine has one
    gpu_less: Line | None = None  # says that the job is not meant to have a GPU


@dataclass(slots=True, eq=False)
class FailedTest:
    name: str
    line: Line  # where the runner first named it
    reports: list[Line] = field(default_factory=list)  # the runner's lines that say that it failed
    raised: list[Signal] = field(default_factory=list)  # from its traceback
    output: list[Signal] = field(default_factory=list)  # from what it printed
    summary: Signal | None = None  # from the runner's one-line summary
    repro: str | None = None
    flaky: bool = False
    amid_passes: bool = False  # tests like it passed just before and just after it

    @property
    def signals(self) -> list[Signal]:
        return [*self.raised, *self.output, *([self.summary] if self.summary else [])]

    def add(self, signal: Signal, *, captured: bool) -> None:
        signals = self.output if captured else self.raised
        alike = sum(other.rule is signal.rule for other in signals)
        if alike < _MAX_PER_TEST:
            signals.append(signal)


@dataclass(slots=True, eq=False)
class Step:
    title: str = ""
    job: str = ""
    run: int = 0  # which job it is of, where a log holds several
    cleanup: bool = False  # it runs whether or not the job has failed
    parallel: bool = False  # the output of several branches is mixed in it
    stops: list[Line] = field(default_factory=list)  # the engine's lines that say that it failed
    final_lines: list[Line] = field(default_factory=list)  # just before it stopped, nearest first
    signals: dict[tuple[str, str], Signal] = field(default_factory=dict)
    # What was printed while tests ran.
    captured_signals: deque[Signal] = field(default_factory=lambda: deque(maxlen=100))
    clues: deque[Line] = field(default_factory=lambda: deque(maxlen=4))
    discarded: deque[tuple[Line, str]] = field(default_factory=lambda: deque(maxlen=10))
    tests: list[FailedTest] = field(default_factory=list)
    # Fatal signals and GPU faults outside any test's report, after which a rerun passed.
    rerun_crashes: deque[Signal] = field(default_factory=lambda: deque(maxlen=_MAX_PER_RULE))
    causes_seen: int = 0
    tail: list[Line] = field(default_factory=list)  # its last lines, in order
    recovered_at: int = 0  # the last line that shows that it had got past what came before
    machine: MachineReport = field(default_factory=MachineReport)
    mostly_passed: bool = False  # its runner went through every test, and next to none failed
    some_passed: bool = False  # by its runner's count
    gpus_hidden: Line | None = None  # where it set a visibility variable to no GPU
    later_faults: list[Signal] = field(default_factory=list)  # of the hardware, which later steps reported
    _counts: Counter[str] = field(default_factory=Counter)
    _since_last_stop: set[Signal] = field(default_factory=set)

    @property
    def failed(self) -> bool:
        return bool(self.stops)

    def add(self, signal: Signal) -> Signal:
        """Records a signal, and returns it, or the earlier one that it repeats."""
        if signal.role == "clue":
            self.clues.append(signal.line)
            return signal
        self.causes_seen += signal.role == "cause" and not signal.tentative
        kind = f"{signal.rule.name} {signal.verdict} {signal.role} {signal.tentative}"
        key = (kind, "" if self._counts[kind] >= _MAX_PER_RULE else _identity(signal))
        kept = self.signals.setdefault(key, signal)
        if kept is signal:
            self._counts[kind] += 1
        else:
            kept.last_seen = signal.last_seen
        self._since_last_stop.add(kept)
        return kept

    def keep_tail(self, cursor: LineCursor) -> None:
        """Keeps the lines that lead up to a stop, for when no rule knows any of them."""
        if len(self.stops) > 3:
            return
        known = self.tail[-1].number if self.tail else 0
        lines = []
        for line in chain([cursor.line], cursor.before(_TAIL_LINES)):
            if line.number <= known or line.body.startswith("##[group]Run "):
                break
            lines.append(line)
        self.tail = [*self.tail, *reversed(lines)][-_TAIL_LINES:]

    def take(self, wanted: Callable[[Signal], bool]) -> list[Signal]:
        keys = [key for key, signal in self.signals.items() if wanted(signal)]
        if not keys:
            return []
        self._counts.subtract(kind for kind, _ in keys)
        taken = [self.signals.pop(key) for key in keys]
        self._since_last_stop.difference_update(taken)
        return taken

    def discard(self, wanted: Callable[[Signal], bool], reason: str) -> None:
        self.discarded.extend((signal.line, reason) for signal in self.take(wanted))

    def mark_stop(self, number: int, job: str = "") -> None:
        """Marks the signals just before line `number`, where something stopped, as followed by a failure."""
        for signal in self._since_last_stop:
            if number - signal.last_seen <= NEARBY:
                signal.stopped_at = signal.stopped_at or number
                if job and job not in signal.jobs and len(signal.jobs) < 256:
                    signal.jobs.append(job)
        self._since_last_stop.clear()


def _identity(signal: Signal) -> str:
    """What a signal's repeats share. Findings that differ only in paths or ids are merged later."""
    where = f"{signal.frame.file_name} {signal.frame.source}" if signal.frame else ""
    message = signal.match.message.body if signal.match.message else ""
    return f"{_NUMBERS.sub('', signal.line.body + message)} {where}."


@dataclass(slots=True)
class Outline:
    """The steps of a whole log, and how it ended."""

    steps: list[Step]
    passed: bool  # it says itself that it succeeded
    sequential: bool  # a failed step normally keeps the later ones from running
    tail: list[Line]  # its last lines, the very last first
