"""The pytest plugin that says which files `pytest PATHS` would collect, and imports none of them."""

import os
from collections.abc import Generator
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from .collection import finish_guarding, keep_in_this_process, printable
from .folders import ROOT
from .frames import FrameWriter
from .narrowing import collects_a_file, empty_report, path_of
from .preload_guard import PreloadGuard


class Lister:
    def __init__(self, frames: FrameWriter, guard: PreloadGuard | None) -> None:
        self._frames, self._guard = frames, guard
        self._start = Path(ROOT)
        self._paths: set[Path] = set()
        self._conftests: list[Path] = []
        self._given_as_absolute: list[Path] = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        keep_in_this_process(config)
        vars(config.option).update(collectonly=True, maxfail=0, basetemp=None)
        self._given_as_absolute = [path_of(argument) for argument in config.args if os.path.isabs(argument)]
        modules = (plugin for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, ModuleType))
        files = (Path(getattr(module, "__file__", None) or "") for module in modules)
        self._conftests = sorted(file.parent for file in files if file.name == "conftest.py")
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, Any, None]:
        # To find a node id, pytest would import its file.
        session.config.args[:] = [argument.partition("::")[0] for argument in session.config.args]
        yield

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_note_file(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if not collects_a_file(collector):
            return None
        self._paths.add(collector.path)
        return empty_report(collector)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True, specname="pytest_make_collect_report")
    def pytest_note_folder(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """Lists a folder whose conftest fails or skips. It stands for its files, as it does under pytest."""
        outcome = yield
        if not outcome.excinfo and not outcome.get_result().passed:
            path = self._start if isinstance(collector, pytest.Session) else collector.path
            self._paths.add(path.parent if path.is_file() else path)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, Any, None]:
        """Sends the list, even if a hook has failed for want of tests."""
        yield
        finish_guarding(self._guard, [])
        files = sorted(map(self._name, self._paths.union(item.path for item in items)))
        if odd := [printable(file) for file in files if printable(file) != file]:
            facts = {"refusal": f"{odd[0]}: its name is not UTF-8", "remedy": "Rename it."}
            self._frames.send("exit-facts", facts=facts)
            return
        limit = getattr(config.pluginmanager, "_confcutdir", None) or self._start.anchor
        self._frames.send(
            "listed",
            files=files,
            root=self._name(config.rootpath),
            config=config.inipath and self._name(config.inipath),
            conftest_limit=self._name(Path(limit)),
            conftests=list(map(self._name, self._conftests)),
        )

    def _name(self, path: Path) -> str:
        """Names a path as the plan would."""
        is_outside = not path.is_relative_to(self._start)
        if is_outside and any(map(path.is_relative_to, self._given_as_absolute)):
            return str(path)
        return os.path.relpath(path, self._start)
