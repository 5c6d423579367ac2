"""Decides whether the quarantine entries that name a test also cover the way in which it failed."""

from collections.abc import Sequence

from gpulane.model.attempts import WHILE_COLLECTING
from gpulane.model.findings import Finding
from gpulane.model.quarantine import Entry
from gpulane.model.report import Case
from gpulane.report.formats import history as wording


def why_not_excused(
    case: Case, finding: Finding, fatal: Sequence[Finding], entries: Sequence[Entry], *, is_file: bool
) -> str | None:
    """Says why the entries do not excuse a case. `fatal` explains each of its tries with a fatal error."""
    failures = [failure for failure in (case.failure, *case.earlier) if failure] if case.failed else []
    named = {entry.fingerprint for entry in entries}
    if any(f.kind == "collection" or (is_file and f.message.endswith(WHILE_COLLECTING)) for f in failures):
        return wording.QUARANTINED_BUT_NOT_LOADED
    if any(failure.shared_fixture for failure in failures) or (case.classname is not None and is_file):
        return wording.QUARANTINED_BUT_SHARED
    if unnamed := next((one for one in fatal if one.fingerprint not in named), None):
        return wording.quarantined_but_fatal(unnamed.fingerprint)
    if is_file and finding.fingerprint not in named and any(f.kind != "timeout" for f in failures):
        return wording.QUARANTINED_BUT_OUTSIDE
    return None
