"""Parses Jenkins' parallel branches and agents, and its text for a GitHub check."""

from gpulane.model.rules import Rule
from gpulane.triage.formats.builder import MAX_STEPS, OutlineBuilder
from gpulane.triage.formats.outline import Step
from gpulane.triage.formats.test_runners import captured
from gpulane.triage.matches import Match, Signal
from gpulane.triage.scan.cursor import LineCursor


class Jenkins:
    def __init__(self, log: OutlineBuilder) -> None:
        self.log = log
        self._failed_branches: set[str] = set()

    def on_check_run_step(self, marker: Rule, cursor: LineCursor) -> None:
        """Starts a failed step of Jenkins' text for a GitHub check, which has a section for each."""
        path = next((line.body for line in cursor.before(2)), "").split(" / ")
        job = path[-2].removeprefix("Run ") if len(path) > 1 else ""
        self.log.sequential = False
        if job != self.log.step.job or not self.log.step.failed:
            self.log.begin(cursor, Step(title=" / ".join(path), job=job))
        self.log.sessions.leave_test()
        self.log.step.stops = [*self.log.step.stops[:3], cursor.line]
        self.log.status = False

    def on_parallel(self, marker: Rule, cursor: LineCursor) -> None:
        self.log.branches = max(0, self.log.branches + (-1 if "//" in cursor.line.body else 1))
        self.log.step.parallel = True

    def on_branch_failed(self, marker: Rule, cursor: LineCursor) -> None:
        branch = captured(marker, cursor.line)
        self.log.sessions.leave_test()
        self.log.step.parallel = True
        if len(self._failed_branches) < MAX_STEPS:
            self._failed_branches.add(branch)
        explained = self.log.step.causes_seen + len(self.log.step.tests)
        if 0 < explained < len(self._failed_branches) and not self._branch_was_stopped():
            # Another branch's outage must not excuse this one.
            self.log.step.add(Signal(Match.of(marker, cursor.line)))
        self.log.stop(cursor, branch)

    def _branch_was_stopped(self) -> bool:
        return any("stops-branches" in signal.rule.tags for signal in self.log.step.signals.values())

    def on_agent_found(self, marker: Rule, cursor: LineCursor) -> None:
        """Ends the wait for an agent, or the loss of one that `retry` made up for."""
        if not (self.log.step.failed or self.log.step.cleanup):
            reason = f"line {cursor.line.number} shows that the job got an agent"
            self.log.step.discard(
                lambda signal: signal.cause in ("agent-lost", "scheduler") and not signal.followed_by_failure,
                reason,
            )
