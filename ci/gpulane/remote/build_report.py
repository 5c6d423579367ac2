"""Makes a fetched build's report: chooses the logs to read, and bounds the verdict by its result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpulane.model.findings import ADVISORY, PRECEDENCE, Evidence, Finding, Verdict, overall_verdict
from gpulane.model.remote import WENT_WRONG, RemoteBuild, RemoteJob
from gpulane.model.report import Case, JobSummary, Report, count_outcomes
from gpulane.model.root_causes import fold, make_finding
from gpulane.model.rules import Rule
from gpulane.report.masking import Masker
from gpulane.triage.baseline import Baseline, read_baseline
from gpulane.triage.explain import Explainer
from gpulane.triage.logs import NOTHING_FOUND, Analysis, analyse_log
from gpulane.triage.overlap import without_repeated_tests
from gpulane.triage.scan.scanner import SCAN_OPTIONS
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError, retrying

_CODE: tuple[Verdict, ...] = ("test", "build")
_TRY_AGAIN = "Triage it again. Until that has been read, treat it as a real failure."


def triage_build(
    build: RemoteBuild, rules: Sequence[Rule] = (), *, explain: bool = False, baseline: Baseline | None = None
) -> Report:
    reader = _Reader(rules, notes=list(build.notes), baseline=baseline)
    explainer = Explainer(rules)
    from_cases = [finding for case in build.cases if (finding := explainer.explain_case(case))]
    from_logs = [
        finding for job in build.jobs if job.ending in WENT_WRONG for finding in reader.read_job(job)
    ]
    jobs = _summaries(build, [*from_cases, *from_logs])
    from_logs = _without_mere_marks(build, from_logs, from_cases)
    if build.whole and _needs_whole_log(build, [*from_cases, *from_logs]):
        whole = reader.read(build.whole)
        from_logs = _without_effects_of_abort(build, from_logs, whole)
        from_logs += _believed(build, whole, [*from_cases, *from_logs])
    gaps = [_about(build, "unknown", gap, _TRY_AGAIN) for gap in build.gaps]
    found = _within_result(build, [*from_cases, *without_repeated_tests(from_logs, from_cases), *gaps])
    masker = Masker()
    findings = tuple(map(masker.finding, fold(found)))
    return Report(
        verdict=overall_verdict(findings),
        findings=findings,
        notes=tuple(map(masker.text, (*reader.notes, *(reader.reasons if explain else ())))),
        counts=count_outcomes(build.cases) if build.cases else None,
        jobs=jobs,
        commit=build.commit,
        cases=tuple(map(masker.case, build.cases)),
    )


@dataclass
class _Reader:
    rules: Sequence[Rule]
    notes: list[str]
    reasons: list[str] = field(default_factory=list)
    patience: float | None = None
    baseline: Baseline | None = None  # the user's, which stands in for each job's last green run
    _green: dict[str, Baseline] = field(default_factory=dict)  # by the log's URL

    def read_job(self, job: RemoteJob) -> list[Finding]:
        """Triages a job's log. An outage in one of its commands does not excuse another that failed."""
        found = self.read(job, job.name)
        if overall_verdict(found) != "infra":
            return found
        commands = job.commands
        if any(finding.cause == "agent-lost" for finding in found):
            # The last command that started met the loss, and no later one could start.
            last = max((at for at, command in enumerate(commands) if _has_started(command)), default=0)
            commands = commands[:last]
        apart = (finding for command in commands for finding in self.read(command, job.name))
        return [*found, *(finding for finding in apart if finding.verdict in (*_CODE, "unknown"))]

    def read(self, job: RemoteJob, name: str = "") -> list[Finding]:
        try:
            analysis = retrying(lambda: self._analyse(job, self.baseline), patience=self.patience)
        except ServiceError as error:
            if error.passing:
                self.patience = 0  # the service is down, and a wait for each of many jobs would add up
            findings = self._without_log(job, error)
        else:
            analysis = self._against_last_green(job, analysis)
            self.reasons += analysis.reasons
            findings = [_placed(job, finding) for finding in analysis.findings]
        return [replace(finding, jobs=(name,)) for finding in findings] if name else findings

    def _against_last_green(self, job: RemoteJob, analysis: Analysis) -> Analysis:
        """Reads a log again beside its last green run, unless failed tests are all that it shows."""
        plain = all(found.tests and found.verdict == "test" for found in analysis.findings if found.blocking)
        if plain or self.baseline or job.last_green is None or job.ending == "cancelled":
            return analysis
        try:
            green = job.last_green()
            if green is None:
                return analysis
            if green.url not in self._green:
                self._green[green.url] = read_baseline(green.read_log())
                self.notes.append(f"What the last green run also printed was not counted: {green.url}")
            return self._analyse(job, self._green[green.url])
        except (ServiceError, InputError) as error:
            self.notes.append(f"{job.name} was not compared with its last green run: {error}")
            return analysis

    def _analyse(self, job: RemoteJob, baseline: Baseline | None = None) -> Analysis:
        return analyse_log(
            _with_message(job),
            source=job.url,
            rules=self.rules,
            failed=True,
            options=SCAN_OPTIONS,
            baseline=baseline,
        )

    def _without_log(self, job: RemoteJob, error: ServiceError) -> list[Finding]:
        said = [_placed(job, found) for found in self._analyse(replace(job, read_log=tuple)).findings]
        if job.ending == "cancelled" and error.cause is None:
            return said  # one that was stopped while it waited never had a log
        summary, evidence = f"A log could not be read: {error.summary}", Evidence(job.url, 0, error.summary)
        unread = make_finding(
            "unknown", None, summary, evidence=[evidence], action=_TRY_AGAIN, key="unread log"
        )
        return [unread, *(finding for finding in said if finding.verdict != "unknown")]


