"""Runs a pytest suite: starts what the scheduler assigns, and records what the workers report."""

import itertools
import os
import shlex
from collections import defaultdict
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from gpulane.model.attempts import BodyRecord, Note, Result
from gpulane.model.findings import Finding
from gpulane.model.phrases import plural
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.flags.run import RunFlags
from gpulane.run.last_replays import LastReplays
from gpulane.run.pool import Pool
from gpulane.run.preloading import remembered
from gpulane.run.protocol import Described, Ended, Event, Preloaded, Preloading, SessionEvent, WentFresh
from gpulane.run.refusals import check_accepted
from gpulane.run.resuming import RemainingWork
from gpulane.run.scheduler import Assignment, ProcessOutcome, Scheduler
from gpulane.run.suites.pytest_division import Division
from gpulane.run.suites.pytest_flags import JobFlags
from gpulane.run.suites.pytest_listing import listed_parts
from gpulane.run.suites.pytest_process import PytestProcess
from gpulane.run.suites.pytest_repro import shortened
from gpulane.run.suites.pytest_sharing import JobSharing
from gpulane.run.suites.pytest_tasks import pytest_command, pytest_env, pytest_task
from gpulane.run.suites.scheduled import conclude
from gpulane.triage.explain import Explainer


def run_pytest(context: JobContext, work: RemainingWork, flags: RunFlags | None = None) -> None:
    suite = (context.job.suite, context.job.target, context.suite.paths)
    with remembered(context.root, suite) as preloading, context.open_pool(pytest_env(context)) as pool:
        pool.preloading = preloading
        if (parts := listed_parts(context, pool, work.parts)) is not None:
            work.parts = parts
            job_flags = JobFlags(context, flags or RunFlags())
            job_flags.begin(pool, parts)
            _PytestRun(context, work, job_flags).run(pool)


