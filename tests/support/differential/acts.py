"""What the generated tests do. It is copied into each project."""

import ctypes
import os
import resource
import signal
from pathlib import Path

LEAKS = set()


def first_time(name):
    """True once for each name, over all the processes of one side."""
    marker = Path(os.environ["DIFFERENTIAL_STATE"], name)
    is_first = not marker.exists()
    marker.touch()
    return is_first


def flake(name):
    if "DIFFERENTIAL_NO_FLAKES" not in os.environ and first_time(name):
        raise RuntimeError("a true flake")


def crash(how):
    if "DIFFERENTIAL_NO_CRASHES" in os.environ:
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if how == "segfault":
        ctypes.string_at(0)
    elif how == "abort":
        os.abort()
    elif how == "bus":
        signal.raise_signal(signal.SIGBUS)
    os._exit(int(how))
