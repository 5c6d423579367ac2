"""The adjustments that go by the rest of a step, or by the test that failed."""

from typing import Literal

from gpulane.triage.decide.activity import Activity, is_lint_command
from gpulane.triage.decide.facts import Classification, Facts, as_build, as_clue, as_rule
from gpulane.triage.decide.relations import MESSAGE, TRACEBACK, may_report_outage
from gpulane.triage.decide.wording import errors_near, is_noise, is_warning
from gpulane.triage.formats.outline import Step
from gpulane.triage.matches import Match
from gpulane.triage.rules.patterns import says
from gpulane.triage.rules.vocabulary import Family, family_of, outage_in
from gpulane.triage.scan.lines import Line
from gpulane.triage.scan.rulebook import Rulebook

_RUN_TIME_COMPILER = (
    r"torchinductor_|_inductor\.|InductorError|CppCompileError|triton\.(?:compiler|runtime)|/comgr-\w+/"
    r"|miopenStatus"
    r"|triton/(?:runtime|compiler|backends)/\S+\.py|(?:nv|hip)rtc(?:: | compil|_error)|PassManager::run"
    r"|MLIR pass pipeline|flashinfer[/.]jit|\.cache/flashinfer|/aiter/jit/|torch_extensions/|deep_gemm"
    r"|tilelang"
    r"|cupy\S*\.Compile|XlaRuntimeError"
)
_DEAD_LINK = r"retry count(?:er)? exceeded|RETRY_EXC|completion .*(?:error|status)[ =]12\b|RTE has lost comm"
# A process also aborts when it is the one that lost its link, or its GPU.
_GAVE_UP = r"[nr]ccl|terminate called|launch fail|unknown error"
_WRONG_RESULT = (
    r"\b(?:wrong|incorrect) (?:value|result|answer)s? (?:at|in|on|for)\b"
    r"|\b(?:data|value|result) mismatch (?:at|in|on)\b"
    r"|(?:data|result) (?:validation|verification) failed"
)
_LAST_WORDS = r"^(?:panic|what\(\)): "  # the uncaught exceptions of Go and C++
_NEEDS_RESET = r"recovery action|reset required|requires (?:a GPU )?reset"
_OWN_XID = r"\bXid\b"
_CHECK_REPORT = 6  # lines
_ARGUMENT_ERRORS = ("ValueError", "NotImplementedError", "Unsupported")
_BY_ACTIVITY: dict[Activity, tuple[Literal["build", "test"], str]] = {
    "compiling": ("build", "compile"),
    "installing": ("build", "configure"),
    "linting": ("build", "lint"),
    "testing": ("test", "exception"),
}


def outage_in_exception(match: Match, facts: Facts) -> Classification | None:
    """An exception outside any test, which no rule knows, describes an outage and names where it is."""
    raised = match.raised
    if match.verdict != "test" or match.during_tests:
        return None
    if raised:
        text = raised.text if may_report_outage(match) else ""
    else:
        testing = facts.step is None or facts.step.tests or facts.step.machine.work_began
        text = match.line.body if not testing and says(_LAST_WORDS, match.line.body) else ""
    family = outage_in(text) if text else None
    if family is None or not (family.anchor and says(family.anchor, text)):
        return None
    checked = raised and raised.type in _ARGUMENT_ERRORS and family.cause not in ("network", "rate-limit")
    return None if checked else as_rule(family.rule)


def after_wrong_request(match: Match, facts: Facts) -> Classification | None:
    """A tool that was asked for what does not exist goes on to say that the transfer or the start failed."""
    if not (match.is_outage and match.cause in ("network", "container-runtime")):
        return None
    requests = (other.line.number for other in facts.neighbours if "asks-wrongly" in other.rule.tags)
    follows = any(0 < match.line.number - number <= _CHECK_REPORT for number in requests)
    return as_clue(match) if follows else None


def after_own_crash(match: Match, facts: Facts) -> Classification | None:
    """A rank that died leaves its peers a dead link, and a kernel's bad access can call for a reset."""
    if not match.is_outage:
        return None
    earlier = (
        other
        for other in facts.neighbours
        if 0 < match.line.number - other.line.number <= 2 * TRACEBACK
        and other.is_code
        and not other.tentative
    )
    if says(_DEAD_LINK, match.line.body):
        own = any(
            other.cause in ("crash", "oom") and not says(_GAVE_UP, other.line.body) for other in earlier
        ) or any(
            0 < match.line.number - line.number <= MESSAGE and _is_wrong_result(line)
            for line in (facts.step.tail if facts.step else ())
        )
    else:
        own = says(_NEEDS_RESET, match.line.body) and any(
            says(_OWN_XID, other.line.body) for other in earlier
        )
    return as_clue(match) if own else None


def _is_wrong_result(line: Line) -> bool:
    return not is_warning(line) and says(_WRONG_RESULT, line.body) and not says(_GAVE_UP, line.body)


def check_of_missing_output(match: Match, facts: Facts) -> Classification | None:
    """FileCheck misses the output of a program which has just said that it has no GPU."""
    if "expected string not found in input" not in match.line.body or not facts.step:
        return None
    # lit names a failed test above its output.
    start = max(
        (test.line.number for test in facts.step.tests if test.line.number < match.line.number), default=0
    )
    for other in facts.neighbours:
        above = max(start, match.line.number - MESSAGE) < other.line.number < match.line.number
        lost = other.is_outage and other.cause in ("gpu-unavailable", "gpu-hardware")
        if above and lost and not other.tentative and not says(r"\bCHECK\b|\bRUN\b", other.line.body):
            return as_rule(other.rule)._replace(proof=other.line)
    return None


