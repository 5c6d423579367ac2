"""Decides what one line is evidence of."""

import re
from collections.abc import Sequence

from gpulane.model.findings import Verdict
from gpulane.model.rules import Rule
from gpulane.triage.activity import is_testing, latest_activity
from gpulane.triage.cursor import LineCursor
from gpulane.triage.lines import Line
from gpulane.triage.rulebook import Rulebook, contains
from gpulane.triage.signals import Signal, can_be_infra
from gpulane.triage.simulated_faults import (
    is_mocked_refusal,
    is_provoked,
    is_simulated,
    raised_by_non_python_test,
)
from gpulane.triage.tracebacks import NO_DRIVER, Frame, Raised, innermost_frame, parse_exception

_WARNING_LABEL = (
    r"(?i:^\W{0,3}warn(?:ing)?\b)|^W: |\bWARN(?:ING)?\b|level=(?:warn|debug)|: warning:|: [IW] \S+:\d+\] "
)
_CONTINUES_ANYWAY = (
    r"\w+Warning: |(?i:\b(?:non-fatal|continuing|ignoring|ignored|skipping|proceeding|fall(?:s|ing)? ?back"
    r"|using (?:the )?(?:cached?|cpu|local))\b)"
)
_WARNS = (
    rf"{_WARNING_LABEL}|{_CONTINUES_ANYWAY}|^Ign:\d|(?i:\b(?:retrying|will retry|trying again)\b)"
    r"|failed call to (?:cu|hip)Init|-smi: (?:command )?not found|Driver was not detected"
)
# Their tools say "warning" of things that are fatal.
_NEVER_WARNINGS = (
    "compiler-error",
    "fatal-signal",
    "shared-memory-full",
    "collective-error",
    "collective-timeout",
)
_VERTEX = re.compile(r"(#\d+) \d+\.\d+ ")
# Surefire repeats each test's error at the end, without the stack that tells whose doing it was.
_RECAP = re.compile(r"\w\.[\w$]+(?::\d+\S*)? » \w")
_MESSAGE_CONTINUES = re.compile(r"(?::|: Failure)$")
_SOCKET_ERRORS = (
    "ConnectionResetError",
    "ConnectionAbortedError",
    "TimeoutError",
    "timeout",
    "SSLError",
    "URLError",
)
_DOWNLOAD_FRAMES = (
    r"/pip/_vendor/|/huggingface_hub/|/botocore/|/conda/gateways/|, in (?:urlretrieve|_?download_url\w*)\b"
    r"|(?s:/(?:urllib3?|http)/.*/ssl\.py)"
)
_DOWNLOAD = r"Downloading:? \S*https?://[^\n]*\n[^\n]*Traceback$"
_LOCAL = r"localhost|127\.0\.0\.1|mock\.py"
_BROKEN_DOWNLOAD = Rule(name="broken-download", pattern=_DOWNLOAD_FRAMES, verdict="infra", cause="network")
_STACK = r"^\n[^\n]*\sat \w+\.\w"
_ENGINE_FRAME = (
    r"\sat (?:PluginClassLoader |hudson\.|jenkins\.|org\.jenkinsci\.|org\.csanchez\.|io\.fabric8\.)"
    r"|hudson\.slaves\."
)
_BUILD_FRAMES = (
    r'[/"]setup\.py", line|build_meta\.py"|_in_process\.py"|"<string>", line \d+, in get_'
    r"|/(?:setuptools|_?distutils|conda_build|scikit_build_core)/"
)


def recognise(
    book: Rulebook, cursor: LineCursor, rules: Sequence[Rule], *, certain: bool = False
) -> Signal | None:
    """The signal that a line gives, if any. `rules` are those that it matches."""
    line = cursor.line
    if (rules and rules[0].verdict == "ignore") or _is_cache_miss(cursor) or _is_in_a_finished_vertex(cursor):
        return None
    if raised := parse_exception(line.body, certain=certain or line.raised):
        return _exception(book, cursor, raised)
    rule = next((rule for rule in rules if rule.name != "exception"), None)
    if rule is None or rule.verdict == "ignore":
        return None
    # One line can hold both an effect and the outage behind it.
    rule = next(
        (other for other in rules if other.role == "cause" and other.cause in rule.explained_by), rule
    )
    signal = signal_for(book, rule, line)
    if signal.role == "clue":
        return signal
    if signal.verdict == "infra" and not signal.own and raised_by_non_python_test(signal.cause, cursor):
        return signal_for(book, book.generic, line)
    if not signal.own and is_warning(line):
        signal.tentative = signal.cause != "gpu-hardware" and rule.name not in _NEVER_WARNINGS
    if signal.verdict == "infra":
        signal.during_tests = is_testing(cursor.text_before(1500) + line.text.encode())
        doubtful = is_simulated(line.body) or _RECAP.search(line.body)
        # Loose wording is not enough to excuse a test run.
        if (signal.during_tests and signal.role == "symptom") or (doubtful and not signal.own):
            signal.role = "clue"
    if signal.role == "cause" and _MESSAGE_CONTINUES.search(line.body):
        signal.message = next(cursor.after(2), None)
        signal.add_support(*cursor.after(2))
    if signal.verdict == "unknown" and signal.cause:
        _blame_activity(signal, cursor)
    return signal


