"""Chooses the replays that a job still needs once its retries are done. They cost no budget.

A failure beside other files that was never tried alone must not be all that makes the job red. And a failure
that does not block must not keep a hook from checking the session.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from gpulane.run.replays import ProcessRun
from gpulane.run.scheduler import Assignment, FailedProcess, FilePart, ProcessOutcome, Scheduler


@dataclass(eq=False)
class FirstTries:
    """A process in which tests failed at their first try."""

    parts: Sequence[FilePart]
    run: ProcessRun
    failed: list[str]
    had_neighbours: bool = False
    hook_failed: bool = False  # a hook set a failing status, which may only repeat that of the failed tests


class LastReplays:
    def __init__(
        self,
        scheduler: Scheduler,
        blocking: Callable[[Collection[str]], Collection[str]],
        earlier: Iterable[FirstTries] = (),
    ) -> None:
        """`blocking` says which failed tests block. `earlier` comes from attempts that were cut off."""
        self._scheduler, self._blocking = scheduler, blocking
        self._processes = list(earlier)
        failed = {test for process in self._processes for test in process.failed}
        owed = (queued.origin for queued in scheduler.queue if queued.origin)
        self._settled_earlier = failed.difference(*({*one.to_retry, *one.suspects} for one in owed))
        self._judged: set[str] = set()  # failures that no neighbour can explain
        self._checks: list[Assignment] = []  # that have not run to their end

    @property
    def is_cut_off(self) -> bool:
        """Whether a session is still unchecked."""
        return bool(self._checks)

    def saw(
        self, assignment: Assignment, outcome: ProcessOutcome, *, hook_failed: bool, in_time: bool
    ) -> None:
        """Notes that a process has ended."""
        run, failed = outcome.run, [test for _, test in outcome.failed]
        self._judged.update(outcome.beyond_retry)
        if assignment.purpose:
            self._judged.update(failed, (test for test in assignment.suspects if not run.passed(test)))
        elif failed:
            self._processes.append(FirstTries(assignment.parts, run, failed, outcome.shared, hook_failed))
        if in_time and assignment in self._checks:
            self._checks.remove(assignment)

    def queue_next(self) -> bool:
        """Queues what is due, and says whether there was any. Call it when nothing runs or can start."""
        return self._queue_replay_alone() or self._queue_checks()

    def _queue_replay_alone(self) -> bool:
        """Goes one process at a time, so that a broken change costs at most one such replay."""
        scheduler, retries = self._scheduler, self._scheduler.retries
        if scheduler.queue or not (retries.per_test and retries.budget):
            return False
        untried = set(scheduler.settled) - self._judged
        shared = [one for one in self._processes if one.had_neighbours and untried.intersection(one.failed)]
        if not shared:
            return False
        untried &= {test for process in shared for test in process.failed}
        blocking = set(self._blocking(scheduler.settled))
        process = next((one for one in shared if blocking.intersection(one.failed)), None)
        if process is None or blocking - untried:
            return False
        process.had_neighbours = False
        suspects = [test for test in process.failed if test in untried]
        scheduler.reopen(FailedProcess(process.parts, process.run, suspects=suspects))
        return True

    def _queue_checks(self) -> bool:
        """Replays sessions that a hook may fail. Their failures are expected, and so set no status."""
        scheduler = self._scheduler
        waiting = (test for queued in scheduler.queue for test in queued.suspects)
        failed = {*scheduler.settled, *self._settled_earlier, *waiting}
        due = [one for one in self._processes if one.run.checks_session and failed.intersection(one.failed)]
        self._processes = [process for process in self._processes if process not in due]
        blocking = set(self._blocking(failed)) if due else set()
        checks = [
            check
            for process in due
            if (process.hook_failed or blocking.isdisjoint(process.run.tests))
            and (check := _check_of(process, failed)).repeat
        ]
        for check in checks:
            scheduler.enqueue(check)
        self._checks += checks
        return bool(checks)


def _check_of(process: FirstTries, failed: Collection[str]) -> Assignment:
    run = process.run
    expected = tuple(test for test in run.tests if test in failed or test in process.failed)
    # These would only end the process again. So does a rank that fails without its peers.
    left_out = expected if process.parts[0].item.ranks else run.tests[-1:] if run.ended_by_test else ()
    tests = tuple(test for test in run.tests if test not in left_out)
    return Assignment(process.parts, "replay", tests, FailedProcess(process.parts, run), expected=expected)
