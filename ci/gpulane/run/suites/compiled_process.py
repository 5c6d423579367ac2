"""Turns the events of one ctest or GoogleTest process into records."""

import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from gpulane.model.attempts import BodyRecord, Failure, Note, ReplayEnd, Result
from gpulane.run.context import JobContext
from gpulane.run.exit_status import failure_of, running_test_failure
from gpulane.run.protocol import Ended, Event, Finished, FoundTest, Started, Task
from gpulane.run.scheduler import Assignment
from gpulane.run.suites.ctest_arguments import without_choosing
from gpulane.run.suites.dealing import reachable
from gpulane.run.suites.pytest_parts import MOST_CRASHES_IN_A_ROW
from gpulane.run.suites.pytest_repro import MOST_LENGTH
from gpulane.run.suites.scheduled import PartProcess

CTEST_ALLOWANCE = 60.0  # ctest enforces the limits; this much later, it has hung itself


class _CompiledProcess(PartProcess):
    running: str | None = None
    _file_failed = False

    def accept(self, event: Event) -> Iterator[BodyRecord]:
        if isinstance(event, Started):
            self.running = event.test
        elif isinstance(event, Finished):
            result = Result(
                test=event.test,
                outcome=event.outcome,
                seconds=event.seconds,
                failure=event.failure,
                reason=event.reason,
            )
            if event.test == self.task.file:
                yield self._failed_file(result)
            else:
                self.running, self.part.crashes_in_a_row = None, 0
                yield self.finish_test(result, self.task.log)
        elif isinstance(event, Ended) and not (self.assignment.purpose and event.limit == "job"):
            yield from self._on_end(event)

    def _failed_file(self, result: Result) -> Result:
        self._file_failed = True
        return self.with_repro(result, self.task.log, self.tests)

    def _on_end(self, ended: Ended) -> Iterator[BodyRecord]:
        part, purpose = self.part, self.assignment.purpose
        is_cut_off = ended.pytest_status is None
        lone = self.tests[0] if is_cut_off and len(self.tests) == 1 and not self.ran else None
        if victim := self.running or (lone if ended.limit != "job" else None):
            self.ended_by_test = True
            failure = running_test_failure(ended, self.task)
            result = Result(test=victim, outcome="failed", seconds=ended.step_seconds, failure=failure)
            yield self.finish_test(result, self.task.log)
        elif outside := self._failure_outside_tests(ended):
            yield self._failed_file(Result(test=self.task.file, outcome="error", failure=outside))
        if purpose == "replay":
            yield ReplayEnd(process=self.number)
        if purpose or ended.limit == "job":
            return
        part.crashes_in_a_row += is_cut_off
        if part.remaining and part.crashes_in_a_row >= MOST_CRASHES_IN_A_ROW:
            yield Note(text=f"{self.task.file}: gave up after {MOST_CRASHES_IN_A_ROW} crashes in a row.")
        elif part.remaining and (self.ran or is_cut_off):
            return
        yield self.finish_part()

    def _failure_outside_tests(self, ended: Ended) -> Failure | None:
        is_explained = ended.status == ended.pytest_status or (self._file_failed and ended.status == 1)
        if ended.limit == "job" or (is_explained and not ended.limit and ended.status is not None):
            return None
        failure = failure_of(ended, self.task, self.task.file, "outside any test")
        return replace(failure, kind="crash") if ended.status == 0 else failure

    def _names(self, tests: Sequence[str]) -> list[str]:
        return [test.removeprefix(f"{self.task.file}::") for test in tests]


def gtest_env(context: JobContext) -> dict[str, str]:
    """Fixes the order of shuffled cases, which a replay must repeat."""
    is_shuffled = "--gtest_shuffle" in context.suite.args or "GTEST_SHUFFLE" in context.env
    if not is_shuffled or "GTEST_RANDOM_SEED" in context.env:
        return {}
    return {"GTEST_RANDOM_SEED": str(zlib.crc32(context.plan.id.encode()) % 99_999 + 1)}


class GtestProcess(_CompiledProcess):
    def __init__(self, context: JobContext, number: int, assignment: Assignment) -> None:
        super().__init__(context, number, assignment)
        item = self.part.item
        if self.part.crashes_in_a_row > 1 and not assignment.purpose:
            self.tests = self.tests[:1]  # a crash outside any case then costs only the case that it precedes
        log, args = context.new_log(item.file), context.suite.args
        task = Task(
            kind="gtest",
            log=log,
            file=item.file,
            args=args,
            timeout=item.timeout,
            piece=item.piece,
            paths=(*self.tests,),
            repeat=assignment.repeat,
        )
        self.task = self.limited(task)

    def command(self, tests: Sequence[str]) -> list[str]:
        context, chosen = self.context, f"--gtest_filter={':'.join(self._names(tests))}"
        seed = [f"{name}={value}" for name, value in gtest_env(context).items()]
        binary = os.path.join(".", context.from_workdir(self.task.file))
        return [*seed, binary, *context.suite.args, *([chosen] if len(chosen) < MOST_LENGTH else [])]


class CtestProcess(_CompiledProcess):
    def __init__(
        self, context: JobContext, number: int, assignment: Assignment, known: Mapping[str, FoundTest]
    ) -> None:
        super().__init__(context, number, assignment)
        item, self._known = self.part.item, known
        needed = [known[test] for test in self._with_earlier(self.tests)]
        limits = [item.timeout if one.timeout is None else one.timeout for one in needed]
        task = Task(
            kind="ctest",
            log=context.new_log(self.tests[0]),
            file=item.file,
            args=("--timeout", f"{item.timeout:g}", *without_choosing(context.suite.args)),
            timeout=sum(limits) + CTEST_ALLOWANCE
            if all(limits) and "--timeout" not in context.suite.args
            else None,
            piece=item.piece,
            paths=(*self.tests,),
            repeat=assignment.repeat,
            select=tuple(str(one.number) for one in needed),
        )
        self.task = self.limited(task)

    def _with_earlier(self, tests: Sequence[str]) -> list[str]:
        """Adds the tests that these depend on. ctest would add only their fixtures."""
        own = self.part.collection.tests if self.part.collection else ()
        after = {test: [other for other in self._known[test].after if other in self._known] for test in own}
        return reachable(tests, after)

    def command(self, tests: Sequence[str]) -> list[str]:
        names = (re.sub(r" #\d+$", "", name) for name in self._names(self._with_earlier(tests)))
        chosen = "|".join(re.sub(r"[][^$.*+?|()\\]", r"\\\g<0>", name) for name in names)
        folder, args = self.context.from_workdir(self.task.file), without_choosing(self.context.suite.args)
        return ["ctest", "--test-dir", folder, *args, "--output-on-failure", "-R", f"^({chosen})$"]
