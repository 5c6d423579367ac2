"""Judges a failed step by its last lines, where the rules explain nothing or only an earlier outage."""

from collections.abc import Sequence
from typing import Literal

from gpulane.model.rules import Rule
from gpulane.triage.activity import Activity, is_testing, latest_activity
from gpulane.triage.causes import root_causes
from gpulane.triage.lines import Line
from gpulane.triage.recognise import is_harmless_warning, is_warning
from gpulane.triage.rulebook import Rulebook, contains
from gpulane.triage.signals import MACHINE_FAULTS, Signal
from gpulane.triage.steps import Step
from gpulane.triage.vocabulary import Family, family_of, outage_in, says

_ERROR_WORDS = (
    r"error(?:s?\b|[^_])|fatal|fail|exception|critical|panic|abort|\berr\b|^e: |unable to|can(?:no|')t"
    r"|could ?n[o']t|denied|invalid|illegal|unsupported|not (?:found|supported|implemented)|no such|timed out"
    r"|[✗✕✘\x{d7}❌]"
)
_NO_ERROR = r"\b(?:0|no|without) (?:\w+ )?(?:errors?|fail)|(?:errors?|fail\w*)\W+0\b|-werror\S* -|^at \S+\("
# These pass a failure on, and say nothing of their own.
_EXIT_NOTICE = (
    r"exit(?:ed|ing)?\W+(?:with\W+)?(?:\w+ )?(?:code|status|value)|non-?zero|return ?code|\*\*\* .*error \d"
    r"|^finished: |^\W*(?:error\W+)?(?:the )?(?:\w+ )?(?:build|job|step|stage|command|process"
    r"|task|script)\W+(?:has )?fail|marked build as|skipped due to|^\[pipeline\]|^##\[(?:end)?group"
    r"|^traceback|^failed in branch|^\W*(?:error|failed)\W*$"
)
# The step's own script is at fault, or its machine: nothing says which.
_SHELL_ERROR = r"command not found|: not found$|no such file or directory|permission denied"
_NEW_WORK = (
    r"^\+ (?:\S*/)?(?:pytest|ctest|tox|torchrun|ninja|make|cmake --build|(?:bazel"
    r"|cargo|go|npm) (?:test|build)|python\S* (?:-m (?:pytest|unittest)|\S*test)|\S*tests?\S*\.sh)\b"
    r"|^collected [1-9]|^\[ +RUN +\]|^=== RUN|^Start +\d+: |^(?i:running (?:\S+ )?tests)|::\S+ PASSED"
    r"|\.\.\. ok$"
)
_BY_ACTIVITY: dict[Activity, tuple[Literal["build", "test"], str]] = {
    "compiling": ("build", "compile"),
    "installing": ("build", "configure"),
    "testing": ("test", "exception"),
}
_CODE_FAMILIES = ("check-words", "regression-words", "compile-words", "link-words")
_CLEAN_UP = r"upload|archiv(?:e|ing) artifact|clean|delete|remove|sav(?:e|ing) (?:the )?cache"
_FAILURE_COUNT_RULES = ("tests-reported-failed", "failed-test-words", "failed-test")
_TEST_FAMILIES = ("memory-words", "hang-words", "fault-words", "loader-words", "check-words")
_COMPILING = r"\[[ \d/%]+\] (?:Building|Linking) |-- Configuring done"
_CUT_SHORT = r"terminat|killed|exit (?:code|status)|interrupt|\bleak"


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
    if any(root.verdict != "unknown" or root.rule.name in ("job-timeout", "branch-failed") for root in roots):
        return roots
    lines = _without_finished_vertices([line for line in step.tail if line.number > step.recovered_at])
    output = "\n".join([step.title, *(line.text for line in lines)]).encode(errors="replace")
    found = _classify_by_words([line for line in lines if not _is_noise(line, book)], output)
    if found is None or (step.parallel and found.verdict == "infra"):
        return roots
    if found.rule.name == "error-while" and any(root.rule.name != "rank-failed" for root in roots):
        return roots
    found.add_support(*(root.line for root in roots))
    return [found]


def is_quiet(line: Line) -> bool:
    """Whether a line can follow a passing summary without making the log a failure."""
    return not (_is_error(line) or says(_CUT_SHORT, line.body) or family_of(line.body))


def errors_near(root: Signal, step: Step) -> list[Line]:
    """The other error lines around a root cause, nearest first."""
    near = [line for line in step.tail if 0 < abs(line.number - root.line.number) <= 6]
    if step.parallel and root.stopped_at:  # what follows the end of its branch is another branch's
        near = [line for line in near if line.number <= root.stopped_at]
    errors = [line for line in near if _is_error(line) and not says(_EXIT_NOTICE, line.body)]
    return sorted(errors, key=lambda line: abs(line.number - root.line.number))


