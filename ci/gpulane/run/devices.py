"""The GPUs that a job holds. Tasks name them by position."""

from collections.abc import Iterator, Sequence

from gpulane.gpus.faults import find_fault, set_aside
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

    def faults(self, positions: Sequence[int]) -> tuple[str, ...]:
        """Returns what the driver has against these GPUs now."""
        findings = (find_fault(self._leased[position]) for position in positions)
        return tuple(finding.summary for finding in findings if finding)

    def retire_faulty(self, positions: Sequence[int]) -> Iterator[Finding]:
        for position in positions:
            gpu = self._leased[position]
            if self.healthy and position in self.healthy and (finding := find_fault(gpu)):
                self.healthy.remove(position)
                set_aside(gpu, finding.summary)
                yield finding
