"""Works out which failures a later try has cleared. The report and `--resume` must see this alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from gpulane.model.attempts import Attempt, Failure, Repeat, ReplayEnd, Result

Key = str | tuple[str, str]  # a node id, or another tool's class and name


@dataclass(eq=False)
class Process:
    """The tests that one pytest process ran, in order."""

    tests: list[str] = field(default_factory=list)
    not_passed: set[str] = field(default_factory=set)
    replay_ended: bool = False


class Try(NamedTuple):
    result: Result
    source: str  # the attempt's file
    process: Process | None  # None: the result does not say what ran before it
    position: int  # how many tests its process had run before

    @property
    def repeat(self) -> Repeat | None:
        return self.result.repeat

    @property
    def failure(self) -> Failure | None:
        return (self.result.failure or Failure()) if self.result.outcome in ("failed", "error") else None


class Tries:
    """Every try at every test of one job, oldest first."""

    def __init__(self, attempts: Iterable[Attempt], may_be_infra: Callable[[Failure], bool]) -> None:
        self._may_be_infra = may_be_infra
        self._needed = cache(_tests_needed)
        self.by_test: dict[Key, list[Try]] = defaultdict(list)
        self.replays = 0  # that ran to their end
        for attempt in attempts:
            self._add(attempt)

    def uncleared(self, tries: Sequence[Try]) -> list[Try]:
        """Returns those of one test's failures whose work has not been repeated with a pass."""
        failures: list[Try] = []
        for later in tries:
            if later.failure:
                failures.append(later)
            elif later.result.outcome == "passed":
                failures = [failed for failed in failures if not self._clears(later, failed)]
            # A skip may be for the very GPU that was just lost. A later attempt has checked the machine.
            elif not later.repeat and all(self.is_spoilt(f) and f.source != later.source for f in failures):
                failures = []
        return failures

    def is_spoilt(self, failed: Try) -> bool:
        """Whether it is a failure that the machine may have caused."""
        return failed.failure is not None and self._may_be_infra(failed.failure)

    def _add(self, attempt: Attempt) -> None:
        processes: dict[int, Process] = defaultdict(Process)
        for record in attempt.records:
            if isinstance(record, Result):
                process = processes[record.process] if record.process else None
                position = _note_result(process, record) if process else 0
                key = record.test if record.classname is None else (record.classname, record.test)
                self.by_test[key].append(Try(record, attempt.source, process, position))
            elif isinstance(record, ReplayEnd):
                processes[record.process].replay_ended = True
                self.replays += 1

    def _clears(self, passed: Try, failed: Try) -> bool:
        if passed.process is failed.process:  # a plugin's own rerun, or results that have no order
            return True
        if passed.repeat == "retry":
            return failed.repeat == "retry"
        if passed.repeat == "replay":
            # One that was cut off has not shown what the failure hid in later tests, or at exit.
            if not (passed.process and passed.process.replay_ended):
                return False
            if failed.repeat == "retry":
                return self.is_spoilt(failed)
        elif self.is_spoilt(failed):
            return True
        if failed.process is None or passed.process is None:
            return True
        needed = self._needed(failed.process, passed.process)
        return failed.position < len(needed) and needed[failed.position] <= passed.position


def _note_result(process: Process, result: Result) -> int:
    """Adds a result to its process, and returns its position there. A plugin's reruns share one."""
    if process.tests[-1:] != [result.test]:
        process.tests.append(result.test)
    if result.outcome == "passed":
        process.not_passed.discard(result.test)
    else:
        process.not_passed.add(result.test)
    return len(process.tests) - 1


def _tests_needed(first: Process, second: Process) -> list[int]:
    """Says, for each n, after how many of its tests `second` had run the first n of `first` in order."""
    needed = [0]
    for count, test in enumerate(second.tests, 1):
        if len(needed) <= len(first.tests) and test == first.tests[len(needed) - 1]:
            needed.append(count)
    return needed