def check_of_gpu_call(match: Match, facts: Facts) -> Classification | None:
    """A C++ test checked a GPU call's status, and the lines of its report give the driver's error."""
    if match.cause != "assertion" or match.raised or match.role != "cause":
        return None
    below = [
        other for other in facts.neighbours if 0 < other.line.number - match.line.number <= _CHECK_REPORT
    ]
    fault = next((other for other in below if other.cause in ("gpu-unavailable", "gpu-hardware")), None)
    if (
        fault is None
        or fault.tentative
        or fault.role != "cause"
        or says(r"""^(?:expected|actual|which is)|["'`]$""", fault.line.body)
    ):
        return None
    ended = facts.step and any(
        match.line.number < test.line.number < fault.line.number for test in facts.step.tests
    )
    return None if ended else as_rule(fault.rule)._replace(proof=fault.line)


def in_package_build(match: Match, facts: Facts) -> Classification | None:
    if match.verdict != "test" or not (match.raised or "panicked at" in match.line.body):
        return None
    builds = (other.line.number for other in facts.neighbours if "package-build" in other.rule.tags)
    near = any(-2 * TRACEBACK <= number - match.line.number <= MESSAGE for number in builds)
    return as_build(match) if near else None


def in_build_command(match: Match, facts: Facts) -> Classification | None:
    """An exception between Ninja's word of a failed command and its last line is a code generator's."""
    if not (match.verdict == "test" and match.raised and facts.step) or facts.step.tests:
        return None
    ninja = [other.line for other in facts.neighbours if "build-system" in other.rule.tags]
    number = match.line.number
    opened = any(
        0 < number - line.number <= 2 * TRACEBACK
        and line.body.startswith("FAILED: ")
        and not says("test|check", line.body)
        for line in ninja
    )
    closed = any(line.number > number and line.body.startswith("ninja: build stopped") for line in ninja)
    return (
        Classification("build", "oom" if match.cause == "oom" else "compile") if opened and closed else None
    )


def in_lint_step(match: Match, facts: Facts) -> Classification | None:
    """A linter's complaint can read like a failed check, or like a type checker's as a compiler's."""
    if not (facts.step and match.cause in ("assertion", "compile") and is_lint_command(facts.step.title)):
        return None
    return None if facts.step.tests else Classification("build", "lint", "symptom")


def compiler_crash(match: Match, facts: Facts) -> Classification | None:
    """A crash just before a build error is a crash of the compiler."""
    if match.cause != "crash" or match.verdict != "test" or "on-device" in match.rule.tags:
        return None
    errors = (
        other.line.number for other in facts.neighbours if other.verdict == "build" and not other.raised
    )
    near = any(0 < number - match.line.number <= MESSAGE for number in errors)
    return Classification("build", "compile") if near else None


def run_time_compiler(match: Match, facts: Facts) -> Classification | None:
    """What Inductor, Triton or NVRTC cannot compile is an error of the running program."""
    if match.verdict != "build":
        return None
    if any("build-system" in other.rule.tags and not other.raised for other in facts.neighbours):
        return None
    near = (
        other for other in facts.neighbours if abs(other.line.number - match.line.number) <= 2 * TRACEBACK
    )
    text = "\n".join(f"{other.line.body} {other.frame.file if other.frame else ''}" for other in near)
    if not (says(_RUN_TIME_COMPILER, text) or (match.raised and match.line.process)):
        return None
    return Classification("test", "oom" if match.cause == "oom" else "exception")


def failed_a_test(match: Match, facts: Facts) -> Classification | None:
    """What failed a test is a cause, and is the test's unless it is an outage."""
    if match.verdict in ("test", "infra") or match.own:
        return Classification(match.verdict, match.cause, "cause", tentative=False)
    cause = match.cause if match.cause in ("oom", "timeout") else "exception"
    return Classification("test", cause, "cause", tentative=False)


def words_by_activity(match: Match, facts: Facts) -> Classification | None:
    """An error that is known only by its words belongs to what the step was doing."""
    if facts.activity is None:
        return None
    verdict, cause = _BY_ACTIVITY[facts.activity]
    if (
        "by-activity" in match.rule.tags
        or (cause == "lint" and match.cause in ("assertion", "compile"))
        or (verdict == "test" and match.cause == "configure")
    ):
        return Classification(verdict, cause)
    if verdict == "build" and match.verdict == "test" and match.cause != "assertion":
        return Classification(verdict, match.cause if match.cause in ("oom", "timeout") else cause)
    return None


def relayed_by_engine(match: Match, facts: Facts) -> Classification | None:
    """Container engines pass on the errors of registries as their own."""
    if not (facts.step and "relays-registry" in match.rule.tags):
        return None
    lines = (*errors_near(match.line.number, facts.step.tail)[:1], match.line)
    family = next(filter(None, (outage_in(line.body) for line in lines)), None)
    return as_rule(family.rule) if family else None


def counted_failure(match: Match, facts: Facts) -> Classification | None:
    """A runner only counts failed tests, and the words of another line may say how one failed."""
    found = facts.step and facts.book and telling_line(match, facts.step, facts.book)
    return Classification(match.verdict, found[1].cause) if found else None


def telling_line(match: Match, step: Step, book: Rulebook) -> tuple[Line, Family] | None:
    if "counts-failures" not in match.rule.tags or match.cause != "assertion" or len(step.tests) > 1:
        return None
    for line in step.tail:
        family = None if is_noise(line, book) or is_warning(line) else family_of(line.body)
        if family and "refines-count" in family.tags and line != match.line:
            return line, family
    return None
