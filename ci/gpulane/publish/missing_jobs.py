"""Checks a report against the Actions run that made it, and explains from logs what the report cannot."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.clients.github.builds import ending, remote_build
from gpulane.clients.github.client import Client
from gpulane.model.findings import Finding, overall_verdict, ranked
from gpulane.model.github import WorkflowJob, WorkflowRun
from gpulane.model.report import Report
from gpulane.model.root_causes import make_finding
from gpulane.publish.jobs import is_preparing_job, is_report_job, match_jobs, went_wrong
from gpulane.remote.build_report import triage_build
from gpulane.report.problems import no_attempt

# Each costs two requests of the token's 1,000 an hour.
MAX_LOGS = 50

_NO_RESULTS = no_attempt("").fingerprint
_NO_REPORT = make_finding(
    "unknown",
    None,
    "The run left no readable report",
    action="Nothing shows which tests ran. See why the report step failed, and run it again.",
)


@dataclass(frozen=True)
class CompletedReport:
    report: Report
    # By the id of a failed Actions job: all that is known to be wrong with it.
    causes: dict[int, list[Finding]] = field(default_factory=dict)


def without_report(problem: str, run: WorkflowRun | None) -> Report:
    if run and ending(run.conclusion) == "cancelled":
        finding = make_finding("cancelled", None, "The run was cancelled before it made a report")
    else:
        finding = _NO_REPORT
    return Report(verdict=finding.verdict, findings=(finding,), notes=(problem,))


def within_conclusion(report: Report, run: WorkflowRun) -> Report:
    """Bounds the verdict by GitHub's conclusion: the report may be an earlier attempt's, or forged."""
    if report.verdict != "passed" or run.conclusion == "success":
        return report
    if ending(run.conclusion) == "cancelled":
        finding = make_finding("cancelled", None, "The run was cancelled")
    else:
        summary = "The run failed, though its report shows no failure"
        finding = make_finding("unknown", None, summary, action="Read the logs of the jobs that failed.")
    return _with_findings(report, [*report.findings, finding])


def complete(
    client: Client, report: Report, run: WorkflowRun, jobs: Sequence[WorkflowJob]
) -> CompletedReport:
    matched = match_jobs(jobs, report)
    blocking = [finding for finding in report.findings if finding.blocking]
    explained = [finding for finding in blocking if finding.fingerprint != _NO_RESULTS]
    # The report puts a failed image or build down to the jobs that it kept from starting.
    ran = {name for names in matched.values() for name in names}
    of_stages = [finding for finding in blocking if not ran.issuperset(finding.jobs)]
    causes = {}
    for job in _failed_jobs(run, jobs, explained):
        only_passing_faults = is_preparing_job(job) and all(finding.retryable for finding in of_stages)
        causes[job.id] = of_stages if only_passing_faults else _naming(explained, matched.get(job.id, ()))

    unexplained = [job for job in jobs if causes.get(job.id) == []]
    unread = unexplained[:MAX_LOGS]
    triaged = triage_build(remote_build(client, run, unread)).findings if unread else ()
    from_logs = [finding for finding in triaged if finding.blocking]
    causes |= {job.id: _naming(from_logs, [job.name]) for job in unread}

    told_already = any(finding.fingerprint != _NO_RESULTS for finding in of_stages)
    names = {
        job.name: matched.get(job.id, (job.name,))[0]
        for job in unread
        if job.id in matched or not (told_already and is_preparing_job(job))
    }
    report = _with_logs(report, from_logs, names)
    if left := unexplained[MAX_LOGS:]:
        report = _with_findings(report, [*report.findings, _not_read(left)])
    return CompletedReport(within_conclusion(report, run), causes)


def _not_read(jobs: Sequence[WorkflowJob]) -> Finding:
    summary = f"More jobs failed than the {MAX_LOGS} whose logs were read"
    finding = make_finding("unknown", None, summary, action="Give the run's address to `gpulane triage`.")
    return replace(finding, jobs=tuple(job.name for job in jobs))


def _failed_jobs(
    run: WorkflowRun, jobs: Sequence[WorkflowJob], explained: Sequence[Finding]
) -> list[WorkflowJob]:
    """Lists the failed jobs. The report job counts only if nothing else accounts for its failure."""
    failed = [job for job in jobs if went_wrong(job)] if run.conclusion != "success" else []
    others = [job for job in failed if not is_report_job(job)]
    accounted_for = others or any(finding.fingerprint != _NO_REPORT.fingerprint for finding in explained)
    return others if accounted_for else failed


def _naming(findings: Sequence[Finding], jobs: Sequence[str]) -> list[Finding]:
    return [finding for finding in findings if not set(jobs).isdisjoint(finding.jobs)]


def _with_logs(report: Report, from_logs: Sequence[Finding], names: dict[str, str]) -> Report:
    """Adds the logs' findings. `names` maps the Actions jobs that add any to their names in the report."""
    added = [
        replace(finding, jobs=jobs)
        for finding in from_logs
        if (jobs := tuple(names[job] for job in finding.jobs if job in names))
    ]
    now_known = {job for finding in added for job in finding.jobs}
    kept = []
    for finding in report.findings:
        if finding.fingerprint != _NO_RESULTS or now_known.isdisjoint(finding.jobs):
            kept.append(finding)
        elif rest := tuple(job for job in finding.jobs if job not in now_known):
            kept.append(replace(finding, jobs=rest, evidence=()))
    summaries = [
        replace(job, verdict=overall_verdict(_naming(added, [job.id]))) if job.id in now_known else job
        for job in report.jobs
    ]
    return _with_findings(replace(report, jobs=tuple(summaries)), [*added, *kept])


def _with_findings(report: Report, findings: Sequence[Finding]) -> Report:
    return replace(report, verdict=overall_verdict(findings), findings=ranked(findings))
