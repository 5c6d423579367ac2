"""Reads the test cases that the `junit` step recorded."""

from collections.abc import Mapping

from gpulane.clients.jenkins.address import Address
from gpulane.clients.jenkins.client import Controller
from gpulane.clients.jenkins.replies import Reply
from gpulane.model.attempts import Failure, FailureKind, Outcome
from gpulane.model.report import FINDING_CLASS, Case

# Without the output: Jenkins would repeat a suite's for every one of its cases.
_SUITES = (
    "suites[enclosingBlocks,enclosingBlockNames,"
    "cases[className,name,status,duration,errorDetails,errorStackTrace]]"
)
_OUTCOMES: dict[str, Outcome] = {"PASSED": "passed", "FIXED": "passed", "SKIPPED": "skipped"}


class _Case(Reply, gc=False):
    status: str
    name: str | None = None
    class_name: str | None = None
    duration: float = 0.0
    error_details: str | None = None
    error_stack_trace: str | None = None


class _Suite(Reply):
    cases: list[_Case] = []
    enclosing_blocks: list[str] = []  # innermost first
    enclosing_block_names: list[str] = []


class _Child(Reply):
    result: "_Report | None" = None


class _Report(Reply):
    suites: list[_Suite] = []
    child_reports: list[_Child] = []  # of a matrix or Maven project


def read_cases(controller: Controller, build: Address, jobs: Mapping[str, str]) -> list[Case]:
    """Reads a build's test cases. `jobs` gives the name of the job for a stage's id."""
    source = f"{build.url}testReport/"
    report = controller.get(f"{source}api/json", _Report, tree=f"{_SUITES},childReports[result[{_SUITES}]]")
    report = report or _Report()
    inner = [suite for child in report.child_reports if child.result for suite in child.result.suites]
    cases = []
    for suite in (*report.suites, *inner):
        known = [jobs[block] for block in suite.enclosing_blocks if block in jobs]
        job = (known or suite.enclosing_block_names or [""])[0]
        cases += [_case(case, job, source) for case in suite.cases]
    return cases


def _case(reported: _Case, job: str, source: str) -> Case:
    outcome = _OUTCOMES.get(reported.status, "failed")
    return Case(
        test=reported.name or "(unnamed)",
        classname=reported.class_name or "",
        job=job,
        source=source,
        outcome=outcome,
        seconds=reported.duration,
        failure=_failure(reported) if outcome == "failed" else None,
    )


def _failure(reported: _Case) -> Failure:
    message, details = reported.error_details or "", reported.error_stack_trace or ""
    # Jenkins drops a failure's type, so that has to be told from the rest.
    if reported.class_name == FINDING_CLASS:
        return Failure(type=(reported.name or "").partition(" ")[0], message=message, details=details)
    if message.startswith("Did not run: "):
        return Failure(kind="not-run", message=message)
    kind: FailureKind = "collection" if message == "collection failure" else "raised"
    return Failure(kind=kind, message=message, details=details)
