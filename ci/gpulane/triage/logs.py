"""Triages a whole log: which steps failed the job, and why."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from msgspec.structs import replace

from gpulane.model.findings import Finding
from gpulane.model.root_causes import fold, make_finding
from gpulane.model.rules import Rule
from gpulane.triage.baseline import Baseline
from gpulane.triage.decide.causes import root_causes
from gpulane.triage.decide.failed_tests import explain_test
from gpulane.triage.decide.fallback import apply_fallback
from gpulane.triage.decide.guard import guarded
from gpulane.triage.decide.wording import EXIT_NOTICE, errors_near
from gpulane.triage.describe import describe, evidence_of
from gpulane.triage.fatal import shows_fatal
from gpulane.triage.formats.outline import Outline, Step
from gpulane.triage.matches import MACHINE_FAULTS, Signal
from gpulane.triage.reader import read_log
from gpulane.triage.rules.patterns import says
from gpulane.triage.scan.lines import Line
from gpulane.triage.scan.rulebook import Rulebook, rulebook
from gpulane.triage.scan.scanner import ScanOptions
from gpulane.util.secrets import mask

_MAX_REASONS = 100
_EMPTY, _UNEXPLAINED, _CUT_OFF = (
    "The log is empty",
    "Failed for no known reason",
    "The log ends without a result",
)
NOTHING_FOUND = (_EMPTY, _UNEXPLAINED, _CUT_OFF)  # how a summary starts where no rule finds anything


@dataclass
class Analysis:
    source: str
    findings: tuple[Finding, ...] = ()
    reasons: list[str] = field(default_factory=list)  # how the findings were reached, for a person
    conclusive: bool = True  # False: the log shows neither a failure nor a success

    def note(self, line: Line | None, reason: str) -> None:
        if len(self.reasons) < _MAX_REASONS:
            place = f"{self.source}:{line.number}" if line else self.source
            self.reasons.append(mask(f"{place}: {reason}"))


def triage_log(
    chunks: Iterable[bytes], *, source: str, rules: Sequence[Rule] = (), failed: bool = False
) -> tuple[Finding, ...]:
    """The findings for a log. With `failed`, the job is known to have failed, so at least one blocks."""
    return analyse_log(chunks, source=source, rules=rules, failed=failed).findings


def analyse_log(
    chunks: Iterable[bytes],
    *,
    source: str,
    rules: Sequence[Rule] = (),
    failed: bool = False,
    options: ScanOptions | None = None,
    baseline: Baseline | None = None,
) -> Analysis:
    book = rulebook(rules)
    outline = read_log(chunks, book, options, baseline)
    analysis = Analysis(source)
    if outline.passed and not failed:
        analysis.note(None, "the log ends in success, so the job got past every error in it")
        advisory = _tests(outline, source, flaky=False)
        findings = [replace(found, blocking=False, labels=("advisory",)) for found in advisory]
    else:
        findings = [found for job in _failed_jobs(outline) for found in _failures(job, book, analysis)]
    analysis.findings = fold([*findings, *_passed_on_rerun(outline, analysis)])
    return analysis


def _tests(outline: Outline, source: str, *, flaky: bool) -> list[Finding]:
    tests = [test for step in outline.steps for test in step.tests if test.flaky == flaky]
    return [describe(explain_test(test), source) for test in tests]


def _passed_on_rerun(outline: Outline, analysis: Analysis) -> list[Finding]:
    """The findings for what passed on a rerun. It is flaky, unless it showed corrupt memory."""
    crashes = [describe(crash, analysis.source) for step in outline.steps for crash in step.rerun_crashes]
    found = [*crashes, *_tests(outline, analysis.source, flaky=True)]
    if any(map(shows_fatal, found)):
        analysis.note(None, "a crash blocks, although a rerun passed")
    return [one if shows_fatal(one) else replace(one, blocking=False, labels=("flaky",)) for one in found]


def _failed_jobs(outline: Outline) -> list[Outline]:
    """Splits a log into its failed jobs, since no job explains or excuses another."""
    jobs = [list(steps) for _, steps in groupby(outline.steps, key=lambda step: step.run)]
    failed = [steps for steps in jobs if any(step.failed for step in steps)] or jobs[-1:]
    return [Outline(steps, False, outline.sequential, outline.tail) for steps in failed]


def _failures(outline: Outline, book: Rulebook, analysis: Analysis) -> list[Finding]:
    _share_hardware_faults(outline)
    causes = {step: root_causes(step) for step in outline.steps}
    findings = []
    for step in _decisive_steps(outline, causes, analysis):
        # A step that only repeats failed checks, as an annotation does, names no test.
        repeats = not step.tests and all(
            root.cause == "assertion" and not root.raised for root in causes[step]
        )
        wanted = repeats or not _explained(causes[step])
        nearby = outline.sequential and wanted and _nearby_causes(step, outline, causes)
        roots = nearby or apply_fallback(causes[step], step, book)
        if not (step.failed or step.clues or causes[step] or nearby):
            analysis.conclusive = False  # words alone do not show that anything failed
        for line, reason in step.discarded:
            analysis.note(line, f"not counted, because {reason}")
        described = [_describe(root, step, analysis) for root in roots] or [_unknown(step, outline, analysis)]
        findings += [replace(found, jobs=(mask(step.job),)) if step.job else found for found in described]
    return findings


def _share_hardware_faults(outline: Outline) -> None:
    """Lets a later step's `dmesg` or `nvidia-smi` account for a crash in a step that failed."""
    faults: list[Signal] = []
    for step in reversed(outline.steps if outline.sequential else ()):
        step.later_faults = faults[:4]
        faults += [s for s in step.signals.values() if s.cause == "gpu-hardware" and s.role == "cause"]


