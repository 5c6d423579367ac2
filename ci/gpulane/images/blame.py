"""Finds the failures of an image or a build that sound like infrastructure, but lie in the project."""

import re

from gpulane.model.findings import Finding
from gpulane.model.root_causes import make_finding

_CANNOT_EXECUTE = re.compile(r'exec: "|exec format error|chdir to cwd')
_COMMAND_FAILED = re.compile(
    r"returned a non-zero code|executor failed running|did not complete successfully"
)
_CHECK_BASE = "Author: correct the Dockerfile's FROM, or the image's `base` or `toolkit`."


def blame_base(finding: Finding) -> Finding:
    """Blames the project for a base image that is missing. The change names it, and no retry brings it."""
    if finding.cause == "image-missing":
        return _blame_project(finding, _CHECK_BASE)
    # A registry answers a misspelt repository as it does a private one.
    text = " ".join([finding.summary, *(line.text for line in finding.evidence)])
    if finding.cause == "registry-auth" and "does not exist" in text and "expired" not in text:
        action = f"{_CHECK_BASE} If that is right, CI owner: give this machine a credential for it."
        return make_finding("unknown", None, finding.summary, evidence=finding.evidence, action=action)
    return finding


def blame_dockerfile(finding: Finding, output: str, network: str | None) -> Finding:
    unexplained = finding.cause == "container-runtime" or finding.verdict == "unknown"
    if unexplained and _CANNOT_EXECUTE.search(output):
        return _blame_project(finding, "Author: correct the Dockerfile's SHELL, RUN or WORKDIR.")
    return blame_offline(finding, network) if _COMMAND_FAILED.search(output) else blame_base(finding)


def blame_offline(finding: Finding, network: str | None) -> Finding:
    if finding.cause == "network" and network == "none":
        return _blame_project(finding, 'Author: `container.network` is "none", so nothing can be fetched.')
    return finding


def _blame_project(finding: Finding, action: str) -> Finding:
    return make_finding("build", "configure", finding.summary, evidence=finding.evidence, action=action)
