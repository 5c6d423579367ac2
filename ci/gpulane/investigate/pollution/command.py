"""`gpulane pollution`: finds the earlier tests or files that make a test fail."""

import os
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpulane.investigate.answers import Investigation, make_answer
from gpulane.investigate.options import TestSelector
from gpulane.investigate.pollution.search import FailsAlone, Flaky, Found, NotReached, Polluted, Search
from gpulane.investigate.pollution.trials import KEEP_ORDER, Trials
from gpulane.investigate.subject import Subject, find_subject, make_folder, run_subject
from gpulane.model.attempts import Outcome, PieceEnd, Result
from gpulane.model.findings import EXIT_CODES, ORDER_DEPENDENT, Finding
from gpulane.model.phrases import listing, plural
from gpulane.model.root_causes import make_finding
from gpulane.plan.discovery import Finder
from gpulane.plan.items import whole_item
from gpulane.plan.suite_files import files_of
from gpulane.run.cancellation import Cancellation
from gpulane.run.context import JobContext
from gpulane.run.resuming import RemainingWork, remaining_parts
from gpulane.run.suites.pytest_listing import ask_pytest
from gpulane.run.suites.pytest_tasks import pytest_command, pytest_env
from gpulane.run.suites.runners import SuiteRunner
from gpulane.util.errors import InputError
from gpulane.util.spelling import as_argument


def find_pollution(selector: TestSelector, paths: Sequence[str], out: Path) -> tuple[Investigation, int]:
    """Runs the search, and returns the answer and the exit code."""
    cancellation = Cancellation()
    cancellation.listen()
    subject = find_subject(selector)
    if not subject.suite.traits.needs_pytest:
        raise InputError(
            f"{subject.file} is a script, which runs in processes of its own; name a pytest test"
        )
    if whole_item(subject.suite, subject.file).ranks:
        raise InputError(
            f"{subject.file} runs under torchrun, in processes of its own; no other file can pollute it"
        )
    job = _SearchJob(subject, _files(subject, paths))
    runner = SuiteRunner(remaining=remaining_parts, run=job.run)
    try:
        report = run_subject(subject, make_folder(out), cancellation, {subject.suite.kind: runner})
    except KeyboardInterrupt:
        answer = make_answer([make_finding("cancelled", None, "The search was cancelled")], [], polluters=[])
        return answer, 128 + (cancellation.signal or 0)
    # With no answer, something kept the job from its end, and the report says what.
    answer = job.answer or make_answer(report.findings, report.notes, polluters=[])
    return answer, EXIT_CODES[answer.report.verdict]


def _files(subject: Subject, paths: Sequence[str]) -> list[str]:
    """Lists the test files in the order of `paths`, and within a folder part by part, as pytest does."""
    if not paths and subject.suite.paths:
        return sorted(files_of(subject.suite, subject.root)[0], key=Path)
    absolute = [os.path.abspath(path) for path in paths] or [str(subject.root)]
    finder = Finder(subject.root, absolute, subject.suite.args)
    found = (sorted((file.path for file in finder.find(path)), key=Path) for path in absolute)
    return list(dict.fromkeys(file for files in found for file in files))


class _SearchJob:
    """Runs the search as one job, so all trials share its GPUs, container, set-up and import of torch."""

    def __init__(self, subject: Subject, files: list[str]) -> None:
        self._subject, self._files = subject, files
        self.answer: Investigation | None = None

    def run(self, context: JobContext, work: RemainingWork) -> None:
        test, began = self._subject.test, time.monotonic()
        with context.open_pool(pytest_env(context)) as pool:
            if context.suite.paths and not ask_pytest(context, pool):
                return
            trials = Trials(context, pool, test)
            found = Search(trials, test, context.progress.say).run(self._files)
        # Trials leave no records, so the job's last line would say that no test ran.
        context.progress.saw(Result(test=test, outcome=_outcome(found)))
        context.progress.saw(PieceEnd(file=self._subject.file, piece=1, seconds=time.monotonic() - began))
        findings = [replace(finding, tests=(test,)) for finding in self._findings(found, context)]
        notes = [f"{name} ends its process, so it was left out." for name in trials.fatal]
        if found is None:
            notes.append(f"It passes alone, in its file, and with all of {plural(len(self._files), 'file')}.")
        notes.append(
            f"{plural(trials.count, 'run')}; their logs are in {os.path.relpath(context.recorder.logs)}."
        )
        polluters = [*found.imports, *found.tests] if isinstance(found, Polluted) else []
        self.answer = make_answer(findings, notes, polluters=polluters)

    def _findings(self, found: Found, context: JobContext) -> list[Finding]:
        def command(*arguments: str) -> str:
            return context.repro(shlex.join(pytest_command(context, *arguments)))

        if isinstance(found, Polluted):
            return [replace(_polluted(found), repro=command(*map(as_argument, found.arguments), *KEEP_ORDER))]
        if isinstance(found, FailsAlone):
            return [replace(_fails_alone(found), repro=command(as_argument(self._subject.test)))]
        if isinstance(found, NotReached):
            return [_not_reached(found)]
        return [_flaky(found)] if found else []


def _outcome(found: Found) -> Outcome:
    if isinstance(found, NotReached) or (isinstance(found, FailsAlone) and not found.trial.failure):
        return "skipped"
    return "failed" if found else "passed"


def _polluted(found: Polluted) -> Finding:
    causes = [*(f"importing {file}" for file in found.imports), *found.tests]
    return replace(
        found.failure,
        # What another test left behind is no fault of the machine's, whatever the error looks like.
        verdict="test",
        cause=found.failure.cause if found.failure.verdict == "test" else "exception",
        retryable=False,
        summary=f"It fails only after {listing(causes, 3)}: {found.failure.summary}",
        labels=(ORDER_DEPENDENT,),
        action="Author: undo what those leave behind, or keep this test from relying on it.",
    )


def _fails_alone(found: FailsAlone) -> Finding:
    failure = found.trial.failure
    if found.trial.missing:
        action = "Check its name with `pytest --collect-only -q`, and that the suite's args select it."
        return make_finding("unknown", None, "pytest finds no such test", action=action)
    if failure is None:
        action = "Choose a --target on which it runs."
        return make_finding("unknown", None, "The test is skipped, or expected to fail", action=action)
    if found.only_forked:
        action = 'CI owner: set isolation = "fresh" for its file. If that does not help, the test is flaky.'
        summary = f"It fails alone when forked, and passes in a fresh process: {failure.summary}"
        return replace(failure, summary=summary, action=action)
    return replace(failure, summary=f"It fails alone, so order is not the cause: {failure.summary}")


def _not_reached(found: NotReached) -> Finding:
    summary = f"It passes alone, but is skipped or does not run in a run of {plural(found.files, 'file')}"
    action = "Author: see in the last run's log what skips it; an earlier test may have left that behind."
    return make_finding("unknown", None, summary, action=action)


def _flaky(found: Flaky) -> Finding:
    summary = f"It fails in some runs and not in others of the same order: {found.failure.summary}"
    action = "Author: look for timing, unseeded randomness, or files that earlier runs leave behind."
    return make_finding("unknown", None, summary, evidence=found.failure.evidence, action=action)
