"""Asks the host about its GPUs, always under a deadline: on a sick machine even reading sysfs hangs."""

import math
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpulane.util.errors import InputError

DEFAULT_TIMEOUT = 30.0
LONGEST_TIMEOUT = 86400.0

T = TypeVar("T")


class ToolError(Exception):
    """The driver or its tool is there, but gave no usable answer."""


class ToolHang(ToolError):
    """It gave no answer in time."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output  # what it had printed by then


@dataclass(frozen=True)
class ToolOutput:
    code: int
    stdout: str
    stderr: str

    @property
    def text(self) -> str:
        return f"{self.stdout}\n{self.stderr}".strip()

    @property
    def gist(self) -> str:
        lines = [line.strip() for line in self.text.splitlines() if line.strip()]
        if not lines:
            return f"no output, exit code {self.code}"
        return (lines[-1] if lines[0].startswith("Traceback") else lines[0])[:300]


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
    """Where /sys, /dev or /etc is to be read."""
    return Path(os.environ.get("GPULANE_SYSROOT") or "/", path.lstrip("/"))


def read_optional(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError:
        return None


def find_tool(name: str, *folders: str) -> str | None:
    """Looks on PATH, then where the vendor installs it: a CI agent's PATH is often bare."""
    usual = os.pathsep.join(str(system_path(folder)) for folder in folders)
    return shutil.which(name) or shutil.which(name, path=usual)


def ask(
    command: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> ToolOutput:
    """Unlike `subprocess.run`, returns even when the process is stuck in the driver and cannot be killed."""
    name = Path(command[0]).name
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
    except OSError as error:
        raise ToolError(f"{command[0]} cannot be started: {error.strerror}") from None
    _running.add(process)
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as error:
        _kill(process)
        output = (error.stdout or b"").decode(errors="replace")
        raise ToolHang(f"{name} gave no answer in {timeout:g} s", output) from None
    except BaseException:
        _kill(process)
        raise
    finally:
        _running.discard(process)
    return ToolOutput(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


_running: set[subprocess.Popen[bytes]] = set()


def kill_running() -> None:
    """Ends what background threads are still waiting for."""
    for process in list(_running):
        _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        process.wait(0.5)


def in_background(work: Callable[[], T]) -> Future[T]:
    """On a daemon thread, since an executor's would keep gpulane from exiting while `work` hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
