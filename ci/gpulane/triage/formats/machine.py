"""Parses what a log shows of its machine: `df`, `nvidia-smi`, `rocm-smi` and the visibility variables."""

import re

from gpulane.model.rules import Rule
from gpulane.triage.formats.builder import OutlineBuilder
from gpulane.triage.formats.outline import GpuUse
from gpulane.triage.rules.patterns import contains
from gpulane.triage.scan.cursor import LineCursor

_NVIDIA_MEMORY = re.compile(r"(\d+)MiB */ *(\d+)MiB")
_AMD_MEMORY = re.compile(r"(\d+)% +\d+%\s*$|VRAM%\): (\d+)")
# What the job itself may have started, so that memory in use need not be another job's.
_OWN_WORK = (
    r"PASSED|FAILED|\[ +OK +\]|\.\.\. ok\b|test session starts|NCCL|[Ss]erver|\bserve\b|nohup|(?m: &$)"
    r"|(?m:(?:^|Z |\] )[+$] (?:\S*/)?(?:python|torchrun|mpirun|pytest|ctest)\S* [^-])|out of memory|Traceback"
)
_ROWS_OF_A_REPORT = 8  # at most this many lines lie between the rows of two GPUs
_MOST_GPUS = 64
_SET_BY_SCRIPT = re.compile(r"\++ |export |\$ ")


class Machine:
    def __init__(self, log: OutlineBuilder) -> None:
        self.log = log

    def on_full_filesystem(self, marker: Rule, cursor: LineCursor) -> None:
        state = self.log.step.machine
        if cursor.line.body.endswith("/dev/shm"):
            state.full_shared_memory = state.full_shared_memory or cursor.line
        else:
            state.full_disk = state.full_disk or cursor.line

    def on_gpu_memory(self, marker: Rule, cursor: LineCursor) -> None:
        """Keeps the job's first report, if it came before any work of the job's own."""
        state, line = self.log.step.machine, cursor.line
        state.has_gpu = True
        if _NVIDIA_MEMORY.search(line.body):
            state.has_nvidia_gpu = True
        else:
            self.on_amd_gpu(marker, cursor)
        if state.gpus_at_start:
            wanted = line.number - state.gpus_at_start[-1].line.number <= _ROWS_OF_A_REPORT
        else:
            wanted = not (state.work_began or contains(_OWN_WORK, cursor.text_before(6000)))
        state.work_began |= not wanted
        if not wanted or len(state.gpus_at_start) >= _MOST_GPUS:
            return
        if found := _NVIDIA_MEMORY.search(line.body):
            state.gpus_at_start.append(GpuUse(line, int(found[1]) / max(1, int(found[2]))))
        elif found := _AMD_MEMORY.search(line.body):
            state.gpus_at_start.append(GpuUse(line, int(found[1] or found[2]) / 100))

    def on_amd_gpu(self, marker: Rule, cursor: LineCursor) -> None:
        state = self.log.step.machine
        state.amd_gpu = state.amd_gpu or cursor.line

    def on_gpus_hidden(self, marker: Rule, cursor: LineCursor) -> None:
        """Notes a mask that the job's script or tests set. A mere listing may show the scheduler's."""
        step, line = self.log.step, cursor.line
        if _SET_BY_SCRIPT.match(line.body) or line.process or self.log.sessions.running or step.tests:
            step.gpus_hidden = line

    def on_machine_without_gpu(self, marker: Rule, cursor: LineCursor) -> None:
        if len(self.log.steps) == 1 and cursor.line.number < 40:
            self.log.step.machine.gpu_less = cursor.line