def _explained(roots: Sequence[Signal]) -> bool:
    return any(root.verdict != "unknown" for root in roots)


def _decisive_steps(outline: Outline, causes: dict[Step, list[Signal]], analysis: Analysis) -> list[Step]:
    failed = [step for step in outline.steps if step.failed]
    if not failed:
        ordinary = [step for step in outline.steps if not step.cleanup] or outline.steps
        last = outline.steps[-1]
        # A service that clean-up could not reach does not say how the work went.
        roots = [root for root in causes[last] if root.verdict != "infra" or root.cause in MACHINE_FAULTS]
        return [last if _explained(roots) and not causes[ordinary[-1]] else ordinary[-1]]
    if not outline.sequential:
        return failed
    ordinary = [step for step in failed if not step.cleanup] or failed[:1]
    decisive = []
    for step in failed:
        code = any(root.tests or root.verdict == "build" for root in causes[step])
        if step not in ordinary:
            keep, reason = code, "it is clean-up after the failure"
        else:
            keep = step is ordinary[-1] or any(root.is_code for root in causes[step])
            keep = keep or not _job_continued(step, ordinary[-1], outline, causes)
            reason = "the job went on after it"
        if keep:
            decisive.append(step)
        else:
            analysis.note(step.stops[0], f"this step's failure is not counted, because {reason}")
    # A step that fails without a word, after one that said why, only passes the failure on.
    explained = [step for step in decisive if _explained(causes[step])]
    if explained:
        first = decisive.index(explained[0])
        return decisive[:first] + explained
    return decisive[-1:]


def _job_continued(step: Step, last: Step, outline: Outline, causes: dict[Step, list[Signal]]) -> bool:
    """Whether ordinary work followed a failed step, which shows that it was allowed to fail."""
    between = outline.steps[outline.steps.index(step) + 1 : outline.steps.index(last)]
    worked = any(not other.cleanup and not other.failed for other in between)
    return worked or any(root.is_code for root in causes[last])


def _nearby_causes(step: Step, outline: Outline, causes: dict[Step, list[Signal]]) -> list[Signal]:
    """Explains a step that printed no cause by the steps around it.

    Tests can fail in one step and a later one fail the job; the engine says last why it stopped a job.
    """
    index = outline.steps.index(step)
    earlier = [
        root for other in outline.steps[:index] for root in causes[other] if root.tests and root.is_code
    ]
    later = [root for other in outline.steps[index + 1 :] for root in causes[other]]
    stopped = [
        root for root in later if root.cause in ("agent-lost", "timeout") or root.verdict == "cancelled"
    ]
    return earlier or ([] if _explained(causes[step]) else stopped)


def _describe(root: Signal, step: Step, analysis: Analysis) -> Finding:
    if root.verdict == "unknown":
        root.add_support(*step.final_lines[:1], *reversed(step.clues))
    elif root.role == "symptom":
        # What it is a symptom of may be an error that no rule knows, just above it.
        above = [line for line in step.clues if 0 < root.line.number - line.number < 30]
        root.support[:0] = [line for line in above[-1:] if line not in root.support]
    if len(root.support) < 2 and not root.tests and not root.frame:
        # What follows the end of its branch is another branch's.
        root.add_support(
            *errors_near(root.line.number, step.tail, root.stopped_at if step.parallel else 0)[:2]
        )
    root.match = guarded(root.match, step)
    how = "as nothing better accounts for it" if root.role == "symptom" else "as a root cause"
    where = f' in step "{step.title[:80]}"' if step.title else ""
    analysis.note(root.line, f"rule {root.rule.name} gives {root.match.label}{where}, {how}")
    for adjustment in root.match.adjustments:
        analysis.note(root.line, f"adjusted by {adjustment}")
    if root.support:
        analysis.note(
            root.line, f"folded into it: line {', '.join(str(line.number) for line in root.support)}"
        )
    return describe(root, analysis.source)


def _unknown(step: Step, outline: Outline, analysis: Analysis) -> Finding:
    analysis.note(None, "no rule explains it, and nothing says that it passed")
    final_lines = step.final_lines if step.failed else outline.tail[:2]
    nearest = final_lines[0].number if final_lines else 0
    errors = [
        line
        for line in reversed(step.clues)
        if line not in step.stops and not line.body.startswith("Traceback")
    ]
    recent = [line for line in errors if nearest - line.number < 40]
    told = [line for line in step.stops[:1] if line.text != line.body and not says(EXIT_NOTICE, line.body)]
    lines = [*told, *recent[:1], *final_lines[:1], *step.stops[:1], *errors, *final_lines[1:]]
    analysis.conclusive = step.failed or bool(step.clues)
    if not lines:
        summary = _EMPTY
    elif step.failed:
        summary = f"{_UNEXPLAINED}: {lines[0].body}"
    else:
        summary = f"{_CUT_OFF}: {lines[0].body}"
    return make_finding("unknown", None, summary, evidence=evidence_of(analysis.source, *lines))
