"""Explains what went wrong with a job or a stage as a whole."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpulane.model.attempts import Attempt, Fault
from gpulane.model.findings import RECOVERED, Finding
from gpulane.model.rules import Rule
from gpulane.report import problems
from gpulane.results.rounds import in_order
from gpulane.triage.explain import passed_in_the_end
from gpulane.triage.failures import explain_failure, further_failures
from gpulane.triage.fatal import is_fatal


def attempt_findings(attempt: Attempt, rules: Sequence[Rule]) -> tuple[list[Finding], Finding | None]:
    """Returns an attempt's findings, and the one that stopped its work, if any."""
    findings, blocker = [], None
    for fault in attempt.records:
        if isinstance(fault, Fault):
            finding = _explain_fault(attempt, fault, rules)
            findings.append(finding)
            if fault.failure and fault.failure.kind == "exit" and fault.step in ("command", "setup"):
                others = further_failures(fault.failure, source=fault.failure.log, rules=rules)
                findings += (replace(other, repro=fault.repro) for other in others)
            if finding.blocking and fault.step != "teardown":
                blocker = blocker or finding
    unfinished = problems.unfinished(attempt)
    # A missing end or a cancellation after a fault adds nothing to it. Running out of time does.
    if unfinished and not (blocker and unfinished.cause != "timeout"):
        findings.append(unfinished)
    return findings, blocker or unfinished


def earlier_failures(
    attempts: Iterable[Attempt], rules: Sequence[Rule], *, passed_since: bool
) -> list[Finding]:
    """Finds commands that failed outside their tests in earlier attempts. These are flaky at best."""
    explained = (
        (fault.failure, _explain_fault(attempt, fault, rules))
        for attempt in attempts
        for fault in attempt.records
        if isinstance(fault, Fault) and fault.step in ("command", "teardown") and fault.failure
    )
    return [
        passed_in_the_end(finding) if passed_since and not is_fatal(failure, finding) else finding
        for failure, finding in explained
        if finding.verdict in ("test", "unknown")
    ]


def damage_findings(attempts: Sequence[Attempt], superseded: int = 0) -> list[Finding]:
    """Reports damaged attempts. A lost line may be a failure, so only a full rerun makes up for it."""
    found = {n: problems.unreadable(f"{a.source}: {a.damage}") for n, a in enumerate(attempts) if a.damage}
    return [_recovered(finding) if n < superseded else finding for n, finding in found.items()]


def _recovered(finding: Finding) -> Finding:
    return replace(finding, blocking=False, labels=(*finding.labels, RECOVERED))


def _explain_fault(attempt: Attempt, fault: Fault, rules: Sequence[Rule]) -> Finding:
    if fault.finding:
        finding = fault.finding
    elif fault.failure:
        finding = explain_failure(
            fault.failure,
            source=fault.failure.log or attempt.source,
            rules=rules,
            stage="build" if attempt.manifest.stage in ("image", "build") else "test",
        )
    else:
        finding = problems.unexplained_fault(attempt, fault.step)
    return replace(finding, repro=fault.repro or finding.repro)


class Stages:
    """The doctor, image and build attempts of one plan."""

    def __init__(self, attempts: Iterable[Attempt], rules: Sequence[Rule]) -> None:
        self._attempts = in_order(attempts)
        self._findings = {
            a.manifest.id: [*attempt_findings(a, rules)[0], *damage_findings([a])] for a in self._attempts
        }

    def serving(self, job: str, finished_from: float | None) -> list[Finding]:
        """Returns the findings of the stages that a job needed.

        `finished_from` is when the attempt began that took the job to its end, if one did.
        """
        findings = []
        for attempt in self._latest(a for a in self._attempts if job in a.manifest.serves):
            ran_anyway = finished_from is not None and finished_from > attempt.manifest.started
            # A check only foretells trouble, and a job that ran had what a stage left for it, whatever
            # became of that stage's records. But a broken build stays broken whatever ran after it.
            has_fault = any(isinstance(record, Fault) for record in attempt.records)
            harmless = attempt.manifest.stage == "doctor" or not has_fault
            for finding in self._findings[attempt.manifest.id]:
                passing = harmless or finding.verdict in ("infra", "cancelled")
                findings.append(
                    _recovered(finding) if ran_anyway and finding.blocking and passing else finding
                )
        return findings

    def serving_none(self) -> list[Finding]:
        last = (a for a in self._latest(self._attempts) if not a.manifest.serves)
        return [finding for attempt in last for finding in self._findings[attempt.manifest.id]]

    @staticmethod
    def _latest(attempts: Iterable[Attempt]) -> list[Attempt]:
        return list({(a.manifest.stage, a.manifest.job): a for a in attempts}.values())
