"""Finds and ends the processes that tests leave behind, in whatever session they hide."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
KILL_SECONDS = 2.0  # a process stuck in a GPU driver cannot be killed


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def signal_on_parent_death(number: int) -> None:
    _prctl(PR_SET_PDEATHSIG, number)


def skip_native_destructors() -> None:
    """Makes this process end as soon as Python has finished its own exit."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # the last one to be registered runs first
        libc.on_exit(libc._exit, None)


@contextlib.contextmanager
def group_ends_with_this_process() -> Iterator[None]:
    """Kills this process's group if it dies inside the block, with no chance to kill its descendants."""
    leader = os.getpid()
    if os.getpgrp() != leader:  # the group is someone else's, who must also clean it up
        yield
        return
    if (guard := os.fork()) == 0:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            signal_on_parent_death(signal.SIGTERM)
            while os.getppid() == leader:
                signal.sigwait([signal.SIGTERM])
            os.killpg(leader, signal.SIGKILL)
        finally:
            os._exit(0)
    try:
        yield
    finally:
        send(guard, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(guard, 0)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants() -> list[int]:
    children = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(path.name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def handles(pid: int, number: int) -> bool:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_bytes().splitlines():
            if line.startswith(b"SigCgt:"):
                return bool(int(line.split()[1], 16) >> (number - 1) & 1)
    return False


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def reap() -> dict[int, int]:
    """Reaps the children that have ended. Returns their exit codes, or minus the signal that killed them."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (waited := os.waitpid(-1, os.WNOHANG))[0]:
            ended[waited[0]] = os.waitstatus_to_exitcode(waited[1])
    return ended


def kill_descendants() -> None:
    deadline = time.monotonic() + KILL_SECONDS
    while has_children() and time.monotonic() < deadline:
        for pid in descendants():
            send(pid, signal.SIGKILL)
        time.sleep(0.005)
        reap()
