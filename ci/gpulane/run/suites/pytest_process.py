"""Turns the events of one pytest process into records, and keeps its part's progress."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from gpulane.measures.compile_logs import events_in
from gpulane.model.attempts import BodyRecord, Collection, Failure, Note, PieceEnd, Result
from gpulane.results.agreement import collections_agree
from gpulane.run.exit_status import NO_TESTS, failure_of, running_test_failure
from gpulane.run.protocol import Collected, Ended, Finished, SessionEvent, SharedTeardown, Started, Task
from gpulane.run.scheduler import FilePart
from gpulane.util.spelling import as_argument

# A fixture that kills every process would otherwise cost one process per test.
MOST_CRASHES_IN_A_ROW = 25


class PytestProcess:
    """One process, which runs all that remains of a part, or the retry of one test."""

    def __init__(self, part: FilePart, task: Task) -> None:
        self.part, self.task = part, task
        self.preloading = False
        self.running: str | None = None
        self.failed: list[str] = []
        self.unrepeatable: set[str] = set()  # failed at work that they would not do alone
        self._in_shared_teardown = False
        self._collected = False
        self._trusted = True
        self._results = 0
        self._file_failed = False

    def accept(self, event: SessionEvent) -> Iterator[BodyRecord]:
        if isinstance(event, Started):
            self.running, self._in_shared_teardown = event.test, False
        elif isinstance(event, SharedTeardown):
            self._in_shared_teardown = event.active
        elif isinstance(event, Finished):
            yield from self._on_result(event)
        elif isinstance(event, Collected):
            yield from self._on_collection(event)
        else:
            yield from self._on_end(event)

    def repro_arguments(self, test: str) -> list[str]:
        """Returns the arguments with which pytest shows this test, or the file itself, fail again."""
        item = self.part.item
        if test != item.file and test not in self.unrepeatable:
            return [as_argument(test)]
        file = as_argument(item.file)
        return [f"{file}::{name}" for name in item.select] or [file]

    def _on_collection(self, event: Collected) -> Iterator[BodyRecord]:
        item, first = self.part.item, self.part.collection
        collection = Collection(file=item.file, piece=item.piece, **msgspec.structs.asdict(event))
        self._collected = True
        if not self.task.repeat:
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
            if not self.task.repeat:
                yield result
        elif event.rerun:
            yield from [result] if self._trusted else []
        else:
            self.part.crashes_in_a_row = 0
            yield from self._finish_test(result)

    def _finish_test(self, result: Result) -> Iterator[BodyRecord]:
        self.running = None
        self._results += 1
        self.part.done.add(result.test)
        if self._in_shared_teardown:
            self.unrepeatable.add(result.test)
            result = replace(result, repeatable=False)
        if self._trusted:
            self.failed += [result.test] if result.failure else []
            yield result

    def _on_end(self, ended: Ended) -> Iterator[BodyRecord]:
        part, item = self.part, self.part.item
        if self.running is not None:
            part.crashes_in_a_row += 1
            failure = running_test_failure(ended, self.task)
            yield from self._finish_test(
                Result(test=self.running, outcome="failed", seconds=ended.step_seconds, failure=failure)
            )
        elif (self._collected or not self.task.repeat) and (outside := self._failure_outside_tests(ended)):
            yield Result(test=item.file, outcome="error", seconds=ended.step_seconds, failure=outside)
        if not self.task.repeat and ended.limit != "job":
            yield from self._finish_part_if_done(ended)

    def _failure_outside_tests(self, ended: Ended) -> Failure | None:
        if ended.poisoned or ended.limit == "job":
            return None
        if ended.pytest_status is None or not (self._collected or self._file_failed):
            moment = "between tests" if self._collected else "while collecting"
            return failure_of(ended, self.task, "pytest", moment)
        if ended.limit or ended.status != ended.pytest_status:
            failure = failure_of(ended, self.task, "Python", "while exiting, after its last test")
            return replace(failure, kind="crash") if failure.kind == "exit" else failure
        if ended.status in (0, NO_TESTS) or self._file_failed or (self.failed and ended.status == 1):
            return None
        return failure_of(ended, self.task, "pytest", "outside any test") if self._trusted else None

    def _finish_part_if_done(self, ended: Ended) -> Iterator[BodyRecord]:
        part, item = self.part, self.part.item
        part.seconds += ended.seconds
        gave_up = part.crashes_in_a_row >= MOST_CRASHES_IN_A_ROW
        if part.remaining and self._results and not gave_up:
            return
        if part.remaining and gave_up:
            yield Note(
                text=f"{item.file}: gave up after {MOST_CRASHES_IN_A_ROW} tests in a row ended their process."
            )
        part.finished = True
        yield PieceEnd(file=item.file, piece=item.piece, seconds=round(part.seconds, 3))
