"""The pytest plugin of one rank. It reports a failure at once, and then waits for the other ranks.

Ranks do not wait for each other between tests, as they would not under plain torchrun: one that skips a
test may have to reach the next one's fixtures before the others can go on.
"""

import faulthandler
import functools
import os
from collections.abc import Callable, Generator
from pathlib import Path
from time import sleep  # bound early: tests mock it
from typing import Any

import pytest

from ..blame import raised_by_shared_fixture
from ..collection import TEST_ID
from ..frames import FrameWriter
from ..poison import STICKY_ERROR
from ..reporter import failure_from
from ..signals import DUMP_STACK
from .mailbox import GO, POLL_SECONDS, STOP, Mailbox

_NO_FAILURES = (pytest.skip.Exception, pytest.xfail.Exception)


class RankPlugin:
    def __init__(self, log: str, rank: int, frames: FrameWriter) -> None:
        self._mailbox, self._rank, self._frames = Mailbox(Path(log).parent), rank, frames
        self._stack = self._mailbox.stack(rank).open("ab")
        faulthandler.register(DUMP_STACK, self._stack)
        frames.send("rank-began", pid=os.getpid())
        self._test = ""
        self._unsent: pytest.TestReport | None = None
        self._has_failed = False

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

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self._test = item.stash.get(TEST_ID, item.nodeid)
        for name in ("addError", "addFailure"):
            if hasattr(item, name) and not item.get_closest_marker("xfail"):
                setattr(item, name, functools.partial(self._on_unittest_failure, item, getattr(item, name)))
        yield
        if self._has_failed or STOP in self._mailbox.orders():
            item.session.shouldfail = "a rank has failed"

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

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._send()  # a strict xfail that passed has raised nothing

    def pytest_runtest_logfinish(self) -> None:
        self._send()

    def _send(self, error: BaseException | None = None) -> None:
        """Holds the rank back from its tear-down, which would break slower ranks in their earlier tests."""
        report, self._unsent = self._unsent, None
        if report is None or not self._frames.in_owner:
            return
        self._has_failed = True
        failure = failure_from([report], type(error).__name__ if error else "")
        self._frames.send(
            "result",
            test=self._test,
            outcome="error" if report.when in ("setup", "teardown") else "failed",
            failure=failure,
            shared_fixture=error is not None and raised_by_shared_fixture(error),
            poisoned=bool(STICKY_ERROR.search(failure["message"])),
        )
        self._wait_for(STOP)

    def pytest_unconfigure(self) -> None:
        self._frames.send("exiting")

    def _wait_for(self, *words: str) -> list[str]:
        while set(orders := self._mailbox.orders()).isdisjoint(words):
            sleep(POLL_SECONDS)
        return orders
