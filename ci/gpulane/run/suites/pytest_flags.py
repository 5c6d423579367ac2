"""Applies pytest's options to all the processes of a job."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.attempts import Narrowed, WantedJUnit
from gpulane.model.findings import FindingError
from gpulane.model.pytest_options import Given
from gpulane.report.pytest_flags import stopped_by_maxfail
from gpulane.run.context import JobContext
from gpulane.run.flags import unsupported
from gpulane.run.flags.cache import PytestCache
from gpulane.run.flags.coverage import report_coverage
from gpulane.run.flags.run import RunFlags, remove_earlier_junit
from gpulane.run.pool import Pool
from gpulane.run.protocol import (
    Event,
    Finished,
    JUnitWanted,
    Options,
    Output,
    Task,
)
from gpulane.run.refusals import misuse
from gpulane.run.scheduler import FilePart, Scheduler
from gpulane.run.suites.pytest_collecting import collect, events_of, pass_over, task_for
from gpulane.util.pytest_words import options_in

_SELECTING = {"-k", "-m", "--deselect", "--ignore", "--ignore-glob"}
_STOPPING = {"-x", "--exitfirst", "--maxfail"}


class JobFlags:
    def __init__(self, context: JobContext, run: RunFlags) -> None:
        self._context, self._run = context, run
        self._options = Options(given=Given(), root=str(context.root))
        self._cache: PytestCache | None = None
        self._only_last_failed = False
        self._junit: set[str] = set()
        self._failed: set[str] = set()
        self._counted = 0

    @property
    def stops_early(self) -> bool:
        return self._options.given.maxfail > 0

    @property
    def needs_jobs_in_turn(self) -> bool:
        """Whether what this job finds bears on the next one, or both write one report."""
        return self.stops_early or self._options.given.lf or bool(self._options.coverage)

    def begin(self, pool: Pool, parts: Sequence[FilePart]) -> None:
        """Learns the options, and finishes the parts in which they leave nothing to run."""
        context, run = self._context, self._run
        if not run.jobs:  # an investigation, which runs just what it was told to
            return
        if context.options is None and context.job.items:  # an earlier release's plan needs no listing
            task = replace(task_for(context, context.job.items[0]), tell_options=True, preload=())
            context.options = next(
                (e for e in events_of(context, pool, task)[0] if isinstance(e, Options)), None
            )
        self._options = context.options or self._options
        given = run.given[context.job.id] = self._options.given
        self._refuse_unsupported(given)
        context.progress.verbosity = given.verbose
        if self._options.junit:
            self._want_junit(self._options.junit)
        if not _SELECTING.isdisjoint(option.name for option in options_in(run.typed)) or given.lf:
            context.record(Narrowed())
        if self._options.cache and self._may_write(folder := Path(self._options.cache)):
            self._use_cache(PytestCache(folder, Path(self._options.root), context.root), pool, parts)
        if run.listed is not None:
            self._list(pool, parts, run.listed)
        context.progress.expect(sum(not part.finished for part in parts))

    def applied(self, task: Task) -> Task:
        """Adds to a task what the options mean for its process."""
        given = self._options.given
        room = max(1, given.maxfail - sum(self._run.failures.values()))
        files = dict.fromkeys([task.file, *(part.file for part in task.parts)])
        reorders = given.failedfirst or self._only_last_failed
        return replace(
            task,
            maxfail=given.maxfail if task.repeat else min(room, given.maxfail),
            last_failed=tuple(test for file in files if reorders for test in self._failures_in(file)),
            only_last_failed=self._only_last_failed,
            echo=given.capture in ("no", "tee-sys"),
            # What a worker imported before the fork would not be measured.
            preload=() if self._options.coverage else task.preload,
        )

    def saw(self, event: Event) -> None:
        if isinstance(event, Output):
            self._context.progress.echo(event.text)
        elif isinstance(event, JUnitWanted):
            self._want_junit(event.path)
        elif isinstance(event, Finished) and event.failure:
            self._failed.add(event.test)

    def blocking(self, failed: Collection[str]) -> Collection[str]:
        """Returns those of the job's failed tests that block."""
        return self._run.blocking(self._context.job, failed)

    def check_failures(self, scheduler: Scheduler) -> None:
        """Raises FindingError once --maxfail failures block, if this job has more to run."""
        context, run, limit = self._context, self._run, self._options.given.maxfail
        if limit <= 0:
            return
        failed = {*scheduler.settled, *(self._failed if context.suite.flaky_blocks else ())}
        if len(failed) > self._counted:
            self._counted, run.failures[context.job.id] = len(failed), len(self.blocking(failed))
        if sum(run.failures.values()) < limit:
            return
        finding = stopped_by_maxfail(limit)
        own_args = context.suite.args[: len(context.suite.args) - len(run.typed)]
        is_for_all = _STOPPING.isdisjoint(option.name for option in options_in(own_args))
        run.stops |= {job.id: finding for job in run.jobs if is_for_all or job.suite == context.job.suite}
        if any(not part.finished for work in (*scheduler.queue, *scheduler.running) for part in work.parts):
            raise FindingError(finding)

    def end(self, scheduler: Scheduler) -> None:
        self._context.progress.end_echo()
        coverage, run, job = self._options.coverage, self._run, self._context.job
        if not coverage or run.listed is not None:
            return
        later = run.jobs[[other.id for other in run.jobs].index(job.id) + 1 :]
        reports = dict(coverage["reports"])
        if any(other.suite == job.suite for other in later):
            reports.pop("markdown-append", None)
        if scheduler.settled and self._options.given.no_cov_on_fail:
            reports = {}
        run.coverage = report_coverage(self._context, {**coverage, "reports": reports})

    def _refuse_unsupported(self, given: Given) -> None:
        context, option = self._context, unsupported.unsupported_option(given)
        if given.collectonly and self._run.listed is None:
            summary = "--collect-only is among pytest's settings, so no test would run"
            raise FindingError(misuse(summary, "Give it on gpulane's command line instead."))
        if option:
            paths = context.suite.paths or sorted({item.file for item in context.job.items})
            command = unsupported.plain_command(
                context.python, list(map(context.from_workdir, paths)), context.suite.args
            )
            action = "Take it out of addopts, or run plain pytest."
            finding = misuse(unsupported.refusal(option), action)
            raise FindingError(replace(finding, repro=context.repro(command)))

    def _may_write(self, path: Path) -> bool:
        """Whether gpulane may write where pytest would. A container's settings must not reach beyond it."""
        context, real = self._context, Path(os.path.realpath(path))
        mounted = (context.root.resolve(), context.recorder.out.resolve())
        return context.executor.image is None or any(map(real.is_relative_to, mounted))

    def _want_junit(self, path: str) -> None:
        if self._run.listed is None and path not in self._junit and self._may_write(Path(path)):
            self._junit.add(path)
            self._context.record(WantedJUnit(path=path))
            remove_earlier_junit([path])

    def _use_cache(self, cache: PytestCache, pool: Pool, parts: Sequence[FilePart]) -> None:
        run, given = self._run, self._options.given
        self._cache = run.caches[self._context.job.id] = cache
        if cache not in run.last_failed:
            if given.cacheclear:
                cache.clear()
            run.last_failed[cache] = cache.last_failed()
        if given.lf:
            wants_none = given.last_failed_no_failures == "none" and not run.last_failed[cache]
            self._only_last_failed = True
            self._only_last_failed = wants_none or self._finds_a_last_failure(pool, parts)
        for part in parts if given.failedfirst or self._only_last_failed else ():
            part.item = replace(part.item, urgent=bool(self._failures_in(part.item.file)))
            if self._only_last_failed and not part.item.urgent and not part.finished:
                pass_over(self._context, part)

    def _failures_in(self, file: str) -> tuple[str, ...]:
        return self._cache.failures_in(file, self._run.last_failed[self._cache]) if self._cache else ()

    def _finds_a_last_failure(self, pool: Pool, parts: Sequence[FilePart]) -> bool:
        """Whether the run holds a test that failed last time. If not, --lf runs them all, as under pytest."""
        run = self._run
        own = {part.item.file: part.item for part in parts}
        items = {item.file: item for job in run.jobs for item in job.items} | own
        for file, item in items.items():
            if not run.still_there and self._failures_in(file):
                task = self.applied(task_for(self._context, item))
                task = task if file in own else replace(task, roots=(), named=True)
                collected, failure = collect(self._context, pool, task)
                run.still_there = bool(failure) or any(event.total for event in collected)
        return run.still_there

    def _list(self, pool: Pool, parts: Sequence[FilePart], listed: list[str]) -> None:
        context = self._context
        for part in sorted((part for part in parts if not part.finished), key=lambda part: part.item.file):
            collected, failure = collect(context, pool, self.applied(task_for(context, part.item)))
            listed += [test for event in collected for test in event.tests]
            pass_over(context, part, failure)
