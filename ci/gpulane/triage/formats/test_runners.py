"""Follows pytest, unittest, gtest and others through a step: which test is reported, and its result."""

import re
from collections.abc import Callable
from typing import NamedTuple

from gpulane.model.rules import Rule
from gpulane.triage.fatal import says_fatal
from gpulane.triage.formats.outline import MAX_TESTS, FailedTest, Step
from gpulane.triage.formats.python import parse_exception
from gpulane.triage.matches import MACHINE_FAULTS, Raised, Signal
from gpulane.triage.rules.patterns import expression
from gpulane.triage.scan.cursor import LineCursor
from gpulane.triage.scan.lines import Line

_PHASE = re.compile(r"ERROR (?:at \w+ of|collecting) ")
_COUNTS = re.compile(r"(\d+) failed, (\d+) passed")
_PASSED = re.compile(r"\b[1-9]\d* passed")
_RAN = re.compile(rb"Ran (\d{1,9}) tests in ")
_RESULTS = re.compile(r"(\w[\w ]{0,20})=(\d{1,9})")
_NEXT_TO_ALL = 30  # passes for each failure
_NAMES_GPU = re.compile(rb"(?i)::.*(?<!no_)(?<!without_)(?:gpu|cuda|rocm)")
_LOST_GPU = re.compile(r"device handle|off the bus|\blost\b|RmInitAdapter")
_HARMLESS_SECTIONS = re.compile(r"RERUNS|warnings summary|PASSES|XFAILURES|XPASSES|slowest")


class Judge(NamedTuple):
    """The decisions that parsing needs on its way."""

    exception: Callable[[Line, Raised], Signal]
    chain: Callable[[Signal, Signal, bool], Signal]


def captured(marker: Rule, line: Line) -> str:
    """The first group of a marker's pattern that took part in the match."""
    found = expression(marker.pattern).search(line.body)
    return next((str(group) for group in found.groups() if group), "") if found else ""


def _short_name(name: str) -> str:
    """A node id as pytest's headings give it."""
    return name.partition("::")[2].replace("::", ".") or name


def _same_test(known: str, name: str) -> bool:
    """Whether two names are of one test, though runners start node ids from different folders."""
    return known == _short_name(name) or f"/{known}".endswith(f"/{name}") or name.endswith(f"/{known}")


def _is_amid_passes(name: str, cursor: LineCursor) -> bool:
    """Whether other cases of this test, or tests that name the GPU, passed before it and after it."""
    stem = (name.partition("[")[0] + "[" if "::" in name else name.partition(".")[0] + ".").encode()
    return all(
        any(stem in line or _NAMES_GPU.search(line.rpartition(b"/")[2]) for line in _passes(text))
        for text in (cursor.text_before(3000), cursor.text_after(3000))
    )


def _mostly_passed(summary: LineCursor) -> bool:
    """Whether pytest's or unittest's summary shows a whole run in which next to no test failed."""
    above, text = summary.text_before(300), summary.line.body
    if counts := _COUNTS.search(text):
        return int(counts[2]) >= _NEXT_TO_ALL * int(counts[1]) and b"stopping after" not in above
    ran = _RAN.search(above)
    if not (ran and text.startswith("FAILED (")):
        return False
    results = {kind: int(count) for kind, count in _RESULTS.findall(text)}
    failed = results.get("failures", 0) + results.get("errors", 0)
    return int(ran[1]) - sum(results.values()) >= _NEXT_TO_ALL * failed


def _passes(text: bytes) -> list[bytes]:
    if b" PASSED" not in text and b" OK ]" not in text:
        return []
    return [line for line in text.split(b"\n") if b" PASSED" in line or b" OK ]" in line]


