"""Judges a failed step by its last lines, where the rules explain nothing or only an earlier outage."""

from collections.abc import Sequence

from gpulane.model.rules import Rule
from gpulane.triage.decide.activity import (
    Activity,
    is_check_command,
    is_lint_command,
    is_testing,
    latest_activity,
    runs_own_program,
)
from gpulane.triage.decide.adjustments import adjust
from gpulane.triage.decide.by_step import telling_line
from gpulane.triage.decide.causes import root_causes
from gpulane.triage.decide.errands import failed_errand
from gpulane.triage.decide.facts import Facts
from gpulane.triage.decide.wording import EXIT_NOTICE, is_error, is_harmless_warning, is_noise, is_warning
from gpulane.triage.formats.buildkit import without_finished_vertices
from gpulane.triage.formats.outline import Step
from gpulane.triage.matches import MACHINE_FAULTS, Match, Signal
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.patterns import contains, says
from gpulane.triage.rules.vocabulary import Family, family_of, outage_in
from gpulane.triage.scan.lines import Line
from gpulane.triage.scan.rulebook import Rulebook

# The step's own script is at fault, or its machine: nothing says which.
_SHELL_ERROR = r"command not found|: not found$|no such file or directory|permission denied"
_MISSING_PROGRAM = r"^(?:ba)?sh: (?:line )?\d*:? ?[\w.][\w./-]*/[\w-]+\.(?:sh|py): (?:no such file|not found)"
_NEW_WORK = (
    r"^\+ (?:\S*/)?(?:pytest|ctest|tox|torchrun|ninja|make|cmake --build|(?:bazel"
    r"|cargo|go|npm) (?:test|build)|python\S* (?:-m (?:pytest|unittest)|\S*test)|\S*tests?\S*\.sh)\b"
    r"|^collected [1-9]|^\[ +RUN +\]|^=== RUN|^Start +\d+: |^(?i:running (?:\S+ )?tests)|::\S+ PASSED"
    r"|\.\.\. ok$"
)
_PLACE_IN_SOURCE = r"^\S+\.\w+:\d+:"
_DOCKERFILE_FAILED = r'process ".*" did not complete successfully'
_CLEAN_UP = r"upload|archiv(?:e|ing) artifact|clean|delete|remove|sav(?:e|ing) (?:the )?cache"
_COMPILING = r"\[[ \d/%]+\] (?:Building|Linking) |-- Configuring done"
_CUT_SHORT = r"terminat|killed|exit (?:code|status)\W*[1-9]|interrupt|\bleak"


def apply_fallback(roots: list[Signal], step: Step, book: Rulebook) -> list[Signal]:
    if proof := _proof_of_recovery(roots, step, book):
        step.recovered_at = max(step.recovered_at, *(root.last_seen for root in roots))
        step.discard(
            lambda signal: signal.verdict == "infra" and signal.last_seen <= step.recovered_at,
            f"the step went on at line {proof.number}",
        )
        roots = root_causes(step)
    for root in roots:
        _refine_cause(root, step, book)
    if failure := _failure_before_clean_up(roots, step, book):
        return [failure, *roots]
    if any(root.verdict != "unknown" or "stays-unknown" in root.rule.tags for root in roots):
        return roots
    lines = without_finished_vertices([line for line in step.tail if line.number > step.recovered_at])
    output = "\n".join([step.title, *(line.text for line in lines)]).encode(errors="replace")
    passed = {
        signal.line for signal in step.signals.values() if signal.tentative and not is_warning(signal.line)
    }
    said = [line for line in lines if not is_noise(line, book) and line not in passed]
    activity = "linting" if step.failed and is_lint_command(step.title) else latest_activity(output)
    if activity is None and any(line.annotated and says(_PLACE_IN_SOURCE, line.body) for line in said):
        activity = "linting"
    found = _classify_by_words(said, output, activity) or _classify_script(said, output, step)
    if found is None or (found.verdict != "infra" and found.cause not in ("assertion", "regression")):
        found = _classify_errand(said, output, step) or found  # no code of the project's ran in an errand
    if found is None or (step.parallel and found.verdict == "infra"):
        return roots
    found.add_support(*(root.line for root in roots))
    return [found]


def is_quiet(line: Line) -> bool:
    """Whether a line can follow a passing summary without making the log a failure."""
    return not (is_error(line) or says(_CUT_SHORT, line.body) or family_of(line.body))


def _refine_cause(root: Signal, step: Step, book: Rulebook) -> None:
    if found := telling_line(root.match, step, book):
        root.support = [found[0], *(line for line in root.support if line != found[0])]
    root.match = adjust(root.match, "root", Facts(step=step, book=book))


def _signal(rule: Rule, line: Line, activity: Activity | None = None) -> Signal:
    return Signal(adjust(Match.of(rule, line), "root", Facts(activity=activity)))


def _failure_before_clean_up(roots: Sequence[Signal], step: Step, book: Rulebook) -> Signal | None:
    """Finds a failure of the code before a failed upload or clean-up, which does not excuse it."""
    if not roots or not all(root.verdict == "infra" and says(_CLEAN_UP, root.line.body) for root in roots):
        return None
    for line in step.tail:
        if step.recovered_at < line.number < roots[0].line.number and not is_noise(line, book):
            family = None if is_warning(line) or says(EXIT_NOTICE, line.body) else family_of(line.body)
            if family and "precedes-clean-up" in family.tags:
                return _signal(family.rule, line)
    return None


