"""Tells when an error that reads like the code's is only what an outage left behind."""

from collections.abc import Sequence
from itertools import takewhile

from gpulane.triage.decide.relations import (
    GPU_CALL,
    MESSAGE,
    MISTAKE,
    PROCESS_CHECK,
    WRONG_CALL,
    may_report_outage,
)
from gpulane.triage.decide.simulated_faults import is_in_library
from gpulane.triage.matches import Match, Signal
from gpulane.triage.rules.patterns import expression, says
from gpulane.triage.scan.lines import Line

# These say that something stopped, and give no reason.
_NO_REASON = (
    r"\b(?:command|process|script|server|worker|subprocess|program|launcher|engine)\b"
    r".{0,200}\b(?:failed|exited|died|terminated|did not (?:start|become ready))\b"
    r"|\b(?:failed|unable) to (?:run|start|launch|execute)\b|\berror running\b"
    r"|\bsee (?:the )?(?:output|logs?)"
    r"|status_?(?:unknown|internal|not_?initialized)|(?:could not|failed to) initiali[sz]e"
    r"|\babort(?:ed| trap)\b|^(?:terminate called|libc\+\+abi: terminating)"
)
# Words after the colon are a reason. A command or an exit code is none.
_OWN_REASON = (
    r".\b(?:failed|exited|died)\b[^:]*: +[a-z]+ +[a-z]|^ValueError"
    r"|std::(?:out_of|logic|length|invalid|bad_)"
)
OPTIONAL_SERVICE = (
    r"telemetry|\bstats\.|usage|upload|wandb|sentry|otlp|analytics|\bhooks\.|datadog|mlflow|codecov"
)
_TIDYING = r"^(?:rm|rmdir|chown|chmod): "
_NEXT_ATTEMPT = r"^(?:cloning into|downloading|fetching)\b"
_GIVES_THE_REASON = r"^\W*(?:hint|caused by|reason|because)\b"
_MISSING = r"no such file|is missing|does not exist|not found"
_FETCHED = r"https://\S+/([\w.+-]+?)(?:\.git)?/?['\":)]*(?:\s|$)"
_PACKAGE_INDEX = r"repodata|repomd|InRelease|APKINDEX"
_NO_PACKAGE = r"no match|find a match|could not solve|PackagesNotFound|nothing provides|does not exist"
_NO_ROOM = (
    r"(?:could ?n[o']t|cannot|unable to|failed to) (?:create|write|save|extract)|write failed|failed writing"
    r"|disk I/O error|unexpected pos|/tmp/.*returned non-zero exit status"
)
_NOT_ON_THE_HUB = r"^OSError: .*(?:does not appear to have a file|can't load .*huggingface\.co)"
_WAIT_RAN_OUT = r"(?:failed to|did not) (?:start|become \w+) (?:in|within|after)\b"
_COULD_NOT_FETCH = (
    r"(?:can't|cannot|could ?n[o']t|unable to|failed to) (?:load|download|fetch|retrieve).*https://"
)


def gives_no_reason(effect: Match) -> bool:
    """Whether an error says only that something stopped, so that the reason must be in another line."""
    if (
        effect.own
        or effect.cause not in ("exception", "assertion", "crash")
        or "on-device" in effect.rule.tags
    ):
        return False
    text = effect.raised.text if effect.raised else effect.line.body
    if says(f"{MISTAKE}|{_OWN_REASON}", text) or (effect.raised and effect.raised.wrapped):
        return False
    if effect.cause == "assertion":
        return effect.raised is not None and says(f"{PROCESS_CHECK}|failed to run|exited with", text)
    return says(_NO_REASON, text) and not says(WRONG_CALL, text)


def is_firm(outage: Signal) -> bool:
    """Whether an outage was stated as an error, and not of something that a job can do without."""
    stated = outage.match.is_outage and outage.role == "cause" and not outage.tentative
    return stated and not says(f"{OPTIONAL_SERVICE}|{_TIDYING}", outage.line.body)


