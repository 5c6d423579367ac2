"""Turns findings into annotations on source lines, for check runs and for Actions' logs."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gpulane.model import phrases
from gpulane.model.differences import shown_difference
from gpulane.model.findings import Finding
from gpulane.model.publishing import Annotation
from gpulane.model.report import finding_kind
from gpulane.report.grouping import Advice
from gpulane.util.escape import one_line

# What GitHub takes in one request, and shows of each level for one step.
PER_REQUEST = 50
PER_STEP = 10
_MESSAGE_LIMIT = 4000

_PLACES = (
    re.compile(r'File "([^"]{1,400})", line (\d{1,7})'),
    re.compile(r"(?<![^\s(])([^\s:()\"']{1,400}\.\w{1,8})[:(](\d{1,7})[:),]"),  # pytest, gcc, clang, nvcc
)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_PLAIN_PATH = re.compile(r"(?!/)(?!.*\.\./)[\w ./@+=,-]{1,400}\.\w{1,8}")


def places(finding: Finding) -> Iterator[tuple[str, int]]:
    """Yields the files and lines that a finding's evidence names, as the test's machine spelt them."""
    for evidence in finding.evidence:
        for pattern in _PLACES:
            for path, line in pattern.findall(evidence.text[:2000]):
                yield path.removeprefix("./"), max(int(line), 1)


def repository_file(path: str, files: Sequence[str]) -> str | None:
    """Finds which of the repository's `files` a path in a workspace, container or package means."""
    if _INSTALLED.match(path):
        inside = _INSTALLED.sub("", path)
        matches = [file for file in files if f"/{file}".endswith(f"/{inside}")]
        return matches[0] if len(matches) == 1 else None
    if not path.startswith(("/", "../")):
        return path if path in files else None
    return max((file for file in files if path.endswith(f"/{file}")), key=len, default=None)


def source_line(finding: Finding, files: Sequence[str]) -> tuple[str, int] | None:
    resolved = ((repository_file(path, files), line) for path, line in places(finding))
    return next(((file, line) for file, line in resolved if file), None)


def annotate(findings: Iterable[Finding], files: Sequence[str]) -> Iterator[Annotation]:
    """Makes an annotation for each finding. Infrastructure gets no file, since no line is at fault."""
    advice = Advice()
    for finding in findings:
        place = None if finding.verdict in ("infra", "cancelled") else _place(finding, files)
        lines = [finding.summary, shown_difference(finding), *finding.tests[:3]]
        lines += [phrases.rest(finding.tests, 3), advice.unsaid(finding, finding.action)]
        if finding.jobs:
            lines.insert(-1, f"In {phrases.listing(finding.jobs, 5)}")
        yield Annotation(
            path=place[0] if place else None,
            line=place[1] if place else 1,
            level="failure" if finding.blocking else "warning",
            title=one_line(phrases.title(finding) if finding.labels else finding_kind(finding), 100)[:200],
            message="\n".join(one_line(line) for line in lines if line)[:_MESSAGE_LIMIT] or finding.verdict,
        )


def _place(finding: Finding, files: Sequence[str]) -> tuple[str, int] | None:
    if place := source_line(finding, files):
        return place
    file = finding.tests[0].partition("::")[0] if finding.tests else ""
    if not _PLAIN_PATH.fullmatch(file) or not file.endswith(".py"):
        return None
    return source_line(finding, [file]) or (file, 1)


def workflow_commands(annotations: Iterable[Annotation]) -> Iterator[str]:
    shown = {"failure": 0, "warning": 0}
    for annotation in annotations:
        shown[annotation.level] += 1
        if shown[annotation.level] > PER_STEP:
            continue
        place = {"file": annotation.path, "line": str(annotation.line)} if annotation.path else {}
        properties = ",".join(f"{k}={_property(v)}" for k, v in {**place, "title": annotation.title}.items())
        command = "error" if annotation.level == "failure" else "warning"
        yield f"::{command} {properties}::{_data(annotation.message)}"


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