def _proof_of_recovery(roots: Sequence[Signal], step: Step, book: Rulebook) -> Line | None:
    if not roots or not all(_is_recoverable(root, step) for root in roots):
        return None
    last = max(root.last_seen for root in roots)
    # A parallel build goes on for a while after one of its downloads has failed.
    downloading = any(root.cause in ("network", "rate-limit", "credentials") for root in roots)
    work = _NEW_WORK if downloading else f"{_NEW_WORK}|{_COMPILING}"
    folded = {line for root in roots for line in root.support}
    later = [line for line in step.tail if line.number > last and line not in folded]
    return _sign_of_progress(later, work, book)


def _is_recoverable(root: Signal, step: Step) -> bool:
    broken = root.cause in MACHINE_FAULTS and not is_warning(root.line)
    lasting = root.own or root.tests or broken or step.parallel
    return root.verdict == "infra" and not lasting


def _sign_of_progress(lines: Sequence[Line], work: str, book: Rulebook) -> Line | None:
    """The first line which shows that the step went on to other work, or that one of its checks failed."""
    for line in lines:
        if contains(work, line.text.encode(errors="replace")):
            return line
        if is_noise(line, book) or says(EXIT_NOTICE, line.body):
            continue
        family = family_of(line.body)
        if family and "blames-code" in family.tags:
            return line
    return None


def _classify_by_words(lines: Sequence[Line], output: bytes, activity: Activity | None) -> Signal | None:
    said = [line for line in lines if not says(EXIT_NOTICE, line.body) or outage_in(line.body)]
    errors = [line for line in said if is_error(line)]
    # Not every tool says "error", but what it says last is likely to be why it stopped.
    final_lines = [line for line in said[-4:] if not is_warning(line)] or said[-1:]
    suspects = [line for line in said if line in errors or line in final_lines]
    classified = [
        (line, family)
        for line in suspects
        if (family := family_of(line.body)) and not is_harmless_warning(line, family.cause)
    ]
    # A line with no word of error is an outage only at the very end.
    final = max((line.number for line in (*errors, *said[:-2])), default=0)
    outages = (pair for pair in classified if pair[1].verdict == "infra")
    outage = next(((line, family) for line, family in outages if line in errors or line.number > final), None)
    code = [(line, family) for line, family in classified if family.verdict != "infra"]
    if outage and _outage_counts(outage, code, errors, testing=is_testing(output)):
        return _signal(outage[1].rule, outage[0])
    if code:
        line, family = next((pair for pair in code if pair[0] in errors), code[0])
        return _signal(family.rule, line, activity)
    if errors and not is_testing(output) and (nearby := _outage_in_context(errors, said)):
        return nearby
    if errors and activity and not says(_SHELL_ERROR, errors[-1].body):
        return _signal(tagged("by-activity"), errors[-1], activity)
    # Linters seldom say "error". Nor need a Dockerfile's command, whose failure is the build's.
    if said and not errors and (activity == "linting" or contains(_DOCKERFILE_FAILED, output)):
        return _signal(tagged("by-activity"), said[-1], "linting" if activity == "linting" else "installing")
    return None


def _classify_errand(lines: Sequence[Line], output: bytes, step: Step) -> Signal | None:
    said = [line for line in lines if not says(EXIT_NOTICE, line.body)]
    errors = [line for line in said if is_error(line)]
    complaints = "\n".join(
        line.body for line in (*errors[-4:], *lines[-3:]) if not line.body.startswith("##")
    )
    rule = step.failed and lines and failed_errand(step.title, output, complaints.encode(errors="replace"))
    return _signal(rule, (errors or said or lines)[-1]) if rule else None


def _classify_script(lines: Sequence[Line], output: bytes, step: Step) -> Signal | None:
    """Judges a failed script whose words say nothing by what it was for."""
    said = [line for line in lines if not says(EXIT_NOTICE, line.body)]
    if not (step.failed and said):
        return None
    last = next(filter(is_error, reversed(said)), said[-1])
    if says(_MISSING_PROGRAM, last.body):
        return _signal(tagged("by-activity"), last, "installing")
    if says(_SHELL_ERROR, last.body):
        return None
    if is_check_command(step.title):
        return _signal(tagged("by-activity"), last, "linting")
    return _signal(tagged("by-activity"), last, "testing") if runs_own_program(output) else None


def _outage_counts(
    outage: tuple[Line, Family], code: Sequence[tuple[Line, Family]], errors: Sequence[Line], *, testing: bool
) -> bool:
    """Whether an outage known only by loose wording counts: it does if nothing points at the code."""
    line, family = outage
    if any(other.cause not in ("configure", "timeout", "import", "exception") for _, other in code):
        return False
    if not testing:
        return True
    machine_fault = family.cause in (*MACHINE_FAULTS, "gpu-unavailable", "scheduler")
    return machine_fault and all(outage_in(error.body) for error in errors if error.number > line.number)


def _outage_in_context(errors: Sequence[Line], said: Sequence[Line]) -> Signal | None:
    """Finds an outage told in two lines: what was being done, and how it went wrong."""
    for line in errors[-3:]:
        context = "\n".join(other.body for other in said if -3 <= other.number - line.number <= 1)
        if family := outage_in(line.body, context):
            return _signal(family.rule, line)
    return None
