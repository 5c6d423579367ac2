"""Adds `time.skip` to every Python process of a run. The size of one file is the seconds skipped so far."""

import os
import select
import sys
import time

_file, _monotonic, _select = os.environ["TEST_CLOCK"], time.monotonic, select.select


def _ancestors():
    pid = os.getppid()
    while pid > 1:
        yield pid
        with open(f"/proc/{pid}/stat") as stat:
            pid = int(stat.read().rpartition(")")[2].split()[1])


def _skip(seconds):
    """Moves the clock, once the supervisor has seen the test start and so has begun to time it."""
    for idle in filter(os.path.exists, (f"{_file}.{pid}" for pid in _ancestors())):
        seen = os.path.getsize(idle)
        while os.path.getsize(idle) < seen + 2:
            time.sleep(0.01)
    os.truncate(_file, os.path.getsize(_file) + seconds)


def _short_select(readers, writers, errors, timeout=None):
    """Wakes early, so that whoever waits for a deadline looks at the clock again."""
    if not sys._getframe(1).f_code.co_filename.endswith("supervisor.py"):
        return _select(readers, writers, errors, timeout and min(timeout, 0.05))
    with open(f"{_file}.{os.getpid()}", "ab") as idle:  # grows whenever there was nothing to read
        ready = _select(readers, writers, errors, min(timeout, 0.02))
        idle.write(b"" if any(ready) else b".")
    return ready


time.skip = _skip
time.monotonic = lambda: _monotonic() + os.path.getsize(_file)
select.select = _short_select
