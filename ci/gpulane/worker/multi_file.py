"""The pytest plugin that runs several files in one process, to find order dependence."""

import os
from collections.abc import Generator
from typing import Any

import pytest

from .collection import TEST_ID, finish_guarding, keep_in_this_process, printable
from .folders import ROOT
from .frames import FrameWriter
from .preload_guard import PreloadGuard
from .redaction import Redactor
from .reporter import Reporter
from .task import Task


class MultiFileReporter(Reporter):
    """Reports tests in pytest's order. Leaves out `task.done`, and all that would come after `task.only`."""

    def __init__(self, task: Task, frames: FrameWriter, guard: PreloadGuard | None) -> None:
        super().__init__(self._reported_files, frames)
        self._task, self._guard = task, guard
        self._root = ROOT
        self._pytest_root = self._root

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        self._pytest_root = str(config.rootpath)
        keep_in_this_process(config)
        yield

    def _reported_files(self, report: pytest.CollectReport) -> list[str]:
        return [self._named(os.path.join(self._pytest_root, report.fspath))]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        yield
        finish_guarding(self._guard, items)
        redactor = Redactor(os.environ)
        for item in items:
            name = item.nodeid.partition("::")[2] or item.name
            item.stash[TEST_ID] = redactor.test_id(f"{self._named(str(item.path))}::{printable(name)}")
        last = max((at for at, item in enumerate(items, 1) if self._is_wanted(item)), default=0)
        left_out = set(self._task.done)
        items[:] = [item for item in items[:last] if item.stash[TEST_ID] not in left_out]

    def _is_wanted(self, item: pytest.Item) -> bool:
        test, wanted = item.stash[TEST_ID], self._task.only
        return test == wanted or test.startswith((f"{wanted}::", f"{wanted}["))

    def _named(self, path: str) -> str:
        return printable(os.path.relpath(path, self._root))
