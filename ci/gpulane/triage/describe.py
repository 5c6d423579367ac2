"""Turns a root cause into a finding: its summary, evidence and fingerprint."""

import re
from collections.abc import Callable
from itertools import islice

from msgspec.structs import replace

from gpulane.model.differences import difference_at
from gpulane.model.findings import Evidence, Finding
from gpulane.model.fingerprints import normalise, without_quoted
from gpulane.model.root_causes import make_finding
from gpulane.triage.decide.wording import is_error, is_warning
from gpulane.triage.matches import Signal
from gpulane.triage.scan.lines import Line
from gpulane.util.secrets import mask_id, redactor

_HOST = re.compile(r"://(?:[^/@\s]*@)?([\w.-]+)|host='([\w.-]+)'")
_OWN_MESSAGE = re.compile(r"raise [\w.]+\(\s*f?[\"']")


def evidence_of(source: str, *lines: Line) -> list[Evidence]:
    return [Evidence(source, line.number, line.text) for line in lines]


def describe(root: Signal, source: str) -> Finding:
    lines = [root.line, *filter(None, [root.match.proof]), *root.support]
    if not root.raised and is_warning(root.line):
        # A warning may say why, but the error is what failed.
        lines = [*islice((line for line in root.support if is_error(line)), 1), *lines]
    summary = root.raised.text if root.raised else root.line.body
    if root.frame:
        lines.insert(min(len(lines), 3), root.frame.line)
        if root.raised and not root.raised.message and root.frame.source:
            summary = f"{summary.rstrip(':')}: {root.frame.source}"
    if root.match.message:
        summary = f"{summary.rstrip(':')}: {root.match.message.body}"
    hide = redactor(for_display=True).text
    applies = root.rule.verdict in (root.verdict, "unknown")
    finding = make_finding(
        root.verdict,
        root.cause if root.verdict not in ("unknown", "cancelled") else None,
        summary,
        evidence=evidence_of(source, *lines),
        action=root.rule.action if applies else None,
        retryable=root.rule.retryable if applies else None,
        key=_key(root, hide),
    )
    return replace(
        finding,
        tests=tuple(map(mask_id, root.tests)),
        jobs=tuple(map(hide, root.jobs)),
        difference=root.message and hide(difference_at(root.message)),
        repro=root.repro and hide(redactor().command(root.repro)),
    )


def _key(root: Signal, hide: Callable[[str], str]) -> str:
    if root.verdict == "infra":
        host = _HOST.search(root.line.body)
        return f"{root.rule.name} {normalise(host[1] or host[2]) if host else ''}"
    if root.verdict == "cancelled" or root.cause == "oom":
        return root.rule.name
    raised, frame = root.raised, root.frame
    if raised is None:
        return normalise(hide(f"{root.line.body} {root.match.message.body if root.match.message else ''}"))
    message = normalise(hide(raised.message))
    if root.cause == "import":
        return f"{raised.type} {message}"
    if frame is None:
        # Only the test tells one bare assertion from another.
        tests = [name.partition("[")[0] for name in root.tests] if raised.is_assertion or not message else []
        return f"{raised.type} {message} {tests}"
    # The source line stands in for the line number, which changes with every edit above it.
    place = f"{raised.type} {frame.file_name} {frame.function} {frame.source}"
    if frame.source and (raised.is_assertion or _OWN_MESSAGE.match(frame.source)):
        return place
    return f"{place} {without_quoted(message)}"
