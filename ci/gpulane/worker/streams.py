"""The pytest plugin that makes pytest's own capture use the worker's files, and passes on what it holds."""

import faulthandler
import functools
import io
import sys
from collections.abc import Callable, Generator, Sequence
from os import dup2, ftruncate, lseek  # bound early: tests mock these
from typing import Any

import pytest

from .capture_files import read_ends
from .capture_fixtures import keep_fixtures_output
from .frames import FrameWriter, write_all
from .output import KIBIBYTE, shortened

KEPT_AFTER_A_TEST = 256 * KIBIBYTE  # of each end of a section; pytest holds every report until it exits


class _WriteAll(io.FileIO):
    """A stream that writes all that it is given, even if a test has made the pipe non-blocking."""

    def write(self, data: Any, /) -> int:
        view = memoryview(data).cast("B")
        write_all(self.fileno(), view)
        return len(view)


class Streams:
    def __init__(self, files: Sequence[int], frames: FrameWriter) -> None:
        self._files, self._frames, self._pipe = files[:2], frames, frames.descriptor
        keep_fixtures_output(files[2:])
        self._running = False
        self._reports: list[pytest.TestReport] = []
        # Unbuffered, so that a crash loses nothing under `-s` either.
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(
                _WriteAll(number, "w", closefd=False), "utf-8", "replace", "", write_through=True
            )
            for number in (1, 2)
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        """Takes over the capture, which has just begun. It has no public interface for this."""
        method = getattr(early_config.known_args_namespace, "capture", "no")
        if method not in ("fd", "sys"):
            return
        manager: Any = early_config.pluginmanager.get_plugin("capturemanager")
        captures = manager._global_capturing
        for capture, file in zip((captures.out, captures.err), self._files, strict=True):
            if method == "fd":
                dup2(file, capture.tmpfile.fileno(), inheritable=False)
                dup2(file, capture.targetfd)
                capture.snap = functools.partial(self._take_file, file)
            else:
                capture.snap = functools.partial(self._take_text, capture.snap)
            capture.writeorg = lambda text: None  # it was passed on when it was taken

    def _take_file(self, file: int) -> str:
        if not (parts := read_ends(file)):
            return ""
        self._frames.send_from_any_process("captured", file=file)
        lseek(file, 0, 0)
        ftruncate(file, 0)
        for part in parts:
            write_all(self._pipe, memoryview(part))
        self._frames.send_from_any_process("captured", file=None)
        return b"".join(parts).decode(errors="replace")

    def _take_text(self, take: Callable[[], str]) -> str:
        text = take()
        write_all(self._pipe, memoryview(text.encode(errors="replace")))
        return text

    def pytest_sessionstart(self) -> None:
        faulthandler.enable(self._files[1])  # so that a crash's stack follows the test's last words

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._running, self._reports = True, []
        yield
        self._running = False
        _shorten(item._report_sections)
        for report in self._reports:
            _shorten(report.sections)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, None]:
        """Keeps pytest's progress marks out of the tests' output."""
        outcome = yield
        if self._running and not outcome.excinfo and (status := outcome.get_result()):
            outcome.force_result((status[0], "", ""))


def _shorten(sections: list[Any]) -> None:
    for index, (*title, text) in enumerate(sections):
        if len(text) > 2 * KEPT_AFTER_A_TEST:
            sections[index] = (*title, shortened(text, KEPT_AFTER_A_TEST, KEPT_AFTER_A_TEST))
