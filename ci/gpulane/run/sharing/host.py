"""Lets the jobs of one run share the host. They take turns on one thread, each as a coroutine."""

from collections.abc import Callable, Sequence
from typing import Any

from gpulane.run.sharing import limits
from gpulane.run.sharing.processes import RunningProcess

BUSY_CORE = 0.5  # a process starts only while at least this much of a core is free


class Host:
    def __init__(self) -> None:
        self.cores, self.max_workers = limits.cores(), limits.max_workers()
        self.processes: list[RunningProcess] = []  # of all jobs
        self.with_room: set[str] = set()  # the jobs beside which another could start now
        self.waiting_alone: set[str] = set()  # those that wait until the others have nothing running
        self._jobs: dict[str, Any] = {}  # the greenlet of each that runs side by side
        self._blocked: set[str] = set()

    @property
    def has_a_free_core(self) -> bool:
        return self.cores - sum(process.cores for process in self.processes) >= BUSY_CORE

    @property
    def jobs(self) -> int:
        """How many jobs are under way."""
        return max(1, len(self._jobs))

    def add(self, process: RunningProcess) -> None:
        for other in self.processes:
            other.neighbours.append(process)
            process.neighbours.append(other)
        self.processes.append(process)

    def run_side_by_side(self, jobs: Sequence[tuple[str, Callable[[], None]]]) -> None:
        """Runs the jobs in order. Each starts as soon as all that are under way have room beside them."""
        from greenlet import greenlet

        waiting = list(jobs)
        try:
            while waiting or self._jobs:
                if waiting and self.with_room >= self._jobs.keys():
                    name, run = waiting.pop(0)
                    self._jobs[name] = greenlet(run)
                for name, job in list(self._jobs.items()):
                    job.switch()
                    if job.dead:
                        del self._jobs[name]
        finally:
            while self._jobs:  # after an error in one, the others clean up as if cancelled
                if job := self._jobs.popitem()[1]:
                    job.throw(KeyboardInterrupt)

    def take_turns(self) -> None:
        """Lets the other jobs go on for a moment. Signals must be deferred."""
        if self._jobs:
            from greenlet import getcurrent

            if (job := getcurrent()) in self._jobs.values() and job.parent is not None:
                job.parent.switch()

    def others_are_working(self, job: str) -> bool:
        return bool(self._jobs.keys() - self._blocked - {job})

    def wait_for_another(self, job: str, check: Callable[[], None]) -> None:
        """Waits until another job has ended, or has itself come to wait, and so holds no GPU."""
        working = self._jobs.keys() - self._blocked - {job}
        self._blocked.add(job)
        try:
            while working and working <= self._jobs.keys() - self._blocked:
                self.take_turns()
                check()
        finally:
            self._blocked.remove(job)
