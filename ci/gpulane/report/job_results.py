"""Reads results with each job's account, for the tools that look further than a report does."""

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
    accounts: list[JobResults]


class _Keeper(ReportHook):
    def begin(self, builder: ReportBuilder) -> None:
        self.accounts = builder.accounts


def read_results(paths: Sequence[Path], rules: Sequence[Rule]) -> Results:
    keeper = _Keeper()
    report = read_paths(paths, None, rules, [keeper])
    cases = [case for case in report.cases if case.classname != FINDING_CLASS]
    if not cases and not keeper.accounts:
        raise InputError(f"{', '.join(map(str, paths))}: no results; name a folder that `gpulane run` wrote")
    return Results(report, cases, keeper.accounts)