def is_warning(line: Line) -> bool:
    return line.warning or contains(_WARNS, line.body.encode(errors="replace"))


def is_harmless_warning(line: Line, cause: str | None) -> bool:
    """Whether a warning is about something that the program can do without, as most can without a GPU."""
    body = line.body.encode(errors="replace")
    labelled = line.warning or contains(_WARNING_LABEL, body)
    return contains(_CONTINUES_ANYWAY, body) or (labelled and cause == "gpu-unavailable")


def _is_cache_miss(cursor: LineCursor) -> bool:
    """Whether this is BuildKit's error for a cache that it cannot import, after which it goes on."""
    vertex, _, rest = cursor.line.body.partition(" ERROR")
    if not (rest and vertex.startswith("#")):
        return False
    return f"{vertex} importing cache manifest".encode() in cursor.text_before(20_000)


def _is_in_a_finished_vertex(cursor: LineCursor) -> bool:
    """Whether a line is from a Dockerfile step that BuildKit later reports as done."""
    vertex = _VERTEX.match(cursor.line.text)
    if vertex is None:
        return False
    # The next build in the same log numbers its steps from the start again.
    rest = (
        cursor.text_after(20_000).partition(b"#1 [internal]")[0].partition(f"{vertex[1]} ERROR".encode())[0]
    )
    return f"{vertex[1]} DONE ".encode() in rest


def signal_for(book: Rulebook, rule: Rule, line: Line) -> Signal:
    verdict: Verdict = "unknown" if rule.verdict == "ignore" else rule.verdict
    own = rule.name in book.own
    return Signal(rule, line, verdict, rule.cause, rule.role, own=own, last_seen=line.number)


def classify_exception(
    book: Rulebook, line: Line, raised: Raised, frame: Frame | None, more: str = ""
) -> Signal:
    """The signal for an exception. `more` is the rest of a message of several lines."""
    outage = can_be_infra(raised, frame)
    rule = book.generic
    for text in (raised.text, f"{raised.text} {more}") if more else (raised.text,):
        fitting = (rule for rule in book.look_up(text)[1] if _fits(book, rule, raised, outage))
        found = next(fitting, book.generic)
        # The later lines may name what the first only reports.
        if rule is book.generic or (
            rule.role == "symptom" and found.role == "cause" and found is not book.generic
        ):
            rule = found
    signal = signal_for(book, rule, line)
    signal.raised, signal.frame = raised, frame
    if signal.verdict == "unknown" and signal.cause:
        signal.verdict = "test"
    if signal.is_generic and raised.is_assertion:
        signal.cause = "assertion"
    if signal.cause == "assertion" and raised.wrapped and not signal.own:
        signal.cause = "exception"  # the compiler's own check, not the test's
    return signal


def _fits(book: Rulebook, rule: Rule, raised: Raised, outage: bool) -> bool:
    if rule.verdict == "ignore" or rule.role == "clue":
        return False
    if rule.name in book.own:
        return True
    if rule.name.endswith("-words"):
        return False
    if raised.type == "AssertionError":
        return rule.name in ("command-failed", "assertion", "pytorch-regression")
    if rule.cause == "agent-lost" and raised.type.endswith("Error"):
        return False  # a lost agent runs no Python: this is about the program's own nodes
    return outage or rule.verdict != "infra"


