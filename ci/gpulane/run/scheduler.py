"""Decides what a job runs next, and on which GPUs. It starts nothing and reads no clock."""

import bisect
import logging
import sys
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.model.attempts import Collection, Repeat
from gpulane.model.plan import Item
from gpulane.run.replays import ProcessRun
from gpulane.run.resources import Allocation, Resources, allocate
from gpulane.run.retries import RetryPolicy

log = logging.getLogger(__name__)


@dataclass
class FilePart:
    """One item of the plan (a whole file, or one piece of it), and how far it has run."""

    item: Item
    done: set[str] = field(default_factory=set)
    collection: Collection | None = None
    seconds: float = 0.0
    crashes_in_a_row: int = 0
    finished: bool = False
    broken: bool = False  # no process gets to its tests, so a shared session leaves it out
    holders: int = 0  # the running processes whose end may yet count against it
    test_seconds: list[float] = field(default_factory=list)  # of its first tries

    @property
    def remaining(self) -> list[str]:
        return [test for test in self.collection.tests if test not in self.done] if self.collection else []


@dataclass(eq=False)
class FailedProcess:
    """A process in which tests failed. Each is retried alone, and those that pass there share one replay."""

    parts: Sequence[FilePart]
    run: ProcessRun
    to_retry: dict[str, FilePart] = field(default_factory=dict)
    suspects: list[str] = field(default_factory=list)  # they passed alone


@dataclass(eq=False)
class Assignment:
    """The work of one process. Its first part decides its priority and its allocation."""

    parts: Sequence[FilePart]
    purpose: Repeat | None = None  # None: the first tries of all that remains of the parts
    repeat: tuple[str, ...] = ()  # the tests of a retry or a replay, in order
    origin: FailedProcess | None = None  # what a retry or a replay is for
    had_company: bool = False  # another process ran the same parts beside it
    expected: tuple[str, ...] = ()  # in a replay for the session's sake, the tests that are known to fail
    allocation: Allocation = field(init=False)  # set when it leaves the queue

    @property
    def parts_to_collect(self) -> Sequence[FilePart]:
        return [part for part in self.parts if not part.broken] or self.parts[:1]

    @property
    def suspects(self) -> Sequence[str]:
        """The failed tests that it may clear."""
        return self.origin.suspects if self.origin and self.purpose == "replay" else self.repeat


@dataclass(frozen=True, kw_only=True)
class ProcessOutcome:
    run: ProcessRun = field(default_factory=ProcessRun)
    failed: Sequence[tuple[FilePart, str]] = ()
    unrepeatable: Container[str] = ()  # the failed tests that would not do the same work alone
    beyond_retry: Sequence[str] = ()  # failed files, and tests with a fatal error: no pass clears them
    gpu_fault: bool = False  # one of its GPUs then proved faulty
    shared: bool = False  # other processes ran beside it


def priority(item: Item) -> tuple[bool, int, float]:
    """Sorts the likeliest to fail first, then the hardest to fit, then the longest. Short files fill gaps."""
    width = sys.maxsize if item.exclusive else item.gpus
    return (not item.urgent, -width, -item.seconds)


