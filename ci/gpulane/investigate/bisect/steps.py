"""Runs the test at one candidate after another."""

import contextlib
import os
import re
import shlex
import shutil
from pathlib import Path

from msgspec.structs import replace

from gpulane.builds.artifacts import discard_unrecorded
from gpulane.history.observing import is_attributable
from gpulane.investigate.bisect.journal import BisectStep
from gpulane.investigate.bisect.spaces import SearchSpace
from gpulane.investigate.bisect.swapping import with_own_caches
from gpulane.investigate.subject import Subject, plan_subject, run_subject
from gpulane.model.findings import Finding, FindingError
from gpulane.model.images import FinishedBuild
from gpulane.model.report import Report
from gpulane.model.root_causes import make_finding
from gpulane.results.handoffs import forget_handoff
from gpulane.run.cancellation import Cancellation
from gpulane.triage.explain import findings_for_cases
from gpulane.util.errors import InputError

STEPS = "steps"


class Stepper:
    """Runs the test at candidates. It stays at one until moved, so that repeats build nothing again."""

    def __init__(self, space: SearchSpace, scratch: Path, out: Path, cancellation: Cancellation) -> None:
        self._space, self._scratch, self._out, self._cancellation = space, scratch, out, cancellation
        self._at: tuple[str, Subject, Path] | None = None

    def run(self, candidate: str) -> BisectStep:
        run = self._run_once(candidate)
        if not run.failures and any(obstacle.retryable for obstacle in run.obstacles):
            return self._run_once(candidate)
        return run

    def _run_once(self, candidate: str) -> BisectStep:
        again = self._at is not None and self._at[0] == candidate
        try:
            subject, folder = self._at[1:] if self._at and again else self._move_to(candidate)
            report = run_subject(subject, folder, self._cancellation, again=again)
        except FindingError as error:
            return BisectStep(candidate=candidate, obstacles=(error.finding,))
        except InputError as error:  # today's config may not fit an old commit
            return BisectStep(candidate=candidate, obstacles=(make_finding("unknown", None, str(error)),))
        if _is_missing(report):
            return BisectStep(candidate=candidate, obstacles=(self._no_such_test(subject),))
        return _read(candidate, report, subject, folder)

    def _no_such_test(self, subject: Subject) -> Finding:
        action = "Check its name with `pytest --collect-only -q`."
        if self._space.noun == "commit":
            action += f" If it is new, add `--keep {shlex.quote(subject.file)}` to run it at every commit."
        return make_finding("unknown", None, f"There is no {subject.test}", action=action)

    def _move_to(self, candidate: str) -> tuple[Subject, Path]:
        self.leave()
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir(exist_ok=True)
        subject = with_own_caches(self._space.prepare(candidate, self._scratch), self._scratch)
        number = len(list(self._out.glob(f"{STEPS}/*"))) + 1
        name = re.sub(r"[^\w.]+", "-", candidate)
        name = name[:12] if self._space.noun == "commit" else name[-60:]
        self._at = (candidate, subject, self._out / STEPS / f"{number:03}-{name}")
        return self._at[1:]

    def leave(self) -> None:
        """Keeps the step's logs, but not its build, which may be gigabytes."""
        if self._at:
            _, subject, folder = self._at
            with contextlib.suppress(InputError):
                for build in plan_subject(subject).builds:
                    forget_handoff(folder, FinishedBuild, build)
                    discard_unrecorded(folder)
        self._at = None


def _read(candidate: str, report: Report, subject: Subject, folder: Path) -> BisectStep:
    ran = [case for case in report.cases if is_attributable(case)]
    failures = [f for f in findings_for_cases(ran, subject.project.rules) if f.verdict != "infra"]
    known = {failure.fingerprint for failure in failures}
    others = [finding for finding in report.findings if finding.blocking and finding.fingerprint not in known]
    return BisectStep(
        candidate=candidate,
        passed=tuple(case.test for case in ran if case.outcome == "passed" and not case.earlier),
        skipped={case.test: case.reason for case in ran if case.outcome == "skipped"},
        failures=tuple(_for_journal(finding, folder) for finding in failures),
        obstacles=tuple(_for_journal(finding, folder) for finding in others),
    )


def _is_missing(report: Report) -> bool:
    """Whether the test does not exist. As a failure, this would blame the commit that renamed it."""
    failures = [(case.test, case.failure) for case in report.cases if case.failure]
    return bool(failures) and all(
        "::" not in test and failure.kind == "exit" and "ERROR: not found: " in failure.output
        for test, failure in failures
    )


def _for_journal(finding: Finding, folder: Path) -> Finding:
    """Points a finding at the step's logs, and drops its command, which names temporary folders."""
    evidence = [
        replace(line, source=os.path.relpath(folder / line.source))
        if line.source.startswith("logs/")
        else line
        for line in finding.evidence
    ]
    return replace(finding, evidence=tuple(evidence), repro=None, jobs=(), blocking=True)
