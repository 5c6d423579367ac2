"""Reads a report together with each job's results, for the tools that need more than the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpulane.model.report import FINDING_CLASS, Case, Report
from gpulane.model.rules import Rule
from gpulane.report.builder import JobResults, ReportBuilder, ReportHook
from gpulane.report.command import read_paths
from gpulane.util.errors import InputError


@dataclass(frozen=True)
class Results:
    report: Report
    cases: list[Case]  # without those that stand in for findings
    job_results: list[JobResults]


class _JobCollector(ReportHook):
    def begin(self, builder: ReportBuilder) -> None:
        self.job_results = builder.job_results


def read_results(paths: Sequence[Path], rules: Sequence[Rule]) -> Results:
    collector = _JobCollector()
    report = read_paths(paths, None, rules, [collector])
    cases = [case for case in report.cases if case.classname != FINDING_CLASS]
    if not cases and not collector.job_results:
        raise InputError(f"{', '.join(map(str, paths))}: no results; name a folder that `gpulane run` wrote")
    return Results(report, cases, collector.job_results)
