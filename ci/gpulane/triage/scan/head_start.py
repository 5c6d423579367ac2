"""Compiles the built-in rules for Hyperscan in a forked process, while this one still loads the command line.

Both take about as long, and the second core has nothing else to do until the scan begins.
"""

import marshal
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

LARGE_LOG = 16 << 20  # about where Hyperscan starts to repay its cost

_started: list[tuple[int, int]] = []  # the child's id, and the pipe that it answers on


def may_fork() -> bool:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    # Another thread could hold a lock at the moment of the fork.
    return cores > 1 and threading.active_count() == 1


def compile_ahead(work: Callable[[], Any], args: Iterable[str]) -> None:
    """Starts `work` if an argument names a large file. It returns some patterns, and them compiled."""
    if not (may_fork() and any(os.path.isfile(arg) and os.path.getsize(arg) > LARGE_LOG for arg in args)):
        return
    with suppress(OSError):
        reading, writing = os.pipe()
        with open(writing, "wb") as answer:
            if pid := os.fork():
                _started.append((pid, reading))
                return
            try:
                os.close(reading)
                answer.write(marshal.dumps(work()))
                answer.flush()
            finally:
                os._exit(0)


def compiled_ahead(patterns: Mapping[int, str]) -> Any:
    """What the child compiled, or None if it failed or had other patterns."""
    if not _started:
        return None
    pid, reading = _started.pop()
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    with suppress(ChildProcessError):  # where the caller ignores SIGCHLD
        os.waitpid(pid, 0)
    try:
        theirs, compiled = marshal.loads(answer)
    except (EOFError, ValueError):
        return None
    return compiled if theirs == patterns else None
