"""The GPUs that a job holds. Tasks name them by position."""

import time
from collections.abc import Iterator, Sequence

from gpulane.gpus.faults import fault_finding, find_fault, set_aside
from gpulane.gpus.kernel_log import KernelEvent, KernelLog
from gpulane.gpus.visibility import visibility
from gpulane.model.findings import Finding, FindingError
from gpulane.model.gpus import Gpu


class GpusLostError(FindingError):
    """The job has too few healthy GPUs for what it still has to run."""

    def __init__(self, finding: Finding, retries: list[str]) -> None:
        super().__init__(finding)
        self.retries = retries


class Devices:
    def __init__(self, leased: Sequence[Gpu], *, in_container: bool, hidden: bool) -> None:
        """`hidden` is for a cpu target, whose tests must not use a GPU that another job has leased."""
        self._leased, self._in_container, self._hidden = leased, in_container, hidden
        self.driver = leased[0].driver if leased else None
        self.crowded = [gpu.id for gpu in leased if gpu.crowded]  # by programs that take no lease
        self.healthy: list[int] | None = list(range(len(leased))) if leased else None
        self._kernel_log = KernelLog() if leased else None

    def ids(self, positions: Sequence[int]) -> tuple[str, ...]:
        return tuple(self._leased[position].id for position in positions)

    def env(self, positions: Sequence[int] | None = None) -> dict[str, str | None]:
        """Returns the variables that make a process see just these GPUs; by default, all healthy ones."""
        if self.healthy is None and not self._hidden:
            return {}
        chosen = [
            self._leased[position] for position in (self.healthy or () if positions is None else positions)
        ]
        return visibility(chosen, self._leased, in_container=self._in_container)

    def follow_kernel_log(self) -> list[KernelEvent]:
        return self._kernel_log.events() if self._kernel_log else []

    def kernel_events(self, positions: Sequence[int], seconds: float | None) -> list[KernelEvent]:
        """Returns what the kernel logged on these GPUs in the last `seconds`, or else during the job."""
        now, gpus = time.monotonic(), [self._leased[position] for position in positions]
        return [
            event
            for event in self.follow_kernel_log()
            if any(map(event.concerns, gpus)) and (seconds is None or event.seen >= now - seconds)
        ]

    def _fault(self, position: int) -> Finding | None:
        gpu = self._leased[position]
        logged = [event.text for event in self.kernel_events([position], None) if event.hardware]
        return find_fault(gpu) or (fault_finding(gpu, logged[:3]) if logged else None)

    def faults(self, positions: Sequence[int]) -> tuple[str, ...]:
        """Returns what the driver and the kernel's log have against these GPUs now."""
        findings = map(self._fault, positions)
        return tuple(finding.summary for finding in findings if finding)

    def retire_faulty(self, positions: Sequence[int]) -> Iterator[Finding]:
        for position in positions:
            gpu = self._leased[position]
            if self.healthy and position in self.healthy and (finding := self._fault(position)):
                self.healthy.remove(position)
                set_aside(gpu, finding.summary)
                yield finding
