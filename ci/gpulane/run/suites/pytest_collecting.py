"""Has pytest collect files without running their tests, for --collect-only and --lf."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpulane.model.attempts import WHILE_COLLECTING, Collection, Failure, PieceEnd, Result
from gpulane.model.plan import Item
from gpulane.run.context import JobContext
from gpulane.run.exit_status import failure_of
from gpulane.run.pool import Pool
from gpulane.run.protocol import Collected, Ended, Event, Finished, Task
from gpulane.run.refusals import check_accepted
from gpulane.run.resources import Allocation
from gpulane.run.scheduler import Assignment, FilePart
from gpulane.run.suites.pytest_tasks import pytest_task


def task_for(context: JobContext, item: Item) -> Task:
    assignment = Assignment([FilePart(item)])
    assignment.allocation = Allocation(tuple(context.devices.healthy or ())[: item.gpus], False)
    return pytest_task(context, assignment)


def events_of(context: JobContext, pool: Pool, task: Task) -> tuple[list[Event], Ended]:
    events: list[Event] = []
    pool.start(task, events.append)
    while not (events and isinstance(ended := events[-1], Ended)):
        context.poll(pool)
    check_accepted(ended)
    return events, ended


def collect(context: JobContext, pool: Pool, task: Task) -> tuple[Sequence[Collected], Failure | None]:
    """Returns what the task's file holds, and how collecting it failed."""
    events, ended = events_of(context, pool, replace(task, args=(*task.args, "--collect-only"), echo=False))
    collected = [event for event in events if isinstance(event, Collected)]
    reported = [event for event in events if isinstance(event, Finished)]
    if not collected and not reported:
        return [], failure_of(ended, task, "pytest", WHILE_COLLECTING)
    return collected, next((event.failure for event in reported if event.failure), None)


def pass_over(context: JobContext, part: FilePart, failure: Failure | None = None) -> None:
    """Records that a part has no test to run."""
    item, part.finished = part.item, True
    if failure:
        context.record(Result(test=item.file, outcome="error", failure=failure))
    context.recorder.append(
        Collection(file=item.file, piece=item.piece, tests=(), total=0, digest="", isolation=item.isolation)
    )
    context.recorder.append(PieceEnd(file=item.file, piece=item.piece, seconds=0))
