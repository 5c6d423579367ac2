"""Parses Python's tracebacks, as the interpreter and pytest print them."""

import re

from gpulane.triage.matches import Frame, Raised
from gpulane.triage.scan.cursor import LineCursor
from gpulane.triage.scan.lines import Line

_SUFFIXES = "Error|Exception|Failed|Failure|Timeout|Expired|Interrupt|Exit|Unsupported|Denied|NotFound"
_KNOWN = re.compile(
    rf"(?P<type>(?:\w+\.)*(?:[A-Z_][\w$]*(?:{_SUFFIXES})|Exception|Failed)|(?:[a-z_]\w*\.)+(?:[A-Z]\w+"
    r"|gaierror|timeout))"
    r"(?:\(\w+\))?(?::(?: +|$)(?P<message>.*)|$)"
)
_ANY = re.compile(r"(?P<type>(?:[\w<>]+\.)*[A-Z]\w*[a-z]\w*)(?:: (?P<message>.*)|$)")
_WRAPPERS = re.compile(
    r"(?:[\w.]*(?:InductorError|LoweringException|InternalTorchDynamoError|SubprocException): "
    r"|[\w.]*BackendCompilerFailed: .{0,200}? raised: )+(?=[\w.]+(?::|$))"
)
_FRAME = re.compile(r'File "(?P<file>[^"]+)", line \d+,?(?: in (?P<function>\S+)(?: +(?P<source>.+))?)?')
_LOCAL_VARIABLE = re.compile(r"\w+ += ")  # as --showlocals prints them, between an error and its place
_PYTEST_FRAME = re.compile(r"(?P<file>\S[^:]*(?::\\[^:]*)?\.py):\d+:(?: in (?P<function>\S+)$| [\w.]+$|$)")
# Older PyTorch raises these as an AssertionError.
NO_DRIVER = ("Found no NVIDIA driver on your system", "The NVIDIA driver on your system is too old")
_CARETS = re.compile(r"[\^~ ]+$")

# Where an assertion is raised says nothing if it is inside one of these: the caller made the claim.
_CHECKERS = re.compile(
    r"[/\\](?:unittest|_pytest|(?:torch|numpy|pandas)[/\\]_?testing)[/\\]|contextlib\.py"
    r"|_dynamo[/\\]test_case"
)


def parse_exception(body: str, *, certain: bool = False) -> Raised | None:
    """Parses an exception's line. With `certain`, only an exception can stand here, so any name will do."""
    if wrappers := _WRAPPERS.match(body):
        body, certain = body[wrappers.end() :], True
    if certain and body.startswith("assert "):
        return Raised("AssertionError", body, body)
    found = _KNOWN.match(body) or (_ANY.match(body) if certain else None)
    if found is None or found["type"].endswith("Warning"):
        return None
    kind, message = found["type"].rpartition(".")[2], found["message"] or ""
    return Raised("RuntimeError" if message.startswith(NO_DRIVER) else kind, message, body, bool(wrappers))


def innermost_frame(cursor: LineCursor, raised: Raised) -> Frame | None:
    frame = _frame_above(cursor, past_checkers=raised.is_assertion)
    if cursor.line.raised and (frame is None or not frame.function):
        return _frame_below(cursor) or frame
    return frame


def _frame_above(cursor: LineCursor, *, past_checkers: bool) -> Frame | None:
    """Finds the frame in a native or short traceback, which shows frame, source, then exception."""
    source, distance, checker = "", 0, None
    for line in cursor.before(120):
        if line.process != cursor.line.process:
            continue
        found = _FRAME.match(line.body) or _PYTEST_FRAME.match(line.body)
        if found and (found["function"] or found.re is _FRAME):
            source = found.groupdict().get("source") or source
            frame = Frame(found["file"], found["function"] or "", source, line)
            if not (past_checkers and _CHECKERS.search(frame.file)):
                return frame
            source, distance, checker = "", 0, checker or frame
        elif line.body.startswith(">") and cursor.line.raised:
            break
        elif not _CARETS.match(line.body):
            source, distance = line.body, distance + 1
            if distance > 8:
                break
    return checker


def _frame_below(cursor: LineCursor) -> Frame | None:
    """Finds the frame in pytest's long form, which marks the source with ">" and names the file last."""
    source = next((line.body[1:].strip() for line in cursor.before(40) if line.body.startswith(">")), "")
    definition = cursor.text_before(20_000).rpartition(b"____")[2].rpartition(b"def ")[2][:200]
    function = definition.partition(b"(")[0].decode(errors="replace")
    has_locals = False
    for distance, line in enumerate(cursor.after(20_000)):
        if not line.raised and (found := _PYTEST_FRAME.match(line.body)):
            return Frame(found["file"], function if function.isidentifier() else "", source, line)
        has_locals = has_locals or bool(_LOCAL_VARIABLE.match(line.body))
        if line.body.startswith(("____", "====", "----")) or (distance >= 200 and not has_locals):
            break
    return None


def end_of_traceback(header: LineCursor) -> LineCursor | None:
    """The exception below a "Traceback" line, if its class has a name that no rule would know for one."""
    data, position = header.block.data, header.end
    while (found := data.find(b'File "', position + 1, position + 1500)) >= 0:
        if data.count(b"\n", position, found) > 4 or b"Traceback (most" in data[position:found]:
            break
        position = found
    cursor = header.block.cursor_at(position)
    for _ in range(4):
        if cursor.end + 1 >= len(data):
            break
        cursor = header.block.cursor_at(cursor.end + 1)
        if parse_exception(cursor.line.body):
            break
        if (
            position > header.end
            and ": " in cursor.line.body
            and parse_exception(cursor.line.body, certain=True)
        ):
            return None if cursor.line.body.startswith("assert ") else cursor
    return None


def traceback_above(cursor: LineCursor) -> bytes:
    """The text from the start of an exception's traceback to its line."""
    return cursor.text_before(6000).rpartition(b"Traceback")[2].rpartition(b"____")[2]


def continuation(cursor: LineCursor) -> list[Line]:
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
