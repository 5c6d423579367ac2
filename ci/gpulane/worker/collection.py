"""The pytest plugin that decides which tests this process runs."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter  # bound early: tests mock it
from typing import Any

import pytest

from .folders import ROOT
from .frames import FrameWriter
from .parameters import digest, parameter_digests
from .preload_guard import PreloadGuard
from .redaction import Redactor
from .task import Part, Task, parts_of

TEST_ID = pytest.StashKey[str]()
PART = pytest.StashKey[int]()  # a position among the task's parts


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


@dataclass
class _File:
    """What the collection has found of one file."""

    name: str
    path: Path
    reached: bool
    parts: dict[int, Part] = field(default_factory=dict)
    modules: list[pytest.Module] = field(default_factory=list)
    has_a_test: bool = False  # before -k and -m choose
    seconds: float = 0.0

    @property
    def is_empty(self) -> bool:
        is_imported = any(vars(module).get("_obj") for module in self.modules)  # an ignored file is not
        return is_imported and not self.has_a_test


class Collector:
    def __init__(self, task: Task, frames: FrameWriter, seed: int | None, guard: PreloadGuard | None) -> None:
        self._task, self._frames, self._seed, self._guard = task, frames, seed, guard
        self._files: dict[Path, _File] = {}
        for index, part in enumerate(parts_of(task)):
            path = Path(os.path.abspath(os.path.join(ROOT, part.file)))
            file = self._files.setdefault(path, _File(part.file, path, part.named or not task.roots))
            file.parts[index] = part
        self._current: _File | None = None
        self._since = 0.0
        self._unsuccessful: list[tuple[pytest.CollectReport, list[_File]]] = []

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
            own = digest([task.file, str(task.piece), str(task.process), *task.repeat])[:8]
            config.option.basetemp = os.path.join(shared, own)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._turn_to(file := self._file_of(collector))
        if file and collector.path == file.path:
            file.reached |= file.path.is_file()
        if file and isinstance(collector, pytest.Module) and "Doctest" not in type(collector).__name__:
            file.modules.append(collector)

    def _turn_to(self, file: _File | None) -> None:
        """Says which file a crash or a hang would now be due to, and counts the time of the last."""
        if file is self._current or not self._task.parts:
            return
        if self._current:
            self._current.seconds += perf_counter() - self._since
        self._current, self._since = file, perf_counter()
        self._frames.send("collecting", part=min(file.parts) if file else None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        outcome = yield
        if not outcome.excinfo and not outcome.get_result().passed:
            own = self._file_of(collector)
            below = [file for file in self._files.values() if file.path.is_relative_to(collector.path)]
            self._unsuccessful.append((outcome.get_result(), [own] if own else below))

    def files_of(self, report: pytest.CollectReport) -> list[str]:
        """Names the files that a failed or skipped collector stands for."""
        found = next((files for other, files in self._unsuccessful if other is report), None)
        files = found or ([self._current] if self._current else list(self._files.values()))
        for file in files:
            file.reached = True
        return [printable(file.name) for file in files]

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if file := self._file_of(item):
            file.has_a_test = True

    def _file_of(self, node: pytest.Collector | pytest.Item) -> _File | None:
        paths = (parent.path for parent in reversed(node.listchain()))
        return next((self._files[path] for path in paths if path in self._files), None)

    def _report_unreached(self, file: _File) -> None:
        """Reports a file that pytest listed for the job, and did not come to in this process."""
        name, gpus = printable(file.name), self._task.gpus
        if gpus and file.path.is_file():  # the job may have more GPUs than this file gets
            reason = f"pytest ignores this file with {gpus} GPU(s)"
            self._frames.send("result", test=name, outcome="skipped", reason=reason)
        else:
            message = f"pytest collects {name} in one process, and not in another"
            failure = {"kind": "collection", "message": message}
            self._frames.send("result", test=name, outcome="error", failure=failure)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        """Keeps only this process's tests. It runs last, after -k, -m and other plugins."""
        self._turn_to(None)
        outcome = yield
        if not outcome.excinfo:
            items[:] = self._choose(items)

    def _choose(self, items: list[pytest.Item]) -> list[pytest.Item]:
        finish_guarding(self._guard, items)
        by_file = self._name(items)
        wanted: dict[str, pytest.Item] = {}
        for file in (self._files[path] for path in dict.fromkeys([*by_file, *self._files])):
            if not (by_file[file.path] or file.reached):
                self._report_unreached(file)
            for index in file.parts:
                wanted |= self._report_part(file, index, by_file[file.path])
        for test in wanted.keys() & self._task.expected:
            wanted[test].add_marker(
                pytest.mark.xfail(reason="it has failed before", strict=False), append=False
            )
        if self._task.repeat:
            return [wanted[test] for test in self._task.repeat if test in wanted]
        return [item for item in items if item.stash.get(TEST_ID, None) in wanted]

    def _report_part(self, file: _File, index: int, tests: dict[str, pytest.Item]) -> dict[str, pytest.Item]:
        """Sends a part's collection, and returns those of its tests that this process may run."""
        part = file.parts[index]
        in_piece = piece_of(list(tests), part.piece, part.pieces)
        self._frames.send(
            "collected",
            tests=[test for test in tests if test in in_piece],
            total=len(tests),
            digest=digest(sorted(tests)),
            parameters=parameter_digests(tests),
            isolation=self._task.isolation,
            seed=self._seed,
            empty=file.is_empty,
            part=index,
            seconds=file.seconds,
        )
        for test in in_piece:
            tests[test].stash[PART] = index
        if self._task.repeat:
            return tests
        return {} if part.finished else {test: tests[test] for test in in_piece.difference(part.done)}

    def _name(self, items: list[pytest.Item]) -> dict[Path, dict[str, pytest.Item]]:
        """Gives each test a unique id that starts with the plan's file, whatever pytest's rootdir is."""
        by_file: dict[Path, dict[str, pytest.Item]] = defaultdict(dict)
        seen: Counter[str] = Counter()
        redactor = Redactor(os.environ)
        for item in items:
            if (file := self._file_of(item)) is None:  # a plugin added it
                continue
            test = printable(f"{file.name}::{item.nodeid.partition('::')[2] or item.name}")
            test = redactor.test_id(test)
            seen[test] += 1
            if seen[test] > 1:
                test += f" #{seen[test]}"
            item.stash[TEST_ID] = test
            by_file[file.path][test] = item
        return by_file
