"""The pytest plugin that keeps what Dynamo logs about each test's graph breaks and recompiles."""

import importlib
import logging
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest

from .output import KIBIBYTE, shortened

# Which module of torch._dynamo logs what. The last has the warning about too many recompiles.
ARTIFACT_LOGGERS = (
    "torch._dynamo.symbolic_convert.__graph_breaks",
    "torch._dynamo.convert_frame.__graph_breaks",
    "torch._dynamo.guards.__recompiles",
)
OTHER_LOGGERS = ("torch._dynamo.guards.__recompiles_verbose", "torch._dynamo.convert_frame")
MOST_MESSAGES = 500  # per test


def _reset_dynamo() -> None:
    """Resets Dynamo, or a function's breaks would count only for the first test that called it."""
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()
        if forget_logged_breaks := getattr(dynamo.utils, "reset_graph_break_dup_checker", None):
            forget_logged_breaks()


class DynamoRecorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] | None = None  # of the latest test; None where there is no torch
        self._paused = False

    def emit(self, record: logging.LogRecord) -> None:
        wanted = ".__" in record.name or record.levelno >= logging.WARNING
        if wanted and self.messages is not None and not self._paused and len(self.messages) < MOST_MESSAGES:
            self.messages.append(shortened(self.format(record), 4 * KIBIBYTE, 4 * KIBIBYTE))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, None]:
        self.messages = None
        with ExitStack() as stack:
            try:
                torch_logging = importlib.import_module("torch._logging._internal")
            except Exception:  # the tests will say what is wrong with torch, if they use it
                pass
            else:
                _reset_dynamo()
                stack.enter_context(self._listening(torch_logging.log_state))
                self.messages = []
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """Pauses recording in a shared fixture, since what it compiles belongs to no one test."""
        outer, self._paused = self._paused, self._paused or fixturedef.scope != "function"
        yield
        self._paused = outer

    @contextmanager
    def _listening(self, log_state: Any) -> Iterator[None]:
        """Captures Dynamo's logs. Unlike TORCH_LOGS, it prints nothing and keeps the user's logging."""
        with ExitStack() as undo:
            for name in (*ARTIFACT_LOGGERS, *OTHER_LOGGERS):
                logger = logging.getLogger(name)
                logger.addHandler(self)
                undo.callback(logger.removeHandler, self)
                if name in ARTIFACT_LOGGERS and not logger.isEnabledFor(logging.DEBUG):
                    undo.callback(logger.setLevel, logger.level)
                    logger.setLevel(logging.DEBUG)
                    # Filters run before handlers. `propagate` would not do: importing Dynamo sets it.
                    logger.addFilter(self._record_and_drop)
                    undo.callback(logger.removeFilter, self._record_and_drop)
            if not log_state.is_artifact_enabled("recompiles"):
                log_state.enable_artifact("recompiles")
                undo.callback(log_state.artifact_names.discard, "recompiles")
            yield

    def _record_and_drop(self, record: logging.LogRecord) -> bool:
        self.emit(record)
        return False