def _with_message(job: RemoteJob) -> Iterator[bytes]:
    yield from job.read_log()
    if job.message:
        yield f"\n{job.message}\n".encode(errors="replace")


def _has_started(command: RemoteJob) -> bool:
    try:
        return any(command.read_log())
    except ServiceError:
        return True


def _placed(job: RemoteJob, finding: Finding) -> Finding:
    shows_nothing = finding.verdict == "unknown" and finding.summary.startswith(NOTHING_FOUND)
    if job.ending == "cancelled" and shows_nothing:
        return make_finding("cancelled", None, "Cancelled", evidence=[Evidence(job.url, 0, "It was stopped")])
    # The engine's message is no line of the log.
    evidence = tuple(replace(line, line=0) if line.text in job.message else line for line in finding.evidence)
    return replace(finding, evidence=evidence or (Evidence(job.url, 0, finding.summary),))


def _without_mere_marks(
    build: RemoteBuild, from_logs: list[Finding], from_cases: list[Finding]
) -> list[Finding]:
    """Drops a finding that says only that a job failed, if its report has failed tests."""
    explained = {job for finding in from_cases if finding.verdict == "test" for job in finding.jobs}
    marked = {job.name for job in build.jobs if job.ending == "unstable"}
    explained |= marked & {job for finding in from_cases for job in finding.jobs}
    return [f for f in from_logs if f.verdict != "unknown" or explained.isdisjoint(f.jobs)]


def _needs_whole_log(build: RemoteBuild, found: Sequence[Finding]) -> bool:
    """Tells whether to read the console, which alone shows time-outs, aborts and errors between stages."""
    return build.ending in WENT_WRONG and not (build.jobs and overall_verdict(found) in _CODE)


def _without_effects_of_abort(
    build: RemoteBuild, found: list[Finding], whole: list[Finding]
) -> list[Finding]:
    """Drops what an aborted stage goes on to complain of, such as missing reports."""
    if build.ending != "cancelled" or overall_verdict(whole) != "cancelled":
        return found
    stopped = {job.name for job in build.jobs if job.ending == "cancelled"}
    return [finding for finding in found if finding.verdict != "unknown" or stopped.isdisjoint(finding.jobs)]


def _believed(build: RemoteBuild, whole: list[Finding], found: Sequence[Finding]) -> list[Finding]:
    verdicts = {finding.verdict for finding in found if finding.blocking}
    stopped = any(job.ending == "cancelled" for job in build.jobs)
    if not build.jobs or verdicts <= {"cancelled"}:
        explained = "test" in verdicts or ("infra" in verdicts and build.ending == "unstable")
        wanted = [verdict for verdict in PRECEDENCE if verdict != "unknown" or not explained]
    else:
        # The branches' lines are mixed there, so it counts only where the jobs could hide something worse.
        wanted = [*_CODE, "unknown", "cancelled"] if stopped else [*_CODE]
    return [finding for finding in whole if finding.verdict in wanted or finding.action == _TRY_AGAIN]


def _within_result(build: RemoteBuild, findings: list[Finding]) -> list[Finding]:
    if build.ending == "passed":
        return [
            replace(finding, blocking=False, labels=(*finding.labels, ADVISORY))
            if finding.blocking
            else finding
            for finding in findings
        ]
    if build.ending == "running":
        return [*findings, _about(build, "unknown", "is still running", "Triage it again once it has ended.")]
    stopped = [finding for finding in findings if finding.verdict == "cancelled"]
    others = [finding for finding in findings if finding.verdict != "cancelled"]
    if build.ending == "cancelled":
        named = [finding for finding in stopped if not finding.jobs]  # the whole log says by whom
        return [*others, *(named or stopped or [_about(build, "cancelled", "was cancelled")])]
    if any(finding.blocking for finding in others):
        return others  # the failure is what stopped the other jobs
    what = "did not run" if build.ending == "skipped" else "failed, and no log or test report says why"
    return [*findings, _about(build, "unknown", what)]


def _about(build: RemoteBuild, verdict: Verdict, what: str, action: str | None = None) -> Finding:
    summary = f"{build.name} {what}"
    return make_finding(
        verdict, None, summary, evidence=[Evidence(build.url, 0, summary)], action=action, key=what
    )


def _summaries(build: RemoteBuild, findings: Iterable[Finding]) -> tuple[JobSummary, ...]:
    cases: dict[str, list[Case]] = defaultdict(list)
    for case in build.cases:
        cases[case.job].append(case)
    own: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        for name in finding.jobs:
            own[name].append(finding)
    return tuple(
        JobSummary(
            id=job.name,
            target="",
            suite=job.name,
            shard=1,
            shards=1,
            verdict="unknown" if job.ending == "running" else overall_verdict(own[job.name]),
            counts=count_outcomes(cases[job.name]),
            seconds=job.seconds,
            attempts=1,
        )
        for job in build.jobs
        if job.ending != "skipped"
    )
