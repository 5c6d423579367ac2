"""What is kept of a log: its steps, and in each the signals and the failed tests. All of it is bounded."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

from gpulane.model.fingerprints import normalise
from gpulane.triage.cursor import LineCursor
from gpulane.triage.lines import Line
from gpulane.triage.signals import Signal

# An error that stops a job is followed by at most this many lines of unwinding and summaries.
REACH = 200
MAX_TESTS = 5000
_MAX_PER_RULE = 40
_MAX_PER_TEST = 12
_ENDING = 50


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
    last_words: list[Line] = field(default_factory=list)  # just before it stopped, nearest first
    signals: dict[tuple[str, str], Signal] = field(default_factory=dict)
    captured_signals: deque[Signal] = field(
        default_factory=lambda: deque(maxlen=100)
    )  # printed while tests ran
    clues: deque[Line] = field(default_factory=lambda: deque(maxlen=4))
    passed_over: deque[tuple[Line, str]] = field(default_factory=lambda: deque(maxlen=10))
    tests: list[FailedTest] = field(default_factory=list)
    causes_seen: int = 0
    ending: list[Line] = field(default_factory=list)  # its last lines, in order
    went_on_at: int = 0  # the last line that shows that it had got past what came before
    _counts: Counter[str] = field(default_factory=Counter)
    _unsealed: set[Signal] = field(default_factory=set)

    @property
    def failed(self) -> bool:
        return bool(self.stops)

    def add(self, signal: Signal) -> Signal:
        """Returns the signal that stands for it: itself, or an earlier one that it repeats."""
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
        self._unsealed.add(kept)
        return kept

    def remember_ending(self, cursor: LineCursor) -> None:
        """Keeps the lines that lead up to a stop, for when no rule knows any of them."""
        if len(self.stops) > 3:
            return
        known = self.ending[-1].number if self.ending else 0
        lines = []
        for line in chain([cursor.line], cursor.before(_ENDING)):
            if line.number <= known or line.body.startswith("##[group]Run "):
                break
            lines.append(line)
        self.ending = [*self.ending, *reversed(lines)][-_ENDING:]

    def take(self, wanted: Callable[[Signal], bool]) -> list[Signal]:
        keys = [key for key, signal in self.signals.items() if wanted(signal)]
        if not keys:
            return []
        self._counts.subtract(kind for kind, _ in keys)
        taken = [self.signals.pop(key) for key in keys]
        self._unsealed.difference_update(taken)
        return taken

    def pass_over(self, wanted: Callable[[Signal], bool], reason: str) -> None:
        self.passed_over.extend((signal.line, reason) for signal in self.take(wanted))

    def seal(self, number: int, job: str = "") -> None:
        """Something stopped at this line, so the signals just before it had consequences."""
        for signal in self._unsealed:
            if number - signal.last_seen <= REACH:
                signal.stopped_at = signal.stopped_at or number
                if job and job not in signal.jobs and len(signal.jobs) < 256:
                    signal.jobs.append(job)
        self._unsealed.clear()


def _identity(signal: Signal) -> str:
    where = f"{signal.frame.file_name} {signal.frame.source}" if signal.frame else ""
    if signal.message:
        where += normalise(signal.message.body)
    return f"{normalise(signal.line.body)} {where}."


@dataclass(slots=True)
class Outline:
    """A whole log."""

    steps: list[Step]
    passed: bool  # it says itself that it succeeded
    sequential: bool  # a failed step normally keeps the later ones from running
    ending: list[Line]  # its last lines, the very last first
