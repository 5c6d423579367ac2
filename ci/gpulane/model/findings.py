"""Verdicts, and the findings that explain them."""

from collections.abc import Iterable
from typing import Literal

from gpulane.model.history import NEW, ON_BASE
from gpulane.util.data import Data

Verdict = Literal["build", "test", "unknown", "infra", "cancelled", "passed"]

# Most decisive first, so that `infra` means that nothing else is wrong.
PRECEDENCE: tuple[Verdict, ...] = ("build", "test", "unknown", "infra", "cancelled", "passed")

CAUSES: dict[Verdict, tuple[str, ...]] = {
    "infra": (
        "registry-auth",
        "rate-limit",
        "image-missing",
        "network",
        "credentials",
        "disk-full",
        "container-runtime",
        "gpu-unavailable",
        "gpu-hardware",
        "agent-lost",
        "no-runner",
        "workspace",
        "scheduler",
    ),
    "test": ("assertion", "exception", "crash", "timeout", "oom", "import", "regression"),
    "build": ("compile", "link", "configure", "oom", "timeout", "lint"),
}

EXIT_CODES: dict[Verdict, int] = {
    "passed": 0,
    "test": 1,
    "build": 1,
    "infra": 3,
    "unknown": 4,
    "cancelled": 4,
}

# Labels of findings that are shown, but need not block.
FLAKY = "flaky"
RECOVERED = "recovered"
ADVISORY = "advisory"

ORDER_DEPENDENT = "order-dependent"  # it passes alone, and fails after the tests before it


class Evidence(Data, frozen=True):
    source: str
    line: int  # from 1, in the source's own numbering; 0 where the source has no lines
    text: str


class Finding(Data, frozen=True, kw_only=True):
    """One root cause, with its consequences and repeats folded in."""

    verdict: Verdict
    cause: str | None = None  # one of CAUSES; `unknown` and `cancelled` have none
    summary: str
    action: str
    blocking: bool = True
    retryable: bool = False
    fingerprint: str
    labels: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()  # the decisive line first
    tests: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    repro: str | None = None  # a shell command
    difference: str = ""  # what its first test compared; no part of the fingerprint


class FindingError(Exception):
    """An error that carries a finding. Stages record the finding, so that it reaches the reports."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.finding = finding


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Puts what blocks first, and of that the change's own failures. Equals keep their order."""
    return tuple(sorted(findings, key=_rank))


def _rank(finding: Finding) -> tuple[bool, int, int]:
    if finding.verdict not in ("build", "test"):
        distance = 2 if finding.verdict == "unknown" else 4
    elif ON_BASE in finding.labels:
        distance = 3
    else:
        distance = 0 if NEW in finding.labels else 1
    return (not finding.blocking, distance, PRECEDENCE.index(finding.verdict))


def overall_verdict(findings: Iterable[Finding]) -> Verdict:
    blocking = [finding.verdict for finding in findings if finding.blocking]
    return min(blocking, key=PRECEDENCE.index) if blocking else "passed"
