"""Makes findings, and merges those with one root cause."""

from collections.abc import Callable, Iterable
from itertools import chain

from msgspec.structs import replace

from gpulane.model.advice import default_action, default_retryable
from gpulane.model.findings import Evidence, Finding, Verdict, ranked
from gpulane.model.fingerprints import fingerprint, normalise
from gpulane.util.secrets import redactor

MAX_EVIDENCE = 8
_SUMMARY_LENGTH = 240
_EVIDENCE_LENGTH = 2000


def _shown(text: str, length: int, hide: Callable[[str], str]) -> str:
    # Masked before the last cut, which could leave a secret too short to recognise.
    text = hide(text[: length + 8192])
    return text if len(text) <= length else text[: length - 1] + "…"


def make_finding(
    verdict: Verdict,
    cause: str | None,
    summary: str,
    *,
    evidence: Iterable[Evidence] = (),
    action: str | None = None,
    retryable: bool | None = None,
    key: str | None = None,
) -> Finding:
    """Makes a finding and its fingerprint. `key` names the root cause; without one, the summary does."""
    hide = redactor(for_display=True).text
    summary = " ".join(_shown(summary.strip(), _SUMMARY_LENGTH, hide).split())
    lines = list(dict.fromkeys(evidence))[:MAX_EVIDENCE]
    return Finding(
        verdict=verdict,
        cause=cause,
        summary=summary,
        action=hide(action) if action else default_action(verdict, cause),
        retryable=default_retryable(verdict, cause) if retryable is None else retryable,
        fingerprint=fingerprint(verdict, cause, normalise(summary) if key is None else key),
        evidence=tuple(replace(line, text=_shown(line.text, _EVIDENCE_LENGTH, hide)) for line in lines),
    )


def fold(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    groups: dict[tuple[str, bool, frozenset[str]], list[Finding]] = {}
    for finding in findings:
        key = (finding.fingerprint, finding.blocking, frozenset(finding.labels))
        groups.setdefault(key, []).append(finding)
    return ranked(_merge(group) for group in groups.values())


def _merge(group: list[Finding]) -> Finding:
    if len(group) == 1:
        return group[0]
    # The first finding's lines, then each repeat's decisive line.
    evidence = chain(group[0].evidence, (line for other in group[1:] for line in other.evidence[:1]))
    return replace(
        group[0],
        evidence=tuple(dict.fromkeys(evidence))[:MAX_EVIDENCE],
        tests=tuple(dict.fromkeys(test for finding in group for test in finding.tests)),
        jobs=tuple(dict.fromkeys(job for finding in group for job in finding.jobs)),
        repro=next((finding.repro for finding in group if finding.repro), None),
        retryable=all(finding.retryable for finding in group),
    )
