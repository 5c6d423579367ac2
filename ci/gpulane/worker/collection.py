"""The pytest plugin that decides which tests this process runs."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .folders import ROOT
from .frames import FrameWriter
from .import_effects import PreloadGuard
from .parameters import digest, parameter_digests
from .redaction import Redactor
from .task import Task

TEST_ID = pytest.StashKey[str]()


def piece_of(tests: list[str], piece: int, pieces: int) -> set[str]:
    """Returns one piece's tests, by the plan's rule 1.

    Sorting makes it independent of the order of collection; dealing in turn spreads a slow
    function's variants over all pieces.
    """
    return set(sorted(tests)[piece - 1 :: pieces])


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def keep_in_this_process(config: pytest.Config) -> None:
    config.option.continue_on_collection_errors = True
    if hasattr(config.option, "numprocesses"):  # `-n auto` in addopts; gpulane is the one to spread tests
        vars(config.option).update(numprocesses=0, dist="no", tx=[])


def finish_guarding(guard: PreloadGuard | None, items: list[pytest.Item]) -> None:
    if guard:
        marks = (mark for item in items for mark in item.iter_markers("filterwarnings"))
        guard.finish(text for mark in marks for text in mark.args)


class Collector:
    def __init__(self, task: Task, frames: FrameWriter, seed: int | None, guard: PreloadGuard | None) -> None:
        self._task, self._frames, self._seed, self._guard = task, frames, seed, guard
        self._path = Path(os.path.abspath(os.path.join(ROOT, task.file)))
        self._reached = task.named or not task.roots

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        keep_in_this_process(config)
        self._divide_basetemp(config)
        yield

    def _divide_basetemp(self, config: pytest.Config) -> None:
        """Gives this process its own --basetemp, since pytest empties it while other files use it."""
        if shared := getattr(config.option, "basetemp", None):
            task = self._task
            with contextlib.suppress(OSError):  # pytest will say what is wrong with it
                os.makedirs(shared, exist_ok=True)
            own = digest([task.file, str(task.piece), *task.repeat])[:8]
            config.option.basetemp = os.path.join(shared, own)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._reached |= collector.path == self._path and self._path.is_file()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._reached |= not report.passed

    def _report_unreached(self) -> None:
        """Reports a file that pytest listed for the job, and did not come to in this process."""
        task, result = (
            self._task,
            functools.partial(self._frames.send, "result", test=printable(self._task.file)),
        )
        if task.gpus and self._path.is_file():  # the job may have more GPUs than this file gets
            result(outcome="skipped", reason=f"pytest ignores this file with {task.gpus} GPU(s)")
        else:
            message = f"pytest collects {printable(task.file)} in one process, and not in another"
            result(outcome="error", failure={"kind": "collection", "message": message})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        """Keeps only this process's tests. It runs last, after -k, -m and other plugins."""
        outcome = yield
        if not outcome.excinfo:
            items[:] = self._choose(items)

    def _choose(self, items: list[pytest.Item]) -> list[pytest.Item]:
        finish_guarding(self._guard, items)
        task = self._task
        tests = self._name(items)
        if not (tests or self._reached):
            self._report_unreached()
        in_piece = piece_of(list(tests), task.piece, task.pieces)
        self._frames.send(
            "collected",
            tests=[test for test in tests if test in in_piece],
            total=len(tests),
            digest=digest(sorted(tests)),
            parameters=parameter_digests(tests),
            isolation=task.isolation,
            seed=self._seed,
        )
        if task.repeat:
            return [tests[test] for test in task.repeat if test in tests]
        wanted = in_piece.difference(task.done)
        return [item for test, item in tests.items() if test in wanted]

    def _name(self, items: list[pytest.Item]) -> dict[str, pytest.Item]:
        """Gives each test a unique id that starts with the plan's file, whatever pytest's rootdir is."""
        tests = {}
        seen: Counter[str] = Counter()
        redactor = Redactor(os.environ)
        for item in items:
            if all(node.path != self._path for node in item.listchain()):  # a plugin added it
                continue
            test = printable(f"{self._task.file}::{item.nodeid.partition('::')[2] or item.name}")
            test = redactor.test_id(test)
            seen[test] += 1
            if seen[test] > 1:
                test += f" #{seen[test]}"
            item.stash[TEST_ID] = test
            tests[test] = item
        return tests
