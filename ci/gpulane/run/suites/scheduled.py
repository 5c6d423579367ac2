"""Runs the parts of a suite of scripts or compiled tests, as the scheduler assigns them."""

import itertools
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from gpulane.model.attempts import BodyRecord, Fault, Note, PieceEnd, Result, SpanKind
from gpulane.model.findings import Finding
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.devices import GpusLostError
from gpulane.run.pool import Pool
from gpulane.run.protocol import Described, Ended, Event, Task
from gpulane.run.refusals import check_accepted
from gpulane.run.replays import ProcessRun
from gpulane.run.resources import Resources
from gpulane.run.resuming import RemainingWork
from gpulane.run.scheduler import Assignment, ProcessOutcome, Scheduler


class PartProcess:
    """One process, which runs tests of one part. Each kind of suite says how, in a subclass."""

    task: Task

    def __init__(self, context: JobContext, number: int, assignment: Assignment) -> None:
        self.context, self.number, self.assignment = context, number, assignment
        self.part = assignment.parts[0]
        self.tests: Sequence[str] = assignment.repeat or self.part.remaining
        self.ran: list[str] = []
        self.failed: list[str] = []
        self.not_passed: set[str] = set()
        self.ended_by_test = False

    def accept(self, event: Event) -> Iterator[BodyRecord]:
        raise NotImplementedError

    def command(self, tests: Sequence[str]) -> list[str]:
        """Returns the command with which a person runs these tests."""
        raise NotImplementedError

    @property
    def is_one_test(self) -> bool:
        """Whether the part holds one test, so that a retry repeats all of its work and needs no replay."""
        return self.part.collection is not None and len(self.part.collection.tests) == 1

    def limited(self, task: Task) -> Task:
        """Adds to a task its GPUs and the job's limits."""
        env = {**task.env, **self.context.devices.env(self.assignment.allocation.gpus)}
        return self.context.limited(replace(task, env=env))

    def finish_test(self, result: Result, log: str) -> Result:
        test, purpose = result.test, self.assignment.purpose
        self.ran.append(test)
        self.part.done.add(test)
        self.not_passed |= {test} if result.outcome != "passed" else set()
        result = replace(result, process=0 if self.is_one_test else self.number, repeat=purpose)
        if result.failure:
            self.failed.append(test)
            return self.with_repro(result, log, self.ran if purpose == "replay" else [test])
        if purpose == "retry" and (origin := self.assignment.origin) and not self.is_one_test:
            command = self.command(origin.run.up_to(test))
            return replace(result, repro=self.context.repro(shlex.join(command), test=test))
        return result

    def with_repro(self, result: Result, log: str, tests: Sequence[str]) -> Result:
        return self.context.failed_result(result, log, self.command(tests), self.assignment.allocation.gpus)

    def finish_part(self) -> PieceEnd:
        part = self.part
        part.finished = True
        return PieceEnd(file=part.item.file, piece=part.item.piece, seconds=round(part.seconds, 3))

    def run(self) -> ProcessRun:
        if self.is_one_test and self.assignment.purpose:
            return ProcessRun()  # the scheduler would replay a test that it saw pass
        return ProcessRun(
            tests=self.ran,
            not_passed=self.not_passed,
            unreached=self.part.remaining,
            ended_by_test=self.ended_by_test,
            checks_session=True,  # a failed test's exit status hides a failure at exit
        )


Start = Callable[[JobContext, int, Assignment], PartProcess]


def run_parts(context: JobContext, pool: Pool, work: RemainingWork, start: Start) -> None:
    scheduler, numbers = Scheduler(work.parts, work.retries, work.owed), itertools.count(1)
    workers = context.suite.workers or len(context.devices.healthy or ()) or 1
    gpu_faults: list[Finding] = []
    context.progress.expect(len(scheduler.queue))
    while True:
        resources = Resources(workers=workers, gpus=context.devices.healthy)
        if context.seconds_left() != 0 and (assignment := scheduler.next(resources)):
            process = start(context, next(numbers), assignment)
            subject = process.tests[0] if len(process.tests) == 1 else process.part.item.file
            context.progress.running(process, subject)
            listener = partial(_on_event, scheduler, gpu_faults, process)
            gpus = context.devices.ids(assignment.allocation.gpus)
            kind: SpanKind = "retry" if assignment.purpose else "tests"
            pool.start(process.task, context.spans.timing(listener, kind, subject, gpus))
        elif busy := len(scheduler.running):
            while len(scheduler.running) == busy:
                context.poll(pool)
        else:
            break
    conclude(context, scheduler, gpu_faults)


def _on_event(scheduler: Scheduler, gpu_faults: list[Finding], process: PartProcess, event: Event) -> None:
    context, assignment = process.context, process.assignment
    if isinstance(event, Described):
        context.describe(event)
    elif isinstance(event, Ended):
        check_accepted(event)
        process.part.seconds += 0.0 if assignment.purpose else event.seconds
    for record in process.accept(event):
        context.record(record)
    if isinstance(event, Ended):
        context.progress.running(process, None)
        faults = list(context.devices.retire_faulty(assignment.allocation.gpus)) if process.failed else []
        gpu_faults += faults
        failed = [(process.part, test) for test in process.failed]
        scheduler.finished(
            assignment, ProcessOutcome(run=process.run(), failed=failed, gpu_fault=bool(faults))
        )


def conclude(context: JobContext, scheduler: Scheduler, gpu_faults: Sequence[Finding]) -> None:
    """Records what the budget cut off, and raises if the job's time or GPUs ran out before its work did."""
    queue, retries = scheduler.queue, scheduler.retries
    if count := retries.over_budget:
        text = f"{count} failed tests were not retried: the job's retry_budget is {retries.budget}."
        context.record(Note(text=text))
    if count := retries.not_replayed:
        text = f"{count} tests passed alone but got no replay: the job's retry_budget is {retries.budget}."
        context.record(Note(text=text))
    if any(queued.purpose is None for queued in queue) and context.seconds_left() == 0:
        raise JobTimeoutError
    if queue and gpu_faults:
        waiting = (test for queued in queue for test in queued.repeat)
        raise GpusLostError(gpu_faults[-1], [test for test in waiting if test in retries.after_gpu_fault])
    for finding in gpu_faults:
        context.record(Fault(step="gpu", finding=replace(finding, blocking=False)))
