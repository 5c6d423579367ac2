"""Compares two TORCH_LOGS files."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpulane.measures.compile_changes import increase_finding, increases, place
from gpulane.measures.compile_logs import CompileLog, read_compile_log
from gpulane.model.findings import Evidence, Finding
from gpulane.model.phrases import plural
from gpulane.model.root_causes import make_finding
from gpulane.triage.log_files import Log, open_inputs
from gpulane.util.errors import InputError
from gpulane.util.files import decode

SETTING = "TORCH_LOGS=+dynamo,graph_breaks,recompiles"
_LONGEST_LINE = 1 << 16


def compare_logs(old_path: Path, new_path: Path) -> tuple[list[Finding], list[str]]:
    old, new = _read(old_path), _read(new_path)
    if not new.from_dynamo:
        return [_silent(new_path)], []
    findings = [
        increase_finding(increase, new.events[increase.event], f"in {old_path.name}")
        for increase in increases(old.events, new.events)
    ]
    notes = [f"{old_path}: {_tally(old)}. {new_path}: {_tally(new)}."]
    if not old.from_dynamo:
        notes.append(f"Dynamo wrote nothing in {old_path}, so all of it counts as new. Was {SETTING} set?")
    gone = [increase.event for increase in increases(new.events, old.events)]
    notes += [f"The graph break at {place(e)} is gone: {e.reason}" for e in gone if e.kind == "graph-break"]
    return findings, notes


def _read(path: Path) -> CompileLog:
    logs = [
        read_compile_log(_lines(found.chunks), found.source)
        for found in open_inputs([str(path)])
        if isinstance(found, Log)
    ]
    if len(logs) != 1:
        raise InputError(f"{path}: holds {len(logs)} logs; name one log of a run with {SETTING}")
    return logs[0]


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    """Splits a log into lines as an editor would, whichever line ends it has."""
    decoder = io.IncrementalNewlineDecoder(None, True)
    rest = ""
    for text in decode(chunks)[0]:
        *lines, rest = (rest[:_LONGEST_LINE] + decoder.decode(text)).split("\n")
        yield from lines
    yield rest


def _tally(log: CompileLog) -> str:
    breaks = sum(event.kind == "graph-break" for event in log.events)
    recompiles = sum(event.count for event in log.events if event.kind == "recompile")
    return f"{plural(breaks, 'graph break')}, {plural(recompiles, 'recompile')}"


def _silent(path: Path) -> Finding:
    return make_finding(
        "unknown",
        None,
        f"Dynamo wrote nothing in {path.name}, so it does not show whether anything was compiled",
        evidence=[Evidence(str(path), 0, "no line of Dynamo's")],
        action=f"Run it again with {SETTING}, and keep its standard error.",
        key="no Dynamo log",
    )
