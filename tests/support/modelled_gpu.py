"""A GPU memory that the tests of a project really contend for. `support.sharing` installs it.

Each process keeps what it holds in a file, which the stand-in nvidia-smi reads. Its death frees that.
"""

import contextlib
import fcntl
import os
import time
from pathlib import Path

LEDGER, TOTAL = Path(os.environ["MODELLED_GPU"]), 81920
GPU = LEDGER / (os.environ.get("CUDA_VISIBLE_DEVICES") or "0")


def others():
    held = []
    for path in GPU.glob("*"):
        with contextlib.suppress(OSError, ValueError):
            os.kill(int(path.name), 0)
            held += [int(path.read_text())] if int(path.name) != os.getpid() else []
    return held


def free():
    return TOTAL - sum(others())


def allocate(mebibytes):
    """Holds the memory until the process ends, as a caching allocator does."""
    GPU.mkdir(parents=True, exist_ok=True)
    with open(LEDGER / "lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if mebibytes > free():
            raise RuntimeError(f"CUDA out of memory. Tried to allocate {mebibytes} MiB")
        (GPU / str(os.getpid())).write_text(str(mebibytes))


def mark(name):
    (LEDGER / "marks").mkdir(parents=True, exist_ok=True)
    (LEDGER / "marks" / name).mkdir(exist_ok=True)


def marked(pattern):
    return len(list((LEDGER / "marks").glob(pattern)))


def wait_for(pattern, count=1):
    while marked(pattern) < count:
        time.sleep(0.05)
