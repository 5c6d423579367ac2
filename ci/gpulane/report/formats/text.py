"""Renders a report for a terminal or a CI log: the verdict, then each root cause."""

from collections.abc import Sequence

from gpulane.model import phrases
from gpulane.model.differences import shown_difference
from gpulane.model.findings import Finding, Verdict
from gpulane.model.report import Report
from gpulane.report.formats.annotations import places
from gpulane.report.formats.paths import LocalPaths
from gpulane.report.grouping import Advice, FindingGroup, grouped
from gpulane.report.repros import repro_commands
from gpulane.util.escape import command_lines, one_line

MAX_GROUPS = 20
MAX_MEMBERS = 10
MAX_EVIDENCE = 6
MAX_TESTS = 5
MAX_JOBS = 6
MAX_NOTES = 20
LONG_RUN_SECONDS = 60  # a shorter run with no GPU leaves its times to the other formats

_LONGEST_PATH = 4096
_BOLD, _DIM = "1", "2"
_COLOURS: dict[Verdict, str] = {
    "passed": "1;32",
    "test": "1;31",
    "build": "1;31",
    "unknown": "1;35",
    "infra": "1;33",
    "cancelled": "1;33",
}


def render_text(report: Report, *, colour: bool = False, paths: LocalPaths | None = None) -> str:
    """Renders the report. No line starts with a log's text, which could pass for a "::" workflow command."""
    return _Text(report, colour, paths or LocalPaths()).render()


class _Text:
    def __init__(self, report: Report, colour: bool, paths: LocalPaths) -> None:
        self._report = report
        self._colour = colour
        self._paths = paths
        self._advice = Advice()

    def render(self) -> str:
        report = self._report
        blocks = [self._headline()]
        groups = grouped(report.findings)
        blocks += [self._group(*numbered) for numbered in enumerate(groups[:MAX_GROUPS], 1)]
        if more := phrases.rest([one for group in groups[MAX_GROUPS:] for one in group.findings], 0):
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

    def _group(self, number: int, group: FindingGroup) -> list[str]:
        finding, many = group.first, len(group.findings) > 1
        style = _COLOURS[finding.verdict] if finding.blocking else _DIM
        title = self._paint(f"{number}. {one_line(phrases.title(finding))}:", style)
        in_file = f"{len(group.findings):,} failures in {self._paths.test(group.file)}"
        lines = [f"{title} {self._paint(one_line(in_file if many else finding.summary), _BOLD)}"]
        action, own_actions = group.split_actions()
        if many:
            for member, own_action in zip(group.findings[:MAX_MEMBERS], own_actions, strict=False):
                lines += self._member(group, member, own_action)
            if more := phrases.rest(group.findings, MAX_MEMBERS):
                lines.append(f"   ... {more}")
            firsts = (line for one in group.findings for line in one.evidence[:1])
            sources = dict.fromkeys(line.source for line in firsts if not line.line)
            lines += [self._source(source) for source in list(sources)[:MAX_JOBS] if source]
        else:
            if difference := shown_difference(finding):
                lines.append(self._field("differs", one_line(difference)))
            lines += [*self._evidence(finding), *self._tests(finding.tests)]
        # With one job in all, naming it says nothing.
        if group.jobs and len(self._report.jobs) != 1:
            label = "job" if len(group.jobs) == 1 else "jobs"
            lines.append(self._field(label, one_line(phrases.listing(group.jobs, MAX_JOBS), 600)))
        if action := self._advice.unsaid(finding, action):
            lines.append(self._field("action", one_line(action, 1000)))
        for command in repro_commands(group.findings, MAX_MEMBERS):
            first, *others = command_lines(self._paths.command(command))
            lines += [self._field("repro", first), *others]  # an indent could change what they mean
        return lines

    def _member(self, group: FindingGroup, finding: Finding, action: str) -> list[str]:
        """Renders one finding of a group: its tests and place, then what is its own."""
        names = phrases.listing([group.short_name(test) for test in finding.tests[:3]], 3)
        names = f"{names} {phrases.rest(finding.tests, 3)}".strip()
        place = next((f"{self._paths.test(file)}:{line}" for file, line in places(finding)), "")
        jobs = f"in {phrases.listing(finding.jobs, MAX_JOBS)}" if set(finding.jobs) != set(group.jobs) else ""
        head = f"{names} ({place})" if names and place else names
        texts = [
            one_line(text)
            for text in (head, finding.summary, shown_difference(finding), jobs, action)
            if text
        ]
        texts += [
            f"from {one_line(phrases.location(line), _LONGEST_PATH)}"
            for line in finding.evidence[:1]
            if line.line
        ]
        return [f"   {'  |' if index else '-'} {text}" for index, text in enumerate(texts)]

    def _source(self, source: str) -> str:
        return self._field("from", one_line(self._paths.source(source), _LONGEST_PATH))

    def _field(self, label: str, text: str) -> str:
        return f"   {self._paint(label.ljust(7), _DIM)} {text}"

    def _tests(self, tests: Sequence[str]) -> list[str]:
        names = [one_line(self._paths.test(test)) for test in tests[:MAX_TESTS]]
        if len(tests) == 1:
            return [self._field("test", names[0])]
        entries = [f"- {name}" for name in names]
        entries += filter(None, [phrases.rest(tests, MAX_TESTS)])
        return [self._field("" if index else "tests", entry) for index, entry in enumerate(entries)]

    def _evidence(self, finding: Finding) -> list[str]:
        lines, source = [], None
        shown = phrases.distinct_evidence(finding)[:MAX_EVIDENCE]
        for evidence in shown:
            if evidence.source and evidence.source != source:
                lines.append(self._source(evidence.source))
            source = evidence.source
            if evidence.line or len(shown) > 1 or evidence.text not in finding.summary:
                gutter = self._paint(f"{evidence.line or '':>7} |", _DIM)
                lines.append(f"   {gutter} {one_line(evidence.text)}")
        return lines
