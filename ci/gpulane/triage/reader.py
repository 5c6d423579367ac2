"""Reads a log into an outline: splits it into steps, and passes each marker line to its handler."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from gpulane.model.rules import Rule
from gpulane.triage.cursor import LineCursor
from gpulane.triage.fallback import is_quiet
from gpulane.triage.recognise import recognise, signal_for
from gpulane.triage.rulebook import Rulebook, contains
from gpulane.triage.scan import Scan, ScanOptions
from gpulane.triage.sessions import Sessions, captured
from gpulane.triage.signals import MACHINE_FAULTS, Signal
from gpulane.triage.steps import Outline, Step
from gpulane.triage.tracebacks import end_of_traceback

_MAX_STEPS = 300
_CLEANUP = (
    r"(?i)upload|teardown|clean-?up|codecov|coveralls|test-report|publish-.*test|junit|notify|slack|cache/save"
    r"|docker(?:[ -]compose)? (?:stop|kill|rm|down|logs|system prune|logout)|^Post |Post Actions|chown|^kill "
    r"|\|\| true$|^'/.*'$"  # the last is a hook of a self-hosted runner
)
_STEP_SETTINGS = re.compile(rb":(?:(?<=\sshell:) |(?<=\swith:)|(?<=\senv:))")  # a colon is quick to find
_EXITED = re.compile(r"(?i)exit(?:ed with)? (?:code|status)|^\[Pipeline\]|^##\[(?:end)?group|^\^\^\^|^\+ ")

# These say how the job or its tests ended, and can be evidence of why as well.
_ALSO_EVIDENCE = ("step-failed", "job-failed", "command-ended", "tests-failed")


def read_log(chunks: Iterable[bytes], book: Rulebook, options: ScanOptions | None = None) -> Outline:
    reader, scan = _Reader(book), Scan(book, options)
    for cursor, (marker, rules) in scan.cursors(chunks):
        reader.read(cursor, marker, rules)
    return reader.finish(scan.last_cursor())


def _job_of(cursor: LineCursor) -> str:
    """The job's name in a line of `gh run view --log`, which starts each line with its job and step."""
    columns = cursor.block.data[cursor.start : cursor.end].partition(b"##[")[0].split(b"\t")
    return columns[0].decode(errors="replace") if len(columns) == 3 else ""


