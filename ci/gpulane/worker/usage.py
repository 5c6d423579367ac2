"""Measures what a test process uses, with all that it has started."""

import contextlib
import os
import resource
import sys
import time
from pathlib import Path

from . import processes
from .frames import Event, FrameWriter

SAMPLE_SECONDS = 0.25
PAUSE_PER_SECOND = 100  # of sampling, which takes longer the more processes the host has
TICKS, PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_clock = time.monotonic  # bound early: tests mock it


class TreeMeter:
    """Samples the worker's descendants from outside."""

    def __init__(self, pid: int) -> None:
        self._pid, self._before = pid, _reaped_seconds()
        self._at, self._cpu = _clock(), 0.0
        self._due = self._at + SAMPLE_SECONDS
        self._event: Event = {"event": "used", "cores": 1.0}

    @property
    def cpu_seconds(self) -> float:
        """The CPU time of those that have ended."""
        return _reaped_seconds() - self._before

    def told(self, facts: Event) -> Event:
        """Returns an event with what the process has said of itself."""
        self._event.update(facts)
        return self._event

    def sample(self) -> Event | None:
        """Returns an event if one is due."""
        if (now := _clock()) < self._due:
            return None
        cost, pids = time.process_time(), processes.descendants()
        cpu, memory, runnable = self.cpu_seconds, 0, 0
        for pid in pids:
            with contextlib.suppress(OSError, IndexError, ValueError):
                stat = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                resident, mapped = map(int, Path(f"/proc/{pid}/statm").read_bytes().split()[1:3])
                cpu += sum(map(int, stat[11:15])) / TICKS
                memory += (resident if pid == self._pid else resident - mapped) * PAGE  # libraries count once
                runnable += stat[0] in b"RD"
        # On a busy host a process gets less than it would use, so one that waits for a core counts in full.
        cores = max((cpu - self._cpu) / (now - self._at), runnable)
        self._at, self._cpu = now, cpu
        self._due = now + max(SAMPLE_SECONDS, PAUSE_PER_SECOND * (time.process_time() - cost))
        return self.told({"cores": round(cores, 2), "memory": memory, "pids": pids})


def _reaped_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


class OwnUsage:
    """The pytest plugin that tells the peaks that only the process knows, and that samples would miss."""

    def __init__(self, frames: FrameWriter) -> None:
        self._frames, self._due, self._torch_memory = frames, 0.0, 0

    def pytest_runtest_logfinish(self) -> None:
        if _clock() >= self._due:
            self._due = _clock() + SAMPLE_SECONDS
            self.pytest_sessionfinish()

    def pytest_sessionfinish(self) -> None:
        facts = {"peak_memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10}
        cuda = sys.modules.get("torch.cuda")
        if cuda is not None and getattr(cuda, "_initialized", False):
            with contextlib.suppress(Exception):  # a test may have left a mock there
                peak = max(int(cuda.max_memory_reserved(gpu)) for gpu in range(cuda.device_count()))
                facts["torch_memory"] = self._torch_memory = max(self._torch_memory, peak)
        self._frames.send("own-usage", facts=facts)
