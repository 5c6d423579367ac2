"""Lists or runs the tests of a CMake build folder. ctest itself runs and judges each one."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from ..folders import as_seen_here
from ..frames import Event, FrameWriter
from ..task import Task
from . import program

# With --verbose, every line that a test prints starts with its number and a colon, so it matches neither.
START = re.compile(r" +Start +(\d+): ")
END = re.compile(r" *\d+/\d+ +Test +#(\d+): .*? \.*(?: {3}(Passed)|([A-Za-z ]*\*{3}.*?)) +([\d.]+) sec$")
SUMMARY = re.compile(r"\d+% tests passed|No tests were found")
WHY_NOT_RUN = ("Unable to find", "Failed test dependencies", "Test not available")
SIGNALS = {"SegFault": "SIGSEGV", "Illegal": "SIGILL", "Numerical": "SIGFPE", "Bus error": "SIGBUS"}
SIGNALS |= {"aborted": "SIGABRT", "killed": "SIGKILL", "terminated": "SIGTERM", "Interrupt": "SIGINT"}
FAILED_TESTS = 8  # ctest's exit status


def main(arguments: list[str]) -> NoReturn:
    task, frames = program.read_order(arguments)
    for name in ("CTEST_OUTPUT_ON_FAILURE", "CTEST_PROGRESS_OUTPUT", "CLICOLOR_FORCE"):
        os.environ.pop(name, None)
    program.exit_like(_list(task, frames) if task.listing else _Run(task, frames).run())


def by_number(numbers: Sequence[object]) -> list[str]:
    return ["-I", ",".join(map(str, (0, 0, 0, *numbers)))]


def _list(task: Task, frames: FrameWriter) -> int:
    """Lists the tests that the arguments in `select` choose, with their numbers among all."""
    command = ["ctest", "--test-dir", as_seen_here(task.file), "--show-only=json-v1"]
    try:
        every, chosen = (
            json.loads(subprocess.check_output([*command, *args]))["tests"]
            for args in (task.args, task.select)
        )
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"cannot list the tests: {error}", file=sys.stderr)
        return 1
    frames.send("found", found=list(_found(task.file, every, chosen)))
    return 0


def _found(folder: str, every: list[Any], chosen: list[Any]) -> Iterator[Event]:
    wanted = {_identity(test) for test in chosen}
    seen: Counter[str] = Counter()
    for number, test in enumerate(every, 1):
        name, properties = test["name"], _properties(test)
        seen[name] += 1  # two folders may use one name
        if _identity(test) in wanted:
            roles = ("FIXTURES_SETUP", "FIXTURES_CLEANUP", "FIXTURES_REQUIRED")
            yield {
                "test": f"{folder}::{name}" + (f" #{seen[name]}" if seen[name] > 1 else ""),
                "number": number,
                "after": [f"{folder}::{other}" for other in properties.get("DEPENDS", ())],
                "fixtures": [fixture for role in roles for fixture in properties.get(role, ())],
                "alone": bool(properties.get("RUN_SERIAL") or properties.get("RESOURCE_LOCK")),
                "timeout": properties.get("TIMEOUT"),
            }


def _properties(test: Any) -> dict[str, Any]:
    return {entry["name"]: entry["value"] for entry in test.get("properties", ())}


def _identity(test: Any) -> tuple[str, str | None]:
    return test["name"], _properties(test).get("WORKING_DIRECTORY")


class _Run:
    def __init__(self, task: Task, frames: FrameWriter) -> None:
        self._task, self._frames = task, frames
        self._waiting = dict(zip(task.select, task.paths, strict=False))  # the other numbers only serve these
        self._why = ""
        self._status: int | None = None  # the one that its results explain
        self._any_failed = False

    def run(self) -> int:
        task = self._task
        command = ["ctest", "--test-dir", as_seen_here(task.file), *task.args]
        status = program.run([*command, "--verbose", "-j", "1", *by_number(task.select)], self._on_line)
        if self._status is not None:
            self._frames.send("exit-facts", facts={"pytest_status": self._status})
        return status

    def _on_line(self, raw: bytes) -> None:
        line = raw.decode(errors="replace").rstrip()
        if start := START.match(line):
            self._why = ""
            if test := self._waiting.get(start[1]):
                self._frames.send("started", test=test, part=0)
        elif line.startswith(WHY_NOT_RUN):
            self._why = line
        elif (end := END.match(line)) and (test := self._waiting.pop(end[1], None)):
            result = judged(end[2] or end[3].replace("***", " ").strip(), float(end[4]), self._why)
            self._any_failed |= "failure" in result
            self._frames.send("result", test=test, **result)
        elif SUMMARY.match(line):
            self._status = FAILED_TESTS if self._any_failed else 0


def judged(status: str, seconds: float, why: str) -> Event:
    """Turns the words that ctest prints for a test into its result. Words that are not known fail it."""
    if status == "Passed":
        return {"outcome": "passed", "seconds": seconds}
    if status.startswith("Skipped") or "(Disabled)" in status:
        reason = "disabled" if "Disabled" in status else "by SKIP_RETURN_CODE or SKIP_REGULAR_EXPRESSION"
        return {"outcome": "skipped", "seconds": seconds, "reason": reason}
    failure = {"kind": "exit", "message": f"ctest: {' '.join(status.split())}", "output": ""}
    if status.startswith("Not Run"):
        failure["message"] = f"ctest could not run it: {why}".removesuffix(": ")
    elif status.startswith("Timeout"):
        failure.update(kind="timeout", type="Timeout", message=f"The test timed out after {seconds:.0f} s")
    elif "Exception:" in status:
        name = next(
            (name for words, name in SIGNALS.items() if words in status),
            status.replace("Exception:", "").strip(),
        )
        failure.update(kind="crash", type=name, message=f"The test was killed by {name}")
    return {
        "outcome": "error" if status.startswith("Not Run") else "failed",
        "seconds": seconds,
        "failure": failure,
    }
