"""Lists or runs the cases of a GoogleTest binary.

Its printed lines say which case is running, and survive a crash. Its JSON report has the last word, since a
binary may replace the printer.
"""

import glob
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from ..folders import ROOT, as_seen_here
from ..frames import Event, FrameWriter
from ..output import KIBIBYTE, HeadAndTail, shortened
from ..task import Task
from . import program

MARKER = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([^\s,]+)(?:.*\((\d+) ms\))?")
FAILURE = re.compile(r"^.*?: (?:Failure|Skipped)\n", re.MULTILINE)
OUTCOMES = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}
# They would make the binary choose among the cases by itself, or hide which one is running.
OVERRULED = ("GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX", "GTEST_BRIEF", "GTEST_FAIL_FAST")


def main(arguments: list[str]) -> NoReturn:
    task, frames = program.read_order(arguments)
    for name in OVERRULED:
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        status = _list(task, frames, report) if task.listing else _Run(task, frames, report).run()
    program.exit_like(status)


def _command(binary: str, task: Task, report: Path, option: str) -> list[str]:
    own = ["--gtest_color=no", f"--gtest_output=json:{report}", option]
    return [os.path.join(".", as_seen_here(binary)), *task.args, *own]


def _cases_in(report: Path) -> dict[str, Any] | None:
    """Reads a report's cases by name. A failure outside any case has no name of its own."""
    try:
        suites = json.loads(report.read_text(errors="replace"), strict=False)["testsuites"]
    except (OSError, ValueError):
        return None
    return {f"{suite['name']}.{case['name']}": case for suite in suites for case in suite["testsuite"]}


def _binaries(pattern: str) -> list[str]:
    if os.path.isfile(os.path.join(ROOT, pattern)):
        return [os.path.normpath(pattern)]
    paths = (Path(ROOT, name) for name in glob.glob(pattern, root_dir=ROOT, recursive=True))
    programs = (path for path in paths if path.is_file() and os.access(path, os.X_OK))
    names = (str(path) if os.path.isabs(pattern) else os.path.relpath(path, ROOT) for path in programs)
    return sorted(name for name in names if not re.search(r"\.so(\.\d+)*$", name))


def _list(task: Task, frames: FrameWriter, report: Path) -> int:
    """Names the binaries that the patterns match, or else lists the cases of the task's binary."""
    if not task.file:
        for pattern in task.roots:
            frames.send("listed", files=_binaries(pattern))
        return 0
    status = program.run(_command(task.file, task, report, "--gtest_list_tests"), lambda line: None)
    if (cases := _cases_in(report)) is not None:
        frames.send("found", found=[{"test": f"{task.file}::{name}"} for name in cases])
    return status


class _Run:
    def __init__(self, task: Task, frames: FrameWriter, report: Path) -> None:
        self._task, self._frames, self._report = task, frames, report
        self._waiting = {test.removeprefix(f"{task.file}::"): test for test in task.paths}
        self._running: str | None = None
        self._printed = HeadAndTail()
        self._any_failed = False

    def run(self) -> int:
        flags = self._report.with_name("flags")  # the names can outgrow a command line
        flags.write_text(f"--gtest_filter={':'.join(self._waiting)}\n")
        command = _command(self._task.file, self._task, self._report, f"--gtest_flagfile={flags}")
        status = program.run(command, self._on_line)
        if (cases := _cases_in(self._report)) is not None:
            for result in self._results_in(cases):
                self._send(result)
            self._frames.send("exit-facts", facts={"pytest_status": int(self._any_failed)})
        return status

    def _on_line(self, line: bytes) -> None:
        marker = MARKER.search(line.decode(errors="replace"))
        word, name, milliseconds = marker.groups() if marker else ("", "", None)
        if word == "RUN" and name in self._waiting:
            self._running, self._printed = name, HeadAndTail()
            self._frames.send("started", test=self._waiting[name], part=0)
        elif word in OUTCOMES and name == self._running:
            self._running, text = None, self._printed.text()
            first = FAILURE.search(text)
            details = text[first.start() :] if first else text if word == "SKIPPED" else ""
            self._send(
                _result(self._waiting.pop(name), OUTCOMES[word], int(milliseconds or 0) / 1000, details)
            )
        else:
            self._printed.add(line)

    def _results_in(self, cases: dict[str, Any]) -> Iterator[Event]:
        """Yields the results that no printed line gave, and the failures outside any case."""
        for name, case in cases.items():
            details = "\n".join(one["failure"] for one in case.get("failures", ()))
            if name.endswith(".") and details:
                yield _result(self._task.file, "error", 0.0, details)
            elif test := self._waiting.get(name):
                seconds = float(case.get("time", "0").removesuffix("s"))
                if case.get("status") == "NOTRUN":
                    yield _result(test, "skipped", 0.0, "disabled")
                else:
                    outcome = (
                        "failed" if details else "skipped" if case.get("result") == "SKIPPED" else "passed"
                    )
                    yield _result(test, outcome, seconds, details)

    def _send(self, result: Event) -> None:
        self._any_failed |= "failure" in result
        self._frames.send("result", **result)


def _result(test: str, outcome: str, seconds: float, details: str) -> Event:
    result: Event = {"test": test, "outcome": outcome, "seconds": seconds}
    first = next((part.strip() for part in FAILURE.split(details) if part.strip()), "")
    if outcome == "skipped":
        result["reason"] = shortened(first, KIBIBYTE, 0)
    elif outcome != "passed":
        message = shortened(first, 3 * KIBIBYTE, KIBIBYTE) or "GoogleTest says that it failed"
        result["failure"] = {"message": message, "details": shortened(details), "output": ""}
    return result