class Scheduler:
    def __init__(
        self,
        parts: Sequence[FilePart],
        retries: RetryPolicy,
        owed: Iterable[FailedProcess] = (),
        *,
        sessions: Iterable[Sequence[FilePart]] = (),
        eager: bool = False,
    ) -> None:
        """`owed` comes from earlier attempts. With `eager`, retries and replays go before first tries."""
        self.retries, self._eager = retries, eager
        self.running: list[Assignment] = []
        self.settled: list[str] = []  # the failed tests and files that no retry or replay can clear any more
        groups = [*([part] for part in parts if not part.finished), *sessions]
        self.queue = sorted(map(Assignment, groups), key=self._order)
        for origin in owed:
            for test in list(origin.to_retry):
                self._retry_or_settle(origin, test, retries.grant(test))
            self._replay_if_ready(origin)

    def next(self, resources: Resources) -> Assignment | None:
        """Takes from the queue the first assignment that fits beside those that are running."""
        held = [running.allocation for running in self.running]
        for assignment in self.queue if len(held) < resources.workers else ():
            if self._eager and not assignment.purpose and self._awaits_verdict(assignment):
                continue
            item = assignment.parts[0].item
            if assignment.purpose:  # with no neighbour that could be the cause
                item = replace(item, exclusive=True)
            if allocation := allocate(item, held, resources):
                assignment.allocation = allocation
                log.debug("first to fit of %d queued: %s in %s", len(self.queue), allocation, resources)
                self.queue.remove(assignment)
                self.running.append(assignment)
                return assignment
            if self._eager and item.exclusive and held:  # later files would keep it waiting
                break
        return None

    def next_or(self, helper: Assignment, resources: Resources) -> Assignment | None:
        """Does as `next`, with `helper` at the end of the queue for this once."""
        self.queue.append(helper)
        if (chosen := self.next(resources)) is not helper:
            self.queue.remove(helper)
        return chosen

    def finished(self, assignment: Assignment, outcome: ProcessOutcome) -> None:
        """Frees the allocation, and queues the unfinished parts, and the retries and replays that follow."""
        self.running.remove(assignment)
        self._settle(outcome.beyond_retry)
        if assignment.origin is None:
            self._after_first_tries(assignment, outcome)
        elif assignment.purpose == "retry":
            self._after_retry(assignment.origin, assignment.repeat[0], outcome)
        else:
            self._after_replay(assignment, outcome)

    def requeue(self, assignment: Assignment) -> None:
        """Takes back an assignment whose process never began."""
        self.running.remove(assignment)
        self.enqueue(assignment)

    def enqueue(self, assignment: Assignment) -> None:
        bisect.insort_left(self.queue, assignment, key=self._order)

    def reopen(self, origin: FailedProcess) -> None:
        """Gives settled tests a replay after all, outside the budget."""
        self.settled[:] = [test for test in self.settled if test not in origin.suspects]
        self.retries.not_replayed -= sum(test in self.retries.spent for test in origin.suspects)
        self._enqueue_replay(origin)

    def _awaits_verdict(self, assignment: Assignment) -> bool:
        """Whether a retry or a replay of an earlier failure in its parts is still running."""
        busy = [part for running in self.running if running.purpose for part in running.parts]
        return any(part is other for part in assignment.parts for other in busy)

    def _after_first_tries(self, assignment: Assignment, outcome: ProcessOutcome) -> None:
        others = (other for other in (*self.running, *self.queue) if not other.purpose)
        is_last = all(other.parts is not assignment.parts for other in others)
        if is_last and not all(part.finished for part in assignment.parts):
            self.enqueue(Assignment(assignment.parts))
        origin = FailedProcess(assignment.parts, outcome.run, {test: part for part, test in outcome.failed})
        for test in list(origin.to_retry):
            self._retry_or_settle(origin, test, self._grant(test, outcome))

    def _after_retry(self, origin: FailedProcess, test: str, outcome: ProcessOutcome) -> None:
        if outcome.run.passed(test):
            del origin.to_retry[test]
            origin.suspects.append(test)
        else:  # a skip, or a process that never got to the test, earns no further try
            self._retry_or_settle(origin, test, bool(outcome.failed) and self._grant(test, outcome))
        self._replay_if_ready(origin)

    def _after_replay(self, assignment: Assignment, outcome: ProcessOutcome) -> None:
        failed = [test for _, test in outcome.failed]
        if outcome.gpu_fault and sum(self.retries.grant(test, gpu_fault=True) for test in failed):
            self.enqueue(assignment)
        else:
            self._settle([*failed, *(test for test in assignment.suspects if not outcome.run.passed(test))])

    def _grant(self, test: str, outcome: ProcessOutcome) -> bool:
        repeatable = test not in outcome.unrepeatable
        log.debug("%s failed; repeatable: %s, GPU fault: %s", test, repeatable, outcome.gpu_fault)
        return self.retries.grant(test, repeatable=repeatable, gpu_fault=outcome.gpu_fault)

    def _retry_or_settle(self, origin: FailedProcess, test: str, granted: bool) -> None:
        if granted:
            self.enqueue(Assignment([origin.to_retry[test]], "retry", (test,), origin))
        else:
            del origin.to_retry[test]
            self._settle([test])

    def _replay_if_ready(self, origin: FailedProcess) -> None:
        if origin.to_retry or not origin.suspects:
            return
        if self.retries.grant_replay(origin.suspects):
            self._enqueue_replay(origin)
        else:
            self._settle(origin.suspects)

    def _enqueue_replay(self, origin: FailedProcess) -> None:
        self.enqueue(Assignment(origin.parts, "replay", origin.run.replay_for(origin.suspects), origin))

    def _settle(self, tests: Iterable[str]) -> None:
        self.settled[:] = dict.fromkeys([*self.settled, *tests])

    def _order(self, assignment: Assignment) -> tuple[bool, tuple[bool, int, float]]:
        return (bool(assignment.purpose) != self._eager, priority(assignment.parts[0].item))
