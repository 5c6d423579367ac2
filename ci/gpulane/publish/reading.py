"""Reads report.json, which the code under test could have written."""

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from gpulane.model.findings import Finding, Verdict, overall_verdict, ranked
from gpulane.model.not_run import NotRun
from gpulane.model.report import Counts, JobSummary, Report
from gpulane.model.root_causes import make_finding
from gpulane.publish.destination import COMMIT
from gpulane.report.masking import Masker
from gpulane.report.passes import ComparedFinding
from gpulane.results.folder import JSON_FILE
from gpulane.util import limits
from gpulane.util.data import SCHEMA_VERSION, Data
from gpulane.util.errors import InputError
from gpulane.util.files import read_text
from gpulane.util.secrets import MASK

_LARGEST_NUMBER = 10**15
_SHORTEST_TOKEN = 8  # a shorter one is a dummy, and may be part of any word


class _Document(Data, frozen=True, kw_only=True):
    verdict: Verdict
    findings: tuple[ComparedFinding, ...]
    notes: tuple[str, ...] = ()
    counts: Counts | None = None
    not_run: NotRun | UnsetType = UNSET
    jobs: tuple[JobSummary, ...] = ()
    commit: str | None = None


def read_report(path: Path, token: str) -> Report:
    """`path` is a results folder, or the file itself."""
    file = path if path.is_file() else path / JSON_FILE
    # A link in an artifact could name any file of this machine, and a pipe would never end.
    if not file.is_file() or (file != path and file.is_symlink()):
        raise InputError(
            f"{path}: holds no {JSON_FILE}; give the --out folder of `gpulane run`, `report` or `triage`"
        )
    return parse_report(read_text(file, limit=limits.REPORT), str(file), token)


def parse_report(text: str, source: str, token: str) -> Report:
    """`token` is hidden even if no pattern of secrets knows it."""
    if len(token) >= _SHORTEST_TOKEN:
        text = text.replace(token, MASK)
    try:
        fields = json.loads(text, parse_int=_bounded)
        version = fields.get("schema_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > SCHEMA_VERSION:
            raise InputError(f"{source}: written by a newer gpulane; upgrade to publish it")
        document = msgspec.convert(fields, _Document)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{source}: is not a gpulane report ({str(error)[:200]})") from None
    masker = Masker()
    findings = _agreeing(document, [masker.finding(finding) for finding in document.findings])
    return Report(
        verdict=overall_verdict(findings),
        findings=findings,
        notes=tuple(map(masker.text, document.notes)),
        counts=document.counts,
        not_run=document.not_run,
        jobs=document.jobs,
        commit=document.commit if COMMIT.fullmatch(document.commit or "") else None,
    )


def _bounded(digits: str) -> int:
    return min(max(int(digits), 0), _LARGEST_NUMBER)


def _agreeing(document: _Document, found: Sequence[Finding]) -> tuple[Finding, ...]:
    """Where a report contradicts itself, the worse word stands."""
    verdict, counts = document.verdict, document.counts or Counts()
    findings = [replace(one, verdict="unknown") if one.verdict == "passed" else one for one in found]
    if verdict != "passed" and not any(one.blocking and one.verdict == verdict for one in findings):
        summary = f"The report's verdict is {verdict}, but none of its findings says why"
        findings.append(make_finding("unknown", None, summary, action="Read the run's logs."))
    if not findings and (counts.failed or counts.error):
        summary = "The report counts failed tests, but has no finding"
        findings.append(make_finding("unknown", None, summary, action="Read the run's logs."))
    return ranked(findings)
