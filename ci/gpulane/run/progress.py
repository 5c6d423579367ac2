"""Says on standard error how a run is going: a live status on a terminal, plain lines elsewhere."""

import contextlib
import os
import re
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING

from gpulane.engines.detect import detect_engine
from gpulane.model.attempts import Fault, Note, Outcome, PieceEnd, Record, Result
from gpulane.model.phrases import duration, plural, tally
from gpulane.model.plan import Job
from gpulane.model.report import Counts
from gpulane.util.escape import one_line
from gpulane.util.secrets import mask

if TYPE_CHECKING:
    from rich.live import Live

REDRAW_SECONDS = 0.2
HEARTBEAT_SECONDS = 60.0  # CI engines give up on a job that prints nothing
MOST_FAILURES_SHOWN = 50  # per job; the reports have them all
MOST_RUNNING_SHOWN = 8
LONGEST_LINE = 2000
LINE_END = re.compile(r"\r\n?|\n")


def _is_watched() -> bool:
    """Tells whether a person watches. Some CI engines give a job a terminal, and log every redrawing."""
    is_terminal = bool(sys.stderr and sys.stderr.isatty()) and os.environ.get("TERM") != "dumb"
    return is_terminal and not detect_engine().in_ci


class Progress:
    def __init__(self, *, beside_others: bool = False) -> None:
        self._beside_others = beside_others  # other jobs print too, so nothing is folded or redrawn
        self.verbosity = 0  # pytest's: -q hides the line for each file, and -v adds one for each test
        self._live: Live | None = None
        self._printed = self._drawn = self._began = time.monotonic()
        self._unfinished_line = ""
        self._job = ""
        self._parts = self._parts_done = self._failures_shown = 0
        self._outcomes: dict[tuple[str | None, str], Outcome] = {}
        self._counts: Counter[str] = Counter()
        self._running: dict[object, tuple[str, float]] = {}

    def begin_job(self, job: Job, parts: int) -> None:
        self._job, self._parts, self._began = job.id, parts, time.monotonic()
        self._parts_done = self._failures_shown = 0
        self._outcomes, self._counts, self._running = {}, Counter(), {}
        self._fold(one_line(job.id))
        self.say(f"{job.id}: starting" + (f" {plural(parts, 'file')}" if parts else ""))

    def expect(self, parts: int) -> None:
        self._parts = parts

    def end_job(self) -> None:
        if self._live:
            with contextlib.suppress(OSError):
                self._live.stop()
            self._live = None
        if self._job:
            self._fold(None)  # first, so that the tally stays in view
            self.say(self._status())
        self._job = ""

    def _fold(self, title: str | None) -> None:
        if not self._beside_others and (command := detect_engine().fold(title)):
            self._print(command)

    def running(self, worker: object, what: str | None) -> None:
        if what is None:
            self._running.pop(worker, None)
        else:
            self._running[worker] = (what, time.monotonic())

    def saw(self, record: Record) -> None:
        if isinstance(record, Result):
            self._count(record)
        elif isinstance(record, PieceEnd):
            self._parts_done += 1
            if not self._live and self.verbosity >= 0:
                count = f"{self._job} " * self._beside_others + f"[{self._parts_done}/{self._parts}]"
                self.say(f"{count} {record.file} ({duration(record.seconds)})")
        elif isinstance(record, Note):
            self.say(f"note: {record.text}")
        elif isinstance(record, Fault):
            said = record.finding.summary if record.finding else record.failure and record.failure.message
            is_warning = record.finding and not record.finding.blocking
            self.say(f"warning: {said}" if is_warning else f"FAULT {said}")

    def _count(self, result: Result) -> None:
        key = (result.classname, result.test)
        earlier = self._outcomes.get(key)
        if result.repeat == "retry" and result.outcome == "passed":
            self.say(f"PASSED alone {result.test}")
            return
        has_failed = earlier in ("failed", "error")
        if result.repeat and result.outcome == "skipped":
            return
        if earlier:
            self._counts[earlier] -= 1
        self._outcomes[key] = result.outcome
        self._counts[result.outcome] += 1
        if result.failure and self._failures_shown < MOST_FAILURES_SHOWN:
            self._failures_shown += 1
            again = " again" if has_failed else ""
            first_line = result.failure.message.strip().partition("\n")[0]
            self.say(f"{result.outcome.upper()}{again} {result.test}: {first_line}")
        elif has_failed and result.outcome == "passed":
            self.say(f"PASSED on {result.repeat or 'retry'} {result.test}")
        elif self.verbosity > 0 and (result.failure or not earlier):
            self.say(f"{result.outcome.upper()} {result.test}")

    def say(self, text: str) -> None:
        self._print(f"gpulane: {one_line(mask(text), 400)}")

    def echo(self, output: str) -> None:
        """Shows a command's output. The bar keeps a CI engine from reading a line as its own command."""
        *lines, self._unfinished_line = LINE_END.split(self._unfinished_line + output)
        if len(self._unfinished_line) > 100 * LONGEST_LINE:
            lines.append(self._unfinished_line)
            self._unfinished_line = ""
        if lines:
            masked = mask("\n".join(lines)).split("\n")
            self._print("\n".join(f"| {one_line(line, LONGEST_LINE)}" for line in masked))

    def end_echo(self) -> None:
        if self._unfinished_line:
            self.echo("\n")

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._drawn < REDRAW_SECONDS:
            return
        self._drawn = now
        if _is_watched() and not self._beside_others:
            with contextlib.suppress(OSError):
                self._draw()
        elif now - self._printed >= HEARTBEAT_SECONDS:
            self.say("; ".join([self._status(), *self._activities()]))

    def _status(self) -> str:
        files = f"{self._parts_done}/{self._parts} files, " if self._parts else ""
        return (
            f"{self._job}: {files}{tally(Counts(**self._counts))}, {duration(time.monotonic() - self._began)}"
        )

    def _activities(self) -> list[str]:
        oldest = sorted(self._running.values(), key=lambda activity: activity[1])[:MOST_RUNNING_SHOWN]
        return [f"{duration(time.monotonic() - since)} in {one_line(mask(what))}" for what, since in oldest]

    def _draw(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if self._live is None:
            console = Console(stderr=True)
            self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        status = Text(no_wrap=True, overflow="ellipsis")
        status.append(
            self._status(), "bold red" if self._counts["failed"] + self._counts["error"] else "bold"
        )
        status.append("".join(f"\n  {activity}" for activity in self._activities()), "dim")
        self._live.update(status, refresh=True)

    def _print(self, text: str) -> None:
        self._printed = time.monotonic()
        with contextlib.suppress(OSError):  # a closed terminal must not cost the results
            if self._live:
                self._live.console.out(text, highlight=False)
            elif sys.stderr:  # None if it was closed, and `print` would then spoil --json
                print(text, file=sys.stderr, flush=True)
