"""Builds a log's outline from what the parsers of its formats find."""

import re
from collections.abc import Callable
from itertools import islice, takewhile

from gpulane.triage.formats.outline import Outline, Step
from gpulane.triage.formats.test_runners import Judge, Sessions
from gpulane.triage.scan.cursor import LineCursor
from gpulane.triage.scan.lines import Line

MAX_STEPS = 300
_EXITED = re.compile(r"(?i)exit(?:ed with)? (?:code|status)|^\[Pipeline\]|^##\[(?:end)?group|^\^\^\^|^\+ ")


class OutlineBuilder:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self.step = Step()
        self.steps = [self.step]
        self.sessions = Sessions(self.step, judge)
        self.status: bool | None = None  # the engine's last word: True for success
        self.sequential = True
        self.passed_at = self.passed_run = 0
        self.run = 0  # counts the jobs of a log that holds several
        self.skip_to = 0  # the lines before this one echo a script
        self.branches = 0  # how many `parallel` blocks are open
        self.script: Step | None = None  # the step of Actions that is running

    def begin(self, cursor: LineCursor, step: Step) -> None:
        self.step.mark_stop(cursor.line.number)
        if len(self.steps) >= MAX_STEPS:
            idle = [old for old in self.steps[:-20] if not old.failed]
            if not idle:
                return  # so many have failed that the rest may as well be one step
            self.steps = [old for old in self.steps if old not in idle]
        if self.step.tests and sum(len(old.tests) for old in self.steps) > 20_000:
            return
        self.run += self.sequential and bool(step.job) and step.job != self.step.job
        step.run = self.run
        if step.run == self.step.run and self.sequential:
            step.machine = self.step.machine
        self.step = step
        self.steps.append(step)
        self.sessions = Sessions(step, self._judge)

    def stop(self, cursor: LineCursor, job: str = "") -> None:
        self.step.keep_tail(cursor)
        if not self.step.stops:
            above = takewhile(lambda line: line.number >= self.skip_to, cursor.before(12))
            said = (line for line in above if not _EXITED.search(line.body))
            self.step.final_lines = list(islice(said, 2))
        self.step.stops = [*self.step.stops[:3], cursor.line]
        if self.script and self.step.cleanup and not self.script.failed:
            self.script.stops = [cursor.line]  # it printed another engine's log, clean-up and all
        self.step.mark_stop(cursor.line.number, job)
        self.status = False

    def finish(self, last: LineCursor, is_quiet: Callable[[Line], bool]) -> Outline:
        tail = [line for line in (last.line, *last.before(12)) if line.body]
        self.step.mark_stop(last.line.number)
        if not self.step.failed:
            self.step.final_lines = tail[:2]
            self.step.keep_tail(last)
        if self.status and not self._nothing_follows(self.passed_at, last.line.number):
            self.status = False
        if self.status is None:
            self.status = self._ends_with_passing_tests(last.line.number, is_quiet)
        return Outline(self.steps, self.status, self.sequential, tail)

    def _nothing_follows(self, number: int, end: int) -> bool:
        """Whether only the runner's closing lines follow line `number`."""
        later = any(
            signal.last_seen > number and not signal.tentative for signal in self.step.signals.values()
        )
        return end - number <= 30 and not later and self.step.run == self.passed_run

    def _ends_with_passing_tests(self, end: int, is_quiet: Callable[[Line], bool]) -> bool:
        passed_at = self.sessions.passed_at
        if passed_at is None or end - passed_at > 10 or len(self.steps) > 1 or self.step.failed:
            return False
        complaints = any(not signal.tentative for signal in self.step.signals.values())
        late_clues = any(line.number > passed_at for line in self.step.clues)
        quiet = all(is_quiet(line) for line in self.step.tail if line.number > passed_at)
        return quiet and not complaints and not late_clues and all(test.flaky for test in self.step.tests)
