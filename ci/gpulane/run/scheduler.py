"""Decides what a job runs next, and on which GPUs. It starts nothing and reads no clock."""

import bisect
import logging
import sys
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from gpulane.model.attempts import Collection
from gpulane.model.plan import Item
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
    owed_retries: dict[str, int] = field(default_factory=dict)  # by earlier attempts, with how many each had

    @property
    def remaining(self) -> bool:
        return self.collection is not None and not self.done.issuperset(self.collection.tests)


@dataclass(eq=False)
class Assignment:
    """The work of one process. Its first part decides its priority and its allocation."""

    parts: Sequence[FilePart]
    retry: str | None = None  # the one test to run; None: all that remains of the parts
    allocation: Allocation = field(init=False)  # set when it leaves the queue

    @property
    def repeat(self) -> tuple[str, ...]:
        """The tests to run again, in order. Empty: all that remains of the parts."""
        return (self.retry,) if self.retry else ()


@dataclass(frozen=True, kw_only=True)
class ProcessOutcome:
    failed: Sequence[tuple[FilePart, str]] = ()
    unrepeatable: Container[str] = ()  # the failed tests that would not do the same work alone
    gpu_fault: bool = False  # one of its GPUs then proved faulty


def priority(item: Item) -> tuple[bool, int, float]:
    """Sorts the likeliest to fail first, then the hardest to fit, then the longest. Short files fill gaps."""
    width = sys.maxsize if item.exclusive else item.gpus
    return (not item.urgent, -width, -item.seconds)


def _queue_order(assignment: Assignment) -> tuple[bool, tuple[bool, int, float]]:
    return (assignment.retry is not None, priority(assignment.parts[0].item))


class Scheduler:
    def __init__(self, parts: Sequence[FilePart], retries: RetryPolicy) -> None:
        self.retries = retries
        self.running: list[Assignment] = []
        self.settled: list[str] = []  # the failed tests and files that no retry or replay can clear any more
        self.queue = sorted((Assignment([part]) for part in parts if not part.finished), key=_queue_order)
        for part in parts:
            retries.spent.update(part.owed_retries)
            for test in filter(retries.grant, part.owed_retries):
                self._enqueue(Assignment([part], retry=test))

    def next(self, resources: Resources) -> Assignment | None:
        """Takes from the queue the first assignment that fits beside those that are running."""
        held = [running.allocation for running in self.running]
        for assignment in self.queue if len(held) < resources.workers else ():
            if allocation := allocate(assignment.parts[0].item, held, resources):
                assignment.allocation = allocation
                log.debug("first to fit of %d queued: %s in %s", len(self.queue), allocation, resources)
                self.queue.remove(assignment)
                self.running.append(assignment)
                return assignment
        return None

    def finished(self, assignment: Assignment, outcome: ProcessOutcome) -> None:
        """Frees the allocation, and queues the unfinished parts and the retries that the policy grants."""
        self.running.remove(assignment)
        if assignment.retry is None and (parts := [part for part in assignment.parts if not part.finished]):
            self._enqueue(Assignment(parts))
        for part, test in outcome.failed:
            repeatable = test not in outcome.unrepeatable
            log.debug("%s failed; repeatable: %s, GPU fault: %s", test, repeatable, outcome.gpu_fault)
            if self.retries.grant(test, repeatable=repeatable, gpu_fault=outcome.gpu_fault):
                self._enqueue(Assignment([part], retry=test))
            else:
                self.settled.append(test)

    def requeue(self, assignment: Assignment) -> None:
        """Takes back an assignment whose process never began."""
        self.running.remove(assignment)
        self._enqueue(assignment)

    def _enqueue(self, assignment: Assignment) -> None:
        bisect.insort_left(self.queue, assignment, key=_queue_order)
