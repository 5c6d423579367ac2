"""Renders a report as the comment on a pull request."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpulane.model import phrases
from gpulane.model.findings import ADVISORY, FLAKY, RECOVERED, Finding, ranked
from gpulane.model.history import ON_BASE
from gpulane.model.publishing import CommentContext
from gpulane.model.quarantine import QUARANTINED
from gpulane.model.report import Report
from gpulane.publish.comment.artifacts import artifact_lines
from gpulane.publish.comment.findings import FindingWriter, link, rerun_fates
from gpulane.publish.comment.grid import render_grid
from gpulane.publish.comment.headline import ICONS, answer, in_words, is_real
from gpulane.report.grouping import grouped
from gpulane.util.escape import code, prose

# In bytes. GitHub takes 65,535 in a check's summary, and a comment also gets a stamp.
SIZE_LIMIT = 64_000


class _Detail(NamedTuple):
    """How much of each section is shown."""

    full: int  # groups
    members: int  # findings of each of those groups
    brief: int  # further findings


_DETAILS = (
    *(_Detail(5, 10, 30), _Detail(3, 5, 15), _Detail(1, 5, 8), _Detail(1, 2, 0)),
    *(_Detail(0, 0, 2), _Detail(0, 0, 0)),
)
_SECTIONS: dict[str, Callable[[Finding], bool]] = {
    "failure": lambda finding: is_real(finding) and ON_BASE not in finding.labels,
    "unexplained failure": lambda finding: finding.verdict == "unknown",
    "old failure": lambda finding: is_real(finding) and ON_BASE in finding.labels,
    "infrastructure fault": lambda finding: finding.verdict == "infra",
    "cancellation": lambda finding: finding.verdict == "cancelled",
}


def render_comment(report: Report, context: CommentContext) -> str:
    """Renders the comment. Every section shrinks until it fits, so that none crowds another out."""
    line, besides = answer(report)
    top = [
        f"### {ICONS[report.verdict]} {line}",
        besides,
        _facts(report, context),
        render_grid(report),
        _other_reruns(report, context),
    ]
    for detail in _DETAILS:
        findings = _findings(report.findings, FindingWriter(report.jobs, context), detail)
        kept = artifact_lines(report, context, detail.brief)
        rest = [_folded("Artifacts", kept) if kept else "", _passed_jobs(report), _notes(report, detail)]
        comment = "\n\n".join(filter(None, [*top, *findings, *rest]))
        if len(comment.encode()) <= SIZE_LIMIT:
            break
    return comment + "\n"


def _facts(report: Report, context: CommentContext) -> str:
    facts = [
        f"Commit {code(context.commit[:7])}" if context.commit else "",
        phrases.totals(report) if report.counts and phrases.tally(report.counts) != "no tests" else "",
        link("Report", context.page_url) if context.page_url else "",
        link("Full run", context.run_url) if context.run_url else "",
    ]
    line = " · ".join(filter(None, facts))
    if context.unplaced:
        return f"{line}\n\n**This may not be the pull request's latest commit.**"
    return f"{line}\n\n**This is not the pull request's latest commit.**" if context.outdated else line


def _other_reruns(report: Report, context: CommentContext) -> str:
    """Describes the reruns of jobs that the report does not know, such as an image's build."""
    known = {job.id for job in report.jobs} | {job for finding in report.findings for job in finding.jobs}
    return rerun_fates([job for job in context.reruns if job not in known], context, named=True)


def _findings(findings: Sequence[Finding], writer: FindingWriter, detail: _Detail) -> list[str]:
    blocking = [finding for finding in ranked(findings) if finding.blocking]
    blocks = []
    for noun, belongs in _SECTIONS.items():
        blocks += _section(noun, list(filter(belongs, blocking)), writer, detail)
    if others := [finding for finding in findings if not finding.blocking]:
        blocks.append(_folded(f"Not blocking: {_kinds(others)}", _listed(others, writer, detail.brief)))
    return blocks


def _section(noun: str, findings: Sequence[Finding], writer: FindingWriter, detail: _Detail) -> list[str]:
    groups = grouped(findings)
    blocks = [writer.full(group, detail.members) for group in groups[: detail.full]]
    if rest := [finding for group in groups[detail.full :] for finding in group.findings]:
        title = phrases.plural(len(rest), f"more {noun}" if blocks else noun)
        blocks.append(_folded(title, _listed(rest, writer, detail.brief)))
    return blocks


def _listed(findings: Sequence[Finding], writer: FindingWriter, shown: int) -> list[str]:
    lines = [writer.brief(finding) for finding in findings[:shown]]
    more = phrases.rest(findings, shown)
    return [*lines, f"- {more}, in `report.json`"] if more else lines


def _kinds(findings: Sequence[Finding]) -> str:
    counts = dict.fromkeys((QUARANTINED, FLAKY, RECOVERED, ADVISORY, "other"), 0)
    for finding in findings:
        counts[next((label for label in counts if label in finding.labels), "other")] += 1
    return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)


def _passed_jobs(report: Report) -> str:
    """Lists the jobs that passed, for a pipeline that has no grid since only their names are known."""
    names = [code(job.id, 60) for job in report.jobs if job.verdict == "passed" and not job.target]
    return _folded(f"{phrases.plural(len(names), 'job')} passed", [in_words(names, 12)]) if names else ""


def _notes(report: Report, detail: _Detail) -> str:
    """Renders the report's notes. On a pass they stay in view: one may say that every test was skipped."""
    lines = [f"- {prose(note, 400)}" for note in report.notes[: detail.brief]]
    if more := phrases.rest(report.notes, detail.brief):
        lines.append(f"- {more}, in `report.json`")
    if not lines or (report.verdict == "passed" and len(lines) <= 3):
        return "\n".join(lines)
    return _folded(phrases.plural(len(report.notes), "note"), lines)


def _folded(title: str, lines: Sequence[str]) -> str:
    return "\n".join([f"<details><summary>{title}</summary>", "", *lines, "", "</details>"])
