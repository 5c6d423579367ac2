"""Adds `time.skip` to every Python process of a run. The size of one file is the seconds skipped so far."""

import contextlib
import fcntl
import os
import select
import stat
import termios
import time

_file, _monotonic, _select = os.environ["TEST_CLOCK"], time.monotonic, select.select


def _unread(pipe):
    return any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))


def _skip(seconds):
    """Waits until the worker has read what this process said, or it would date that after the skip."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            is_written = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
            while is_written and stat.S_ISFIFO(os.fstat(descriptor).st_mode) and _unread(descriptor):
                time.sleep(0.002)
    os.truncate(_file, os.path.getsize(_file) + seconds)


def _short_select(readers, writers, errors, timeout=None):
    """Wakes early, so that whoever waits for a deadline looks at the clock again."""
    return _select(readers, writers, errors, timeout and min(timeout, 0.05))


time.skip = _skip
time.monotonic = lambda: _monotonic() + os.path.getsize(_file)
select.select = _short_select
