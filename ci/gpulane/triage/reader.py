"""Reads a log into an outline: passes each marker to its format, and each other line to the rules."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import takewhile

from gpulane.model.rules import Rule
from gpulane.triage.baseline import Baseline
from gpulane.triage.decide.activity import latest_activity
from gpulane.triage.decide.fallback import is_quiet
from gpulane.triage.decide.recognise import classify_exception, recognise
from gpulane.triage.decide.relations import chained
from gpulane.triage.decide.wording import is_error
from gpulane.triage.formats.actions import Actions
from gpulane.triage.formats.builder import OutlineBuilder
from gpulane.triage.formats.jenkins import Jenkins
from gpulane.triage.formats.jobs import Jobs
from gpulane.triage.formats.machine import Machine
from gpulane.triage.formats.outline import Outline
from gpulane.triage.formats.python import end_of_traceback
from gpulane.triage.formats.test_runners import Judge
from gpulane.triage.matches import Signal
from gpulane.triage.scan.cursor import LineCursor
from gpulane.triage.scan.lines import Line
from gpulane.triage.scan.rulebook import Rulebook
from gpulane.triage.scan.scanner import Scan, ScanOptions

FORMATS = (Actions, Jenkins, Jobs, Machine)

_MESSAGE_LINES = 14
_Handler = Callable[[Rule, LineCursor], None]


def read_log(
    chunks: Iterable[bytes],
    book: Rulebook,
    options: ScanOptions | None = None,
    baseline: Baseline | None = None,
) -> Outline:
    reader, scan = _Reader(book, baseline), Scan(book, options)
    for cursor, (marker, rules) in scan.cursors(chunks):
        reader.read(cursor, marker, rules)
    outline = reader.log.finish(scan.last_cursor(), is_quiet)
    for step in outline.steps if baseline else ():
        # What the step was doing still shows in lines that every run prints.
        step.tail = [line for line in step.tail if not reader.is_old(line) or _shows_activity(line)]
        step.final_lines = [line for line in step.final_lines if not reader.is_old(line)]
    return outline


def _shows_activity(line: Line) -> bool:
    return latest_activity(line.text.encode()) is not None and not is_error(line)


class _Reader:
    def __init__(self, book: Rulebook, baseline: Baseline | None) -> None:
        self.book, self._baseline = book, baseline
        self.log = OutlineBuilder(Judge(partial(classify_exception, book), chained))
        self._formats = [self, *(kind(self.log) for kind in FORMATS)]

    def read(self, cursor: LineCursor, marker: Rule | None, rules: Sequence[Rule]) -> None:
        line, log = cursor.line, self.log
        if line.number < log.skip_to:
            return
        own = bool(rules) and rules[0].name in self.book.own
        if line.raised or (own and rules[0].verdict == "ignore"):
            marker = None
        tags = marker.tags if marker else ()
        wanted = marker is None or "evidence" in tags or (own and "names-test" not in tags)
        if "ends-step" in tags:
            log.sessions.leave_test()
        if wanted and (rules or line.raised) and (signal := recognise(self.book, cursor, rules)):
            self._add(_with_message(signal, cursor))
        # A problem matcher can mark a warning as an error, which fails no step.
        if line.annotated and not line.body.startswith("WARNING: ") and "is-annotation" not in tags:
            log.stop(cursor)
        if marker:
            self._handler(marker)(marker, cursor)

    def is_old(self, line: Line) -> bool:
        return self._baseline is not None and self._baseline.printed(line)

    def _add(self, signal: Signal) -> None:
        # What failed a test is its cause, whoever else printed it. So is what the engine calls an error.
        certain = signal.own or self.log.sessions.in_traceback or signal.line.annotated
        if certain or not self.is_old(signal.line):
            self.log.sessions.add(signal)
        elif signal.role != "clue":
            self.log.step.discarded.append((signal.line, "the passing run printed it too"))

    def _handler(self, marker: Rule) -> _Handler:
        name = f"on_{marker.name.replace('-', '_')}"
        parser = next((parser for parser in self._formats if hasattr(parser, name)), self.log.sessions)
        handler: _Handler = getattr(parser, name)
        return handler

    def on_traceback(self, marker: Rule, cursor: LineCursor) -> None:
        end = end_of_traceback(cursor)
        if end and (signal := recognise(self.book, end, self.book.look_up(end.line.body)[1], certain=True)):
            self._add(_with_message(signal, end))
        elif not self.is_old(cursor.line):
            self.log.step.clues.append(cursor.line)


def _with_message(signal: Signal, cursor: LineCursor) -> Signal:
    if signal.cause == "assertion":
        first = cursor.line
        own = (line for line in cursor.after(_MESSAGE_LINES) if line.process == first.process)
        below = takewhile(lambda line: line.raised == first.raised, own)
        signal.message = "\n".join(line.body for line in (first, *below))
    return signal
