"""Applies to a report the options of pytest that only the whole run can settle."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.attempts import Attempt, CoverageGaps, FileGaps, Narrowed, WantedJUnit
from gpulane.model.findings import Finding
from gpulane.model.phrases import plural
from gpulane.model.plan import Job
from gpulane.model.report import Report
from gpulane.model.root_causes import make_finding
from gpulane.report import problems
from gpulane.report.builder import JobResults, ReportBuilder, ReportHook, with_finding
from gpulane.report.skips import nothing_ran
from gpulane.results.junit.writer import write_junit


def stopped_by_maxfail(limit: int) -> Finding:
    return make_finding(
        "cancelled",
        None,
        f"The other tests were not run: -x or --maxfail stopped the run after {plural(limit, 'failure')}",
        action="Leave out -x and --maxfail to run them all.",
        retryable=False,
        key="maxfail",
    )


def is_no_tests(finding: Finding) -> bool:
    return finding.summary.startswith(problems.no_tests("").summary)


def total_coverage(measured: Iterable[CoverageGaps]) -> float:
    """Returns the percentage of several jobs together: what any of them ran is covered."""
    files: dict[str, list[FileGaps]] = defaultdict(list)
    for gaps in measured:
        for name, file in gaps.files.items():
            files[name].append(file)
    size = sum(max(file.size for file in same) for same in files.values())
    missed = sum(len(set.intersection(*({*f.lines, *f.branches} for f in same))) for same in files.values())
    return 100 * (size - missed) / size if size else 100.0 * bool(files)


class PytestFlags(ReportHook):
    def __init__(self, junit: Mapping[str, str] | None = None) -> None:
        """`junit` holds the --junitxml of those jobs for which it is known without asking pytest."""
        self._narrowed: set[str] = set()
        self._junit: dict[str, set[str]] = defaultdict(set)  # the jobs that asked for each path
        self._coverage: dict[str, CoverageGaps] = {}  # each job's last
        for job, path in (junit or {}).items():
            self._junit[path].add(job)

    def see_attempts(self, job: Job, attempts: Sequence[Attempt]) -> None:
        for record in (record for attempt in attempts for record in attempt.records):
            if isinstance(record, Narrowed):
                self._narrowed.add(job.id)
            elif isinstance(record, WantedJUnit):
                self._junit[record.path].add(job.id)
            elif isinstance(record, CoverageGaps):
                self._coverage[job.id] = record

    def begin(self, builder: ReportBuilder) -> None:
        self._judge_coverage(builder)
        any_ran = not nothing_ran(case for results in builder.job_results for case in results.cases)
        stopped = stopped_by_maxfail(1).fingerprint
        for results in builder.job_results:
            if any_ran and results.job.id in self._narrowed:
                results.findings = [finding for finding in results.findings if not is_no_tests(finding)]
            if any(finding.fingerprint == stopped for finding in results.findings):
                results.not_run = []  # the finding lists them, and one error stands in for it

    def _judge_coverage(self, builder: ReportBuilder) -> None:
        groups: dict[tuple[str, float, int], list[JobResults]] = defaultdict(list)
        for results in builder.job_results:
            if gaps := self._coverage.get(results.job.id):
                groups[gaps.key, gaps.fail_under, gaps.precision].append(results)
        done = {results.job.id for results in builder.job_results if not results.not_run}
        for (key, least, precision), group in groups.items():
            suites = {results.job.suite for results in group}
            if any(job.suite in suites and job.id not in done for p in builder.plans for job in p.jobs):
                builder.notes.append(
                    f"The required {least:g}% coverage is judged by `gpulane report`, once all jobs have run."
                )
                continue
            total = total_coverage(gaps for gaps in self._coverage.values() if gaps.key == key)
            if round(total, precision) >= least and (least < 100 or total == 100):
                builder.notes.append(f"Coverage is {total:.2f}%, and {least:g}% is required.")
                continue
            finding = make_finding(
                "test",
                "regression",
                f"Coverage is {total:.2f}%, below the required {least:g}%",
                action="Add tests for what `--cov-report=term-missing` lists, or lower the threshold.",
                key="coverage",
            )
            for results in group:
                results.findings.append(finding)

    def write_junit(self, report: Report) -> Report:
        """Writes each --junitxml. The report that it returns is no longer green if that failed."""
        for path, jobs in self._junit.items():
            # A job that never got to ask, as when its set-up failed, must not be missing from the file.
            others = {job for asking in self._junit.values() for job in asking} - jobs
            cases = tuple(case for case in report.cases if case.job not in others)
            findings = tuple(f for f in report.findings if not f.jobs or not others.issuperset(f.jobs))
            try:
                if not Path(path).is_char_device():  # /dev/null must not be replaced
                    write_junit(Path(path), replace(report, cases=cases, findings=findings))
            except OSError as error:
                report = with_finding(report, problems.unwritten(path, error))
        return report
