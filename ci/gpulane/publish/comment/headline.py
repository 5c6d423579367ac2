"""Writes a comment's first line: is it my change? It claims only what the findings show."""

from collections.abc import Sequence
from typing import NamedTuple

from gpulane.model.findings import Finding, Verdict
from gpulane.model.history import NEW, ON_BASE
from gpulane.model.phrases import plural
from gpulane.model.report import Report

ICONS: dict[Verdict, str] = {
    "passed": "✅",
    "test": "❌",
    "build": "❌",
    "unknown": "❓",
    "infra": "🔧",
    "cancelled": "⏹️",
}


class Headline(NamedTuple):
    """A comment's first line. It holds none of the report's text, so it needs no escaping."""

    line: str
    besides: str = ""  # what else blocks, kept apart so that the claim is not read as covering it


def is_real(finding: Finding) -> bool:
    return finding.verdict in ("test", "build")


def answer(report: Report) -> Headline:
    blocking = [finding for finding in report.findings if finding.blocking]
    if not blocking:
        others = len(report.findings)
        return Headline(f"Passed, with {plural(others, 'non-blocking problem')}" if others else "Passed")
    real = [finding for finding in blocking if is_real(finding)]
    old = [finding for finding in real if ON_BASE in finding.labels]
    new = [finding for finding in real if NEW in finding.labels and ON_BASE not in finding.labels]
    uncompared = [finding for finding in real if not {NEW, ON_BASE} & set(finding.labels)]
    unknown = [finding for finding in blocking if finding.verdict == "unknown"]
    infra = [finding for finding in blocking if finding.verdict == "infra"]
    # The first that applies decides, so the change is cleared only when nothing else is wrong.
    cases = [
        (new, "Probably your change", _failures(new, "new ")),
        (uncompared, "Possibly your change", _failures(uncompared)),
        (unknown, "Cannot tell whether it is your change", plural(len(unknown), "unexplained failure")),
        (old, "Probably not your change", f"{_failures(old)} already seen on the base branch"),
        (infra, "Probably not your change", _infrastructure(infra)),
    ]
    present = [(claim, grounds) for findings, claim, grounds in cases if findings]
    if not present:
        return Headline("Cancelled, so there is no verdict on your change")
    (claim, grounds), *rest = present
    return Headline(f"{claim}: {grounds}", f"Also {in_words([other for _, other in rest])}." if rest else "")


def _failures(findings: Sequence[Finding], adjective: str = "") -> str:
    kinds = {finding.verdict for finding in findings}
    noun = f"{kinds.pop()} failure" if len(kinds) == 1 else "failure"
    return plural(len(findings), adjective + noun)


def _infrastructure(findings: Sequence[Finding]) -> str:
    jobs = {job for finding in findings for job in finding.jobs}
    faults = "an infrastructure fault" if len(findings) == 1 else f"{len(findings):,} infrastructure faults"
    return f"{faults} that hit {plural(len(jobs), 'job')}" if jobs else faults


def in_words(items: Sequence[str], shown: int = 8) -> str:
    """Joins items like "a, b and c"."""
    if len(items) > shown:
        items = [*items[: shown - 1], f"{len(items) - shown + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
