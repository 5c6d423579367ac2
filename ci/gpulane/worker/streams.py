"""Gives tests the standard streams that they would have under pytest's own capture."""

import io
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest
from _pytest.capture import DontReadFromInput

from .frames import write_all


class _WriteAll(io.FileIO):
    """A stream that writes all that it is given, as the file behind pytest's capture does."""

    def write(self, data: Any, /) -> int:
        view = memoryview(data).cast("B")
        write_all(self.fileno(), view)
        return len(view)


class _Unclosable(io.TextIOWrapper):
    """A stream that ignores `close`. pytest's terminal shares it, so closing it would end the session."""

    def close(self) -> None:
        self.flush()


class Streams:
    def __init__(self) -> None:
        self._streams = [
            _Unclosable(_WriteAll(descriptor, "w", closefd=False), "utf-8", "replace", "", write_through=True)
            for descriptor in (1, 2)
        ]
        self._descriptors = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        self._stdin = DontReadFromInput()
        self._running = False
        self._restore()

    def _restore(self) -> None:
        sys.stdin = self._stdin
        sys.stdout, sys.stderr = self._streams
        for descriptor, saved in self._descriptors.items():
            os.dup2(saved, descriptor)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self._running = True
        self._restore()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._running = False
        self._restore()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, None]:
        """Keeps pytest's progress marks out of the tests' output."""
        outcome = yield
        if self._running and not outcome.excinfo and (status := outcome.get_result()):
            outcome.force_result((status[0], "", ""))
