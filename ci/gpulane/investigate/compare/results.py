"""Compares two results folders: outcomes, package versions, graph breaks and metrics."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from gpulane.config.project import load_rules
from gpulane.investigate.answers import Investigation, make_answer
from gpulane.measures.slowdowns import against_one, slowdown_finding
from gpulane.model.attempts import Outcome
from gpulane.model.findings import Evidence, Finding
from gpulane.model.phrases import listing, plural
from gpulane.model.report import Case
from gpulane.model.root_causes import make_finding
from gpulane.report.job_results import Results, read_results
from gpulane.report.regressions import compile_findings
from gpulane.util.data import Data

IN_BOTH = "in-both"


class OutcomeChange(Data, frozen=True, kw_only=True):
    test: str
    target: str
    suite: str
    before: Outcome | None  # None: that run has no such test
    after: Outcome | None


class VersionChange(Data, frozen=True, kw_only=True):
    name: str
    target: str
    before: str | None
    after: str | None


class _Pair:
    def __init__(self, old: Results, new: Results, than: str) -> None:
        self.old, self.new, self.than = old, new, than
        # Two runs on one target each are held against each other, whatever the targets are called.
        self._one_target = all(len({case.target for case in side.cases}) == 1 for side in (old, new))
        self._one_suite = all(len({case.suite for case in side.cases}) == 1 for side in (old, new))
        before, after = ({self.key(c.target, c.suite, c.id): c for c in side.cases} for side in (old, new))
        self.cases = [(before.get(key), after.get(key)) for key in {**after, **before}]

    def key(self, target: str, suite: str, name: str) -> tuple[str, str, str]:
        return ("" if self._one_target else target, "" if self._one_suite else suite, name)


def compare_results(old: Path, new: Path, config: Path | None) -> Investigation:
    rules = load_rules(config)
    pair = _Pair(read_results([old], rules), read_results([new], rules), f"in {old}")
    outcomes, versions = list(_outcome_changes(pair)), list(dict.fromkeys(_version_changes(pair)))
    slower, remarks = _metrics(pair)
    findings = [*_failures(pair), *_passed_before(pair), *slower]
    if not any(before and after for before, after in pair.cases):
        action = "Compare two runs of the same suites on the same targets."
        findings.append(make_finding("unknown", None, "The runs have no test in common", action=action))
    notes = [*_outcome_notes(outcomes), *_version_notes(versions), *remarks]
    return make_answer(findings, notes, outcomes=outcomes, versions=versions)


def _outcome_changes(pair: _Pair) -> Iterator[OutcomeChange]:
    for old, new in pair.cases:
        before, after = old.outcome if old else None, new.outcome if new else None
        if before != after and (case := new or old):
            yield OutcomeChange(
                test=case.id, target=case.target, suite=case.suite, before=before, after=after
            )


def _failures(pair: _Pair) -> Iterator[Finding]:
    """Yields the new run's findings. Only a test failure that the old run had too stops blocking."""
    known = {(finding.fingerprint, test) for finding in pair.old.report.findings for test in finding.tests}
    newly_failed = {new.id for old, new in pair.cases if new and new.failed and not (old and old.failed)}
    for finding in pair.new.report.findings:
        is_old = all(
            (finding.fingerprint, test) in known and test not in newly_failed for test in finding.tests
        )
        if is_old and finding.verdict == "test" and finding.tests:
            yield replace(finding, blocking=False, labels=(*finding.labels, IN_BOTH))
        else:
            yield finding


def _passed_before(pair: _Pair) -> Iterator[Finding]:
    for old, new in pair.cases:
        if old and new:
            yield from compile_findings(old, new, pair.than)
            if old.outcome == "passed" and new.outcome == "skipped":
                yield _new_skip(new)


def _new_skip(case: Case) -> Finding:
    summary = f"Passed before, and is skipped now: {case.reason or 'no reason given'}"
    evidence = [Evidence(case.source, 0, case.reason)] if case.reason else []
    return replace(make_finding("test", "regression", summary, evidence=evidence), tests=(case.id,))


def _version_changes(pair: _Pair) -> Iterator[VersionChange]:
    before = {pair.key(a.job.target, a.job.suite, ""): a.versions for a in pair.old.job_results if a.versions}
    for results in pair.new.job_results:
        job, new = results.job, results.versions
        old = before.get(pair.key(job.target, job.suite, ""))
        if old and new:
            for name in sorted(name for name in {*old, *new} if old.get(name) != new.get(name)):
                yield VersionChange(name=name, target=job.target, before=old.get(name), after=new.get(name))


def _metrics(pair: _Pair) -> tuple[list[Finding], list[str]]:
    before = {
        pair.key(results.job.target, results.job.suite, metric.name): metric
        for results in pair.old.job_results
        for metric in results.metrics
    }
    findings, notes, than = [], [], pair.than
    for results in pair.new.job_results:
        job, percent = results.job, results.suite.regression_percent
        for metric in results.metrics:
            old = before.pop(pair.key(job.target, job.suite, metric.name), None)
            if old and old.unit != metric.unit:
                notes.append(f"{metric.name} changed its unit, so it was not compared.")
                continue
            if old is None or not (comparison := against_one(metric, old)).is_worse(percent):
                continue
            if metric.spread is None and old.spread is None:
                notes.append(f"{metric.name} is {comparison.figures(than)}; two runs do not show its noise.")
            else:
                finding = slowdown_finding(comparison, than=than, percent=percent, source=job.id)
                findings.append(replace(finding, jobs=(job.id,)))
    if gone := sorted({metric.name for metric in before.values()}):
        notes.append(f"The new run lacks {plural(len(gone), 'metric')}: {listing(gone, 5)}")
    return findings, notes


def _outcome_notes(changes: list[OutcomeChange]) -> list[str]:
    groups = defaultdict(list)
    for change in changes:
        groups[change.target, change.before or "absent", change.after or "absent"].append(change.test)
    return [
        f"{plural(len(tests), 'test')} went from {old} to {new}{f' on {target}' * bool(target)}: "
        f"{listing(tests, 5)}"
        for (target, old, new), tests in groups.items()
    ] or ["No outcome changed."]


def _version_notes(changes: list[VersionChange]) -> list[str]:
    groups = defaultdict(list)
    for change in sorted(changes, key=lambda change: None in (change.before, change.after)):
        groups[change.target].append(
            f"{change.name} {change.before or 'absent'} -> {change.after or 'absent'}"
        )
    return [f"Versions on {target}: {listing(lines, 12)}" for target, lines in groups.items()]
