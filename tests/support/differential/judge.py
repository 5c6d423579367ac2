"""Asks real pytest what becomes of each test. It uses nothing of gpulane.

Each file runs alone in a new process, as `pytest PATHS --ignore=EVERYTHING_ELSE`.
With `isolation = "none"`, all files share one session.

pytest has no word on what follows a crash. Here a test that ends its process has failed, whatever the exit
status, and a new process runs the tests after it.
"""

import atexit
import json
import os
import sys
import tempfile
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import pytest

TESTS_FAILED, NO_TESTS = 1, 5


@dataclass
class Results:
    """One side's results. A test is known by its file, class and name."""

    outcomes: dict[tuple[str, str, str], str] = field(default_factory=dict)
    messages: dict[tuple[str, str, str], str] = field(default_factory=dict)  # of the first failure
    broken: set[str] = field(default_factory=set)  # files and folders that failed outside their tests


class Witness:
    """A plugin that writes down what pytest does at once, so that a crash loses none of it."""

    def __init__(self, journal, done):
        self._journal, self._done, self._start = journal, done, Path.cwd()

    def note(self, event, *facts):
        self._journal.write(f"{json.dumps([event, *facts])}\n".encode())

    def _key(self, item):
        cls = getattr(item, "cls", None)
        return (str(item.path.relative_to(self._start)), cls.__name__ if cls else "", item.name)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        report = yield
        if isinstance(collector, pytest.File) or not report.passed:
            self.note("collected", str(collector.path.relative_to(self._start)), report.failed)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items):
        yield
        items[:] = [item for item in items if self._key(item) not in self._done]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.note("began", self._key(item))
        result = yield
        self.note("ended")
        return result

    def pytest_runtest_logreport(self, report):
        if report.failed:
            message = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
            self.note("failed", message)
        elif report.skipped and not isinstance(report, pytest.SubtestReport):
            self.note("skipped")


def run_pytest(root, arguments, env, done=()):
    """Runs `python -m pytest` in a fork of this process. Returns its exit status and its journal."""
    with tempfile.TemporaryFile(buffering=0) as journal:
        if (pid := os.fork()) == 0:
            _become_pytest(root, arguments, env, journal, done)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        journal.seek(0)
        return status, [json.loads(line) for line in journal.read().splitlines()]


def _become_pytest(root, arguments, env, journal, done):
    status = 1
    try:
        atexit._clear()
        os.chdir(root)
        os.environ.update(env)
        sys.path.insert(0, str(root))
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        witness = Witness(journal, done)
        status = int(pytest.main([*arguments, "--continue-on-collection-errors"], plugins=[witness]))
        witness.note("returned", status)
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def judge(root, project, env):
    """Returns pytest's results, and the files whose process it ended with a failing status."""
    listing = [*project.paths, "--collect-only"]
    _, journal = run_pytest(root, listing, {**env, "DIFFERENTIAL_NO_CRASHES": "1"})
    files = list(dict.fromkeys(facts[0] for event, *facts in journal if event == "collected"))
    results, red = Results(), set()
    for together in [files] if project.mode.isolation == "none" else [[file] for file in files]:
        others = _with_folders(files) - _with_folders(together)
        arguments = [*project.paths, *(f"--ignore={path}" for path in sorted(others))]
        if not _run_to_the_end(root, arguments, env, together, results):
            red.update(together)
    return results, red


def _with_folders(files):
    return {str(path) for file in map(Path, files) for path in (file, *file.parents)}


def _run_to_the_end(root, arguments, env, files, results):
    """Adds the results of some files, and says whether pytest passed them."""
    status, journal = run_pytest(root, arguments, env, set(results.outcomes))
    running, returned, any_failed = None, None, False
    for event, *facts in journal:
        if event == "began":
            running = tuple(facts[0])
            results.outcomes[running] = "passed"
        elif event == "ended":
            running = None
        elif event == "failed":
            results.outcomes[running], any_failed = "failed", True
            results.messages.setdefault(running, facts[0])
        elif event == "skipped" and results.outcomes[running] == "passed":
            results.outcomes[running] = "skipped"
        elif event == "collected" and facts[1]:
            results.broken.add(facts[0])
            any_failed = True
        elif event == "returned":
            returned = facts[0]
    if running:
        results.outcomes[running] = "failed"
        results.messages.pop(running, None)
        _run_to_the_end(root, arguments, env, files, results)
        return False
    if status != returned or status not in ((TESTS_FAILED,) if any_failed else (0, NO_TESTS)):
        results.broken.add(files[0] if len(files) == 1 else "")
    return status == returned and status in (0, NO_TESTS)
