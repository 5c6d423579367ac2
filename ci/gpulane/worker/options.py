"""The pytest plugin that takes over the options which must hold for a whole run, and not for one process."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .frames import FrameWriter
from .parameters import digest
from .redaction import Redactor
from .task import Task

# gpulane writes these once, when it knows how each test ended.
_RUN_CACHE_KEYS = ("cache/lastfailed", "cache/nodeids")


class RunOptions:
    def __init__(self, task: Task, frames: FrameWriter) -> None:
        self._task, self._frames = task, frames
        self._config: pytest.Config | None = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, Any, None]:
        """Acts once pytest has read its arguments from everywhere, and before pytest-cov starts."""
        self._config, given = early_config, vars(early_config.known_args_namespace)
        coverage = _coverage_options(given)
        if self._task.listing or self._task.tell_options:
            cache = early_config.getini("cache_dir") if "lf" in given else None
            self._frames.send(
                "options",
                given={name: value for name, value in given.items() if isinstance(value, str | int | float)},
                root=str(early_config.rootpath),
                cache=cache and str(early_config.rootpath / _expanded(cache)),
                junit=given.get("xmlpath") and os.path.abspath(_expanded(given["xmlpath"])),
                coverage=coverage,
            )
        if self._task.tell_options:
            os._exit(0)
        if coverage:
            os.environ["COVERAGE_FILE"] = str(
                Path(self._task.log).with_suffix(f".{coverage['key']}.coverage")
            )
            given.update(cov_report={"": None}, cov_fail_under=0, cov_append=False)
            given.update(numprocesses=0, dist="no", distload=False)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        options = vars(config.option)
        options.update(lf=False, failedfirst=False, cacheclear=False, maxfail=self._task.maxfail)
        if options.get("tbstyle") in ("no", "line"):  # triage needs the traceback, whatever is shown
            options["tbstyle"] = "auto"
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if cache := getattr(session.config, "cache", None):
            store = cache.set
            cache.set = lambda key, value: None if key in _RUN_CACHE_KEYS else store(key, value)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if failed := set(self._task.last_failed):
            masked = Redactor(os.environ).test_id  # gpulane stores no secret, in this cache either
            failed |= {item.nodeid for item in items if masked(item.nodeid) in failed}
            items.sort(key=lambda item: not _is_among(item, failed))
            if self._task.only_last_failed:
                items[:] = [item for item in items if _is_among(item, failed)]

    def pytest_collection_finish(self) -> None:
        self._save_coverage()

    def pytest_runtest_logfinish(self) -> None:
        self._save_coverage()

    def _save_coverage(self) -> None:
        """Saves what has been measured so far, which the next test's crash would lose."""
        plugin = self._config.pluginmanager.getplugin("_cov") if self._config else None
        coverage = getattr(getattr(plugin, "cov_controller", None), "cov", None)
        # `Coverage.save` would also search all the sources, each time.
        if (collector := getattr(coverage, "_collector", None)) and self._frames.in_owner:
            collector.flush_data()


def _is_among(item: pytest.Item, failed: set[str]) -> bool:
    """Whether the test failed, or a class, file or folder that holds it could not be collected."""
    return any(node.nodeid in failed for node in item.listchain())


def _expanded(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def _coverage_options(given: dict[str, Any]) -> dict[str, Any] | None:
    if not given.get("cov_source") or given.get("no_cov"):
        return None
    source = None if True in given["cov_source"] else given["cov_source"]
    measured = {"source": source, "branch": given["cov_branch"], "config": given["cov_config"]}
    return {
        **measured,
        "key": digest([repr(measured)])[:8],
        "reports": given["cov_report"] or {"term": None},
        "append": given["cov_append"],
        "fail_under": given["cov_fail_under"],
        "precision": given.get("cov_precision"),
    }
