"""Runs a long command on this host, such as a build, so that none of it outlives gpulane."""

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

# Its input ends when gpulane does, even by SIGKILL. The whole process group then goes.
_GUARD = 'exec 3<&0; (read -r _ <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null'
_POLL_SECONDS = 0.2
_BEST_SHELL = 'command -v bash >/dev/null && exec bash -eo pipefail -c "$1"; exec sh -ec "$1"'


def strict_shell(script: str) -> list[str]:
    """Stops at the first failure. Runs under bash where there is one, as a suite's commands do."""
    return ["/bin/sh", "-c", _BEST_SHELL, "sh", script]


def run_streaming(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    on_output: Callable[[bytes], None],
    timeout: float | None = None,
) -> int | None:
    """The exit status as a shell would give it, or None if it ran out of time."""
    deadline = time.monotonic() + (timeout or float("inf"))
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "sh", *argv],
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            return _follow(process, deadline, on_output)
        finally:
            _kill_group(process)


def _follow(
    process: subprocess.Popen[bytes], deadline: float, on_output: Callable[[bytes], None]
) -> int | None:
    assert process.stdout
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while time.monotonic() < deadline:
            status = process.poll()
            if status is not None:
                # Something that it left running may hold the output open.
                _kill_group(process)
            ready = selector.select(0 if status is not None else _POLL_SECONDS)
            if ready and (data := os.read(process.stdout.fileno(), 1 << 16)):
                on_output(data)
            elif status is not None:
                return status if status >= 0 else 128 - status
            elif ready:
                selector.unregister(process.stdout)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
    return None


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
