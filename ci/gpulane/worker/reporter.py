"""The pytest plugin that turns all phases and subtests of a test into one result."""

import functools
import os
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import pytest

from .blame import checks_session, raised_by_shared_fixture, watch_exit_status
from .collection import PART, TEST_ID
from .dynamo import DynamoRecorder
from .frames import FrameWriter
from .output import KIBIBYTE, shortened
from .poison import STICKY_ERROR, pending_gpu_error

AnyReport = pytest.TestReport | pytest.CollectReport
FORK_DIED = "???"  # the phase that pytest-forked reports for a test that ended its process
PASSED_ON = ("Captured stdout", "Captured stderr")  # sections that the supervisor has already


@dataclass
class Try:
    outcome: str = "passed"
    seconds: float = 0.0
    reason: str = ""
    failed_reports: list[pytest.TestReport] = field(default_factory=list)
    exception: str = ""
    set_up: bool = False
    called: bool = False
    poisoned: bool = False
    shared_fixture: bool = False  # one of them failed
    in_shared_teardown: bool = False  # in the current phase


class Reporter:
    def __init__(
        self,
        files_of: Callable[[pytest.CollectReport], list[str]],
        frames: FrameWriter,
        dynamo: DynamoRecorder | None = None,
    ) -> None:
        self._files_of, self._frames, self._dynamo = files_of, frames, dynamo
        self._try = Try()
        self._test = ""
        self._item: pytest.Item | None = None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        for file in () if report.passed else self._files_of(report):
            if report.failed:
                failure = {**failure_from([report], ""), "kind": "collection"}
                self._frames.send("result", test=file, outcome="error", failure=failure)
            else:
                self._frames.send("result", test=file, outcome="skipped", reason=_skip_reason(report))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._test, self._try = item.stash.get(TEST_ID, item.nodeid), Try()
        self._item = item
        outcome = yield
        if not self._frames.in_owner:  # a test forked and its child came back: it must not run the others
            os._exit(0)
        if outcome.excinfo is None:
            self._finish()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logstart(self) -> None:
        self._frames.send("started", test=self._test, part=self._item.stash.get(PART, 0) if self._item else 0)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, None]:
        yield
        if request.scope != "function":
            # Added last, so it runs just before the fixture's own tear-down.
            request.addfinalizer(functools.partial(self._before_teardown, request.fixturename, self._item))

    def _before_teardown(self, fixture: str | None, first_user: pytest.Item | None) -> None:
        """Reports when the running test tears down a shared fixture that only earlier tests used.

        pytest charges a shared fixture's tear-down to whichever test is running. Alone, a test that does
        not use the fixture would pass, and a sure failure would look flaky.
        """
        current = self._try
        is_replaced = not current.set_up  # by one with the next parameter
        is_used = fixture in getattr(self._item, "fixturenames", ()) and not is_replaced
        if self._item is not first_user and not is_used and not current.in_shared_teardown:
            current.in_shared_teardown = True
            self._frames.send("shared-teardown", active=True)

    def _end_phase(self, report: pytest.TestReport) -> None:
        current = self._try
        current.seconds += report.duration
        current.set_up = True
        current.called |= report.when == "call"
        if current.in_shared_teardown and not report.failed:
            self._frames.send("shared-teardown", active=False)
        current.in_shared_teardown = False

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        interruption = {
            "type": excinfo.typename,
            "message": shortened(f"The test stopped pytest with {excinfo.exconly()}", KIBIBYTE, 0),
            "details": shortened(str(excinfo.getrepr(style="native"))),
        }
        self._frames.send("exit-facts", facts={"interruption": interruption})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        current = self._try
        is_subtest = hasattr(report, "context")
        if not is_subtest:
            self._end_phase(report)
        if report.passed:
            return
        current.poisoned |= bool(STICKY_ERROR.search(_message(report)))
        if report.failed:
            current.failed_reports.append(report)
            in_fixture = report.when in ("setup", "teardown")
            current.outcome = "error" if in_fixture and current.outcome != "failed" else "failed"
        elif not report.skipped:  # pytest-rerunfailures is about to try again
            failure = failure_from([report], "")
            result = {"outcome": "failed", "failure": failure, "poisoned": current.poisoned}
            self._frames.send(
                "result", test=self._test, rerun=True, seconds=round(current.seconds, 4), **result
            )
            self._try = Try(poisoned=current.poisoned)
        elif current.outcome == "passed" and not is_subtest:
            current.outcome, current.reason = "skipped", _skip_reason(report)

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo:
            self._try.exception = self._try.exception or call.excinfo.typename
            self._try.shared_fixture |= raised_by_shared_fixture(call.excinfo.value)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if checks_session(session.config):
            self._frames.send("exit-facts", facts={"checks_session": True})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, None]:
        if session.testsfailed and checks_session(session.config):
            watch_exit_status(session, lambda: self._frames.send("exit-facts", facts={"hook_failed": True}))
        yield

    def _finish(self) -> None:
        current = self._try
        result: dict[str, object] = {"outcome": current.outcome, "seconds": round(current.seconds, 4)}
        if current.failed_reports:
            result["failure"] = failure_from(current.failed_reports, current.exception)
            result["shared_fixture"] = current.shared_fixture
        elif current.outcome == "skipped":
            result["reason"] = current.reason
        elif not current.called:  # --setup-only, or a plugin that skips the call
            result.update(outcome="skipped", reason="pytest did not call it")
        if not current.poisoned and (error := pending_gpu_error()):
            current.poisoned = True
            result.update(outcome="failed", failure=_late_failure(error, result.get("failure")))
        if current.poisoned:
            result["poisoned"] = True
        if self._dynamo:
            result["dynamo_log"] = self._dynamo.messages
        self._frames.send("result", test=self._test, **result)
        if current.poisoned:
            # Fixtures and destructors would only fail in turn.
            self._frames.send("exit-facts", facts={"poisoned": True})
            os._exit(1)


def _message(report: AnyReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is not None:
        return str(crash.message)
    lines = report.longreprtext.strip().splitlines() or [""]
    marked = [line[1:].strip() for line in lines if line.startswith("E ")]
    return marked[-1] if marked else lines[-1]


def failure_from(reports: list[Any], exception: str) -> dict[str, str]:
    details = [
        f"{report.head_line}\n{report.longreprtext}" if hasattr(report, "context") else report.longreprtext
        for report in reports
    ]
    logged = {title: text for title, text in reports[-1].sections if not title.startswith(PASSED_ON)}
    return {
        "kind": "crash" if reports[0].when == FORK_DIED else "raised",
        "type": exception,
        "message": shortened(_message(reports[0]), 3 * KIBIBYTE, KIBIBYTE),
        "details": shortened("\n\n".join(details), 32 * KIBIBYTE, 96 * KIBIBYTE),
        "output": shortened("".join(f"\n--- {title} ---\n{text}" for title, text in logged.items())),
    }


def _late_failure(error: Exception, earlier: Any) -> dict[str, str]:
    message = f"{type(error).__name__}: {error}"
    details = f"A kernel that this test launched failed after the test had moved on.\n{message}"
    if earlier:
        return {**earlier, "output": f"{earlier['output']}\n{details}"}
    return {"type": type(error).__name__, "message": message, "details": details, "output": ""}


def _skip_reason(report: AnyReport) -> str:
    if hasattr(report, "wasxfail"):
        reason = f"xfail: {report.wasxfail}".removesuffix(": ")
    else:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return shortened(reason.removeprefix("Skipped: "), KIBIBYTE, 0)
