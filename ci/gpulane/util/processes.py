"""Starts every process that gpulane runs on this host. A deadline always holds, and none outlives gpulane."""

import logging
import os
import selectors
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gpulane.util.secrets import mask

Process = subprocess.Popen[bytes]
Variables = Mapping[str, str | None]  # set over the inherited ones; None unsets one
OnOutput = Callable[[bytes], None]

KILLED = 128 + signal.SIGKILL

# Its input ends when gpulane does, even by SIGKILL. It then kills the process group that it was sent.
_GUARD = ["/bin/sh", "-c", 'read -r group || exit; read -r _; kill -9 "-$group"']
_BEST_SHELL = 'command -v bash >/dev/null && exec bash -eo pipefail -c "$1"; exec sh -ec "$1"'
_POLL_SECONDS = 0.2
_KILL_SECONDS = 0.5  # a process that is stuck in a GPU driver never dies

_log = logging.getLogger(__name__)
_running: set[Process] = set()


@dataclass(frozen=True)
class Completed:
    status: int | None  # as a shell would give it; None: it ran out of time
    stdout: bytes = b""
    stderr: bytes = b""

    @property
    def text(self) -> str:
        """Standard output as text."""
        return self.stdout.decode(errors="replace")

    @property
    def output(self) -> str:
        """Both streams as text."""
        return b"\n".join(filter(None, (self.stdout, self.stderr))).decode(errors="replace")


def strict_shell(script: str) -> list[str]:
    """The command that runs `script` up to its first failure, under bash where there is one."""
    return ["/bin/sh", "-c", _BEST_SHELL, "sh", script]


def environment(changes: Variables) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}


def run_process(
    argv: Sequence[str],
    env: Variables | None = None,
    *,
    cwd: Path | None = None,
    timeout: float | None = None,
    stdin: bytes = b"",
    on_output: OnOutput | None = None,
    label: str | None = None,
) -> Completed:
    """Runs a command to its end, and kills what it left running. Raises OSError if it cannot start.

    `stdin` must fit in a pipe. With `on_output`, both streams go there as they come, and are not kept.
    `label` is logged in place of a command that may hold a secret.
    """
    started, stdout, stderr = time.monotonic(), bytearray(), bytearray()
    with ExitStack() as cleanup:
        errors = subprocess.STDOUT if on_output else subprocess.PIPE
        guard = _popen(_GUARD, {}, None, subprocess.DEVNULL)  # first, or the command would run unguarded
        cleanup.callback(_release, guard)
        process = start_process(argv, env, cwd=cwd, stderr=errors, label=label)
        cleanup.callback(_release, process)
        _running.add(process)
        assert guard.stdin
        with suppress(BrokenPipeError):
            guard.stdin.write(b"%d\n" % process.pid)
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(stdin)
        sinks = {process.stdout: on_output or stdout.extend, process.stderr: stderr.extend}
        status = _follow(process, started + (timeout or float("inf")), sinks)
    ending = "ran out of time" if status is None else f"exited with status {status}"
    _log.debug("process %d %s after %.2f s", process.pid, ending, time.monotonic() - started)
    return Completed(status, bytes(stdout), bytes(stderr))


def start_process(
    argv: Sequence[str],
    env: Variables | None,
    *,
    cwd: Path | None,
    stderr: int | IO[bytes],
    label: str | None = None,
) -> Process:
    """Starts a process with pipes for its input and output. The caller must end it."""
    process = _popen(argv, environment(env or {}), cwd, stderr)
    _log.debug("process %d runs %.300r in %s", process.pid, label or mask(shlex.join(argv)), cwd or ".")
    return process


def wait_for(process: Process, seconds: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(max(0, seconds))


def kill_running() -> None:
    """Kills the commands that other threads are still waiting for."""
    for process in list(_running):
        _kill_group(process)


def _popen(argv: Sequence[str], env: Mapping[str, str], cwd: Path | None, stderr: int | IO[bytes]) -> Process:
    pipe = subprocess.PIPE
    # In a session of its own, so that Ctrl-C goes to gpulane alone, which ends things in order.
    return subprocess.Popen(
        argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=stderr, bufsize=0, start_new_session=True
    )


def _follow(process: Process, deadline: float, sinks: Mapping[IO[bytes] | None, OnOutput]) -> int | None:
    with selectors.DefaultSelector() as selector:
        for stream in filter(None, sinks):
            selector.register(stream, selectors.EVENT_READ, sinks[stream])
        while (left := deadline - time.monotonic()) > 0:
            if not selector.get_map():
                wait_for(process, min(left, _POLL_SECONDS))
            status = process.poll()
            if status is not None:
                _kill_group(process)  # something that it left running may hold the output open
            waits = status is None and selector.get_map()
            ready = selector.select(min(left, _POLL_SECONDS) if waits else 0)
            if status is not None and not ready:
                return status if status >= 0 else 128 - status
            for key, _ in ready:
                if data := os.read(key.fd, 1 << 16):
                    key.data(data)
                else:
                    selector.unregister(key.fileobj)
    return None


def _kill_group(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    wait_for(process, _KILL_SECONDS)


def _release(process: Process) -> None:
    _kill_group(process)
    _running.discard(process)
    for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
        stream.close()
