"""Carries what reviewers say about each test's finding over to the finding that it is folded into."""

from msgspec.structs import replace

from gpulane.model.findings import Finding
from gpulane.model.report import Case, Report
from gpulane.report.builder import JobResults, ReportHook
from gpulane.report.formats.history import with_labels
from gpulane.util.secrets import mask

_Key = tuple[str, bool, frozenset[str]]
_MOST_SENTENCES = 5


class ActionNotes(ReportHook):
    """Puts reviewers' sentences before each finding's action. It must come after those that call `add`."""

    def __init__(self) -> None:
        self._pending: list[str] = []
        self._replaces = False
        self._sentences: dict[_Key, list[str]] = {}
        self._without_advice: set[_Key] = set()
        self._labels: dict[tuple[str, str, str], tuple[str, ...]] = {}

    def add(self, sentence: str, *, replaces_advice: bool = False) -> None:
        """Adds a sentence. With `replaces_advice`, the failure is not the author's to fix."""
        self._pending.append(sentence)
        self._replaces |= replaces_advice

    def review(self, finding: Finding, case: Case | None, account: JobResults | None) -> Finding:
        if self._pending:
            # A finding speaks of its first test, as its evidence and repro command do.
            self._sentences.setdefault(_key(finding), list(dict.fromkeys(self._pending))[:_MOST_SENTENCES])
        if self._replaces:
            self._without_advice.add(_key(finding))
        if case and case.failure and finding.labels:
            self._labels[case.target, case.suite, case.id] = finding.labels
        self._pending, self._replaces = [], False
        return finding

    def finish(self, report: Report) -> Report:
        cases = tuple(map(self._labelled, report.cases)) if self._labels else report.cases
        notes = tuple(map(mask, dict.fromkeys(report.notes)))
        return replace(report, findings=tuple(map(self._told, report.findings)), cases=cases, notes=notes)

    def _told(self, finding: Finding) -> Finding:
        key = _key(finding)
        advice = [] if key in self._without_advice else [finding.action]
        sentences = self._sentences.get(key)
        return replace(finding, action=" ".join([*map(mask, sentences), *advice])) if sentences else finding

    def _labelled(self, case: Case) -> Case:
        labels = self._labels.get((case.target, case.suite, case.id)) if case.failure else None
        if not labels or not case.failure:
            return case
        output = with_labels(case.failure.output, labels)
        return replace(case, failure=replace(case.failure, output=output))


def _key(finding: Finding) -> _Key:
    return (finding.fingerprint, finding.blocking, frozenset(finding.labels))
