"""The pytest plugin of one rank. It reports a failure at once, and then waits for the other ranks.

Ranks do not wait for each other between tests, as they would not under plain torchrun: one that skips a
test may have to reach the next one's fixtures before the others can go on.
"""

import _thread
import faulthandler
import functools
import os
import sys
import traceback
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from time import sleep  # bound early: tests mock it
from typing import Any

import pytest

from ..blame import raised_by_shared_fixture
from ..collection import TEST_ID
from ..frames import FrameWriter
from ..output import KIBIBYTE, shortened
from ..poison import STICKY_ERROR
from ..reporter import failure_from
from ..signals import DUMP_STACK
from .escaping import HeldError, held_error, may_excuse_errors
from .mailbox import GO, POLL_SECONDS, STOP, Mailbox

_NO_FAILURES = (pytest.skip.Exception, pytest.xfail.Exception)
HELD_SECONDS = 1.0  # a quicker clean-up ends in pytest's own report, which says more


class RankPlugin:
    def __init__(self, log: str, rank: int, frames: FrameWriter) -> None:
        self._mailbox, self._rank, self._frames = Mailbox(Path(log).parent), rank, frames
        self._stack = self._mailbox.stack(rank).open("ab")
        faulthandler.register(DUMP_STACK, self._stack)
        frames.send("rank-began", pid=os.getpid())
        self._test = ""
        self._unsent: pytest.TestReport | None = None
        self._has_failed = False
        self._first_failure = _thread.allocate_lock()
        self._watched = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if shared := getattr(config.option, "basetemp", None):  # each rank would empty it
            config.option.basetemp = f"{shared}-rank-{self._rank}"

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        items = [] if session.config.option.collectonly else session.items
        self._frames.send("ready", tests=[item.stash.get(TEST_ID, item.nodeid) for item in items])
        if items and STOP in self._wait_for(GO, STOP):
            session.items.clear()
        if items and not may_excuse_errors(session.config):
            # `threading` does not list such a thread, so checks for leaked ones pass.
            _thread.start_new_thread(self._watch, (_thread.get_ident(),))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self._test = item.stash.get(TEST_ID, item.nodeid)
        for name in ("addError", "addFailure"):
            if hasattr(item, name) and not item.get_closest_marker("xfail"):
                setattr(item, name, functools.partial(self._on_unittest_failure, item, getattr(item, name)))
        self._watched = not _is_expected_to_fail(item)
        yield
        self._watched = False
        if self._has_failed or STOP in self._mailbox.orders():
            item.session.shouldfail = "a rank has failed"

    def _watch(self, thread: int) -> None:
        """Reports an error whose clean-up waits, most likely for ranks that are waiting for this one."""
        seen = None
        while not self._has_failed:
            sleep(HELD_SECONDS)
            test, held = self._test, None
            with suppress(Exception):  # the thread goes on meanwhile; the time limit still applies
                held = _held_in(thread) if self._watched else None
                if held and held.error is seen and test == self._test:
                    failure = _failure_of(held.error)
                    self._report(test, held.phase, failure, shared_fixture=held.shared_fixture)
            seen = held and held.error

    def _on_unittest_failure(self, item: pytest.Item, add: Callable[..., None], case: Any, raw: Any) -> None:
        """Reports before `tearDown`, which runs ahead of pytest's report and may wait for the others."""
        add(case, raw)
        if not (self._has_failed or isinstance(raw[1], _NO_FAILURES)):
            call: pytest.CallInfo[None] = pytest.CallInfo.from_call(lambda: None, "call")
            call.excinfo = pytest.ExceptionInfo.from_exc_info(raw)
            self._unsent = pytest.TestReport.from_item_and_call(item, call)
            self._send(raw[1])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A plugin's rerun on one rank alone would meet no peers.
        if not (report.passed or report.skipped or self._has_failed):
            self._unsent = self._unsent or report

    @pytest.hookimpl(trylast=True)
    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        self._send(call.excinfo.value if call.excinfo else None)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> Generator[None, Any, None]:
        self._send()  # a strict xfail that passed has raised nothing
        if nextitem is None or self._has_failed:
            self._frames.send("tearing-down")
        self._after_teardown((yield))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_sessionfinish(self) -> Generator[None, Any, None]:
        self._frames.send("tearing-down")
        self._after_teardown((yield))

    def _after_teardown(self, outcome: Any) -> None:
        """Reports a shared fixture's error by itself, since only the first failure becomes a result."""
        if outcome.excinfo and raised_by_shared_fixture(error := outcome.excinfo[1]):
            self._frames.send("teardown-failed", details=_failure_of(error)["details"])

    def pytest_runtest_logfinish(self) -> None:
        self._send()

    def _send(self, error: BaseException | None = None) -> None:
        """Holds the rank back from its tear-down, which would break slower ranks in their earlier tests."""
        report, self._unsent = self._unsent, None
        if report is None or not self._frames.in_owner:
            return
        failure = failure_from([report], type(error).__name__ if error else "")
        is_shared = error is not None and raised_by_shared_fixture(error)
        self._report(self._test, report.when, failure, shared_fixture=is_shared)
        self._wait_for(STOP)

    def _report(self, test: str, phase: str, failure: dict[str, str], *, shared_fixture: bool) -> None:
        with self._first_failure:
            if not self._has_failed:
                self._frames.send(
                    "result",
                    test=test,
                    outcome="error" if phase in ("setup", "teardown") else "failed",
                    failure=failure,
                    shared_fixture=shared_fixture,
                    poisoned=bool(STICKY_ERROR.search(failure["message"])),
                )
            self._has_failed = True

    def pytest_unconfigure(self) -> None:
        self._frames.send("exiting")

    def _wait_for(self, *words: str) -> list[str]:
        while set(orders := self._mailbox.orders()).isdisjoint(words):
            sleep(POLL_SECONDS)
        return orders


def _is_expected_to_fail(item: Any) -> bool:
    marked = (getattr(item, name, None) for name in ("cls", "function"))
    in_unittest = any(getattr(one, "__unittest_expecting_failure__", False) for one in marked)
    return in_unittest or item.get_closest_marker("xfail") is not None


def _held_in(thread: int) -> HeldError | None:
    handled: Any = sys._current_exceptions().get(thread)
    return held_error(sys._current_frames()[thread], handled[1] if isinstance(handled, tuple) else handled)


def _failure_of(error: BaseException) -> dict[str, str]:
    """Unlike pytest's report, it shows no arguments: printing a tensor would wait for the GPU."""
    line = "".join(traceback.format_exception_only(type(error), error)).strip()
    message = line.removeprefix("AssertionError: ") if str(error).startswith("assert ") else line
    return {
        "kind": "raised",
        "type": type(error).__name__,
        "message": shortened(message, 3 * KIBIBYTE, KIBIBYTE),
        "details": shortened("".join(traceback.format_exception(error))),
        "output": "",
    }