def stopped_by(effect: Signal, outage: Signal, tail: Sequence[Line]) -> bool:
    """Whether an error and an outage are parts of one report. `tail` is the end of their step."""
    if effect.own or effect.tests or not (effect.is_code and is_firm(outage)):
        return False
    below = outage.line.number - effect.line.number
    if 0 < below <= MESSAGE // 2 and effect.cause in ("configure", "exception"):
        mistaken = "in-source" in effect.rule.tags or says(MISTAKE, effect.line.body)
        introduces = below == 1 and effect.line.body.endswith(":") and effect.verdict == "build"
        if not mistaken and (introduces or says(_GIVES_THE_REASON, outage.line.body)):
            return True
        # A library's message can run on for some lines.
        quoting = effect.frame and is_in_library(effect.frame) and outage.cause == "network"
        return bool(quoting) and below <= 2 and gives_no_reason(effect.match)
    if below >= 0 or not tail or tail[0].number > outage.last_seen:
        return False
    between = [line.body for line in tail if outage.last_seen < line.number < effect.line.number]
    if outage.cause == "network" and _misses_the_download(effect, outage):
        return not any(says(_NEXT_ATTEMPT, text) for text in between)
    # Any other output shows that the job went on, or gives a reason of its own.
    said = takewhile(lambda text: not text.startswith("Traceback"), between)
    return gives_no_reason(effect.match) and all(says(_NO_REASON, text) for text in said)


def misses_the_index(effect: Signal, outage: Signal) -> bool:
    """Whether a solver finds no such package, just after it could not fetch a list of packages."""
    after = 0 < effect.line.number - outage.last_seen <= MESSAGE
    if not (after and effect.cause == "configure" and outage.match.is_outage and outage.cause == "network"):
        return False
    lost = says(_PACKAGE_INDEX, outage.line.body) and not says("retry", outage.line.body)
    return lost and says(_NO_PACKAGE, effect.line.body)


def shares_the_fault(effect: Signal, fault: Signal) -> bool:
    """Whether a test's error is what a fault does, of which another test of its run has died."""
    if not (effect.raised and effect.is_code and is_firm(fault)) or effect.own or effect.cause == "assertion":
        return False
    text = effect.raised.text
    if says(MISTAKE, text) or "on-device" in effect.rule.tags:
        return False
    if fault.cause == "gpu-hardware":
        later = fault.line.number < effect.line.number
        return later and says(GPU_CALL, text) and not says(WRONG_CALL, text)
    if fault.cause == "disk-full":
        return says(_NO_ROOM, text)
    if fault.cause in ("network", "rate-limit"):
        return "huggingface.co" in fault.line.body and says(_NOT_ON_THE_HUB, text)
    return False


def _misses_the_download(effect: Signal, outage: Signal) -> bool:
    """Whether an error misses a file or folder of the very name that could not be fetched."""
    if "cannot import" in effect.line.body or not says(_MISSING, effect.line.body):
        return False
    return any(
        len(name) > 4 and f"/{name}" in effect.line.body
        for name in expression(_FETCHED).findall(outage.line.body)
    )


def waited_for_a_service(effect: Signal, before: Sequence[Signal]) -> bool:
    """Whether a wait or a download ended while a remote service kept failing, as `before` shows."""
    gave_up = may_report_outage(effect.match) and says(_COULD_NOT_FETCH, effect.line.body)
    if not (gave_up or effect.cause == "timeout" or says(_WAIT_RAN_OUT, effect.line.body)):
        return False
    repeated = len(before) > 1 or any(signal.last_seen > signal.line.number for signal in before)
    return repeated and all(
        signal.cause in ("network", "rate-limit")
        and "https://" in signal.line.body
        and not says(OPTIONAL_SERVICE, signal.line.body)
        for signal in before
    )
