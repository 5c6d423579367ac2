"""Parses what every engine says in its own words: that a job failed, passed, went on or cleans up."""

import re

from gpulane.model.rules import Rule
from gpulane.triage.formats.builder import OutlineBuilder
from gpulane.triage.formats.outline import Step
from gpulane.triage.matches import MACHINE_FAULTS, Signal
from gpulane.triage.scan.cursor import LineCursor

_CPU_BUILD = re.compile(r" torch-\S+\+cpu\b")


class Jobs:
    def __init__(self, log: OutlineBuilder) -> None:
        self.log = log

    def on_cleanup(self, marker: Rule, cursor: LineCursor) -> None:
        if cursor.line.body.startswith(("Post job", "##[group]")):
            self.log.script = None
        if not self.log.branches:
            if not (self.log.step.failed or self.log.step.cleanup):
                self.log.step.keep_tail(cursor)
            self.log.begin(cursor, Step(title=cursor.line.body, job=self.log.step.job, cleanup=True))

    def on_job_failed(self, marker: Rule, cursor: LineCursor) -> None:
        """Marks the job as failed, and treats what follows its last step as clean-up."""
        if (
            self.log.step.cleanup
            and len(self.log.steps) > 1
            and not any(step.failed for step in self.log.steps)
        ):
            # Jenkins reports the failure only after the `post` section.
            self.log.steps[-2].stops.append(cursor.line)
        self.log.stop(cursor)
        if not self.log.step.cleanup and not self.log.step.parallel and self.log.sequential:
            self.log.begin(cursor, Step(title="after the failure", cleanup=True))

    def on_command_ended(self, marker: Rule, cursor: LineCursor) -> None:
        self.log.step.mark_stop(cursor.line.number)
        self.log.sessions.passed_at = None

    def on_job_passed(self, marker: Rule, cursor: LineCursor) -> None:
        # A downstream job's log can be quoted in its parent's, so a failure is never overruled.
        ended = any(line.body.startswith("Finished:") for step in self.log.steps for line in step.stops)
        if cursor.line.body.startswith("Cleaning") and self._has_unmarked_errors():
            return
        if self.log.status is None or (cursor.line.body.startswith("Finished") and not ended):
            self.log.status = True
        self.log.passed_at, self.log.passed_run = cursor.line.number, self.log.step.run
        self.log.run, self.log.script = self.log.step.run + 1, None

    def _has_unmarked_errors(self) -> bool:
        """Whether the log has errors but no step marks, as text copied from Actions' web page does."""
        marked = any(step.title and not step.cleanup for step in self.log.steps)
        return not marked and any(step.signals or step.clues or step.tests for step in self.log.steps)

    def on_recovered(self, marker: Rule, cursor: LineCursor) -> None:
        if _CPU_BUILD.search(cursor.line.body):
            self.log.step.machine.gpu_less = cursor.line
        final = self.log.step.failed or self.log.step.parallel

        def got_past(signal: Signal) -> bool:
            outage = signal.verdict == "infra" and signal.cause not in MACHINE_FAULTS
            setup = signal.role == "symptom" or bool(signal.rule.explained_by and signal.verdict == "build")
            return (outage or (setup and signal.verdict != "test")) and not (
                final and signal.followed_by_failure
            )

        self.log.step.discard(got_past, f"line {cursor.line.number} shows that the job went on")
        self.log.step.recovered_at = cursor.line.number

    def on_session_start(self, marker: Rule, cursor: LineCursor) -> None:
        if not self.log.step.parallel:
            self.on_recovered(marker, cursor)
        self.log.step.machine.work_began = True
        self.log.sessions.on_session_start(marker, cursor)
