"""Runs a suite of many scripts. Each is one test."""

from collections.abc import Iterator, Sequence

from gpulane.model.attempts import BodyRecord, Collection, Result
from gpulane.plan.items import args_of
from gpulane.run.context import JobContext
from gpulane.run.exit_status import script_failure
from gpulane.run.protocol import Ended, Event, Task
from gpulane.run.resuming import RemainingWork
from gpulane.run.scheduler import Assignment
from gpulane.run.suites.scheduled import PartProcess, run_parts
from gpulane.run.suites.script import ran_no_test, script_command
from gpulane.run.torchrun import rank_log


def run_scripts(context: JobContext, work: RemainingWork) -> None:
    for part in work.parts:
        file = part.item.file
        part.collection = Collection(file=file, piece=1, tests=(file,), total=1, digest="", isolation="fresh")
        context.record(part.collection)
    with context.open_pool(context.env) as pool:
        run_parts(context, pool, work, _ScriptProcess)


class _ScriptProcess(PartProcess):
    def __init__(self, context: JobContext, number: int, assignment: Assignment) -> None:
        super().__init__(context, number, assignment)
        item = self.part.item
        task = Task(
            kind="script",
            log=context.new_log(item.file),
            timeout=item.timeout,
            file=item.file,
            args=args_of(context.suite, item.file),
            ranks=item.ranks or 0,
        )
        self.task = self.limited(task)

    def command(self, tests: Sequence[str]) -> list[str]:
        return script_command(self.context, self.task)

    def accept(self, event: Event) -> Iterator[BodyRecord]:
        is_repeat, task = self.assignment.purpose is not None, self.task
        if not isinstance(event, Ended) or (is_repeat and event.limit == "job"):
            return
        seconds = round(event.seconds, 3)
        if event.status != 0 or event.limit:
            failure, rank = script_failure(event, task)
            result = Result(test=task.file, outcome="failed", seconds=seconds, failure=failure)
            yield self.finish_test(result, task.log if rank is None else rank_log(task.log, rank))
        else:
            passed = Result(test=task.file, outcome="passed", seconds=seconds)
            yield ran_no_test(self.context, task.file) or self.finish_test(passed, task.log)
        if not is_repeat and event.limit != "job":
            yield self.finish_part()