class Sessions:
    """Assigns each signal of a step to the test that it belongs to, or to the step."""

    def __init__(self, step: Step, judge: Judge) -> None:
        self.step, self._judge = step, judge
        self.passed_at: int | None = None  # the line of the last summary, if it was a pass
        self.running = False
        self._started = 0
        self._current: FailedTest | None = None
        self._in_output = False
        self._harmless = self._in_reruns = False
        self._crash: Signal | None = None  # the first fatal one that no passing run or rerun has followed
        self._by_name: dict[str, list[FailedTest]] = {}
        self._last_raised: dict[str, Signal] = {}  # by process
        self._links: dict[str, bool] = {}  # processes in the middle of a chain; True: `raise ... from`
        self._ignoring: set[str] = set()

    @property
    def in_traceback(self) -> bool:
        """Whether the runner is printing why a test failed."""
        return self._current is not None and not self._in_output

    def add(self, signal: Signal) -> None:
        process = signal.line.process
        lost = signal.cause == "gpu-hardware" and _LOST_GPU.search(signal.line.body)
        if (signal.cause == "gpu-unavailable" or lost) and signal.role == "cause":
            self.step.machine.driver_trouble = signal.line
        if len(self._last_raised) + len(self._links) + len(self._ignoring) > 4096:
            self._last_raised, self._links, self._ignoring = {}, {}, set()
        if signal.raised and process in self._ignoring:
            self._ignoring.discard(process)
            self.step.discarded.append((signal.line, "Python ignored it"))
            return
        if signal.cause == "crash" and self._current is None and says_fatal(signal.line.body):
            if self._harmless and self._in_reruns and signal.line.raised:
                self.step.rerun_crashes.append(signal)
            elif not self._harmless:
                self._crash = self._crash or signal
        if self._harmless:
            self.step.captured_signals.append(signal)
            return
        if signal.raised and process in self._links:
            signal = self._link(signal)
        if self._current is None:
            kept = self.step.add(signal)
        else:
            kept = signal
            self._current.add(signal, captured=self._in_output)
        if signal.raised:
            self._last_raised[process] = kept

    def _link(self, later: Signal) -> Signal:
        direct = self._links.pop(later.line.process)
        earlier = self._last_raised.get(later.line.process)
        if earlier is None:
            return later
        self.step.take(lambda signal: signal is earlier)
        if self._current:
            for signals in (self._current.raised, self._current.output):
                if earlier in signals:
                    signals.remove(earlier)
        return self._judge.chain(earlier, later, direct)

    def leave_test(self) -> None:
        self._current, self._in_output, self._harmless = None, False, False

    def on_chain(self, marker: Rule, cursor: LineCursor) -> None:
        self._links[cursor.line.process] = "direct cause" in cursor.line.body

    def on_ignored_exception(self, marker: Rule, cursor: LineCursor) -> None:
        if any(line.body.startswith("Traceback") for line in cursor.after(2)):
            self._ignoring.add(cursor.line.process)

    def on_session_start(self, marker: Rule, cursor: LineCursor) -> None:
        if self._current and self._in_output:
            return  # a test that runs pytest itself
        self.leave_test()
        self._started, self.running, self.passed_at = cursor.line.number, True, None

    def on_section(self, marker: Rule, cursor: LineCursor) -> None:
        self.leave_test()
        self._harmless = bool(_HARMLESS_SECTIONS.search(cursor.line.body))
        self._in_reruns = "RERUNS" in cursor.line.body

    def on_test_heading(self, marker: Rule, cursor: LineCursor) -> None:
        if not self._harmless:
            self._current = self._new_test(_PHASE.sub("", captured(marker, cursor.line)), cursor.line)
            self._in_output = False
            self._links.clear()

    def on_test_output(self, marker: Rule, cursor: LineCursor) -> None:
        self._in_output = True

    def on_test_failed(self, marker: Rule, cursor: LineCursor) -> None:
        self.leave_test()
        if len(self.step.tests) > MAX_TESTS:
            return
        name = captured(marker, cursor.line)
        tests = self._by_name.get(_short_name(name), [])
        # Tests of one name in different files have one heading each, in the order of their summaries.
        test = next((test for test in tests[-8:] if _same_test(test.name, name)), None)
        test = test or self._new_test(name, cursor.line)
        test.name, test.flaky = test.name if test.reports else name, False
        test.reports = [*test.reports[-1:], cursor.line]
        test.amid_passes = test.amid_passes or _is_amid_passes(name, cursor)
        message = cursor.line.body.partition(f"{name} - ")[2]
        if raised := parse_exception(message, certain=True):
            test.summary = self._judge.exception(cursor.line, raised)

    def _new_test(self, name: str, line: Line) -> FailedTest:
        test = FailedTest(name, line)
        if len(self.step.tests) < MAX_TESTS:
            same_name = self._by_name.setdefault(_short_name(name), [])
            # A verbose run names a test when it fails, long before its heading.
            known = next((other for other in same_name[-8:] if other.reports and not other.raised), None)
            if known and name == _short_name(name):
                return known
            if same_name and name == _short_name(name):
                test.name = same_name[-1].name  # a rerun
            same_name.append(test)
            self.step.tests.append(test)
        elif len(self.step.tests) == MAX_TESTS:
            self.step.tests.append(FailedTest("(more tests)", line, reports=[line]))
        return test

    def on_repro(self, marker: Rule, cursor: LineCursor) -> None:
        command = next((line.body for line in cursor.after(2)), None)
        target = self._current or self._last_raised.get(cursor.line.process)
        if target:
            target.repro = command

    def on_passed_on_rerun(self, marker: Rule, cursor: LineCursor) -> None:
        named = re.findall(r"[^\s'\"]+::[^'\"]+", cursor.line.body)
        if not named and "following" not in cursor.line.body and self.step.tests:
            named = [self.step.tests[-1].name]
        if self._crash:
            self.step.rerun_crashes.append(self._crash)
            self._crash = None
        for name in named:
            for test in self._by_name.get(_short_name(name), [])[-32:]:
                test.flaky = True

    def on_tests_failed(self, marker: Rule, cursor: LineCursor) -> None:
        self.leave_test()
        self.step.mostly_passed = _mostly_passed(cursor)
        self.step.some_passed = bool(_PASSED.search(cursor.line.body))
        started = self._started
        if self.step.tests and self.step.tests[-1].raised and not self.step.parallel:
            # The runner has said why each test failed. The rest came from tests that passed.
            self.step.captured_signals.extend(
                self.step.take(lambda s: s.line.number > started and _is_test_noise(s))
            )
        self._end_session(cursor.line, passed=False)

    def on_tests_passed(self, marker: Rule, cursor: LineCursor) -> None:
        if self._current and self._in_output:
            return
        self.leave_test()
        # unittest gives the count first, and the result below it.
        if cursor.line.body.startswith("Ran ") and not any(
            line.body.startswith("OK") for line in cursor.after(2)
        ):
            return
        started, running = self._started, self.running
        if cursor.line.body.startswith("[") and self.step.tests and self.step.tests[-1].line.number > started:
            return  # gtest counts the passes before it lists the failures
        if self._crash and self._crash.line.number > started and running:
            self._crash = None  # a test that expects a child to die
        if not self.step.parallel:
            self.step.discard(
                lambda s: (
                    s.line.number > started and not s.followed_by_failure and (_is_test_noise(s) or running)
                ),
                "the tests passed after it",
            )
        self._end_session(cursor.line, passed=True)

    def on_result_passed(self, marker: Rule, cursor: LineCursor) -> None:
        """Notes a script's own word that it passed. Unlike a runner's count, it excuses nothing before it."""
        self.passed_at = cursor.line.number

    def _end_session(self, line: Line, *, passed: bool) -> None:
        self._started, self.running = line.number, False
        self.passed_at = line.number if passed else None


def _is_test_noise(signal: Signal) -> bool:
    """Whether it is the kind of line that a passing test can print."""
    if signal.verdict == "infra":
        return signal.cause not in MACHINE_FAULTS[1:]
    return (signal.raised is not None or signal.cause == "assertion") and signal.verdict != "build"
