"""Follows what the GPU drivers write to the kernel's log, where this user may read it."""

import contextlib
import os
import re
import time
from dataclasses import dataclass

from gpulane.gpus.discovery import system_path
from gpulane.model.gpus import Gpu

KMSG = "/dev/kmsg"

# Memory, NVLink, firmware and the bus. A faulty kernel causes others, such as 13, 31, 43 and 109.
_HARDWARE_XIDS = {48, 62, 64, 74, 79, 94, 95, 119, 120, 140, 149}
_RECORD_BYTES = 8192
_MOST_EVENTS = 1000

# The first number holds the facility; below 8 it is the kernel's own.
_RECORD = re.compile(r"[0-7],[^;]*;(.*)")
_SLOT = r"(?P<slot>[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})"
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_SLOT}[^)]*\): (?P<xid>[0-9]{{1,4}})", re.IGNORECASE)
_AMDGPU = re.compile(rf"amdgpu {_SLOT}\.[0-7]: ")
# A kernel that hangs also makes the driver reset the GPU, so a reset alone says nothing of the hardware.
_AMD_EVENT = re.compile(
    r"GPU reset begin|ring \S+ timeout|page fault \(|[Rr]ing \S+ reset|Starting \S+ ring reset"
)
_AMD_HARDWARE = re.compile(
    r"GPU reset begin!\.? Source: +2\b|(GPU|ASIC) reset(\(\d+\))? failed|GPU Recovery Failed"
    r"|(?<!\b0 )(?<!\b0 new )uncorrectable hardware error|device lost from bus"
)


@dataclass(frozen=True)
class KernelEvent:
    slot: str  # the GPU's PCI address, less the function
    text: str
    hardware: bool  # False: a test can cause it
    seen: float = 0.0  # on the monotonic clock

    def concerns(self, gpu: Gpu) -> bool:
        return (gpu.pci or "").rpartition(".")[0] == self.slot


def parse_record(record: str, seen: float = 0.0) -> KernelEvent | None:
    text = match[1] if (match := _RECORD.match(record)) else ""
    if xid := _XID.search(text):
        return KernelEvent(xid["slot"].lower(), text, int(xid["xid"]) in _HARDWARE_XIDS, seen)
    device, hardware = _AMDGPU.search(text), bool(_AMD_HARDWARE.search(text))
    if device and (hardware or _AMD_EVENT.search(text)):
        return KernelEvent(device["slot"], text, hardware, seen)
    return None


class KernelLog:
    """The events since it was opened. There are none where the log cannot be read."""

    def __init__(self, *, from_start: bool = False) -> None:
        self._descriptor: int | None = None
        self._unfinished = b""
        self._events: list[KernelEvent] = []
        with contextlib.suppress(OSError):
            self._descriptor = os.open(system_path(KMSG), os.O_RDONLY | os.O_NONBLOCK)
            if not from_start:
                os.lseek(self._descriptor, 0, os.SEEK_END)

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def events(self) -> list[KernelEvent]:
        """Reads what is new, and returns all events. Call it often, as the kernel's times drift."""
        while data := self._read():
            *records, self._unfinished = (self._unfinished + data).split(b"\n")
            parsed = (parse_record(record.decode(errors="replace"), time.monotonic()) for record in records)
            self._events += filter(None, parsed)
        if len(self._events) > _MOST_EVENTS:  # a faulty kernel can log without end
            hardware = [event for event in self._events[: -_MOST_EVENTS // 2] if event.hardware]
            self._events[: -_MOST_EVENTS // 2] = hardware[: _MOST_EVENTS // 4]
        return self._events

    def _read(self) -> bytes:
        while self._descriptor is not None:
            try:
                return os.read(self._descriptor, _RECORD_BYTES)
            except BrokenPipeError:  # records were overwritten, and reading goes on with the oldest
                continue
            except OSError:
                break
        return b""