class _PytestRun:
    def __init__(self, context: JobContext, work: RemainingWork, flags: JobFlags) -> None:
        self._context, self._flags = context, flags
        self._explainer = Explainer(context.rules)
        self._process_numbers = itertools.count(1)
        self._beyond_retry: dict[PytestProcess, list[str]] = defaultdict(list)
        self._withheld: dict[str, tuple[Assignment, PytestProcess, Result]] = {}  # until they run alone
        self._sharing = JobSharing(context, work.parts, beside_jobs=not flags.needs_jobs_in_turn)
        self._gpu_faults: list[Finding] = []
        self._division = Division(context, work.parts, self._sharing.likely_workers)
        self._helpers = self._division.helpers
        alone, sessions = self._division.by_session()
        self._scheduler = Scheduler(
            alone, work.retries, work.owed, sessions=sessions, eager=flags.stops_early
        )
        self._last_replays = LastReplays(self._scheduler, flags.blocking, work.unchecked)

    def run(self, pool: Pool) -> None:
        with closing(self._helpers), closing(self._sharing):
            try:
                self._run_all(pool)
            except BaseException:
                pool.close()  # it delivers the last events, whose processes must still be known
                raise
            finally:
                self._store_withheld()
        conclude(self._context, self._scheduler, self._gpu_faults)
        if self._last_replays.is_cut_off:
            raise JobTimeoutError
        self._division.advise()
        self._flags.end(self._scheduler)

    def _run_all(self, pool: Pool) -> None:
        context, scheduler = self._context, self._scheduler
        while True:
            self._flags.check_failures(scheduler)
            if context.seconds_left() != 0 and (assignment := self._sharing.next(scheduler)):
                self._start(pool, assignment)
            elif self._sharing.wait(scheduler, partial(self._help_or_poll, pool)):
                continue
            elif context.suite.advisory or not self._last_replays.queue_next():
                break

    def _help_or_poll(self, pool: Pool) -> None:
        resources = self._sharing.resources
        if self._context.seconds_left() != 0 and (helper := self._helpers.next(self._scheduler, resources)):
            self._start(pool, helper)
        else:
            self._context.poll(pool)

    def _start(self, pool: Pool, assignment: Assignment) -> None:
        context, purpose = self._context, assignment.purpose
        number = next(self._process_numbers)
        task = self._flags.applied(pytest_task(context, assignment, self._helpers.splittable))
        task = replace(task, process=number, claims=self._helpers.join(assignment, number))
        task = self._sharing.start(assignment, task, queued=len(self._scheduler.queue))
        process = PytestProcess(number, assignment, task)
        subject = f"a session of {plural(len(task.parts), 'file')}" if task.parts else task.file
        subject = assignment.repeat[0] if purpose == "retry" else subject
        context.progress.running(process, f"{purpose}ing {subject}" if purpose else subject)
        listener = context.spans.timing(
            partial(self._on_event, assignment, process),
            "retry" if purpose else "tests",
            subject,
            context.devices.ids(assignment.allocation.gpus),
        )
        pool.start(process.task, listener)

    def _on_event(self, assignment: Assignment, process: PytestProcess, event: Event) -> None:
        self._flags.saw(event)
        self._sharing.saw(assignment, event)
        if isinstance(event, Described):
            self._context.describe(event)
        elif isinstance(event, Preloading | Preloaded):
            process.preloading = isinstance(event, Preloading)
            if isinstance(event, Preloaded) and event.problem:
                self._context.stop_preloading(event.problem)
        elif isinstance(event, WentFresh):
            process.is_void = event.late
            process.part.item = replace(process.part.item, isolation="fresh")
            self._context.progress.say(f"{process.task.file} {event.reason}, so it gets a fresh process")
        elif isinstance(event, Ended):
            self._on_end(assignment, process, event)
        elif isinstance(event, SessionEvent) and not process.is_void:
            self._record(assignment, process, event)
            self._helpers.saw(assignment, process.part, event)
            if process.running:
                self._context.progress.running(process, process.running)

    def _on_end(self, assignment: Assignment, process: PytestProcess, ended: Ended) -> None:
        check_accepted(ended)
        self._context.progress.running(process, None)
        if process.preloading:
            self._context.stop_preloading("the worker died while preloading")
        if process.preloading or process.is_void:
            process.abandon()
            self._sharing.end(assignment, ended)
            self._helpers.leave(assignment, made_progress=process.is_void)
            self._scheduler.requeue(assignment)
            return
        self._record(assignment, process, ended)
        if number := ended.claims_errno:
            raise OSError(number, os.strerror(number), process.task.claims)
        shared = self._sharing.had_neighbours(assignment)
        clashed = self._sharing.end(assignment, ended)
        self._helpers.leave(assignment, made_progress=process.made_progress)
        failed = [(part, test) for test, part in process.failed.items()]
        faults = list(self._context.devices.retire_faulty(assignment.allocation.gpus)) if failed else []
        self._gpu_faults += faults
        outcome = ProcessOutcome(
            run=process.run(ended),
            failed=() if clashed else failed,  # the run alone tries them all again
            unrepeatable=process.unrepeatable,
            beyond_retry=self._beyond_retry.pop(process, ()),
            gpu_fault=bool(faults),
            shared=shared,
        )
        self._scheduler.finished(assignment, outcome)
        self._last_replays.saw(
            assignment, outcome, hook_failed=ended.hook_failed, in_time=ended.limit != "job"
        )

    def _record(self, assignment: Assignment, process: PytestProcess, event: SessionEvent) -> None:
        def withhold(result: Result) -> None:
            if not process.is_file(result.test):  # no later pass could clear a file's error
                self._withheld[result.test] = assignment, process, result

        for record in self._sharing.screened(assignment, process.accept(event), withhold):
            self._store(assignment, process, record)

    def _store_withheld(self) -> None:
        """Lets the results from beside other files count after all, where no run alone has replaced them."""
        withheld = list(self._withheld.values())
        if failed := sum(result.failure is not None for *_, result in withheld):
            text = f"{plural(failed, 'test')} failed beside other files, and never got to run alone."
            self._context.record(Note(text=text))
        for assignment, process, result in withheld:
            self._store(assignment, process, result)

    def _store(self, assignment: Assignment, process: PytestProcess, record: BodyRecord) -> None:
        context = self._context
        if isinstance(record, Result):
            self._withheld.pop(record.test, None)
            if arguments := process.repro_arguments(record):
                arguments = shortened(
                    arguments, context.listed.files if context.listed else (), process.task.roots
                )
                record = self._with_repro(
                    assignment, process, record, pytest_command(context, *arguments, ranks=process.task.ranks)
                )
        context.record(record)

    def _with_repro(
        self, assignment: Assignment, process: PytestProcess, result: Result, command: list[str]
    ) -> Result:
        context = self._context
        if not result.failure:
            return replace(result, repro=context.repro(shlex.join(command), test=result.test))
        if process.is_file(result.test) or self._explainer.is_fatal(result.failure):
            self._beyond_retry[process].append(result.test)
        return context.failed_result(result, process.log, command, assignment.allocation.gpus)
