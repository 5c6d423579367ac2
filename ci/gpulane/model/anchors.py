"""Names the places in report.html that a link can open. Each is URL-safe, and the same in every report."""

import re
from urllib.parse import quote

from gpulane.model.findings import Finding
from gpulane.util.escape import one_line

NAME_LENGTH = 1000


def finding_anchor(finding: Finding) -> str:
    """Names a finding. One fingerprint may be several findings, such as a new and an old one."""
    words = [finding.fingerprint, *sorted(set(finding.labels)), *([] if finding.blocking else ["excused"])]
    return re.sub(r"[^A-Za-z0-9-]", "_", "-".join(["finding", *words])[:200])


def anchor_of_test(target: str, suite: str, test: str) -> str:
    """Names a test. script.js spells the same for the tests that it lists."""
    place = "/".join(quote(shown_name(name), safe="") for name in (target, suite))
    return f"test/{place}/{quote(shown_name(test), safe='/:')}"


def shown_name(name: str) -> str:
    return name if len(name) <= NAME_LENGTH and name.isprintable() else one_line(name, NAME_LENGTH)
