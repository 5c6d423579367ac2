"""Reads graph breaks and recompiles from what Dynamo logs, in the wordings of torch 2.1 and later."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from gpulane.model.findings import Evidence
from gpulane.model.measures import CompileEvent
from gpulane.triage.scan.lines import parse_line
from gpulane.util.escape import ANSI_ESCAPE
from gpulane.util.secrets import mask

_LONGEST_MESSAGE = 400  # lines
_LONGEST_TEXT = 300

_TRACE = r"(?: \[(?P<trace>[!\d/]+)(?:_\d+)?\])?"
_PREFIXES = (
    re.compile(
        rf"[VIWEC]\d{{4}} [\d:.]{{8,}} +(?P<process>\d+) (?P<origin>\S+:\d+)\]{_TRACE}(?: \[__\w+\])? ?"
    ),
    re.compile(rf"(?P<process>){_TRACE} (?P<origin>torch\.[\w.]+): \[[A-Z]+\] ?"),  # before torch 2.3
    re.compile(r"(?P<process>)(?P<trace>)(?P<origin>)(?:DEBUG|INFO|WARNING):torch\.[\w.]+:"),
)
_RANK = re.compile(r"\[(?:rank|default) ?\d+\]:")
_DYNAMO = re.compile(r"_dynamo[/\\.]")

_BREAK_AT = re.compile(r"Graph break (?:\([^)]*\) )?in user code at (?P<file>.+):(?P<line>\d+)$")
_BREAK = re.compile(r"Graph break(?:: .*| from `.*)$")
_FUNCTION = r"<resume in .+?>+|\S+?"
_RECOMPILE = re.compile(
    rf"(?:\(')?Recompiling function (?P<function>{_FUNCTION}) in (?P<file>.+?):(?P<line>\d+)(?:', .*)?$"
)
_LIMIT = re.compile(r"torch\._dynamo hit config\.\w+_limit")
_PARTIAL_GRAPH = re.compile(r"COMPILING GRAPH due to GraphCompileReason\(reason=.*graph_break=True")
_HEADINGS = (_BREAK_AT, _BREAK, _RECOMPILE, _LIMIT, _PARTIAL_GRAPH)
_ANY_HEADING = re.compile("Graph break|Recompiling function|hit config|COMPILING GRAPH")

_FRAME = re.compile(rf'File "(?P<file>.+)", line (?P<line>\d+), in (?P<function>{_FUNCTION})$')
_FRAME_SUMMARY = re.compile(rf"<FrameSummary file (.+?), line (\d+) in ({_FUNCTION})>[,\]]")
_LIMITED_FUNCTION = re.compile(r"function: +'(?P<function>.+)' \((?P<file>.+):(?P<line>\d+)\)")
_STATED_REASON = re.compile(r"(?:Graph Break )?Reason: |torch\._dynamo\.exc\.\w+: ")
# What torch puts before the reason itself.
_LEAD_IN = re.compile(r"Encountered graph break|Failed to handle graph break|.*[Gg]raph break encountered:$")
_RESUMED = re.compile(r"<?(?:torch_dynamo_)?resume[_ ]in[_ ](.+?)(?:_at_\d+)?>?")
_LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]|[/\\]lib[/\\]python3[\d.]*[/\\]|^<frozen ")


@dataclass
class CompileLog:
    events: dict[CompileEvent, list[Evidence]] = field(default_factory=dict)  # each with its log lines
    from_dynamo: bool = False  # whether Dynamo wrote any of it


@dataclass
class _Message:
    process: str = ""
    origin: str = ""  # the line of torch that logged it
    trace: str = ""  # Dynamo's id of the compilation
    lines: list[Evidence] = field(default_factory=list)

    @property
    def heading(self) -> str:
        return self.lines[0].text


class _Frame(NamedTuple):
    file: str
    line: int
    function: str = ""
    code: str = ""


def read_compile_log(lines: Iterable[str], source: str) -> CompileLog:
    log = CompileLog()
    messages = list(_messages(lines, source, log))
    log.events = dict([*_graph_breaks(messages), *_recompiles(messages)])
    log.from_dynamo |= bool(log.events)
    return log


def events_in(messages: Iterable[str]) -> tuple[CompileEvent, ...]:
    """Reads events from whole messages, as a logging handler gets them."""
    lines = (line for message in messages for line in message.splitlines())
    return tuple(read_compile_log(lines, "").events)


def _messages(lines: Iterable[str], source: str, log: CompileLog) -> Iterator[_Message]:
    """Groups lines into messages. Ranks write at once, so each process has its own unfinished message."""
    unfinished: dict[str, _Message] = {}
    for number, raw in enumerate(lines, 1):
        log.from_dynamo = log.from_dynamo or bool(_DYNAMO.search(raw[:300]) and _split(raw)[0].origin)
        if not unfinished and not _ANY_HEADING.search(raw):
            continue
        new, text = _split(raw)
        line = Evidence(source, number, text)
        current = unfinished.get(new.process)
        if any(heading.match(text) for heading in _HEADINGS) and not _goes_on(current, text):
            new.lines.append(line)
            unfinished[new.process] = new
            yield new
        elif current and current.origin == new.origin and len(current.lines) < _LONGEST_MESSAGE:
            current.lines.append(line)
        else:
            unfinished.pop(new.process, None)


def _goes_on(current: _Message | None, text: str) -> bool:
    """Whether this is the second heading that the warning about `Tensor.item()` has halfway down."""
    is_warning = current is not None and current.heading.startswith("Graph break from")
    return bool(current and is_warning and text.startswith("Graph break:") and not _stack(current))


def _split(raw: str) -> tuple[_Message, str]:
    raw = ANSI_ESCAPE.sub("", raw[:20_000])
    for pattern in _PREFIXES:
        if prefix := pattern.search(raw, 0, 600):
            rank = _RANK.search(raw, 0, prefix.start())
            # Some versions print a thread's id, which forked ranks share.
            process = f"{rank[0] if rank else ''}{prefix['process']}"
            return _Message(process, prefix["origin"], prefix["trace"] or ""), raw[prefix.end() :].strip()
    line = parse_line(0, raw)
    return _Message(line.process), line.body


def _graph_breaks(messages: list[_Message]) -> Iterable[tuple[CompileEvent, list[Evidence]]]:
    told = [m for m in messages if _BREAK_AT.match(m.heading) or _BREAK.match(m.heading)]
    explained = {(message.process, message.trace) for message in told}
    # Older versions log some breaks, such as a branch on a tensor, only as the reason to end a graph.
    implied = [
        m for m in messages if _PARTIAL_GRAPH.match(m.heading) and (m.process, m.trace) not in explained
    ]
    by_place: dict[tuple[str, int], tuple[CompileEvent, list[Evidence]]] = {}
    for message in sorted([*told, *implied], key=lambda message: not _BREAK_AT.match(message.heading)):
        if found := _graph_break(message):
            by_place.setdefault((found[0].file, found[0].line), found)
    return sorted(by_place.values(), key=lambda found: min(line.line for line in found[1]))


def _graph_break(message: _Message) -> tuple[CompileEvent, list[Evidence]] | None:
    stack = _stack(message)
    if heading := _BREAK_AT.match(message.heading):
        place = (heading["file"], int(heading["line"]))
        depth = max((index for index, frame in enumerate(stack, 1) if frame[:2] == place), default=0)
        stack = stack[:depth] or [_Frame(*place)]
    if not stack:
        return None
    top = stack[-1]
    own = next((frame for frame in reversed(stack) if not _LIBRARY.search(frame.file)), top)
    reason, said_in = _reason(message)
    event = CompileEvent(
        kind="graph-break",
        file=top.file,
        line=top.line,
        reason=_kept(reason),
        function=_unresumed(top.function),
        code=_kept(top.code),
        caller=f"{own.file}:{own.line}" if own != top else "",
    )
    explanation = [line for line in message.lines if line.text.startswith("Explanation:")][:1]
    code = [line for line in message.lines if top.code and line.text == top.code][-1:]
    return event, [said_in, message.lines[0], *explanation, *code]


def _stack(message: _Message) -> list[_Frame]:
    if _PARTIAL_GRAPH.match(message.heading):
        return [_Frame(file, int(line), name) for file, line, name in _FRAME_SUMMARY.findall(message.heading)]
    texts = [line.text for line in message.lines]
    if "User code traceback:" in texts:
        texts = texts[texts.index("User code traceback:") :]
    frames: list[_Frame] = []
    for text, following in zip(texts, [*texts[1:], ""], strict=True):
        if frames and text.startswith("Traceback (most recent"):  # torch's own frames follow
            break
        if frame := _FRAME.match(text):
            code = "" if _FRAME.match(following) else following
            frames.append(_Frame(frame["file"], int(frame["line"]), frame["function"], code))
    return frames


def _reason(message: _Message) -> tuple[str, Evidence]:
    for index, line in enumerate(message.lines):
        if stated := _STATED_REASON.match(line.text):
            rest = [(line.text[stated.end() :], line), *((n.text, n) for n in message.lines[index + 1 :])]
            for text, where in rest:
                if text and not _LEAD_IN.match(text):
                    return text.removeprefix("Unsupported: "), where
    if quoted := re.search(r"""reason=(['"])(.*?)(?:\\n|\1, user_stack)""", message.heading):
        return quoted[2], message.lines[0]
    said = re.sub(r"^Graph break(?::| from) |from user code at:?|, consider setting:", "", message.heading)
    return said.strip(), message.lines[0]


def _recompiles(messages: list[_Message]) -> Iterable[tuple[CompileEvent, list[Evidence]]]:
    """Counts each function's recompiles by its busiest frame, as frames cut by a break recompile together."""
    counts: Counter[tuple[str, ...]] = Counter()
    by_function: dict[tuple[str, str], tuple[CompileEvent, list[Evidence]]] = {}
    for message in messages:
        gave_up = bool(_LIMIT.match(message.heading))
        places = (_LIMITED_FUNCTION.match(line.text) for line in message.lines if gave_up)
        if not (place := _RECOMPILE.match(message.heading) or next(filter(None, places), None)):
            continue
        frame = (message.process, *place.groups())
        counts[frame] += not gave_up
        function = _unresumed(place["function"])
        guards = [line for line in message.lines if line.text.startswith(("- ", "last reason:"))][:1]
        first = CompileEvent(
            kind="recompile",
            file=place["file"],
            line=int(place["line"]),
            function=function,
            reason=_kept(_guard(guards[0].text)) if guards else "",
            count=0,
        )
        event, lines = by_function.get((first.file, function), (first, [message.lines[0], *guards]))
        event = replace(event, count=max(event.count, counts[frame]), gave_up=event.gave_up or gave_up)
        by_function[first.file, function] = event, [*lines, message.lines[0]] if gave_up else lines
    return by_function.values()


def _guard(text: str) -> str:
    return re.sub(r"^(?:- |last reason: )(?:[\d/]+: )?|\s\s+#.*", "", text)


def _unresumed(function: str) -> str:
    while resumed := _RESUMED.fullmatch(function):
        function = resumed[1]
    return function


def _kept(text: str) -> str:
    return mask(text)[:_LONGEST_TEXT]