def _exception(book: Rulebook, cursor: LineCursor, raised: Raised) -> Signal | None:
    frame = innermost_frame(cursor, raised)
    bare = not raised.message and not raised.text.endswith(":") and raised.type != "AssertionError"
    if bare and frame is None and not cursor.line.raised and not contains(_STACK, cursor.text_after(100)):
        return None  # a bare class name in a list, or in quoted source
    if not raised.message and any(line.body.startswith(NO_DRIVER) for line in cursor.after(2)):
        return None  # the message below says it all
    following = _continuation(cursor) if not raised.is_assertion else []
    signal = classify_exception(book, cursor.line, raised, frame, " ".join(line.body for line in following))
    if not raised.message or raised.message.endswith(":") or "NCCL" in raised.message:
        rest = following or [line for line in cursor.after(2) if line.raised == cursor.line.raised]
        signal.add_support(*(line for line in rest[-2:] if not line.body.startswith("at ")))
        signal.message = rest[0] if rest and raised.text.endswith(":") else None
    if (
        raised.type in _SOCKET_ERRORS
        and not signal.own
        and signal.verdict == "test"
        and _was_downloading(cursor)
    ):
        signal.rule, signal.verdict, signal.cause, signal.role = _BROKEN_DOWNLOAD, "infra", "network", "cause"
    if signal.is_generic and not raised.is_assertion:
        signal.during_tests = is_testing(cursor.text_before(600).rpartition(b"##[group]Run ")[2])
    excusable = signal.verdict == "infra" and not signal.own and signal.cause != "gpu-hardware"
    if excusable and _is_caused_by_test(signal, raised, cursor):
        signal.rule, signal.verdict, signal.cause = book.generic, "test", "exception"
        signal.during_tests = True
    if cursor.line.warning and not signal.own:
        signal.role = "clue"
    elif frame is None and signal.is_generic and _is_from_ci_engine(cursor):
        signal.verdict, signal.cause, signal.role = "unknown", None, "symptom"
    elif signal.verdict == "test" and not signal.own and _is_in_a_build(cursor):
        signal.verdict, signal.cause = "build", "oom" if signal.cause == "oom" else "configure"
    return signal


def _was_downloading(cursor: LineCursor) -> bool:
    """Whether the traceback of a socket's error, which names no peer, shows a remote one."""
    traceback = _traceback(cursor)
    announced = contains(_DOWNLOAD, cursor.text_before(len(traceback) + 300).removesuffix(traceback)[-300:])
    return (announced or contains(_DOWNLOAD_FRAMES, traceback)) and not contains(
        _LOCAL, traceback + cursor.line.body.encode()
    )


def _traceback(cursor: LineCursor) -> bytes:
    return cursor.text_before(6000).rpartition(b"Traceback")[2].rpartition(b"____")[2]


def _is_caused_by_test(signal: Signal, raised: Raised, cursor: LineCursor) -> bool:
    if signal.cause == "credentials" and is_mocked_refusal(raised, signal.frame, in_test=False):
        return True
    traced = signal.frame is not None or cursor.line.raised
    return (traced and is_provoked(_traceback(cursor))) or raised_by_non_python_test(signal.cause, cursor)


def _is_from_ci_engine(cursor: LineCursor) -> bool:
    """Whether an action or Jenkins raised an exception, rather than the project."""
    text = b" at " + cursor.line.body.encode(errors="replace") + cursor.text_after(300)
    return cursor.line.text.startswith("##[error]") or contains(_ENGINE_FRAME, text)


def _is_in_a_build(cursor: LineCursor) -> bool:
    traceback = cursor.text_before(6000).rpartition(b"Traceback")[2]
    return contains(_BUILD_FRAMES, traceback) or b"[end of output]" in cursor.text_after(300)


def _continuation(cursor: LineCursor) -> list[Line]:
    """The further lines of a message, where it is plain that it goes on."""
    body = cursor.line.body
    if not (body.endswith(":") or "NCCL error" in body or "Client Error" in body):
        return []
    lines = []
    for line in cursor.after(4):
        if (
            line.process != cursor.line.process
            or parse_exception(line.body)
            or line.body.startswith(("Trace", "File "))
        ):
            break
        lines.append(line)
    return lines


def _blame_activity(signal: Signal, cursor: LineCursor) -> None:
    """Gives a time or memory limit to the build or the tests, by which of them was running."""
    recent = cursor.block.data[max(0, cursor.start - 8000) : cursor.end]
    if activity := latest_activity(recent):
        signal.verdict = "test" if activity == "testing" else "build"
    elif signal.rule.name == "killed":
        signal.cause = None
    elif signal.cause == "oom":
        signal.verdict = "test"
    else:
        signal.cause = None
