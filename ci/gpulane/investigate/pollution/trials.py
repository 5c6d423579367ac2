"""Runs several files in one pytest process, and says what became of one test."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.investigate.options import is_within
from gpulane.model.attempts import Failure
from gpulane.model.findings import Finding
from gpulane.model.project import Isolation
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.exit_status import NO_TESTS, failure_of
from gpulane.run.pool import Pool
from gpulane.run.protocol import Ended, Event, Finished, Started, Task
from gpulane.run.refusals import check_accepted
from gpulane.run.suites.pytest_tasks import pytest_roots
from gpulane.triage.failures import explain_failure

# pytest-randomly shuffles as soon as it is installed.
KEEP_ORDER = ("-p", "no:randomly")


@dataclass
class Trial:
    earlier: list[str] = field(default_factory=list)  # the other tests that ran
    passed: bool = False
    failure: Finding | None = None
    on_import: bool = False  # its file failed, before any test
    missing: bool = False  # pytest found no such test
    fatal: str | None = None  # another test that ended the process first


class Trials:
    def __init__(self, context: JobContext, pool: Pool, test: str) -> None:
        self._context, self._pool, self._test = context, pool, test
        self._file = test.partition("::")[0]
        self._item = context.job.items[0]
        self.count = 0
        self.fatal: list[str] = []

    def run(
        self, arguments: Sequence[str], without: Collection[str] = (), isolation: Isolation | None = None
    ) -> Trial:
        """Runs `pytest ARGUMENTS`, leaving out `without` and the tests that are known to end the process."""
        while True:
            trial = self._run_once(arguments, (*without, *self.fatal), isolation or self._item.isolation)
            if trial.fatal is None or trial.fatal in self.fatal:
                return trial
            self.fatal.append(trial.fatal)

    def _run_once(self, arguments: Sequence[str], without: tuple[str, ...], isolation: Isolation) -> Trial:
        context = self._context
        self.count += 1
        task = Task(
            kind="pytest",
            log=context.new_log("trial"),
            env=context.devices.env(),
            timeout=self._item.timeout,
            args=(*context.suite.args, *KEEP_ORDER, "--maxfail=0"),
            file=self._file,
            roots=pytest_roots(context),
            paths=tuple(arguments),
            done=without,
            only=self._test,
            isolation="fresh" if isolation == "none" else isolation,
            preload=context.suite.preload,
            gpus=len(context.devices.healthy or ()),
        )
        task = context.limited(task)
        events: list[Event] = []
        self._pool.start(task, events.append)
        while not (events and isinstance(ended := events[-1], Ended)):
            context.poll(self._pool)
        check_accepted(ended)
        if ended.limit == "job":
            raise JobTimeoutError
        return self._read(events, ended, task)

    def _read(self, events: list[Event], ended: Ended, task: Task) -> Trial:
        started = [event.test for event in events if isinstance(event, Started)]
        results = [event for event in events if isinstance(event, Finished)]
        own = [
            result for result in results if result.test == self._file or is_within(result.test, self._test)
        ]
        trial = Trial(earlier=[test for test in dict.fromkeys(started) if not is_within(test, self._test)])
        failure = next((result.failure for result in own if result.failure), None)
        last = started[-1] if started else None
        if failure is None and ended.pytest_status is None and last in trial.earlier:
            trial.fatal = last
        elif not own and (ended.pytest_status == NO_TESTS or "ERROR: not found: " in ended.output):
            trial.missing = True
        elif failure is None and (ended.pytest_status is None or not own):
            failure = _exit_failure(ended, task, running=last is not None)
        if failure:
            trial.on_import = failure.kind == "collection"
            source = os.path.relpath(task.log)
            trial.failure = explain_failure(failure, source=source, rules=self._context.rules)
        trial.passed = not failure and any(result.outcome == "passed" for result in own)
        return trial


def _exit_failure(ended: Ended, task: Task, *, running: bool) -> Failure:
    if not running or ended.pytest_status is not None:
        return failure_of(ended, task, "pytest", "before the test ran")
    failure = failure_of(ended, task, "The test's process")
    return replace(failure, kind="crash") if failure.kind == "exit" else failure
