"""Turns the events of one pytest process into records, and keeps its part's progress."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from gpulane.measures.compile_logs import events_in
from gpulane.model.attempts import BodyRecord, Collection, Failure, Note, PieceEnd, Result
from gpulane.results.agreement import collections_agree
from gpulane.run.exit_status import NO_TESTS, failure_of, running_test_failure
from gpulane.run.protocol import Collected, Ended, Finished, Inherited, SessionEvent, Started, Task
from gpulane.run.scheduler import FilePart
from gpulane.util.spelling import as_argument

# A fixture that kills every process would otherwise cost one process per test.
MOST_DEATHS_IN_A_ROW = 25


class PytestProcess:
    """One process, which runs all that remains of a part, or the retry of one test."""

    def __init__(self, part: FilePart, task: Task) -> None:
        self.part, self.task = part, task
        self.preloading = False
        self.running: str | None = None
        self.failed: list[str] = []
        self.unrepeatable: set[str] = set()  # failed at work that they would not do alone
        self._at_inherited_work = False
        self._collected = False
        self._trusted = True
        self._results = 0
        self._file_failed = False

    def accept(self, event: SessionEvent) -> Iterator[BodyRecord]:
        if isinstance(event, Started):
            self.running, self._at_inherited_work = event.test, False
        elif isinstance(event, Inherited):
            self._at_inherited_work = event.at_work
        elif isinstance(event, Finished):
            yield from self._on_result(event)
        elif isinstance(event, Collected):
            yield from self._on_collection(event)
        else:
            yield from self._on_end(event)

    def repro_arguments(self, test: str) -> list[str]:
        """What to give pytest to see this test, or the file itself, fail again."""
        item = self.part.item
        if test != item.file and test not in self.unrepeatable:
            return [as_argument(test)]
        file = as_argument(item.file)
        return [f"{file}::{name}" for name in item.select] or [file]

    def _on_collection(self, event: Collected) -> Iterator[BodyRecord]:
        item, first = self.part.item, self.part.collection
        collection = Collection(file=item.file, piece=item.piece, **msgspec.structs.asdict(event))
        self._collected = True
        if self.task.only is None:
            self.part.collection = collection
            yield collection
        elif first and not collections_agree(first, collection):
            self._trusted = False
            yield Note(text=f"{item.file} collects differently in each process, so a retry proves nothing.")

    def _on_result(self, event: Finished) -> Iterator[BodyRecord]:
        result = Result(
            test=event.test,
            outcome=event.outcome,
            seconds=event.seconds,
            failure=event.failure,
            reason=event.reason,
            compiles=None if event.dynamo_log is None else events_in(event.dynamo_log),
        )
        if event.test == self.part.item.file:
            self._file_failed |= event.failure is not None
            if self.task.only is None:
                yield result
        elif event.rerun:
            yield from [result] if self._trusted else []
        else:
            self.part.deaths_in_a_row = 0
            yield from self._settle(result)

    def _settle(self, result: Result) -> Iterator[BodyRecord]:
        self.running = None
        self._results += 1
        self.part.done.add(result.test)
        if self._at_inherited_work:
            self.unrepeatable.add(result.test)
            result = replace(result, repeatable=False)
        if self._trusted:
            self.failed += [result.test] if result.failure else []
            yield result

    def _on_end(self, ending: Ended) -> Iterator[BodyRecord]:
        part, item = self.part, self.part.item
        if self.running is not None:
            part.deaths_in_a_row += 1
            failure = running_test_failure(ending, self.task)
            yield from self._settle(
                Result(test=self.running, outcome="failed", seconds=ending.step_seconds, failure=failure)
            )
        elif (self._collected or self.task.only is None) and (outside := self._failure_outside_tests(ending)):
            yield Result(test=item.file, outcome="error", seconds=ending.step_seconds, failure=outside)
        if self.task.only is None and ending.limit != "job":
            yield from self._close_unless_more(ending)

    def _failure_outside_tests(self, ending: Ended) -> Failure | None:
        if ending.poisoned or ending.limit == "job":
            return None
        if ending.pytest_status is None or not (self._collected or self._file_failed):
            moment = "between tests" if self._collected else "while collecting"
            return failure_of(ending, self.task, "pytest", moment)
        if ending.limit or ending.status != ending.pytest_status:
            failure = failure_of(ending, self.task, "Python", "while exiting, after its last test")
            return replace(failure, kind="crash") if failure.kind == "exit" else failure
        if ending.status in (0, NO_TESTS) or self._file_failed or (self.failed and ending.status == 1):
            return None
        return failure_of(ending, self.task, "pytest", "outside any test") if self._trusted else None

    def _close_unless_more(self, ending: Ended) -> Iterator[BodyRecord]:
        part, item = self.part, self.part.item
        part.seconds += ending.seconds
        gave_up = part.deaths_in_a_row >= MOST_DEATHS_IN_A_ROW
        if part.remaining and self._results and not gave_up:
            return
        if part.remaining and gave_up:
            yield Note(
                text=f"{item.file}: gave up after {MOST_DEATHS_IN_A_ROW} tests in a row ended their process."
            )
        part.finished = True
        yield PieceEnd(file=item.file, piece=item.piece, seconds=round(part.seconds, 3))
