"""Renders a run as a table of targets by suites."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpulane.model.findings import PRECEDENCE
from gpulane.model.phrases import plural
from gpulane.model.report import JobSummary, Report
from gpulane.publish.comment.headline import ICONS, in_words
from gpulane.util.escape import words

MAX_TARGETS = 10
MAX_SUITES = 25
_NAME = 40
_STOPPED = {"build": "build", "unknown": "unknown", "infra": "infra", "cancelled": "cancelled"}


def render_grid(report: Report) -> str:
    jobs = [job for job in report.jobs if job.target]
    if len(jobs) < 2:
        return ""
    cells = defaultdict(list)
    for job in jobs:
        cells[job.target, job.suite].append(job)
    blocked = {job for finding in report.findings if finding.blocking for job in finding.jobs}
    targets, more_targets = _chosen(((job.target, job) for job in jobs), MAX_TARGETS)
    suites, more_suites = _chosen(((job.suite, job) for job in jobs), MAX_SUITES)
    rows = [["", *(words(target, _NAME) for target in targets)], ["---"] * (len(targets) + 1)]
    rows += [
        [words(suite, _NAME), *(_cell(cells[target, suite], blocked) for target in targets)]
        for suite in suites
    ]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    hidden = [plural(n, noun) for n, noun in ((more_targets, "target"), (more_suites, "suite")) if n]
    return f"{table}\n\nNot shown: {in_words(hidden)}." if hidden else table


def _chosen(named: Iterable[tuple[str, JobSummary]], limit: int) -> tuple[list[str], int]:
    """Picks the names to show, in the plan's order, and counts the rest. Those that passed go first."""
    worst: dict[str, int] = {}
    for name, job in named:
        worst[name] = min(worst.get(name, len(PRECEDENCE)), PRECEDENCE.index(job.verdict))
    kept = set(sorted(worst, key=worst.__getitem__)[:limit])
    return [name for name in worst if name in kept], len(worst) - len(kept)


def _cell(jobs: Sequence[JobSummary], blocked: set[str]) -> str:
    if not jobs:
        return ""
    verdict = min((job.verdict for job in jobs), key=PRECEDENCE.index)
    if verdict == "passed":
        passed = sum(job.counts.passed for job in jobs)
        return f"✅ {passed:,}" if passed else "⚪ none ran"
    failed = sum(job.counts.failed for job in jobs)
    text = _STOPPED.get(verdict) or (f"{failed:,} failed" if failed else "error")
    return f"{ICONS[verdict]} **{text}**" if any(job.id in blocked for job in jobs) else f"⚠️ {text}"
