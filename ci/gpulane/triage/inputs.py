"""Triages the logs and JUnit files that any CI system has left behind."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from gpulane.model.findings import Evidence, Finding, overall_verdict
from gpulane.model.report import Case, Report
from gpulane.model.root_causes import fold, make_finding
from gpulane.model.rules import Rule
from gpulane.triage.baseline import Baseline, read_baseline
from gpulane.triage.formats.outline import Step
from gpulane.triage.log_archives import content, temporary_copy
from gpulane.triage.log_files import JunitFile, Log, PassedOver, open_inputs
from gpulane.triage.logs import analyse_log
from gpulane.triage.overlap import without_repeated_tests
from gpulane.triage.reader import read_log
from gpulane.triage.scan.rulebook import rulebook
from gpulane.triage.scan.scanner import SCAN_OPTIONS
from gpulane.util.errors import InputError
from gpulane.util.secrets import mask

_NAMED = 10


def triage_files(
    paths: Sequence[str],
    rules: Sequence[Rule],
    junit: Path | None,
    explain: bool,
    baseline: Baseline | None = None,
) -> Report:
    """Triages local logs, JUnit files and folders. `junit` is the output file, which is never an input."""
    inputs = _Inputs(rules, baseline)
    passed_over = []
    for item in open_inputs(paths):
        if isinstance(item, Log):
            inputs.read_log(item)
        elif isinstance(item, PassedOver):
            passed_over.append(item.source)
        elif junit is None or item.path.resolve() != junit.resolve():
            inputs.read_junit(item)
    findings = inputs.findings()
    notes = (*inputs.notes, *_not_read(passed_over), *(inputs.reasons if explain else ()))
    return Report(verdict=overall_verdict(findings), findings=findings, notes=notes)


def load_baseline(path: str) -> Baseline:
    """Reads the logs of a passing run. One that failed would hide the very lines that matter."""
    keys: frozenset[int] = frozenset()
    for log in open_inputs([path]):
        if isinstance(log, Log):
            # It is read twice, and a pipe or an archive's member can be read only once.
            with temporary_copy(log.chunks, "baseline.log") as copy, copy.open("rb") as file:
                if any(
                    step.failed or any(not test.flaky for test in step.tests)
                    for step in _steps_unless_passed(content(file))
                ):
                    raise InputError(
                        f"{log.source}: is the log of a job that failed; --baseline needs one that passed"
                    )
                file.seek(0)
                keys |= read_baseline(content(file)).keys
    if not keys:
        raise InputError(f"{path}: holds no log; --baseline needs the log of a job that passed")
    return Baseline(keys)


def _steps_unless_passed(chunks: Iterable[bytes]) -> list[Step]:
    outline = read_log(chunks, rulebook())
    return [] if outline.passed else outline.steps


def _not_read(sources: Sequence[str]) -> list[str]:
    if not sources:
        return []
    more = f", and {len(sources) - _NAMED} more" if len(sources) > _NAMED else ""
    return [
        mask(f"Not read, as they are no logs or JUnit by their names: {', '.join(sources[:_NAMED])}{more}")
    ]


@dataclass
class _Inputs:
    rules: Sequence[Rule]
    baseline: Baseline | None
    from_logs: list[Finding] = field(default_factory=list)
    from_junit: list[Finding] = field(default_factory=list)
    inconclusive: list[Finding] = field(default_factory=list)  # of a folder's files that show no result
    conclusive: bool = False
    notes: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def read_log(self, log: Log) -> None:
        analysis = analyse_log(
            log.chunks, source=log.source, rules=self.rules, options=SCAN_OPTIONS, baseline=self.baseline
        )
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
