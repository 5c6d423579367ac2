"""Asks the host about its GPUs, always under a deadline: on a sick machine even reading sysfs hangs."""

import math
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from gpulane.util.errors import InputError
from gpulane.util.processes import Completed, run_process

DEFAULT_TIMEOUT = 30.0
LONGEST_TIMEOUT = 86400.0

T = TypeVar("T")


class ToolError(Exception):
    """The driver or its tool is there, but gave no usable answer."""


class ToolHang(ToolError):
    """The driver or its tool gave no answer in time."""


@dataclass
class Recording:
    """What discovery read of /sys, and what the tools answered."""

    files: dict[Path, str] = field(default_factory=dict)
    unanswered: set[Path] = field(default_factory=set)
    tools: list[tuple[list[str], Completed]] = field(default_factory=list)


_recordings: list[Recording] = []


@contextmanager
def recording() -> Iterator[Recording]:
    _recordings.append(Recording())
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def check_timeout() -> float:
    """How many seconds one question may take."""
    text = os.environ.get("GPULANE_CHECK_TIMEOUT", "").strip()
    try:
        seconds = float(text) if text else DEFAULT_TIMEOUT
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= LONGEST_TIMEOUT:
        raise InputError(f"GPULANE_CHECK_TIMEOUT is {text!r}; set it to a number of seconds, such as 60")
    return seconds


def system_path(path: str) -> Path:
    """The path at which to read a file of /sys, /dev or /etc, which GPULANE_SYSROOT can move."""
    return Path(os.environ.get("GPULANE_SYSROOT") or "/", path.lstrip("/"))


def read_optional(path: Path) -> str | None:
    seen = _recordings[-1] if _recordings else Recording()
    seen.unanswered.add(path)
    with suppress(OSError):
        seen.files[path] = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    seen.unanswered.discard(path)
    return seen.files.get(path)


def find_tool(name: str, *folders: str) -> str | None:
    """Looks on PATH, then where the vendor installs it: a CI agent's PATH is often bare."""
    usual = os.pathsep.join(str(system_path(folder)) for folder in folders)
    return shutil.which(name) or shutil.which(name, path=usual)


def run_tool(tool: str, *args: str) -> Completed:
    """Runs a vendor's tool under the check timeout. Raises ToolError if it cannot start, or hangs."""
    try:
        done = run_process([tool, *args], timeout=check_timeout())
    except OSError as error:
        raise ToolError(f"{tool} cannot be started: {error.strerror}") from None
    if _recordings:
        _recordings[-1].tools.append(([Path(tool).name, *args], done))
    if done.status is None:
        raise ToolHang(f"{Path(tool).name} gave no answer in {check_timeout():g} s")
    return done


def error_line(done: Completed) -> str:
    """The line of a tool's output that best says why it failed."""
    lines = [line.strip() for line in done.output.splitlines() if line.strip()]
    if not lines:
        return f"no output, exit code {done.status}"
    return (lines[-1] if lines[0].startswith("Traceback") else lines[0])[:300]


def in_background(work: Callable[[], T]) -> Future[T]:
    """Runs `work` on a daemon thread. A thread pool would keep gpulane from exiting while it hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
