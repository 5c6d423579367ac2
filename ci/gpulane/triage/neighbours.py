"""Reclassifies signals by the other signals near them."""

from collections.abc import Sequence

from gpulane.triage.signals import Signal, can_be_infra
from gpulane.triage.vocabulary import Family, follows_from, outage_in, says

# How many lines these take, as a rule.
MESSAGE = 12
TRACEBACK = 40

_WRITE_FAILURE = (
    r"\bwrit(?:e|ing)\b|output file|temporary (?:file|dir)|truncated|final (?:close|link)|can't close"
    r"|unable to execute command|failed due to signal|submit a bug report"
)
_RUN_TIME_COMPILER = (
    r"torchinductor_|_inductor\.|InductorError|CppCompileError|triton\.(?:compiler|runtime)|/comgr-\w+/|miopenStatus"
    r"|triton/(?:runtime|compiler|backends)/\S+\.py|(?:nv|hip)rtc(?:: | compil|_error)|PassManager::run"
    r"|MLIR pass pipeline|cupy\S*\.Compile|XlaRuntimeError"
)
_ARGUMENT_ERRORS = ("ValueError", "NotImplementedError", "Unsupported")
_BUILD_SYSTEMS = ("package-build-failed", "build-stopped", "build-command-failed", "cmake-error")


def reclassify(signals: Sequence[Signal]) -> None:
    ours = [signal for signal in signals if not signal.own]
    _reclassify_exceptions(ours)
    _blame_compilers(ours)
    _blame_run_time_compilers(ours)


def reports(effect: Signal, outage: Signal) -> bool:
    """Whether an error only says that what the outage broke has failed: "could not download it"."""
    if outage.verdict != "infra" or outage.role != "cause" or outage.tentative or not effect.is_code:
        return False
    if outage.cause == "disk-full" and effect.verdict == "build" and not effect.own:
        return says(_WRITE_FAILURE, effect.line.body)
    if outage.cause in ("gpu-unavailable", "gpu-hardware") and effect.rule.name == "native-assertion":
        return 0 < effect.line.number - outage.last_seen <= 2  # how C programs give up on a GPU's error
    close = outage.line.number - 3 <= effect.line.number <= outage.last_seen + TRACEBACK
    if effect.raised is None or not close or not _may_report_outage(effect):
        return False
    return follows_from(outage.cause, effect.raised.message)


def _reclassify_exceptions(signals: Sequence[Signal]) -> None:
    """Reclassifies an exception outside any test as a package's build, or as an outage that no rule knows."""
    builds = [signal.line.number for signal in signals if signal.rule.name == "package-build-failed"]
    for signal in signals:
        if signal.verdict != "test" or not (signal.raised or "panicked at" in signal.line.body):
            continue
        if family := _outage_raised(signal):
            signal.rule, signal.verdict, signal.cause = family.rule, "infra", family.cause
        elif any(-2 * TRACEBACK <= number - signal.line.number <= MESSAGE for number in builds):
            signal.verdict, signal.cause = "build", "oom" if signal.cause == "oom" else "configure"


def _outage_raised(signal: Signal) -> Family | None:
    if signal.raised is None or signal.during_tests or not _may_report_outage(signal):
        return None
    family = outage_in(signal.raised.text)
    if family is None or not (family.anchor and says(family.anchor, signal.raised.text)):
        return None
    checked = signal.raised.type in _ARGUMENT_ERRORS
    return None if checked and family.cause not in ("network", "rate-limit") else family


def _may_report_outage(signal: Signal) -> bool:
    raised = signal.raised
    if raised is None or raised.wrapped or not signal.is_generic:
        return False
    return can_be_infra(raised, signal.frame)


def _blame_compilers(signals: Sequence[Signal]) -> None:
    """Reclassifies a crash just before a build error as a crash of the compiler."""
    errors = [signal.line.number for signal in signals if signal.verdict == "build" and not signal.raised]
    for signal in signals:
        crashed = signal.cause == "crash" and signal.rule.name != "gpu-memory-fault"
        if crashed and any(0 < number - signal.line.number <= MESSAGE for number in errors):
            signal.verdict, signal.cause = "build", "compile"


def _blame_run_time_compilers(signals: Sequence[Signal]) -> None:
    """Reclassifies what Inductor, Triton or NVRTC cannot compile as an error of the running program."""
    errors = [signal for signal in signals if signal.verdict == "build"]
    if not errors or any(signal.rule.name in _BUILD_SYSTEMS and not signal.raised for signal in errors):
        return
    numbers = [signal.line.number for signal in signals if says(_RUN_TIME_COMPILER, _text_and_file(signal))]
    for error in errors:
        if any(abs(number - error.line.number) <= 2 * TRACEBACK for number in numbers):
            error.verdict, error.cause = "test", "oom" if error.cause == "oom" else "exception"


def _text_and_file(signal: Signal) -> str:
    return f"{signal.line.body} {signal.frame.file if signal.frame else ''}"
