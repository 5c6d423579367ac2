"""Names the places in report.html that a link can open. Each is URL-safe, and the same in every report."""

import hashlib
import re

from gpulane.model.findings import Finding


def finding_anchor(finding: Finding) -> str:
    """Names a finding. One fingerprint may be several findings, such as a new and an old one."""
    words = [finding.fingerprint, *sorted(set(finding.labels)), *([] if finding.blocking else ["excused"])]
    return re.sub(r"[^A-Za-z0-9-]", "_", "-".join(["finding", *words])[:200])


def anchor_of_test(target: str, suite: str, test: str) -> str:
    """Names a test by a digest, so that its link is short and holds none of the user's text."""
    key = f"{target}\0{suite}\0{test}".encode(errors="backslashreplace")
    return f"test-{hashlib.sha256(key).hexdigest()[:12]}"
