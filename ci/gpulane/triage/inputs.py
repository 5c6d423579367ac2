"""Triages the logs and JUnit files that any CI system has left behind."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.findings import Evidence, Finding, overall_verdict
from gpulane.model.report import Case, Report
from gpulane.model.root_causes import fold, make_finding
from gpulane.model.rules import Rule
from gpulane.triage.log_files import JunitFile, Log, open_inputs
from gpulane.triage.logs import analyse_log
from gpulane.triage.overlap import without_repeated_tests
from gpulane.triage.scan.scanner import SCAN_OPTIONS
from gpulane.util.errors import InputError


def triage_files(paths: Sequence[str], rules: Sequence[Rule], junit: Path | None, explain: bool) -> Report:
    """Triages local logs, JUnit files and folders. `junit` is the output file, which is never an input."""
    inputs = _Inputs(rules)
    for item in open_inputs(paths):
        if isinstance(item, Log):
            inputs.read_log(item)
        elif junit is None or item.path.resolve() != junit.resolve():
            inputs.read_junit(item)
    findings = inputs.findings()
    notes = (*inputs.notes, *(inputs.reasons if explain else ()))
    return Report(verdict=overall_verdict(findings), findings=findings, notes=notes)


@dataclass
class _Inputs:
    rules: Sequence[Rule]
    from_logs: list[Finding] = field(default_factory=list)
    from_junit: list[Finding] = field(default_factory=list)
    inconclusive: list[Finding] = field(default_factory=list)  # of a folder's files that show no result
    conclusive: bool = False
    notes: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def read_log(self, log: Log) -> None:
        analysis = analyse_log(log.chunks, source=log.source, rules=self.rules, options=SCAN_OPTIONS)
        self.reasons += analysis.reasons
        found = [replace(one, jobs=one.jobs or (log.job,)) if log.job else one for one in analysis.findings]
        if analysis.conclusive or log.named:
            self.conclusive = True
            self.from_logs += found
        else:
            self.inconclusive += found

    def read_junit(self, file: JunitFile) -> None:
        from gpulane.results.junit.reader import read_junit
        from gpulane.triage.explain import findings_for_cases

        try:
            cases: list[Case] = [replace(case, source=file.source) for case in read_junit(file.path)]
        except InputError as error:
            message = str(error).replace(str(file.path), file.source)  # not the name of a temporary copy
            evidence = [Evidence(file.source, 0, message)]
            action = "CI owner: find out why the report is damaged. Its tests have no known result."
            self.from_logs.append(make_finding("unknown", None, message, evidence=evidence, action=action))
            return
        logging.getLogger(__name__).debug("read %s as JUnit, with %d tests", file.source, len(cases))
        self.conclusive |= any(case.outcome != "skipped" for case in cases)
        found = findings_for_cases(cases, self.rules)
        self.from_junit += found
        self.reasons.append(f"{file.source}: {len(cases)} tests, whose failures have {len(found)} causes")

    def findings(self) -> tuple[Finding, ...]:
        found = [*self.from_junit, *without_repeated_tests(self.from_logs, self.from_junit)]
        # A file that shows nothing may be a log that was cut off, so it keeps the verdict from being green or
        # infra. Beside a failure of the code it changes nothing.
        if overall_verdict(found) in ("build", "test"):
            sources = [line.source for finding in self.inconclusive for line in finding.evidence[:1]]
            self.notes += [f"{source} shows no result, and was left out" for source in sources[:20]]
        else:
            found += self.inconclusive
        if not self.conclusive and not found:
            found.append(make_finding("unknown", None, "No test ran"))
        return fold(found)