class _Reader:
    def __init__(self, book: Rulebook) -> None:
        self.book = book
        self.step = Step()
        self.steps = [self.step]
        self.sessions = Sessions(book, self.step)
        self.status: bool | None = None  # the engine's last word: True for success
        self.sequential = True
        self._passed_at = self._passed_run = 0
        self._run = 0
        self._skip_to = 0
        self._branches = 0
        self._script: Step | None = None  # the step of Actions that is running
        self._failed_branches: set[str] = set()

    def read(self, cursor: LineCursor, marker: Rule | None, rules: Sequence[Rule]) -> None:
        line = cursor.line
        if line.number < self._skip_to:
            return
        if line.raised or (rules and rules[0].verdict == "ignore" and rules[0].name in self.book.own):
            marker = None
        own = bool(rules) and rules[0].name in self.book.own
        wanted = marker is None or marker.name in _ALSO_EVIDENCE or (own and marker.name != "test-failed")
        if marker and marker.name in ("step-failed", "job-failed"):
            self.sessions.leave_test()
        if wanted and (rules or line.raised) and (signal := recognise(self.book, cursor, rules)):
            self.sessions.add(signal)
        if line.text.startswith("##[error]") and not (marker and marker.name == "step-failed"):
            self._stop(cursor)
        if marker:
            self._handler(marker)(marker, cursor)

    def _handler(self, marker: Rule) -> Callable[[Rule, LineCursor], None]:
        name = f"on_{marker.name.replace('-', '_')}"
        handler: Callable[[Rule, LineCursor], None] = getattr(self, name, None) or getattr(
            self.sessions, name
        )
        return handler

    def finish(self, last: LineCursor) -> Outline:
        tail = [line for line in (last.line, *last.before(12)) if line.body]
        self.step.mark_stop(last.line.number)
        if not self.step.failed:
            self.step.final_lines = tail[:2]
            self.step.keep_tail(last)
        if self.status and not self._nothing_follows(self._passed_at, last.line.number):
            self.status = False
        if self.status is None:
            self.status = self._ends_with_passing_tests(last.line.number)
        return Outline(self.steps, self.status, self.sequential, tail)

    def _nothing_follows(self, number: int, end: int) -> bool:
        """Whether only the runner's closing lines follow line `number`."""
        later = any(
            signal.last_seen > number and not signal.tentative for signal in self.step.signals.values()
        )
        return end - number <= 30 and not later and self.step.run == self._passed_run

    def _ends_with_passing_tests(self, end: int) -> bool:
        passed_at = self.sessions.passed_at
        if passed_at is None or end - passed_at > 5 or len(self.steps) > 1 or self.step.failed:
            return False
        complaints = any(not signal.tentative for signal in self.step.signals.values())
        late_clues = any(line.number > passed_at for line in self.step.clues)
        quiet = all(is_quiet(line) for line in self.step.tail if line.number > passed_at)
        return quiet and not complaints and not late_clues and all(test.flaky for test in self.step.tests)

    def _begin(self, cursor: LineCursor, step: Step) -> None:
        self.step.mark_stop(cursor.line.number)
        if len(self.steps) >= _MAX_STEPS:
            idle = [old for old in self.steps[:-20] if not old.failed]
            if not idle:
                return  # so many have failed that the rest may as well be one step
            self.steps = [old for old in self.steps if old not in idle]
        if self.step.tests and sum(len(old.tests) for old in self.steps) > 20_000:
            return
        self._run += self.sequential and bool(step.job) and step.job != self.step.job
        step.run = self._run
        self.step = step
        self.steps.append(step)
        self.sessions = Sessions(self.book, step)

    def _stop(self, cursor: LineCursor, job: str = "") -> None:
        self.step.keep_tail(cursor)
        if not self.step.stops:
            said = (line for line in cursor.before(12) if not _EXITED.search(line.body))
            self.step.final_lines = list(islice(said, 2))
        self.step.stops = [*self.step.stops[:3], cursor.line]
        if self._script and self.step.cleanup and not self._script.failed:
            self._script.stops = [cursor.line]  # it printed another engine's log, clean-up and all
        self.step.mark_stop(cursor.line.number, job)
        self.status = False

    def on_actions_step(self, marker: Rule, cursor: LineCursor) -> None:
        """Skips the echo of the step's script and settings."""
        data = cursor.block.data
        end = data.find(b"##[endgroup]", cursor.end, cursor.end + (1 << 16))
        if end >= 0 and data.find(b"##[group]", cursor.end, end) < 0:
            echo = data[cursor.end : end]
            if not _STEP_SETTINGS.search(echo) and echo.count(b"\n") > 2:
                return  # a group that the script opened, whose title happens to start with "Run"
            if b"##[error]" not in echo:
                self._skip_to = cursor.block.number_at(end)
        title = cursor.line.body.removeprefix("##[group]Run ")
        self._begin(
            cursor, Step(title=title, job=_job_of(cursor), cleanup=contains(_CLEANUP, title.encode()))
        )
        self.step.recovered_at, self._script = self._skip_to, self.step

    def on_cleanup(self, marker: Rule, cursor: LineCursor) -> None:
        if cursor.line.body.startswith(("Post job", "##[group]")):
            self._script = None
        if not self._branches:
            if not self.step.failed:
                self.step.keep_tail(cursor)
            self._begin(cursor, Step(title=cursor.line.body, job=self.step.job, cleanup=True))

    def on_check_run_step(self, marker: Rule, cursor: LineCursor) -> None:
        """Starts a failed step of Jenkins' text for a GitHub check, which has a section for each."""
        path = next((line.body for line in cursor.before(2)), "").split(" / ")
        job = path[-2].removeprefix("Run ") if len(path) > 1 else ""
        self.sequential = False
        if job != self.step.job or not self.step.failed:
            self._begin(cursor, Step(title=" / ".join(path), job=job))
        self.sessions.leave_test()
        self.step.stops = [*self.step.stops[:3], cursor.line]
        self.status = False

    def on_parallel(self, marker: Rule, cursor: LineCursor) -> None:
        self._branches = max(0, self._branches + (-1 if "//" in cursor.line.body else 1))
        self.step.parallel = True

    def on_branch_failed(self, marker: Rule, cursor: LineCursor) -> None:
        branch = captured(marker, cursor.line)
        self.sessions.leave_test()
        self.step.parallel = True
        if len(self._failed_branches) < _MAX_STEPS:
            self._failed_branches.add(branch)
        explained = self.step.causes_seen + len(self.step.tests)
        if 0 < explained < len(self._failed_branches) and not self._branch_was_stopped():
            # Another branch's outage must not excuse this one.
            self.step.add(signal_for(self.book, marker, cursor.line))
        self._stop(cursor, branch)

    def _branch_was_stopped(self) -> bool:
        return any(signal.rule.name == "interrupted" for signal in self.step.signals.values())

    def on_step_failed(self, marker: Rule, cursor: LineCursor) -> None:
        if self.step.title == "Post job cleanup." and "Process completed" in cursor.line.body:
            # Only scripts end with these words, and no script runs in a post step.
            script = next((step for step in reversed(self.steps) if step.title != self.step.title), self.step)
            script.stops = script.stops or [cursor.line]
        self._stop(cursor)

    def on_job_failed(self, marker: Rule, cursor: LineCursor) -> None:
        """Marks the job as failed, and treats what follows its last step as clean-up."""
        if self.step.cleanup and len(self.steps) > 1 and not any(step.failed for step in self.steps):
            # Jenkins reports the failure only after the `post` section.
            self.steps[-2].stops.append(cursor.line)
        self._stop(cursor)
        if not self.step.cleanup and not self.step.parallel and self.sequential:
            self._begin(cursor, Step(title="after the failure", cleanup=True))

    def on_annotation(self, marker: Rule, cursor: LineCursor) -> None:
        """Does nothing. The marker makes the scan stop at each annotation, so that `read` can act on it."""

    def on_command_ended(self, marker: Rule, cursor: LineCursor) -> None:
        self.step.mark_stop(cursor.line.number)
        self.sessions.passed_at = None

    def on_job_passed(self, marker: Rule, cursor: LineCursor) -> None:
        # A downstream job's log can be quoted in its parent's, so a failure is never overruled.
        ended = any(line.body.startswith("Finished:") for step in self.steps for line in step.stops)
        if cursor.line.body.startswith("Cleaning") and self._has_unmarked_errors():
            return
        if self.status is None or (cursor.line.body.startswith("Finished") and not ended):
            self.status = True
        self._passed_at, self._passed_run = cursor.line.number, self.step.run
        self._run, self._script = self.step.run + 1, None

    def _has_unmarked_errors(self) -> bool:
        """Whether the log has errors but no step marks, as text copied from Actions' web page does."""
        marked = any(step.title and not step.cleanup for step in self.steps)
        return not marked and any(step.signals or step.clues or step.tests for step in self.steps)

    def on_recovered(self, marker: Rule, cursor: LineCursor) -> None:
        final = self.step.failed or self.step.parallel

        def got_past(signal: Signal) -> bool:
            outage = signal.verdict == "infra" and signal.cause not in MACHINE_FAULTS
            setup = signal.role == "symptom" or bool(signal.rule.explained_by and signal.verdict == "build")
            return (outage or (setup and signal.verdict != "test")) and not (
                final and signal.followed_by_failure
            )

        self.step.discard(got_past, f"line {cursor.line.number} shows that the job went on")
        self.step.recovered_at = cursor.line.number

    def on_agent_found(self, marker: Rule, cursor: LineCursor) -> None:
        """Ends the wait for an agent, or the loss of one that `retry` made up for."""
        if not (self.step.failed or self.step.cleanup):
            reason = f"line {cursor.line.number} shows that the job got an agent"
            self.step.discard(
                lambda signal: signal.cause == "agent-lost" and not signal.followed_by_failure, reason
            )

    def on_session_start(self, marker: Rule, cursor: LineCursor) -> None:
        if not self.step.parallel:
            self.on_recovered(marker, cursor)
        self.sessions.on_session_start(marker, cursor)

    def on_traceback(self, marker: Rule, cursor: LineCursor) -> None:
        end = end_of_traceback(cursor)
        if end and (signal := recognise(self.book, end, self.book.look_up(end.line.body)[1], certain=True)):
            self.sessions.add(signal)
        else:
            self.step.clues.append(cursor.line)
