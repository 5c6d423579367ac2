"""Runs checks side by side. Each has a deadline, and gives its result even if another fails or hangs."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.gpus.discovery import in_background
from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.gpus import Gpu
from gpulane.model.root_causes import make_finding
from gpulane.util.errors import InputError
from gpulane.util.processes import kill_running


@dataclass
class CheckResult:
    notes: list[str] = field(default_factory=list)  # what was found in order
    findings: list[Finding] = field(default_factory=list)
    faulty: dict[Gpu, str] = field(default_factory=dict)  # with the reason

    @property
    def blocks(self) -> bool:
        return any(finding.blocking for finding in self.findings)

    def add(self, other: "CheckResult") -> None:
        self.notes += other.notes
        self.findings += other.findings
        self.faulty |= other.faulty


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    run: Callable[[], CheckResult]
    seconds: float
    hang_cause: str | None = None  # the infra cause that its silence points to, if only one does
    serves: tuple[str, ...] = ()  # the jobs that cannot start if it fails
    held: ExitStack = field(default_factory=ExitStack)  # released even if the check never returns


Results = list[tuple[Check, CheckResult]]


def run_checks(checks: Sequence[Check]) -> Results:
    started = time.monotonic()
    futures = [in_background(check.run) for check in checks]
    try:
        return [
            (check, _collect(check, future, started)) for check, future in zip(checks, futures, strict=True)
        ]
    finally:
        kill_running()
        for check in checks:
            check.held.close()


def _collect(check: Check, future: Future[CheckResult], started: float) -> CheckResult:
    if not wait([future], max(0, started + check.seconds - time.monotonic())).done:
        summary = f"the check of {check.name} gave no answer in {check.seconds:g} s"
        return failed(make_finding("infra" if check.hang_cause else "unknown", check.hang_cause, summary))
    try:
        return future.result()
    except FindingError as error:
        return failed(error.finding)
    except InputError:
        raise
    except Exception as error:
        summary = f"the check of {check.name} broke: {type(error).__name__}: {error}"
        return failed(make_finding("unknown", None, summary, action="Report this as a fault in gpulane."))


def failed(finding: Finding) -> CheckResult:
    return CheckResult(findings=[finding])


def warning(finding: Finding) -> Finding:
    return replace(finding, blocking=False)


def host_finding(cause: str, text: str, *, key: str, action: str | None = None) -> Finding:
    """An infra finding that is its own evidence."""
    return make_finding("infra", cause, text, evidence=[Evidence("doctor", 0, text)], action=action, key=key)


def merged(outcomes: Iterable[CheckResult]) -> CheckResult:
    total = CheckResult()
    for outcome in outcomes:
        total.add(outcome)
    return total


def size_text(size: int) -> str:
    return f"{size / (1 << 30):.1f} GiB" if size >= 1 << 30 else f"{size >> 20} MiB"
