"""Tells a real outage during a test from one that the test simulated."""

import re

from gpulane.triage.formats.jvm import stack_of_test
from gpulane.triage.matches import Frame, Raised
from gpulane.triage.rules.patterns import contains, says
from gpulane.triage.scan.cursor import LineCursor

# No outage raises these: they are mistakes in code, whatever their message quotes.
_MISTAKES = frozenset(
    ("AttributeError", "IndexError", "KeyError", "NameError", "SyntaxError", "TypeError", "UnboundLocalError")
)

_SIMULATED = (
    r"(?i)(?:^|[^/\w.-])(?:simulat(?:ed|ing)|fake|mock(?:ed)?|inject(?:ed|ing:)|intentional|deliberate)"
    r"(?:$|[^/\w.-])"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_WITHOUT = r"(?:no|without|missing|invalid|bad|wrong|expired) "
_REFUSED = (
    rf"unauthori[sz]ed|forbidden|denied|reject\w*|40[13]|{_WITHOUT}(?:auth|token|credential|key|password"
    r"|login)s?|expired|gated"
)
# The words of a test's name that speak of each fault.
_FAULT_IN_NAME = {
    "network": (
        r"time ?outs?|timed out|retry|retries|backoff|offline|refused|unreachable|(?:re|dis)connects?"
        r"|50[0234]|5 xx"
        r"|(?:connection|network|server|http|dns|ssl) (?:error|fail|reset|lost|down)\w*"
        rf"|{_WITHOUT}(?:network|internet|host|url|proxy)"
    ),
    "rate-limit": r"rate ?limit\w*|429|throttl\w+|too many requests|retry|retries|backoff",
    "credentials": _REFUSED,
    "registry-auth": _REFUSED,
    "image-missing": rf"{_WITHOUT}(?:image|tag|manifest)|(?:image|tag|manifest) (?:missing|not found)",
    "disk-full": r"disk (?:is )?full|full disk|no space|enospc|out of (?:disk|space)|quota",
    "gpu-unavailable": (
        rf"{_WITHOUT}(?:gpu|cuda|hip|rocm|driver|device)s?|cpu only|visible devices|(?:gpu"
        r"|cuda) (?:unavailable|hidden)"
    ),
    "container-runtime": rf"{_WITHOUT}(?:docker|daemon)|(?:docker|daemon) (?:down|unavailable)",
    "workspace": r"read ?only|permissions?|locked|lock file|corrupt\w*|dirty|stale",
    "gpu-hardware": r"s?xids?|ecc|ras|inject\w*",
    "scheduler": r"preempt\w*|evict\w*|quota|unschedulable",
    "agent-lost": r"preempt\w*|evict\w*|offline|disconnect\w*",
}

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
_FORKED = r"popen_fork\.py|pytest_forked"
_SOCKET_FRAME = r"[/\\](?:socket|ssl|http[/\\]client|urllib3[/\\](?:util[/\\])?connection\w*)\.py"
_REFUSAL = re.compile(r"(?i)denied|forbidden|unauthori[sz]ed|\b40[13]\b")
_RAISES_NEW_ERROR = re.compile(r"raise [\w.]+\(")

_REMOTE = re.compile(r"https://|toomanyrequests|pull rate limit")


def is_simulated(message: str) -> bool:
    return contains(_SIMULATED, message.encode(errors="replace"))


def names_fault(test: str, cause: str | None) -> bool:
    """Whether a test's name speaks of this very fault, which it then causes on purpose."""
    words = " ".join(_WORD.findall(test.rpartition("::")[2].partition("[")[0]))
    return cause in _FAULT_IN_NAME and says(rf"\b(?:{_FAULT_IN_NAME[cause]})\b", words)


def is_in_library(frame: Frame) -> bool:
    return bool(_LIBRARY.search(frame.file))


def is_raised_by_a_test(frame: Frame) -> bool:
    """Whether the innermost frame is a `raise` in a test, or in a mock."""
    if frame.file_name == "mock.py":
        return True
    if not _RAISE.search(frame.source):
        return False
    ours = not is_in_library(frame)
    double = _TEST_DOUBLE.search(frame.file_name) or _TEST_DOUBLE.search(frame.function)
    return bool(
        _TEST_FILE.fullmatch(frame.file_name) or (ours and (double or _TEST_FOLDER.search(frame.file)))
    )


def is_provoked(traceback: bytes, cause: str | None) -> bool:
    """Whether a traceback runs through a test that is about such faults, or through a mock and no socket."""
    if any(names_fault(name.decode(), cause) for name in _TEST_FUNCTION.findall(traceback)[-1:]):
        return True
    if cause == "gpu-unavailable" and contains(_FORKED, traceback) and b"initializ" in traceback:
        return True  # a child that was forked after the GPU's first use cannot use it
    return contains(_MOCKING, traceback) and not contains(_SOCKET_FRAME, traceback)


def is_mocked_refusal(raised: Raised, frame: Frame | None, *, in_test: bool) -> bool:
    """Whether a 401, 403 or the like is mocked. A real one names its server, or comes from a library."""
    if not _REFUSAL.search(raised.text) or _REMOTE.search(raised.text):
        return False
    if frame is None or is_in_library(frame):
        return frame is None and in_test
    package, dot, _ = raised.text.partition(":")[0].partition(".")
    return in_test or bool(dot and package not in frame.file and _RAISES_NEW_ERROR.match(frame.source))


def raised_by_non_python_test(cause: str | None, cursor: LineCursor) -> bool:
    """Whether a failed test in Java, JavaScript or the like caused what reads as an outage."""
    stack = stack_of_test(cursor)
    if stack is None:
        return False
    if any(names_fault(name, cause) for name in stack.methods):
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
