"""Labels a report's findings from history."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice

from msgspec.structs import replace

from gpulane.history.action_notes import ActionNotes
from gpulane.history.analysis import labels
from gpulane.history.analysis.baseline import Base
from gpulane.history.analysis.environments import environment_changes
from gpulane.history.analysis.labels import FailingTest, FailureRange, LabelDecision
from gpulane.history.analysis.losses import container, find_losses, ran_as_much_as_when_green
from gpulane.history.analysis.suspects import suspect_at
from gpulane.history.comparison import BaseComparison
from gpulane.history.failure_lines import failure_lines
from gpulane.history.metrics import MetricsReview
from gpulane.history.observing import Observed, Observer, is_attributable
from gpulane.history.quarantine import QuarantineReview
from gpulane.model.findings import FLAKY, Evidence, Finding
from gpulane.model.history import (
    NEW,
    ON_BASE,
    SUSPECT_MACHINE,
    Attribution,
    Baseline,
    Group,
    LostTests,
    TestHistory,
)
from gpulane.model.quarantine import QUARANTINE_FILE, QUARANTINED
from gpulane.model.report import Case, Report
from gpulane.model.root_causes import make_finding
from gpulane.report.builder import JobResults, ReportBuilder, ReportHook
from gpulane.report.formats import history as wording

# Every failing test is labelled. So many of each label get their recent results too, and as many more
# root causes.
MOST_DETAILED = 100
# A quarantined test has recovered once it has passed in this many runs of the base branch, or in all.
RUNS_TO_RECOVER = 10


class HistoryReview(ReportHook):
    def __init__(
        self,
        compare: Callable[[], BaseComparison],
        observer: Observer,
        quarantine: QuarantineReview,
        action_notes: ActionNotes,
    ) -> None:
        self._compare = compare
        self._observer = observer
        self._quarantine = quarantine
        self._action_notes = action_notes
        self._tests: list[TestHistory] = []
        self._detailed: set[tuple[str, str | None]] = set()
        self._told: Counter[str | None] = Counter()
        self._lost: list[LostTests] = []
        self._failing: set[Group] = set()

    def begin(self, builder: ReportBuilder) -> None:
        self._with = self._compare()
        if base := self._with.base:
            self._quarantine.passed_lately = lambda group, test: _passed_lately(base, group, test)
            for group, observed in self._observer.groups.items():
                if observed.cut_short and ran_as_much_as_when_green(group, observed.rows, base):
                    observed.cut_short.clear()
                if finding := self._review_losses(base, group, observed):
                    (observed.job_results[0].findings if observed.job_results else builder.findings).append(
                        finding
                    )
                metrics = MetricsReview(base, *group, on_base_blocks=self._still_blocks(ON_BASE, base))
                builder.notes += metrics.review(observed.job_results)

    def review(self, finding: Finding, case: Case | None, account: JobResults | None) -> Finding:
        base = self._with.base
        if case and is_attributable(case):
            group = self._observer.group_of(case)
            self._failing.add(group)
            if base and finding.verdict == "test":
                finding = self._review_test(base, group, finding, case, account)
            if suspect := suspect_at(self._with.suspects, *self._observer.place_of(case)):
                self._action_notes.add(wording.on_suspect(suspect))
                finding = replace(finding, labels=(*finding.labels, SUSPECT_MACHINE))
        elif account and not case:
            group = (account.job.target, account.job.suite)
            self._failing.add(group)
            if base and finding.verdict in ("build", "test") and finding.cause != "regression":
                finding = self._review_fault(base, group, finding)
        return finding

    def finish(self, report: Report) -> Report:
        base, groups = self._with.base, self._observer.groups
        references = {group: base.reference(group) for group in groups} if base else {}
        failing = sorted(self._failing | {(lost.target, lost.suite) for lost in self._lost})
        changes = (
            change
            for group in failing
            for change in (environment_changes(group, groups[group].environment, base) if base else ())
        )
        nodes = {one.booking.node for tries in self._observer.tries.values() for one in tries}
        attribution = Attribution(
            base=base.branch if base else None,
            baselines=tuple(Baseline(*group, found.commit) for group, found in references.items() if found),
            tests=tuple(self._tests),
            lost_tests=tuple(self._lost),
            versions=tuple(dict.fromkeys(changes)),
            suspects=tuple(suspect for suspect in self._with.suspects if suspect.node in nodes),
        )
        notes = [*self._with.warnings(), *self._about_baselines(attribution), *wording.notes(attribution)]
        if QUARANTINE_FILE in self._with.changed and any(QUARANTINED in f.labels for f in report.findings):
            notes.append(wording.EDITS_QUARANTINE)
        # The plan's warning is out of date, or else the note about the baseline repeats it.
        notes += [note for note in report.notes if note != wording.NO_RUN_YET]
        return replace(report, history=attribution, notes=tuple(notes))

    def _review_test(
        self, base: Base, group: Group, finding: Finding, case: Case, account: JobResults | None
    ) -> Finding:
        fingerprint = self._observer.fingerprint(finding, case)
        if not case.failed:
            flake = self._with.flakes.find(group, case.id, fingerprint)
            ruling = LabelDecision(FLAKY, "passed-on-retry", flake=flake)
        else:
            ruling = labels.label_test(
                FailingTest(group, case.id, fingerprint, failure_lines(case)), base, self._with.flakes
            )
        is_first = (fingerprint, ruling.label) not in self._detailed
        if self._told[ruling.label] < MOST_DETAILED * (2 if is_first else 1):
            self._told[ruling.label] += 1
            self._detailed.add((fingerprint, ruling.label))
            failure_range = None
            if ruling.label in (NEW, ON_BASE):
                failure_range = labels.failure_range_of_test(base.past(group), group, case.id, fingerprint)
            told = self._tell(base, ruling, failure_range, group, case.id, fingerprint)
            self._tests.append(replace(told, recent=labels.recent_results(base, group, case.id)))
        else:
            self._tell(base, ruling, None, group, case.id, fingerprint)
        if ruling.label is None or ruling.label in finding.labels:
            return finding
        blocks = _hides_tests(case, account) or self._still_blocks(ruling.label, base)
        if finding.blocking and not blocks and self._observer.may_hide_tests(case):
            blocks = True
            self._action_notes.add(wording.MAY_HAVE_STOPPED)
        return replace(finding, blocking=finding.blocking and blocks, labels=(*finding.labels, ruling.label))

    def _review_fault(self, base: Base, group: Group, finding: Finding) -> Finding:
        """Labels a build's or job's failure. It still blocks, since the tests behind it did not run."""
        ruling = labels.label_fault(group, finding.fingerprint, base)
        if ruling.label is None:
            return finding
        failure_range = labels.failure_range_of_fault(base.past(group), group, finding.fingerprint)
        self._tell(base, ruling, failure_range, group, "", finding.fingerprint)
        return replace(finding, labels=(*finding.labels, ruling.label))

    def _tell(
        self, base: Base, ruling: LabelDecision, span: FailureRange | None, group: Group, test: str, key: str
    ) -> TestHistory:
        """Adds a failure's history to its action, and returns it. `key` is the failure's fingerprint."""
        if span and ruling.label == NEW:
            span = FailureRange(self._with.origin.commit, ruling.commit) if self._with.on_own_branch else None
        flaky = ruling.flake
        told = TestHistory(
            target=group[0],
            suite=group[1],
            test=test,
            fingerprint=key,
            label=ruling.label,
            reason=ruling.reason,
            baseline=ruling.commit or None,
            flaky_rate=flaky.rate if flaky else None,
            first_bad=span.first_bad if span else None,
            last_good=span.last_good if span else None,
        )
        if sentence := wording.describe_history(told, base.branch, flaky):
            is_not_theirs = ruling.reason == "fails-alike" and not self._with.on_own_branch
            self._action_notes.add(sentence, replaces_advice=is_not_theirs)
        return told

    def _still_blocks(self, label: str, base: Base) -> bool:
        if label == ON_BASE:
            # A red branch stays red, and a baseline that git cannot place excuses nothing.
            return self._with.checkout.policy.on_base_blocks or self._with.on_own_branch or not base.placed
        return True

    def _review_losses(self, base: Base, group: Group, observed: Observed) -> Finding | None:
        reference = base.reference(group)
        if reference is None:
            return None
        is_whole = observed.complete and reference.runs[0].sheets[group].selection == observed.selection
        planned = {item.file for account in observed.job_results for item in account.job.items}

        def should_have_run(file: str) -> bool:
            """Tells whether the file was due: `gpulane run PATH` may get fewer paths than on the base."""
            was_left_out = observed.selection and file not in planned
            return is_whole and not (was_left_out and os.path.exists(self._with.checkout.root / file))

        lost, counted = find_losses(group, observed.rows, base, should_have_run)
        if lost.skipped or lost.gone:
            self._lost.append(lost)
        counted = [test for test in counted if not self._quarantine.covers(group, test)]
        limit = self._with.checkout.policy.max_lost_tests
        return (
            _regression(lost, counted, base.branch, limit, observed.cases) if len(counted) > limit else None
        )

    def _about_baselines(self, attribution: Attribution) -> list[str]:
        base, policy = self._with.base, self._with.checkout.policy
        if self._with.history.unreachable:
            return [wording.no_baseline("history could not be read")]
        if base is None:
            branches = " or ".join(policy.branches) or "a branch"
            return [wording.no_baseline(f"history holds no run of {branches}")]
        if not policy.trusts(base.branch):
            return [wording.no_baseline(f"{base.branch} is not one of `branches` under [history]")]
        if not attribution.baselines:
            where = "at or before the merge-base" if base.runs else "yet"
            why = f"history holds no complete run of {base.branch} to compare with {where}"
            return [wording.no_baseline(why)]
        covered = {(baseline.target, baseline.suite) for baseline in attribution.baselines}
        behind = max(base.behind(baseline.commit) for baseline in attribution.baselines)
        return wording.baseline_notes(
            attribution,
            missing=[group for group in self._observer.groups if group not in covered],
            behind=behind if base.merge_base and not self._with.on_own_branch else 0,
            placed=base.placed,
        )


def _hides_tests(case: Case, account: JobResults | None) -> bool:
    """Whether it is the failure of a whole file or command, behind which anything may be broken."""
    if case.classname is not None:
        return case.test == "(suite)" or (case.failure is not None and case.failure.kind == "collection")
    return "::" not in case.test and not (account and account.suite.traits.is_one_test)


def _passed_lately(base: Base, group: Group, test: str) -> bool:
    runs = islice((run for run in base.runs if group in run.sheets), RUNS_TO_RECOVER)
    return not any(run.row(group, test).status in ("failed", "flaky") for run in runs)


def _regression(
    lost: LostTests, counted: Sequence[str], branch: str, limit: int, cases: Sequence[Case]
) -> Finding:
    skipped = {*lost.skipped, *map(container, lost.skipped)}
    reasons = dict.fromkeys(case.reason for case in cases if case.reason and case.id in skipped)
    finding = make_finding(
        "test",
        "regression",
        wording.losses(len(counted), lost, branch),
        evidence=[Evidence("", 0, f"skipped: {reason}") for reason in reasons],
        action=wording.losses_advice(limit),
        key=f"lost tests {lost.target} {lost.suite}",
    )
    return replace(finding, labels=(NEW,), tests=tuple(counted))
