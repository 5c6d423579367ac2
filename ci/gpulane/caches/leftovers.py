"""Removes what a killed compiler left, which the job's next process would wait for or try to load."""

import contextlib
import fcntl
import os
import signal
import struct
from pathlib import Path

from gpulane.caches.entries import EXTENSIONS, scan

_ELF_HEADER = struct.Struct("<5s35xQ10xHH")  # of 64 bits; then where its sections' table is, and how long


def remove_leftovers(folder: Path, since: int, *, alone: bool) -> None:
    """`alone` says that no other process of the job runs. Otherwise only files that none has open go."""
    entries, others = scan(folder)
    # torch takes an extension's lock by making the file, and waits for ever while it exists.
    suspects = [name for name in others if name.startswith(f"{EXTENSIONS}/") and name.endswith("/lock")]
    # Inductor has the compiler write to the final name, and takes any file of that name for finished.
    suspects += [
        name
        for entry in entries.values()
        for name, status in entry.files.items()
        if status.st_ctime_ns >= since and _may_be_cut_short(folder / name)
    ]
    for name in suspects:
        if alone or _is_closed(folder / name):
            (folder / name).unlink(missing_ok=True)


def _may_be_cut_short(path: Path) -> bool:
    if path.suffix not in (".so", ".o"):
        return path.suffix in (".gch", ".pch")  # the compiler does without these
    with contextlib.suppress(OSError, struct.error), path.open("rb") as file:
        mark, start, size, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
        return not (mark == b"\x7fELF\x02" and start + size * count <= os.fstat(file.fileno()).st_size)
    return True


def _is_closed(path: Path) -> bool:
    """Asks for a lease, which Linux grants only if no other process has the file open, in any container."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # or an open meanwhile would send a fatal SIGIO
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError:
        return False
    return True
