"""Adds `time.skip` to every Python process of a run. The size of one file is the seconds skipped so far."""

import os
import select
import time

_file, _monotonic, _select = os.environ["TEST_CLOCK"], time.monotonic, select.select


def _skip(seconds):
    os.truncate(_file, os.path.getsize(_file) + seconds)


def _short_select(readers, writers, errors, timeout=None):
    """Wakes early, so that whoever waits for a deadline looks at the clock again."""
    return _select(readers, writers, errors, timeout and min(timeout, 0.05))


time.skip = _skip
time.monotonic = lambda: _monotonic() + os.path.getsize(_file)
select.select = _short_select
