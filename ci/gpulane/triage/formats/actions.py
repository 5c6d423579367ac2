"""Parses the steps of a GitHub Actions log."""

import re

from gpulane.model.rules import Rule
from gpulane.triage.formats.builder import OutlineBuilder
from gpulane.triage.formats.outline import Step
from gpulane.triage.rules.patterns import contains
from gpulane.triage.scan.cursor import LineCursor

_CLEANUP = (
    r"(?i)upload|teardown|clean-?up|codecov|coveralls|test-report|publish-.*test|junit|notify|slack"
    r"|cache/save"
    r"|docker(?:[ -]compose)? (?:stop|kill|rm|down|logs|system prune|logout)|^Post |Post Actions|chown|^kill "
    r"|\|\| true$|^'/.*'$"  # the last is a hook of a self-hosted runner
)
_STEP_SETTINGS = re.compile(rb":(?:(?<=\sshell:) |(?<=\swith:)|(?<=\senv:))")  # a colon is quick to find


def _job_of(cursor: LineCursor) -> str:
    """The job's name in a line of `gh run view --log`, which starts each line with its job and step."""
    columns = cursor.block.data[cursor.start : cursor.end].partition(b"##[")[0].split(b"\t")
    return columns[0].decode(errors="replace") if len(columns) == 3 else ""


class Actions:
    def __init__(self, log: OutlineBuilder) -> None:
        self.log = log

    def on_actions_step(self, marker: Rule, cursor: LineCursor) -> None:
        """Skips the echo of the step's script and settings."""
        data = cursor.block.data
        end = data.find(b"##[endgroup]", cursor.end, cursor.end + (1 << 16))
        if end >= 0 and data.find(b"##[group]", cursor.end, end) < 0:
            echo = data[cursor.end : end]
            if not _STEP_SETTINGS.search(echo) and echo.count(b"\n") > 2:
                return  # a group that the script opened, whose title happens to start with "Run"
            if b"##[error]" not in echo:
                self.log.skip_to = cursor.block.number_at(end)
        title = cursor.line.body.removeprefix("##[group]Run ")
        self.log.begin(
            cursor, Step(title=title, job=_job_of(cursor), cleanup=contains(_CLEANUP, title.encode()))
        )
        self.log.step.recovered_at, self.log.script = self.log.skip_to, self.log.step

    def on_step_failed(self, marker: Rule, cursor: LineCursor) -> None:
        if self.log.step.title == "Post job cleanup." and "Process completed" in cursor.line.body:
            # Only scripts end with these words, and no script runs in a post step.
            script = next(
                (step for step in reversed(self.log.steps) if step.title != self.log.step.title),
                self.log.step,
            )
            script.stops = script.stops or [cursor.line]
        self.log.stop(cursor)

    def on_annotation(self, marker: Rule, cursor: LineCursor) -> None:
        """Does nothing. The marker makes the scan stop at each annotation, so that `read` can act on it."""
