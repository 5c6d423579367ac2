"""Checks the attempts of one plan against it, so that no planned test goes missing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpulane.model.attempts import Attempt, Collection, Environment, Failure, Manifest, Measurements, Note
from gpulane.model.findings import Finding
from gpulane.model.measures import Measurement
from gpulane.model.plan import Item, Job, Plan
from gpulane.model.project import Suite
from gpulane.model.report import Case
from gpulane.model.timeline import attempt_times
from gpulane.report import problems
from gpulane.report.builder import JobResults, ReportBuilder
from gpulane.report.coverage import FileCoverage
from gpulane.report.faults import Stages, attempt_findings, damage_findings, earlier_failures
from gpulane.report.listings import SuiteListings
from gpulane.report.merged_attempts import MergedAttempts
from gpulane.report.regressions import compare_variants
from gpulane.results.listings import listed_job, listings_in
from gpulane.results.rounds import in_order


def unplanned_job(job_id: str, attempts: Sequence[Attempt]) -> Job:
    """Rebuilds a job that no plan holds, as far as its attempts show it."""
    pieces = {(r.file, r.piece) for attempt in attempts for r in attempt.records if isinstance(r, Collection)}
    # How many pieces there were is not known, and 0 is a number that they never add up to.
    items = tuple(Item(file=file, piece=piece, pieces=0) for file, piece in sorted(pieces))
    return Job(id=job_id, target="", suite=job_id, items=items)


class Reconciler:
    """Takes the jobs one by one, so that only one job's records need be in memory."""

    def __init__(
        self, builder: ReportBuilder, plan: Plan, stages: Sequence[Attempt], elsewhere: Iterable[Manifest]
    ) -> None:
        """Starts on a plan. `elsewhere` holds the attempts that ran under other plans."""
        self._builder = builder
        self._plan = plan
        self._stages = Stages(stages, builder.explainer.rules)
        self._elsewhere = {manifest.job: manifest for manifest in elsewhere if manifest.stage == "run"}
        self._job_results: dict[tuple[str, str], list[JobResults]] = defaultdict(list)
        self._files: dict[tuple[str, str], dict[str, FileCoverage]] = defaultdict(dict)
        self._listings: dict[tuple[str, str], SuiteListings] = defaultdict(SuiteListings)
        builder.add_plan(plan)
        self._note_attempts(stages)

    def add_job(self, job: Job, attempts: Sequence[Attempt]) -> None:
        attempts = in_order(attempts)
        listings = listings_in(attempts)
        self._listings[job.target, job.suite].add(job, listings)
        job = listed_job(job, listings)
        self._note_attempts(attempts)
        for hook in self._builder.hooks:
            hook.see_attempts(job, attempts)
        suite = self._plan.suites.get(job.suite) or Suite(name=job.suite)
        merged = MergedAttempts(
            job, attempts, self._builder.explainer.may_be_spoilt, files_are_tests=suite.traits.is_one_test
        )
        results = JobResults(job, suite, attempts=len(attempts), seconds=_seconds(attempts))
        results.cases = list(map(self._builder.explainer.unless_fatal, merged.cases()))
        results.metrics, results.versions = latest_metrics(attempts), latest_versions(attempts)
        results.allow_all_skipped = suite.allow_all_skipped is True or any(
            attempt.manifest.allow_all_skipped for attempt in attempts
        )
        results.empty_files = [
            file
            for file, collections in merged.collections.items()
            if collections and collections[-1].empty and file not in merged.file_cases
        ]
        not_run = list(merged.not_run())
        if not suite.traits.lists_tests and not (results.cases or listings):
            not_run.append(suite.script or f"{suite.name} {job.shard}/{job.shards}")
        self._explain_missing(results, attempts, not_run, damage_findings(attempts, merged.superseded))
        self._track_coverage(job, merged)
        self._job_results[job.target, job.suite].append(results)
        self._builder.job_results.append(results)
        self._builder.notes += [
            f"{file} failed in an earlier attempt at {job.id}, and not when it was run again."
            for file in merged.cleared
        ]

    def finish(self) -> None:
        self._builder.findings += self._stages.serving_none()
        for group, job_results in self._job_results.items():
            for results in job_results:
                self._listings[group].account_for(results)
            by_id = {results.job.id: results for results in job_results}
            for coverage in self._files[group].values():
                if finding := coverage.problem():
                    for job in dict.fromkeys(coverage.jobs):
                        by_id[job].findings.append(finding)
            self._check_for_tests(job_results, self._files[group].values())
        compare_variants(
            [one for several in self._job_results.values() for one in several], self._plan.targets
        )

    def _note_attempts(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self._builder.timeline.append(attempt_times(attempt))
            if attempt.manifest.commit:
                self._builder.commits.setdefault(attempt.manifest.commit, attempt.source)
            self._builder.notes += [record.text for record in attempt.records if isinstance(record, Note)]

    def _explain_missing(
        self, results: JobResults, attempts: list[Attempt], not_run: list[str], damage: list[Finding]
    ) -> None:
        job = results.job
        last = attempts[-1] if attempts else None
        own, blocker = attempt_findings(last, self._builder.explainer.rules) if last else ([], None)
        complete = last is not None and blocker is None and not not_run
        stages = self._stages.serving(job.id, last.manifest.started if last and complete else None)
        clean = complete and not any(finding.blocking for finding in own)
        earlier = earlier_failures(attempts[:-1], self._builder.explainer.rules, passed_since=clean)
        results.findings += [*own, *earlier, *stages, *damage]
        if last and not not_run:
            return
        reason = blocker or next((finding for finding in (*stages, *damage) if finding.blocking), None)
        if reason is None:
            reason = self._unexplained(job, last)
            results.findings.append(reason)
        failure = Failure(kind="not-run", message=f"Did not run: {reason.summary}", details=reason.action)
        results.not_run = [
            Case(test=test, target=job.target, suite=job.suite, job=job.id, outcome="error", failure=failure)
            for test in not_run
        ]
        results.findings[results.findings.index(reason)] = replace(reason, tests=(*reason.tests, *not_run))

    def _unexplained(self, job: Job, last: Attempt | None) -> Finding:
        if last:
            return problems.unaccounted(last)
        if manifest := self._elsewhere.get(job.id):
            return problems.other_plan(self._plan.id, manifest)
        return problems.no_attempt(job.id)

    def _track_coverage(self, job: Job, merged: MergedAttempts) -> None:
        files = self._files[job.target, job.suite]
        for item in job.items:
            coverage = files.setdefault(item.file, FileCoverage(item.file, item.pieces))
            if job.id not in coverage.jobs:
                coverage.jobs.append(job.id)
                coverage.collections += merged.collections.get(item.file, ())
            if (item.file, item.piece) in merged.ended:
                coverage.ended.add(item.piece)
            if (case := merged.file_cases.get(item.file)) and case.failed:
                coverage.failed = True

    def _check_for_tests(self, job_results: list[JobResults], files: Iterable[FileCoverage]) -> None:
        """Checks that a suite ran a test on this target, unless its tests all lie on other shards."""
        if any(results.cases or results.not_run for results in job_results):
            return
        if any(finding.blocking for results in job_results for finding in results.findings):
            return
        job = job_results[0].job
        here = {results.job.id for results in job_results}
        others = [
            other
            for other in self._plan.jobs
            if (other.target, other.suite) == (job.target, job.suite) and other.id not in here
        ]
        holds_tests = any(collection.total for file in files for collection in file.collections)
        others_have_files = self._listings[job.target, job.suite].has_unplanned or any(
            o.items for o in others
        )
        was_dealt_nothing = others_have_files and not any(a.job.items for a in job_results)
        if not others and len(job_results) >= job.shards:
            where = f" in suite {job.suite} on {job.target}" if len(self._job_results) > 1 else ""
            for results in job_results:
                results.findings.append(problems.no_tests(where))
        elif holds_tests or was_dealt_nothing:
            self._builder.allow_no_tests(
                f"The tests of suite {job.suite} on {job.target} are on other shards."
            )


def _seconds(attempts: Iterable[Attempt]) -> float:
    spans = (attempt.end.ended - attempt.manifest.started for attempt in attempts if attempt.end)
    return round(sum((max(span, 0.0) for span in spans), 0.0), 3)


def latest_metrics(attempts: Sequence[Attempt]) -> tuple[Measurement, ...]:
    records = (record for attempt in reversed(attempts) for record in reversed(attempt.records))
    return next((record.metrics for record in records if isinstance(record, Measurements)), ())


def latest_versions(attempts: Sequence[Attempt]) -> dict[str, str]:
    for attempt in reversed(attempts):
        for record in attempt.records:
            if isinstance(record, Environment):
                others = {"python": record.python, "driver": record.driver, "image": attempt.manifest.image}
                return {**record.packages, **{name: value for name, value in others.items() if value}}
    return {}
