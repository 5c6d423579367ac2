"""The wording that the terminal, Markdown and the page share."""

from collections.abc import Sequence

from msgspec import UNSET, UnsetType

from gpulane.model.findings import Evidence, Finding, Verdict
from gpulane.model.not_run import NotRun, count_names
from gpulane.model.report import Counts, Report, finding_kind

HEADLINES: dict[Verdict, tuple[str, str]] = {
    "passed": ("Passed", ""),
    "test": ("Failed", "a test failure"),
    "build": ("Failed", "a build failure"),
    "infra": ("Failed", "infrastructure, not the code"),
    "unknown": ("Failed", "the cause is unknown"),
    "cancelled": ("Cancelled", ""),
}


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def amounts(work: NotRun) -> str:
    """Words tests and whole files apart, since a file may hold any number of tests."""
    nouns = {"job": work.jobs, "file": work.files, "file piece": work.pieces, "test": work.tests}
    parts = [plural(count, noun) for noun, count in nouns.items() if count]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def test_count(names: Sequence[str]) -> str:
    return amounts(count_names(names))


def tally(counts: Counts, not_run: NotRun | UnsetType = UNSET) -> str:
    errors = counts.error - (not_run.total if not_run else 0)
    parts = [
        f"{counts.failed:,} failed" if counts.failed else "",
        plural(errors, "error") if errors > 0 else "",
        f"{counts.passed:,} passed" if counts.passed else "",
        f"{counts.skipped:,} skipped" if counts.skipped else "",
        f"{amounts(not_run)} did not run" if not_run and not_run.total else "",
    ]
    return ", ".join(filter(None, parts)) or "no tests"


def totals(report: Report) -> str:
    """Words a report's counts. Empty for a report that read no tests."""
    if report.counts is None:
        return ""
    flaky = sum(case.flaky for case in report.cases)
    text = tally(report.counts, report.not_run) + (f" ({flaky:,} flaky)" if flaky else "")
    return f"{text} in {plural(len(report.jobs), 'job')}" if len(report.jobs) > 1 else text


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {int(seconds) % 60:02}s"


def usage(report: Report) -> str:
    """Words what the jobs took. Empty for a report of no job."""
    if (used := report.usage) is None:
        return ""
    gpus = [
        f"{used.gpu_minutes:,.1f} GPU-minutes" if used.gpu_minutes else "",
        "" if used.gpu_utilisation is None else f"{used.gpu_utilisation:.0%} utilisation",
        "" if used.gpu_peak_memory is None else f"peak memory {used.gpu_peak_memory / (1 << 30):.1f} GiB",
    ]
    times = (
        f"Start-up {duration(used.startup_seconds)}, tests {duration(used.test_seconds)}, "
        f"retries {duration(used.retry_seconds)}, waiting {duration(used.waiting_seconds)}."
    )
    return f"{', '.join(filter(None, gpus))}. {times}" if any(gpus) else times


def title(finding: Finding) -> str:
    remarks = list(finding.labels)
    if not finding.blocking:
        remarks.append("not blocking")
    elif finding.retryable:
        remarks.append("a retry may help")
    return finding_kind(finding) + (f" ({', '.join(remarks)})" if remarks else "")


def distinct_evidence(finding: Finding) -> list[Evidence]:
    """Lists a finding's evidence, with each line once, though several tests or jobs printed it."""
    first: dict[str, Evidence] = {}
    for evidence in finding.evidence:
        first.setdefault(evidence.text, evidence)
    return list(first.values())


def location(evidence: Evidence) -> str:
    if not evidence.line:
        return evidence.source
    is_url = evidence.source.startswith(("http://", "https://"))  # which a colon would become part of
    return f"{evidence.source}{' line ' if is_url else ':'}{evidence.line}"


def rest(items: Sequence[object], shown: int) -> str:
    return f"and {len(items) - shown:,} more" if len(items) > shown else ""


def listing(names: Sequence[str], shown: int) -> str:
    return f"{', '.join(names[:shown])} {rest(names, shown)}".rstrip()


def artifact_name(path: str) -> str:
    """Returns a kept file's path in the project, without the `logs/ATTEMPT/artifacts/` before it."""
    return path.split("/", 3)[-1]
