"""Turns the events of one pytest process into records, and keeps its part's progress."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from gpulane.measures.compile_logs import events_in
from gpulane.model.attempts import (
    WHILE_COLLECTING,
    BodyRecord,
    Collection,
    Failure,
    Note,
    PieceEnd,
    ReplayEnd,
    Result,
)
from gpulane.results.agreement import collections_agree
from gpulane.run.exit_status import NO_TESTS, failure_of, running_test_failure
from gpulane.run.protocol import (
    Collected,
    Ended,
    Finished,
    Recorded,
    SessionEvent,
    SharedTeardown,
    Started,
    Task,
)
from gpulane.run.replays import ProcessRun
from gpulane.run.scheduler import Assignment
from gpulane.run.suites.pytest_repro import file_arguments, sequence_arguments
from gpulane.util.spelling import as_argument

# A fixture that kills every process would otherwise cost one process per test.
MOST_CRASHES_IN_A_ROW = 25


class PytestProcess:
    """One process, which runs all that remains of a part, the retry of one test, or a replay."""

    def __init__(self, number: int, assignment: Assignment, task: Task) -> None:
        self._number, self._assignment = number, assignment
        self.part, self.task = assignment.parts[0], task
        self.preloading = False
        self.running: str | None = None
        self.failed: list[str] = []
        self.unrepeatable: set[str] = set()  # failed at work that they would not do alone
        self._in_shared_teardown = False
        self._recorded = Recorded()
        self._collected = False
        self._trusted = True
        self._ran: list[str] = []
        self._not_passed: set[str] = set()
        self._ended_by_test = False
        self._file_failed = False

    def accept(self, event: SessionEvent) -> Iterator[BodyRecord]:
        if isinstance(event, Started):
            self.running, self._in_shared_teardown = event.test, False
        elif isinstance(event, Recorded):
            self._recorded = event
        elif isinstance(event, SharedTeardown):
            self._in_shared_teardown = event.active
        elif isinstance(event, Finished):
            yield from self._on_result(event)
        elif isinstance(event, Collected):
            yield from self._on_collection(event)
        else:
            yield from self._on_end(event)

    def run(self, ended: Ended) -> ProcessRun:
        return ProcessRun(
            tests=self._ran,
            not_passed=self._not_passed,
            unreached=self.part.remaining,
            ended_by_test=self._ended_by_test or ended.poisoned,
            checks_session=ended.checks_session,
        )

    def failed_session(self, ended: Ended) -> Result:
        failure = Failure(kind="exit", message="A hook of pytest failed the session", output=ended.output)
        return Result(test=self.part.item.file, outcome="error", failure=failure)

    def repro_arguments(self, result: Result) -> list[str] | None:
        """Returns the arguments with which pytest shows the failure of this test, or of the file, again."""
        test, origin, parts = result.test, self._assignment.origin, self._assignment.parts
        if origin and result.repeat == "retry" and result.outcome == "passed":
            return sequence_arguments(origin.parts, origin.run.up_to(test))
        if not result.failure:
            return None
        if test == self.part.item.file:
            return file_arguments(self.part)
        if result.repeat == "replay" or test in self.unrepeatable:
            return sequence_arguments(parts, list(dict.fromkeys([*self._ran, test])))
        return [as_argument(test)]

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
        failure = event.failure
        recorded, self._recorded = self._recorded, Recorded()
        result = Result(
            test=event.test,
            outcome=event.outcome,
            seconds=event.seconds,
            failure=failure
            and replace(failure, shared_fixture=event.shared_fixture, poisoned=event.poisoned),
            reason=event.reason or recorded.reason,
            properties=recorded.of_test,
            suite_properties=recorded.of_suite,
            compiles=None if event.dynamo_log is None else events_in(event.dynamo_log),
        )
        if event.test == self.part.item.file:
            self._file_failed |= event.failure is not None
            if not self.task.repeat:
                yield result
        elif event.rerun:
            yield from [self._placed(result)] if self._trusted else []
        else:
            self.part.crashes_in_a_row = 0
            yield from self._finish_test(result)

    def _placed(self, result: Result) -> Result:
        return replace(result, process=self._number, repeat=self._assignment.purpose)

    def _finish_test(self, result: Result) -> Iterator[BodyRecord]:
        self.running = None
        if not self._trusted:
            return
        self._ran.append(result.test)
        if result.outcome != "passed":
            self._not_passed.add(result.test)
        if not self.task.repeat:
            self.part.done.add(result.test)
        if self._in_shared_teardown:
            self.unrepeatable.add(result.test)
            result = replace(result, repeatable=False)
        self.failed += [result.test] if result.failure else []
        yield self._placed(result)

    def _on_end(self, ended: Ended) -> Iterator[BodyRecord]:
        part, item, repeats = self.part, self.part.item, bool(self.task.repeat)
        if repeats and ended.limit == "job":  # it proved nothing, and `--resume` will owe it
            return
        if self.running is not None:
            part.crashes_in_a_row += not repeats
            self._ended_by_test = True
            failure = running_test_failure(ended, self.task)
            yield from self._finish_test(
                Result(test=self.running, outcome="failed", seconds=ended.step_seconds, failure=failure)
            )
        elif (self._collected or not repeats) and (outside := self._failure_outside_tests(ended)):
            yield Result(test=item.file, outcome="error", seconds=ended.step_seconds, failure=outside)
        if self._assignment.purpose == "replay":
            yield ReplayEnd(process=self._number)
        elif not repeats and ended.limit != "job":
            yield from self._finish_part_if_done(ended)

    def _failure_outside_tests(self, ended: Ended) -> Failure | None:
        if ended.poisoned or ended.limit == "job":
            return None
        if ended.pytest_status is None or not (self._collected or self._file_failed):
            moment = "between tests" if self._collected else WHILE_COLLECTING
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
        if part.remaining and self._ran and not gave_up:
            return
        if part.remaining and gave_up:
            yield Note(
                text=f"{item.file}: gave up after {MOST_CRASHES_IN_A_ROW} tests in a row ended their process."
            )
        part.finished = True
        yield PieceEnd(file=item.file, piece=item.piece, seconds=round(part.seconds, 3))
