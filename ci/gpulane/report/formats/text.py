"""Renders a report for a terminal or a CI log: the verdict, then each root cause."""

from collections.abc import Sequence

from gpulane.model import phrases
from gpulane.model.findings import Finding, Verdict
from gpulane.model.report import Report
from gpulane.util.escape import command_lines, one_line

MAX_FINDINGS = 20
MAX_EVIDENCE = 6
MAX_TESTS = 5
MAX_JOBS = 6
MAX_NOTES = 20
LONG_RUN_SECONDS = 60  # a shorter run with no GPU leaves its times to the other formats

_BOLD, _DIM = "1", "2"
_COLOURS: dict[Verdict, str] = {
    "passed": "1;32",
    "test": "1;31",
    "build": "1;31",
    "unknown": "1;35",
    "infra": "1;33",
    "cancelled": "1;33",
}


def render_text(report: Report, *, colour: bool = False) -> str:
    """Renders the report. No line starts with a log's text, which could pass for a "::" workflow command."""
    return _Text(report, colour).render()


class _Text:
    def __init__(self, report: Report, colour: bool) -> None:
        self._report = report
        self._colour = colour

    def render(self) -> str:
        report = self._report
        blocks = [self._headline()]
        blocks += [self._finding(*numbered) for numbered in enumerate(report.findings[:MAX_FINDINGS], 1)]
        if more := phrases.rest(report.findings, MAX_FINDINGS):
            blocks.append([f"... {more}; --json lists every finding."])
        notes = [f"note: {one_line(note, 600)}" for note in report.notes[:MAX_NOTES]]
        if more := phrases.rest(report.notes, MAX_NOTES):
            notes.append(f"note: {more}")
        blocks.append(notes)
        if (used := report.usage) and (used.gpu_minutes or used.test_seconds >= LONG_RUN_SECONDS):
            blocks.append([self._paint(phrases.usage(report), _DIM)])
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def _paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour else text

    def _headline(self) -> list[str]:
        word, reason = phrases.HEADLINES[self._report.verdict]
        headline = f"{word.upper()}: {reason}" if reason else word.upper()
        lines = [self._paint(headline, _COLOURS[self._report.verdict]), phrases.totals(self._report)]
        return [line for line in lines if line]

    def _finding(self, number: int, finding: Finding) -> list[str]:
        style = _COLOURS[finding.verdict] if finding.blocking else _DIM
        title = self._paint(f"{number}. {one_line(phrases.title(finding))}:", style)
        lines = [f"{title} {self._paint(one_line(finding.summary), _BOLD)}"]
        lines += self._evidence(finding)
        lines += self._tests(finding.tests)
        # With one job in all, naming it says nothing.
        if finding.jobs and len(self._report.jobs) != 1:
            label = "job" if len(finding.jobs) == 1 else "jobs"
            lines.append(self._field(label, one_line(phrases.listing(finding.jobs, MAX_JOBS), 600)))
        if finding.action:
            lines.append(self._field("action", one_line(finding.action, 1000)))
        if finding.repro:
            first, *others = command_lines(finding.repro)
            lines += [self._field("repro", first), *others]  # an indent could change what they mean
        return lines

    def _field(self, label: str, text: str) -> str:
        return f"   {self._paint(label.ljust(7), _DIM)} {text}"

    def _tests(self, tests: Sequence[str]) -> list[str]:
        if len(tests) == 1:
            return [self._field("test", one_line(tests[0]))]
        entries = [f"- {one_line(test)}" for test in tests[:MAX_TESTS]]
        entries += filter(None, [phrases.rest(tests, MAX_TESTS)])
        return [self._field("" if index else "tests", entry) for index, entry in enumerate(entries)]

    def _evidence(self, finding: Finding) -> list[str]:
        lines, source = [], None
        shown = phrases.distinct_evidence(finding)[:MAX_EVIDENCE]
        for evidence in shown:
            if evidence.source and evidence.source != source:
                lines.append(self._field("from", one_line(evidence.source)))
            source = evidence.source
            if evidence.line or len(shown) > 1 or evidence.text not in finding.summary:
                gutter = self._paint(f"{evidence.line or '':>7} |", _DIM)
                lines.append(f"   {gutter} {one_line(evidence.text)}")
        return lines
