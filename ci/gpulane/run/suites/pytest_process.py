"""Turns the events of one pytest process into records, and keeps its parts' progress."""

from collections.abc import Iterator

from msgspec.structs import asdict, replace

from gpulane.measures.compile_logs import events_in
from gpulane.model.attempts import (
    WHILE_COLLECTING,
    BodyRecord,
    Collection,
    Failure,
    Note,
    ReplayEnd,
    Result,
)
from gpulane.results.agreement import collections_agree
from gpulane.run.exit_status import NO_TESTS, failure_of, running_test_failure
from gpulane.run.protocol import (
    Collected,
    Collecting,
    Ended,
    Finished,
    Recorded,
    SessionEvent,
    SharedTeardown,
    Started,
    Task,
)
from gpulane.run.replays import ProcessRun
from gpulane.run.scheduler import Assignment, FilePart
from gpulane.run.suites.pytest_parts import HeldPart, finish_if_done
from gpulane.run.suites.pytest_repro import file_arguments, sequence_arguments
from gpulane.util.spelling import as_argument


class PytestProcess:
    """One process, which runs what remains of a part or a shared session, a retry, or a replay."""

    def __init__(self, number: int, assignment: Assignment, task: Task) -> None:
        self._number, self._assignment, self.task = number, assignment, task
        self._parts = assignment.parts_to_collect
        self._held = HeldPart(self._parts, first_tries=not task.repeat)
        self.log = task.log  # where its output goes now
        self.preloading = False
        self.is_void = False  # preloading changed what a test saw, so nothing more that it says counts
        self.running: str | None = None
        self.failed: dict[str, FilePart] = {}
        self.unrepeatable: set[str] = set()  # failed at work that they would not do alone
        self.made_progress = False
        self._in_shared_teardown = False
        self._recorded = Recorded()
        self._files = {part.item.file for part in self._parts}
        self._collecting: FilePart | None = None
        self._imported: list[FilePart] = []  # in order; only in a shared session
        self._collected: list[FilePart] = []
        self._trusted = True
        self._ran: list[str] = []
        self._not_passed: set[str] = set()
        self._ended_by_test = False
        self._failed_files: set[str] = set()

    @property
    def part(self) -> FilePart:
        """The part of its latest test."""
        return self._held.part

    def accept(self, event: SessionEvent) -> Iterator[BodyRecord]:
        if isinstance(event, Started):
            self.running, self._in_shared_teardown = event.test, False
            self._turn_to(event.part)
            yield from self._held.move_to(self._parts[event.part])
        elif isinstance(event, Collecting):
            self._turn_to(event.part)
            self._collecting = None if event.part is None else self._parts[event.part]
            self._imported += filter(None, [self._collecting])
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

    def abandon(self) -> None:
        """Takes back a process whose work another must do from the start."""
        self._held.release()
        for part in self._parts:
            part.done.difference_update(self._ran)

    def is_file(self, test: str) -> bool:
        return test in self._files

    def run(self, ended: Ended) -> ProcessRun:
        ended_by_test = self._ended_by_test or ended.poisoned
        ahead = self._collected
        if self.task.claims:  # other processes would have taken the other files, and at its end, all else
            ahead = [self.part] if ended_by_test or self.task.maxfail else []
        return ProcessRun(
            tests=self._ran,
            not_passed=self._not_passed,
            unreached=[test for part in ahead for test in part.remaining],
            ended_by_test=ended_by_test,
            checks_session=ended.checks_session,
        )

    def repro_arguments(self, result: Result) -> list[str] | None:
        """Returns the arguments with which pytest shows the failure of this test, or of the file, again."""
        test, origin = result.test, self._assignment.origin
        if origin and result.repeat == "retry" and result.outcome == "passed":
            return sequence_arguments(origin.parts, origin.run.up_to(test))
        if not result.failure:
            return None
        if self.is_file(test):
            return self._file_repro(test)
        if result.repeat == "replay" or test in self.unrepeatable:
            return sequence_arguments(self._parts, list(dict.fromkeys([*self._ran, test])))
        return [as_argument(test)]

    def _file_repro(self, file: str) -> list[str]:
        """In a shared session, any file that was imported may have caused a failure outside the tests."""
        earlier = [part for part in self._imported if part.item.file not in self._failed_files]
        arguments = file_arguments([*earlier, *(part for part in self._parts if part.item.file == file)])
        return [*arguments, "--collect-only"] if earlier and not self._collected else arguments

    def _turn_to(self, index: int | None) -> None:
        self.log = self.task.parts[index].log if self.task.parts and index is not None else self.task.log

    def _on_collection(self, event: Collected) -> Iterator[BodyRecord]:
        part = self._parts[event.part]
        item, first = part.item, part.collection
        found = {name: value for name, value in asdict(event).items() if name not in ("part", "seconds")}
        found["isolation"] = "none" if self.task.parts else event.isolation
        collection = Collection(file=item.file, piece=item.piece, **found)
        differs = first is not None and not collections_agree(first, collection)
        self._collected.append(part)
        if self.task.repeat:
            if differs:
                self._trusted = False
                yield Note(
                    text=f"{item.file} collects differently in each process, so a retry proves nothing."
                )
        elif differs or not part.finished:
            part.collection, part.seconds = collection, part.seconds + (0 if first else event.seconds)
            part.broken |= item.file in self._failed_files and not event.total
            yield collection
            yield from finish_if_done(part)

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
        if self.is_file(event.test):
            self._failed_files.update([event.test] if failure else [])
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
        self.running, part = None, self.part
        if not self._trusted:
            return
        self._ran.append(result.test)
        self.made_progress = True
        if result.outcome != "passed":
            self._not_passed.add(result.test)
        if not self.task.repeat:
            part.done.add(result.test)
            part.test_seconds.append(result.seconds)
            part.seconds += result.seconds if self.task.parts else 0
        if self._in_shared_teardown:
            self.unrepeatable.add(result.test)
            result = replace(result, repeatable=False)
        if result.failure:
            self.failed[result.test] = part
        if result.failure or not self._assignment.expected:  # a replay for a hook's sake improves no outcome
            yield self._placed(result)

    def _on_end(self, ended: Ended) -> Iterator[BodyRecord]:
        repeats, outside = bool(self.task.repeat), None
        self._held.release()
        if repeats and ended.limit == "job":  # it proved nothing, and `--resume` will owe it
            return
        if self.running is not None:
            self.part.crashes_in_a_row += not repeats
            self._ended_by_test = True
            failure = running_test_failure(ended, self.task)
            yield from self._finish_test(
                Result(test=self.running, outcome="failed", seconds=ended.step_seconds, failure=failure)
            )
        elif self._collected or not repeats:
            outside = self._failure_outside_tests(ended)
        ends_first_tries = not repeats and ended.limit != "job"
        lost = self._lost_parts(outside) if ends_first_tries else []
        blamed = [self._collecting] if self._collecting else [self.part]
        blamed = blamed if self._collected or self._collecting else lost or blamed
        for file in dict.fromkeys(part.item.file for part in blamed) if outside else ():
            yield Result(test=file, outcome="error", seconds=ended.step_seconds, failure=outside)
        if self._assignment.purpose == "replay":
            yield ReplayEnd(process=self._number)
        elif ends_first_tries:
            self.part.seconds += 0 if self.task.parts else ended.seconds
            for part in lost:
                part.broken = True
            for part in self._parts:
                yield from finish_if_done(part)

    def _lost_parts(self, failure: Failure | None) -> list[FilePart]:
        """Returns the parts that another process would get no further with."""
        if self.task.parts and not self._collected:
            culprits = {self._collecting.item.file} if self._collecting and failure else self._failed_files
            if culprits:
                self.made_progress = True
                return [part for part in self._parts if part.item.file in culprits]
        if self.made_progress or self._assignment.had_company:
            return []
        if failure and failure.is_kill:  # anyone on the machine may have done that
            return [self.part]
        return [part for part in self._parts if not part.finished and (part.remaining or not part.collection)]

    def _failure_outside_tests(self, ended: Ended) -> Failure | None:
        if ended.poisoned or ended.limit == "job":
            return None
        if ended.pytest_status is None or not (self._collected or self._failed_files):
            moment = "between tests" if self._collected else WHILE_COLLECTING
            return failure_of(ended, self.task, "pytest", moment)
        if ended.limit or ended.status != ended.pytest_status:
            failure = failure_of(ended, self.task, "Python", "while exiting, after its last test")
            return replace(failure, kind="crash") if failure.kind == "exit" else failure
        # A file's error explains any status of its own process, but only a failure's in a shared session.
        is_explained = self._failed_files and not (self.task.parts and self._collected)
        has_failure = bool(self.failed or self._failed_files)
        if ended.status in (0, NO_TESTS) or is_explained or (has_failure and ended.status == 1):
            return None
        return failure_of(ended, self.task, "pytest", "outside any test") if self._trusted else None
