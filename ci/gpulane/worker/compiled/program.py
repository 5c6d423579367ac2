"""Starts ctest or a GoogleTest binary from a supervised process, which reads its output on the way."""

import json
import os
import resource
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from ..frames import FrameWriter, write_all
from ..task import Task

LONGEST_LINE = 1 << 16  # output with no line ends must not fill the memory
POLL_SECONDS = 0.1


def read_order(arguments: list[str]) -> tuple[Task, FrameWriter]:
    with open(int(arguments[0])) as file:
        order = json.load(file)
    return Task(**order["task"]), FrameWriter(1, order["mark"])


def run(command: Sequence[str], on_line: Callable[[bytes], None]) -> int:
    """Runs a program, and returns its status. Its output passes through, and then goes to `on_line`."""
    try:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", flush=True)
        return 127
    line = b""
    for chunk in _chunks(process):
        for piece in chunk.splitlines(keepends=True):
            write_all(1, piece)
            line = line[-LONGEST_LINE:] + piece
            if line.endswith(b"\n"):
                on_line(line)
                line = b""
    return process.wait()


def _chunks(process: "subprocess.Popen[bytes]") -> Iterator[bytes]:
    """Yields the output until the program ends. A server that it left behind may hold the pipe for ever."""
    assert process.stdout is not None
    pipe = process.stdout.fileno()
    while process.poll() is None:
        if select.select([pipe], [], [], POLL_SECONDS)[0]:
            if not (chunk := os.read(pipe, 1 << 16)):
                return
            yield chunk
    if select.select([pipe], [], [], 0)[0]:
        yield os.read(pipe, 1 << 20)  # more than a pipe holds


def exit_like(status: int) -> NoReturn:
    """Ends this process as the program ended, so that the supervisor sees the same status or signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)
