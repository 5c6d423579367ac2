"""Tells a real outage during a test from one that the test simulated."""

import re

from gpulane.triage.formats.jvm import stack_of_test
from gpulane.triage.matches import Frame, Raised
from gpulane.triage.rules.patterns import contains
from gpulane.triage.scan.cursor import LineCursor

# No outage raises these: they are mistakes in code, whatever their message quotes.
_MISTAKES = frozenset(
    ("AttributeError", "IndexError", "KeyError", "NameError", "SyntaxError", "TypeError", "UnboundLocalError")
)

_SIMULATED = r"(?i)(?:^|[^/\w.-])(?:simulated|fake|mock(?:ed)?|injected|intentional|deliberate)(?:$|[^/\w.-])"
_PROVOKES = re.compile(
    r"(?i)time_?out|retr(?:y|ies)|unauthori|forbidden|40[13]|429|50[0234]|rate_?limit|expired|invalid|offline"
    r"|refused|unreachable|disk_?full|no_?space|enospc|error|raises|fail|mock|fake|handl|fallback|backoff"
    r"|reject|denied|bad_|wrong|(?:no|without|missing)_?(?:gpu|cuda|token|auth|cred|network)|reconnect|disconnect"
    r"|read_?only|permission|cpu_only|locked|corrupt|unavailable|full_?disk|out_?of_?(?:disk|space)|throws"
)

# Python.
_TEST_FILE = re.compile(r"test_.*\.py|.*_tests?\.py|conftest\.py|tests?\.py")
_TEST_FOLDER = re.compile(r"(?:^|[/\\])tests?[/\\](?:\w+[/\\])?\w+\.py$")
_LIBRARY = re.compile(r"(?:site|dist)-packages|[/\\][Ll]ib[/\\]python\d")
_TEST_DOUBLE = re.compile(r"(?i)(?:^|_)(?:mock|fake|stub|dummy)(?:s|ed)?(?:$|[_.])")
_RAISE = re.compile(r"(?:^|: )raise ")
_TEST_FUNCTION = re.compile(rb", line \d+, in (test\w+)")
_MOCKING = (
    r"\bin (?:_execute)?_mock_call\b|\bside_effect\b|<(?:Magic|Async|NonCallable\w*)?Mock\b"
    r"|[/\\](?:moto|responses|requests_mock|respx|aioresponses|httpretty|pyfakefs|pytest_httpx)[/\\]\S*\.py"
    r"|\b(?:mock_aws|add_client_error|Stubber|responses\.(?:add|activate)|httpx_mock)\b"
)
_SOCKET_FRAME = r"[/\\](?:socket|ssl|http[/\\]client|urllib3[/\\](?:util[/\\])?connection\w*)\.py"
_REFUSAL = re.compile(r"(?i)denied|forbidden|unauthori[sz]ed|\b40[13]\b")
_RAISES_NEW_ERROR = re.compile(r"raise [\w.]+\(")

_REMOTE = re.compile(r"https://|toomanyrequests|pull rate limit")


def is_simulated(message: str) -> bool:
    return contains(_SIMULATED, message.encode(errors="replace"))


def provokes_faults(test: str) -> bool:
    """Whether a test's name says that it causes faults on purpose, which makes one its own failure."""
    return bool(_PROVOKES.search(test.rpartition("::")[2].partition("[")[0]))


def is_raised_by_a_test(frame: Frame) -> bool:
    """Whether the innermost frame is a `raise` in a test, or in a mock."""
    if frame.file_name == "mock.py":
        return True
    if not _RAISE.search(frame.source):
        return False
    ours = not _LIBRARY.search(frame.file)
    double = _TEST_DOUBLE.search(frame.file_name) or _TEST_DOUBLE.search(frame.function)
    return bool(
        _TEST_FILE.fullmatch(frame.file_name) or (ours and (double or _TEST_FOLDER.search(frame.file)))
    )


def is_provoked(traceback: bytes) -> bool:
    """Whether a traceback runs through a test that is about such faults, or through a mock and no socket."""
    if any(provokes_faults(name.decode()) for name in _TEST_FUNCTION.findall(traceback)[-1:]):
        return True
    return contains(_MOCKING, traceback) and not contains(_SOCKET_FRAME, traceback)


def is_mocked_refusal(raised: Raised, frame: Frame | None, *, in_test: bool) -> bool:
    """Whether a 401, 403 or the like is mocked. A real one names its server, or comes from a library."""
    if not _REFUSAL.search(raised.text) or _REMOTE.search(raised.text):
        return False
    if frame is None or _LIBRARY.search(frame.file):
        return frame is None and in_test
    package, dot, _ = raised.text.partition(":")[0].partition(".")
    return in_test or bool(dot and package not in frame.file and _RAISES_NEW_ERROR.match(frame.source))


def raised_by_non_python_test(cause: str | None, cursor: LineCursor) -> bool:
    """Whether a failed test in Java, JavaScript or the like caused what reads as an outage."""
    stack = stack_of_test(cursor)
    if stack is None:
        return False
    if any(provokes_faults(name) for name in stack.methods):
        return True
    if cause == "disk-full":
        # A mock takes the stack of its caller, so only a system call shows that the disk is full.
        return not stack.from_system_call
    beyond_tests = cause in ("gpu-hardware", "gpu-unavailable", "container-runtime")
    if beyond_tests or (cause == "rate-limit" and _REMOTE.search(cursor.line.body)):
        return stack.from_test
    return True  # they mostly talk to servers of their own


def can_be_infra(raised: Raised, frame: Frame | None) -> bool:
    """Whether an exception can be a real outage, not an assertion about one or a simulated one."""
    if raised.is_assertion or raised.type in _MISTAKES or is_simulated(raised.message):
        return False
    return frame is None or not is_raised_by_a_test(frame)
