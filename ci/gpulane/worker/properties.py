"""The pytest plugin that gathers what tests record for JUnit, and keeps each process from writing its own."""

import os
from collections.abc import Generator, Iterable
from typing import Any

import pytest
from _pytest.junitxml import xml_key

from .frames import FrameWriter
from .output import KIBIBYTE, shortened


class Properties:
    def __init__(self, frames: FrameWriter) -> None:
        self._frames = frames
        self._of_suite: list[Any] = []
        self._of_test: list[Any] = []
        self._reason = ""
        self._has_xml = False

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if xml := session.config.stash.get(xml_key, None):
            self._frames.send("junit-wanted", path=xml.logfile)
            xml.logfile, self._of_suite, self._has_xml = os.devnull, xml.global_properties, True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """Makes `record_testsuite_property` work without --junitxml, where pytest's does nothing."""
        outcome = yield
        if fixturedef.argname != "record_testsuite_property" or self._has_xml or outcome.excinfo:
            return
        original = outcome.get_result()

        def record(name: str, value: object) -> None:
            original(name, value)
            self._of_suite.append((name, value))

        fixturedef.cached_result = (record, *fixturedef.cached_result[1:])
        outcome.force_result(record)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._of_test = list(report.user_properties)
        if report.passed and hasattr(report, "wasxfail"):
            self._reason = _text(f"xpass: {report.wasxfail}")

    def pytest_runtest_logfinish(self) -> None:
        if self._of_test or self._of_suite or self._reason:
            of_test, of_suite = _texts(self._of_test), _texts(self._of_suite)
            self._frames.send("recorded", of_test=of_test, of_suite=of_suite, reason=self._reason)
            self._of_test, self._reason = [], ""
            self._of_suite.clear()


def _texts(properties: Iterable[Any]) -> list[list[str]]:
    pairs = (entry for entry in properties if isinstance(entry, tuple | list) and len(entry) == 2)
    return [[_text(name), _text(value)] for name, value in pairs]


def _text(value: object) -> str:
    try:
        text = str(value)
    except Exception:  # without --junitxml pytest never looks at it, so it must not fail the test
        text = object.__repr__(value)
    return shortened(text.encode(errors="backslashreplace").decode(), 48 * KIBIBYTE, 16 * KIBIBYTE)
