"""Asks pytest which files a suite has, once set-up is done, and corrects the job's work by the answer."""

import shlex
from functools import partial

from msgspec.structs import replace

from gpulane.model.attempts import Fault
from gpulane.plan.items import whole_item
from gpulane.plan.unplanned import compare
from gpulane.results.listings import listed_job
from gpulane.run.context import JobContext, JobTimeoutError
from gpulane.run.exit_status import failure_of
from gpulane.run.pool import Pool
from gpulane.run.protocol import Described, Ended, Event, Listed, Options, Preloaded, Preloading, Task
from gpulane.run.refusals import check_accepted
from gpulane.run.scheduler import FilePart
from gpulane.run.suites.pytest_tasks import listing_task, pytest_command
from gpulane.util.spelling import as_argument

MOST_WARMED = 8  # each tries the GPU, which takes memory there


def listed_parts(context: JobContext, pool: Pool, parts: list[FilePart]) -> list[FilePart] | None:
    """Returns the parts to run, or None if pytest cannot start, which is recorded as a fault."""
    if not context.suite.paths:  # a plan of an earlier release, or one file under investigation
        return parts
    if (listed := ask_pytest(context, pool)) is None:
        return None
    listing = compare(context.plan, context.job, listed.files, context.root)
    context.record(listing)
    known = {item.file for item in listed_job(context.job, context.listings).items}
    job = listed_job(context.job, [*context.listings, listing], partial(whole_item, context.suite))
    files = {item.file for item in job.items}
    parts = [part for part in parts if part.item.file in files]
    parts += [FilePart(item) for item in job.items if item.file not in known]
    context.progress.expect(sum(not part.finished for part in parts))
    return parts


def ask_pytest(context: JobContext, pool: Pool) -> Listed | None:
    """Returns pytest's answer, and keeps it for repro commands. Records a fault if there is none."""
    task = listing_task(context)
    listed, ended = _run(context, pool, task)
    if not listed and failure_of(ended, task, "pytest").is_kill:  # anyone on the machine may have done that
        task = listing_task(context)
        listed, ended = _run(context, pool, task)
    if not listed and ended.limit == "job":
        raise JobTimeoutError
    if not listed:
        failure = context.with_log(failure_of(ended, task, "pytest", "while collecting"), task.log)
        command = pytest_command(context, "--collect-only", *map(as_argument, task.roots), ranks=task.ranks)
        context.record(Fault(step="collection", failure=failure, repro=context.repro(shlex.join(command))))
    context.listed = listed
    return listed


def _workers(context: JobContext) -> int:
    host = context.host
    return context.suite.workers or min(int(host.cores), host.max_workers or MOST_WARMED)


def _run(context: JobContext, pool: Pool, task: Task) -> tuple[Listed | None, Ended]:
    events: list[Event] = []
    pool.start(task, events.append)
    pool.warm(task, min(_workers(context), len(context.job.items), MOST_WARMED))
    context.progress.running(task.log, "collecting")
    while not (events and isinstance(ended := events[-1], Ended)):
        context.poll(pool)
    context.progress.running(task.log, None)
    for event in events:
        if isinstance(event, Described):
            context.describe(event)
        elif isinstance(event, Options):
            context.options = event
        elif isinstance(event, Preloaded) and event.problem:
            context.stop_preloading(event.problem)
    check_accepted(ended)
    if sum(isinstance(event, Preloading) - isinstance(event, Preloaded) for event in events) > 0:
        context.stop_preloading("the worker died while preloading")
        return _run(context, pool, replace(task, preload=()))
    return next((event for event in events if isinstance(event, Listed)), None), ended
