"""Samples how full and how busy GPUs are, on a thread of its own, since a driver may be slow or hang."""

import csv
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gpulane.gpus import kfd, nvidia
from gpulane.gpus.discovery import ToolError, find_tool, read_optional, run_tool, system_path
from gpulane.model.findings import FindingError
from gpulane.model.gpus import Gpu
from gpulane.util.data import Data
from gpulane.util.errors import InputError

SAMPLE_SECONDS = 0.5
PAUSE_PER_SECOND = 10  # of sampling, so that a slow tool is asked less often
LONGEST_PAUSE = 10.0
DEVICES = "--query-gpu=uuid,memory.used,utilization.gpu,compute_mode"
PROCESSES = "--query-compute-apps=gpu_uuid,pid,used_memory"

log = logging.getLogger(__name__)


class Reading(Data, frozen=True, kw_only=True):
    """One GPU at one moment. None: the driver does not say."""

    used: int | None = None
    busy: float | None = None  # from 0 to 1
    one_process: bool = False  # its compute mode lets no second process in
    by_pid: Mapping[int, int] = {}  # often empty, or by the pids of another namespace


class Sample(Data, frozen=True):
    began: float  # on the monotonic clock
    readings: Mapping[str, Reading]  # by id


class GpuSampler:
    def __init__(self, gpus: Sequence[Gpu], find: Callable[[], Sequence[Gpu]] = tuple) -> None:
        """Starts to sample `gpus`, or else those that `find` returns."""
        self.gpus = gpus
        self.latest: Sample | None = None  # None until the driver has answered, or failed to
        self.peak_memory: int | None = None
        self._busy: list[float] = []
        self._stopped = threading.Event()
        threading.Thread(target=self._run, args=(find,), daemon=True).start()

    @property
    def utilisation(self) -> float | None:
        busy = self._busy[:]
        return sum(busy) / len(busy) if busy else None

    def close(self) -> None:
        self._stopped.set()

    def _run(self, find: Callable[[], Sequence[Gpu]]) -> None:
        try:
            self.gpus = self.gpus or find()
        except (FindingError, InputError) as error:  # the doctor reports that
            log.debug("no GPUs to sample: %s", error)
        while not self._stopped.is_set():
            began = time.monotonic()
            self.latest = sample = Sample(began, read(self.gpus))
            if not self.gpus:
                return
            for reading in sample.readings.values():
                self._busy += [] if reading.busy is None else [reading.busy]
                if reading.used is not None:
                    self.peak_memory = max(self.peak_memory or 0, reading.used)
            pause = PAUSE_PER_SECOND * (time.monotonic() - began)
            self._stopped.wait(min(max(pause, SAMPLE_SECONDS), LONGEST_PAUSE))


def read(gpus: Sequence[Gpu]) -> dict[str, Reading]:
    """Reads those of the GPUs that the driver has figures for. It has none for a MIG instance."""
    if gpus and gpus[0].vendor == "amd":
        return {gpu.id: _read_amd(gpu.render_node) for gpu in gpus if gpu.render_node}
    if not gpus or not (tool := find_tool("nvidia-smi", *nvidia.FOLDERS)):
        return {}
    try:
        devices, processes = (run_tool(tool, query, "--format=csv").text for query in (DEVICES, PROCESSES))
    except (ToolError, InputError) as error:
        log.debug("no sample: %s", error)
        return {}
    readings = parse_nvidia(devices, processes)
    return {gpu.id: readings[gpu.id] for gpu in gpus if gpu.id in readings}


def parse_nvidia(devices: str, processes: str) -> dict[str, Reading]:
    by_pid: dict[str, dict[int, int]] = defaultdict(dict)
    for uuid, pid, used in _rows(processes, 3):
        if pid.isdecimal() and (size := _number(used, 1 << 20)):
            by_pid[uuid][int(pid)] = size
    return {
        uuid: Reading(
            used=_number(used, 1 << 20),
            busy=_share(busy),
            one_process=mode.startswith("Exclusive"),
            by_pid=by_pid[uuid],
        )
        for uuid, used, busy, mode in _rows(devices, 4)
    }


def _read_amd(render_node: str) -> Reading:
    name = Path(render_node).name
    device, by_pid = system_path(f"/sys/class/drm/{name}/device"), {}
    for path in kfd.memory_by_process(int(name.removeprefix("renderD"))):
        if size := _number(read_optional(path)):
            by_pid[int(path.parent.name)] = size
    used = _number(read_optional(device / "mem_info_vram_used"))
    return Reading(used=used, busy=_share(read_optional(device / "gpu_busy_percent")), by_pid=by_pid)


def _rows(text: str, width: int) -> list[list[str]]:
    return [row for row in csv.reader(text.splitlines(), skipinitialspace=True) if len(row) == width]


def _number(text: str | None, unit: int = 1) -> int | None:
    """Reads "512 MiB" or "512". Returns None for "[N/A]" and the like."""
    digits = (text or "").partition(" ")[0]
    return int(digits) * unit if digits.isdecimal() else None


def _share(text: str | None) -> float | None:
    return None if (percent := _number(text)) is None else percent / 100
