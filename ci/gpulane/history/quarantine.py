"""Applies the quarantine file to a report."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, date, datetime
from pathlib import Path

from msgspec.structs import replace

from gpulane.config.project import has_config, load_project, quarantine_path
from gpulane.history.action_notes import ActionNotes
from gpulane.history.analysis.quarantine import Matcher, spellings
from gpulane.history.excuses import why_not_excused
from gpulane.history.observing import Observer, is_attributable
from gpulane.model.findings import Finding
from gpulane.model.history import Group
from gpulane.model.project import Target, matching_targets
from gpulane.model.quarantine import KNOWN, QUARANTINED, Entry, Quarantine
from gpulane.model.report import Case, Report
from gpulane.report.builder import JobResults, ReportBuilder, ReportHook
from gpulane.report.formats import history as wording
from gpulane.util import limits
from gpulane.util.files import read_text


def today() -> date:
    return datetime.now(UTC).date()


def load_quarantine(config: Path | None) -> Quarantine:
    path = quarantine_path(config)
    if not os.path.lexists(path):
        return Quarantine()
    from gpulane.config.quarantine import parse_quarantine

    return parse_quarantine(read_text(path, limit=limits.QUARANTINE), str(path))


class QuarantineReview(ReportHook):
    def __init__(self, config: Path | None, observer: Observer, action_notes: ActionNotes) -> None:
        quarantine = load_quarantine(config)
        self._config = config
        # Whether a test has also been passing in earlier runs. History replaces it.
        self.passed_lately: Callable[[Group, str], bool] = lambda group, test: True
        self._entries = quarantine.entries
        self._known = {known.fingerprint: known for known in quarantine.known}
        self._matcher = Matcher(quarantine.entries)
        self._observer = observer
        self._action_notes = action_notes
        self._today = today()
        self._targets: dict[str, Target] = {}

    def covers(self, group: Group, test: str) -> bool:
        """Whether an entry excuses whatever becomes of the test."""
        classname, _, name = test.partition("::")
        names = [test] if classname.endswith(".py") else spellings(name, classname)
        entries = self._matching(group, names)
        return any(entry.expires >= self._today and not entry.fingerprint for entry in entries)

    def begin(self, builder: ReportBuilder) -> None:
        self._explainer = builder.explainer
        self._targets = {name: target for plan in builder.plans for name, target in plan.targets.items()}
        unplanned = {target for target, _ in self._observer.groups if target} - self._targets.keys()
        if unplanned and self._entries:
            self._targets |= _targets_named(unplanned, self._config)

    def review(self, finding: Finding, case: Case | None, account: JobResults | None) -> Finding:
        if known := self._known.get(finding.fingerprint):
            finding = replace(finding, labels=(*finding.labels, KNOWN))
            self._action_notes.add(wording.known_failure(known))
        if not self._entries or case is None or not is_attributable(case):
            return finding
        entries = self._matching(self._observer.group_of(case), spellings(case.test, case.classname))
        current = [entry for entry in entries if entry.expires >= self._today]
        if entry := next((one for one in current if one.fingerprint in ("", finding.fingerprint)), None):
            fatal, is_file = self._explainer.fatal_findings(case), _is_whole_file(case, account)
            if refusal := why_not_excused(case, finding, fatal, current, is_file=is_file):
                self._action_notes.add(refusal)
                return finding
            self._action_notes.add(wording.quarantined(entry), replaces_advice=True)
            blocks = finding.blocking and self._observer.may_hide_tests(case)
            if blocks:
                self._action_notes.add(wording.MAY_HAVE_STOPPED)
            return replace(finding, blocking=blocks, labels=(*finding.labels, QUARANTINED))
        if entries:
            self._action_notes.add(wording.QUARANTINED_OTHERWISE if current else wording.expired(entries[0]))
        return finding

    def finish(self, report: Report) -> Report:
        expired = [entry for entry in self._entries if entry.expires < self._today]
        notes = wording.quarantine_notes(expired, self._recovered())
        return replace(report, notes=(*report.notes, *notes))

    def _recovered(self) -> list[Entry]:
        """Lists the entries whose tests pass again. Only a run that held all of them can say so."""
        covered: dict[Entry, list[tuple[Group, Case]]] = defaultdict(list)
        for group, observed in self._observer.groups.items() if self._entries else ():
            for case in observed.cases:
                for entry in self._matching(group, spellings(case.test, case.classname)):
                    covered[entry].append((group, case))
        return [
            entry
            for entry, cases in covered.items()
            if entry.expires >= self._today and self._all_pass(cases)
        ]

    def _all_pass(self, cases: Sequence[tuple[Group, Case]]) -> bool:
        ran = [(group, case) for group, case in cases if case.outcome != "skipped"]
        return (
            bool(ran)
            and all(self._observer.groups[group].complete for group, _ in cases)
            and all(case.outcome == "passed" and not case.earlier for _, case in ran)
            and all(self.passed_lately(group, case.id) for group, case in ran)
        )

    def _matching(self, group: Group, names: Sequence[str]) -> list[Entry]:
        target = self._targets.get(group[0]) or Target(name=group[0])
        aliases = (*target.arch.names, target.arch.vendor) if target.arch else ()
        targets = (target.name, target.variant_of or target.name, *aliases)
        return list(dict.fromkeys(entry for name in names for entry in self._matcher.entries(name, targets)))


def _is_whole_file(case: Case, account: JobResults | None) -> bool:
    """Whether it is the failure of a test file or of another tool's suite, outside any test."""
    if case.classname is not None:
        return case.test == "(suite)"
    return "::" not in case.test and (account is None or account.suite.traits.has_files)


def _targets_named(names: Collection[str], config: Path | None) -> dict[str, Target]:
    """Looks up the names that JUnit gives, among the config's targets and the architectures."""
    from gpulane.config.loading import parse_project
    from gpulane.config.quarantine import HEADER

    project = load_project(config)[0] if has_config(config) else parse_project(HEADER, "")
    by_arch = [Target(name=arch.name, arch=arch) for arch in project.architectures.values()]
    found = {name: matching_targets(name, [*project.targets.values(), *by_arch]) for name in names}
    return {name: replace(targets[0], name=name) for name, targets in found.items() if targets}
