"""Runs one generated project under pytest and under the real `gpulane run`, and lists the differences.

A true flake fails the first time that it runs. With retries, pytest runs with the flakes turned off: gpulane
must reach those outcomes, and may label only these tests flaky. With no retries they fail on both sides.
A fatal signal is never turned off, since it blocks even if it does not recur. No part has the two flakes
that block by design: one that fails a test which cannot pass alone, and one in a shared fixture's tear-down.
"""

import gc
import multiprocessing
import os
import re
import tempfile
import xml.etree.ElementTree as ET
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from support.cli import gpulane, write_files
from support.differential.judge import Results, judge
from support.differential.projects import Project, draw_project

ENOUGH_RETRIES = 1000


@dataclass
class Comparison:
    seed: int
    project: Project
    outcomes: Counter[str]  # pytest's
    differences: list[str]


def compare_seeds(seeds, processes=1, keep=None):
    """Yields a comparison for each seed. The projects are left in the folder `keep`, if it is given."""
    # pytest is forked from a new process, which no pytest has run in.
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _prepare) as pool:
        yield from pool.map(partial(compare, keep=keep), seeds)


def _prepare():
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    os.environ.clear()
    os.environ.update(kept, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    gc.freeze()


def compare(seed, keep=None):
    project = draw_project(seed)
    with tempfile.TemporaryDirectory(prefix="differential-") as temporary:
        folder = Path(keep or temporary, str(seed)).resolve()
        root = write_files(folder / "project", project.files)
        no_flakes = {"DIFFERENTIAL_NO_FLAKES": "1"} if project.mode.retries else {}
        expected, red = judge(root, project, _environment(folder / "pytest") | no_flakes)
        done = _run_gpulane(root, project, _environment(folder / "gpulane"))
        if done.stdout:
            actual, flaky = _read_junit(root / "gpulane-results" / "junit.xml")
            differences = [
                *result_differences(expected, actual, red),
                *_flake_differences(project, expected, flaky),
                *verdict_differences(project.suites, expected, done.code, done.json),
            ]
        else:
            differences = [f"gpulane wrote no report: {done.stderr}"]
    return Comparison(seed, project, Counter(expected.outcomes.values()), differences)


def _environment(folder):
    folder.mkdir(parents=True)
    return {
        **dict.fromkeys(("DIFFERENTIAL_STATE", "HOME", "GPULANE_SYSROOT", "GPULANE_LOCK_DIR"), str(folder)),
        "DOCKER_HOST": f"unix://{folder}/no-engine.sock",
    }


def _run_gpulane(root, project, env):
    mode = project.mode
    suite = f"paths = {project.paths}\nretry_budget = {ENOUGH_RETRIES}\nallow_all_skipped = true"
    # On a slow machine, several workers would cut a file into pieces, as the user asked.
    (root / "gpulane.toml").write_text(f"version = 1\n[suite.all]\n{suite}\nsplit = false\n")
    options = ["--isolation", mode.isolation, "--retries", mode.retries]
    options += ["--workers", mode.workers] if mode.workers else []
    return gpulane("run", "--json", *options, cwd=root, env=env)


def _read_junit(path):
    """Returns gpulane's results, and the tests that it calls flaky."""
    results, flaky = Results(), set()
    for case in ET.parse(path).iter("testcase"):
        file, classname = case.get("group", ""), case.get("classname")
        failure = next((child for child in case if child.tag in ("failure", "error")), None)
        if not classname:
            results.broken |= {file} if failure is not None else set()
            continue
        cls = classname.rpartition(".")[2]
        test = (file, cls if cls.startswith("Test") else "", case.get("name"))
        outcome = "passed" if case.find("skipped") is None else "skipped"
        if failure is not None:
            outcome = "not run" if failure.get("type") == "not-run" else "failed"
            results.messages[test] = failure.get("message")
        results.outcomes[test] = "listed twice" if test in results.outcomes else outcome
        flaky |= {test for child in case if child.tag.startswith("flaky")}
    return results, flaky


def result_differences(expected, actual, red):
    for test in sorted(expected.outcomes.keys() | actual.outcomes.keys()):
        theirs, ours = (side.outcomes.get(test, "absent") for side in (expected, actual))
        message = re.split(r"\n| at 0x", expected.messages.get(test, ""))[0]  # addresses differ
        if theirs != ours:
            yield f"{_name(test)}: {theirs} under pytest, {ours} under gpulane"
        elif message not in actual.messages.get(test, ""):
            yield f"{_name(test)}: {message!r} under pytest, {actual.messages[test]!r} under gpulane"
    for file in sorted(expected.broken - actual.broken):
        if file or not actual.broken:  # a shared session does not say which file broke it
            yield f"{file or 'The session'}: fails outside its tests only under pytest"
    # Once a test has failed, pytest's exit status cannot show that a hook failed the session too.
    for file in sorted(actual.broken - red):
        yield f"{file}: fails outside its tests only under gpulane"


def _flake_differences(project, expected, flaky):
    for test, outcome in expected.outcomes.items():
        has_a_flake = "flak" in project.files.get(test[0], "") or project.mode.isolation == "none"
        if test in flaky and not (has_a_flake and project.mode.retries):
            yield f"{_name(test)}: called flaky, but nothing in its process is"
        if test[2].startswith("test_sure_flake") and outcome == "passed" and test not in flaky:
            yield f"{_name(test)}: its failed try is not reported"


def verdict_differences(suites, expected, code, report):
    failed = expected.broken | {test[0] for test, outcome in expected.outcomes.items() if outcome == "failed"}
    blocking = [finding for finding in report["findings"] if finding["blocking"]]
    if (code != 0, report["verdict"] != "passed") != (bool(failed), bool(failed)):
        yield f"pytest {'fails' if failed else 'passes'}; gpulane says {report['verdict']}, and exits {code}"
    for finding in blocking:
        if finding["verdict"] == "infra":
            yield f"a real failure is called infrastructure: {finding['summary']}"
    for suite in suites if "" not in failed else ():
        fails = any(file.startswith(f"{suite}/") for file in failed)
        blocks = any(test.startswith(f"{suite}/") for finding in blocking for test in finding["tests"])
        if fails != blocks:
            yield f"{suite}: {'fails' if fails else 'passes'} under pytest, and not under gpulane"


def _name(test):
    return "::".join(filter(None, test))
