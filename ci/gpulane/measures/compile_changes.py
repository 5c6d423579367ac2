"""Finds the graph breaks and recompiles that one run has and another had not."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gpulane.model.findings import Evidence, Finding
from gpulane.model.fingerprints import normalise
from gpulane.model.measures import CompileEvent
from gpulane.model.root_causes import make_finding

_ACTIONS = {
    "graph-break": "Author: rewrite that line so that Dynamo can trace it. If only torch changed, report it "
    "there; `gpulane bisect` finds the commit, given a test with fullgraph=True.",
    "recompile": "Author: keep what the failed guard checks the same from call to call, or mark it dynamic.",
}


class Increase(NamedTuple):
    event: CompileEvent
    before: int = 0  # recompiles of the same function


def increases(old: Iterable[CompileEvent], new: Iterable[CompileEvent]) -> list[Increase]:
    old, new = list(old), list(new)
    breaks = _unmatched(_of_kind("graph-break", old), _of_kind("graph-break", new))
    return [*map(Increase, breaks), *_more_recompiles(_of_kind("recompile", old), _of_kind("recompile", new))]


def increase_finding(increase: Increase, evidence: Sequence[Evidence], than: str) -> Finding:
    """Reports a new graph break or recompile. `than` says where it was better: "on the base branch"."""
    event = increase.event
    if event.kind == "graph-break":
        summary = f"New graph break at {place(event)}"
    else:
        often = f"{event.count} time{'s' * (event.count != 1)} ({increase.before} {than})"
        how = [often] * (event.count > increase.before) + ["until Dynamo gives up"] * event.gave_up
        summary = f"{event.function} at {place(event)} recompiles {', '.join(how)}"
    summary += f": {event.reason}" if event.reason else ""
    return make_finding(
        "test", "regression", summary, evidence=evidence, action=_ACTIONS[event.kind], key=identity(event)
    )


def identity(event: CompileEvent) -> str:
    """Names an event in a way that holds in another checkout, and after edits above it."""
    what = event.function if event.kind == "recompile" else event.code or event.line
    return f"{event.kind} {_file_name(event)} {what}"


def place(event: CompileEvent) -> str:
    if event.caller:
        return f"{event.caller} (inside {_file_name(event)}:{event.line})"
    return f"{event.file}:{event.line}"


def _of_kind(kind: str, events: list[CompileEvent]) -> list[CompileEvent]:
    return [event for event in events if event.kind == kind]


def _file_name(event: CompileEvent) -> str:
    """Drops the folders, which differ between checkouts and environments."""
    return re.split(r"[/\\]", event.file)[-1]


def _same_line(old: CompileEvent, new: CompileEvent) -> bool:
    return old.line == new.line and (old.code == new.code or not old.code or not new.code)


def _moved(old: CompileEvent, new: CompileEvent) -> bool:
    return bool(old.code) and old.code == new.code


def _edited(old: CompileEvent, new: CompileEvent) -> bool:
    return old.function == new.function and normalise(old.reason) == normalise(new.reason)


# Edits move lines, and versions of torch reword reasons. Surest first.
_MATCHERS: tuple[Callable[[CompileEvent, CompileEvent], bool], ...] = (_same_line, _moved, _edited)


def _unmatched(old: list[CompileEvent], new: list[CompileEvent]) -> list[CompileEvent]:
    """Returns the new graph breaks that match no old one. Each old break matches at most one."""
    for alike in _MATCHERS:
        for event in list(new):
            twin = next((o for o in old if _file_name(o) == _file_name(event) and alike(o, event)), None)
            if twin:
                old.remove(twin)
                new.remove(event)
    return new


def _more_recompiles(old: list[CompileEvent], new: list[CompileEvent]) -> Iterable[Increase]:
    for event in new:
        same = [o for o in old if (_file_name(o), o.function) == (_file_name(event), event.function)]
        before = max((other.count for other in same), default=0)
        if event.count > before or (event.gave_up and not any(other.gave_up for other in same)):
            yield Increase(event, before)