def _refine_cause(root: Signal, step: Step, book: Rulebook) -> None:
    """Makes a vague cause more exact from the lines around it.

    Container engines pass on the errors of registries as their own, and runners only count failed tests.
    """
    if root.rule.name in ("engine-words", "pull-failed"):
        outages = (outage_in(line.body) for line in (*errors_near(root, step)[:1], root.line))
        if family := next(filter(None, outages), None):
            root.rule, root.cause = family.rule, family.cause
    elif root.rule.name in _FAILURE_COUNT_RULES and root.cause == "assertion" and len(step.tests) < 2:
        for line in step.tail:
            family = None if _is_noise(line, book) or is_warning(line) else family_of(line.body)
            if family and family.name in _TEST_FAMILIES and line != root.line:
                root.cause, root.support = family.cause, [line, *(one for one in root.support if one != line)]
                return


def _failure_before_clean_up(roots: Sequence[Signal], step: Step, book: Rulebook) -> Signal | None:
    """Finds a failure of the code before a failed upload or clean-up, which does not excuse it."""
    if not roots or not all(root.verdict == "infra" and says(_CLEAN_UP, root.line.body) for root in roots):
        return None
    for line in step.tail:
        if step.recovered_at < line.number < roots[0].line.number and not _is_noise(line, book):
            family = None if is_warning(line) or says(_EXIT_NOTICE, line.body) else family_of(line.body)
            if family and family.name in (*_CODE_FAMILIES, "failed-check-words", "fault-words"):
                return family.signal(line)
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
        if _is_noise(line, book) or says(_EXIT_NOTICE, line.body):
            continue
        family = family_of(line.body)
        if family and family.name in _CODE_FAMILIES:
            return line
    return None


def _without_finished_vertices(lines: Sequence[Line]) -> list[Line]:
    """Drops the output of the Dockerfile steps (BuildKit's vertices) that passed."""
    done = {line.text.partition(" ")[0] for line in lines if says(r"^#\d+ DONE ", line.text)}
    return [line for line in lines if line.text.partition(" ")[0] not in done]


def _is_noise(line: Line, book: Rulebook) -> bool:
    rules = book.look_up(line.body)[1]
    return not line.body or (bool(rules) and rules[0].verdict == "ignore")


def _is_error(line: Line) -> bool:
    text = line.text.removeprefix("##[error]")
    erroneous = line.raised or text != line.text or says(_ERROR_WORDS, text)
    return erroneous and not says(_NO_ERROR, line.body) and not is_warning(line)


def _classify_by_words(lines: Sequence[Line], output: bytes) -> Signal | None:
    said = [line for line in lines if not says(_EXIT_NOTICE, line.body) or outage_in(line.body)]
    errors = [line for line in said if _is_error(line)]
    # Not every tool says "error", but what it says last is likely to be why it stopped.
    final_lines = [line for line in said[-4:] if not is_warning(line)] or said[-1:]
    suspects = [line for line in said if line in errors or line in final_lines]
    activity = latest_activity(output)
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
        return outage[1].signal(outage[0])
    if code:
        line, family = next((pair for pair in code if pair[0] in errors), code[0])
        return _assign_to_activity(family.signal(line), activity)
    if errors and not is_testing(output) and (nearby := _outage_in_context(errors, said)):
        return nearby
    if errors and activity and not says(_SHELL_ERROR, errors[-1].body):
        return _error_while(activity, errors[-1])
    return None


def _outage_counts(
    outage: tuple[Line, Family], code: Sequence[tuple[Line, Family]], errors: Sequence[Line], *, testing: bool
) -> bool:
    """Whether an outage known only by loose wording counts: it does if nothing points at the code."""
    line, family = outage
    if any(other.cause not in ("configure", "timeout", "import", "exception") for _, other in code):
        return False
    if not testing:
        return True
    machine_fault = family.cause in (*MACHINE_FAULTS, "gpu-unavailable")
    return machine_fault and all(outage_in(error.body) for error in errors if error.number > line.number)


def _outage_in_context(errors: Sequence[Line], said: Sequence[Line]) -> Signal | None:
    """Finds an outage told in two lines: what was being done, and how it went wrong."""
    for line in errors[-3:]:
        context = "\n".join(other.body for other in said if -3 <= other.number - line.number <= 1)
        if family := outage_in(line.body, context):
            return family.signal(line)
    return None


def _assign_to_activity(signal: Signal, activity: Activity | None) -> Signal:
    if activity in ("compiling", "installing") and signal.verdict == "test" and signal.cause != "assertion":
        signal.verdict = "build"
        signal.cause = signal.cause if signal.cause in ("oom", "timeout") else _BY_ACTIVITY[activity][1]
    elif activity == "testing" and signal.cause == "configure":
        signal.verdict, signal.cause = _BY_ACTIVITY[activity]
    return signal


def _error_while(activity: Activity, line: Line) -> Signal:
    verdict, cause = _BY_ACTIVITY[activity]
    rule = Rule(name="error-while", pattern=_ERROR_WORDS, verdict=verdict, cause=cause)
    return Signal(rule, line, verdict, cause, "symptom", last_seen=line.number)
