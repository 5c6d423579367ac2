"""Works out where the page's links to logs lead, and at which places each log must open."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath
from urllib.parse import quote

from gpulane.model.anchors import finding_anchor
from gpulane.model.attempts import Failure
from gpulane.model.findings import Finding
from gpulane.report.formats.page.failures import Failures, failures_of
from gpulane.report.formats.page.log_view import Mark
from gpulane.results.folder import PAGE_FOLDER


def page_of(log: str) -> str:
    return f"{PAGE_FOLDER}/{log.removeprefix('logs/')}.html"


def rank_of(log: str) -> int | None:
    found = re.search(r"/rank-(\d+)\.log\Z", log)
    return int(found[1]) if found else None


def marks_by_log(
    findings: Iterable[Finding], failures: Failures, related: Mapping[str, Collection[str]]
) -> dict[str, list[Mark]]:
    """Lists the marks of each log that is at hand. `related` maps it to the other logs of its launch."""
    marks: dict[str, dict[str, Mark]] = defaultdict(dict)
    for entry in failures.entries:
        for failure in failures_of(entry.case):
            for log in (failure.log, *related[failure.log]) if failure.log in related else ():
                # Another rank's log has the test, but not this failure.
                own = failure if log == failure.log else Failure()
                marks[log].setdefault(
                    entry.anchor, Mark(anchor=entry.anchor, text=entry.case.id, failure=own)
                )
    for finding in findings:
        anchor = finding_anchor(finding)
        for line in finding.evidence:
            if line.source in related:
                marks[line.source].setdefault(anchor, Mark(anchor=anchor, text=line.text))
    return {log: list(own.values()) for log, own in marks.items()}


class LogLinks:
    def __init__(self, related: Mapping[str, Collection[str]], paged: Collection[str]) -> None:
        """`related` holds the logs that lie beside the report, and `paged` those that have a page."""
        self._related, self._paged = related, paged

    def address(self, log: str, anchor: str) -> str:
        """Returns the link that opens a log at a mark. It is empty if the log is not with the report."""
        if log in self._paged:
            return f"{quote(page_of(log))}#{anchor}"
        return quote(log) if log in self._related else ""

    def others(self, log: str) -> list[tuple[str, str]]:
        """Lists the other logs of the same launch, each with its name."""
        ranks = {other: rank_of(other) for other in self._related.get(log, ())}
        order = sorted(ranks, key=lambda other: (ranks[other] is None, ranks[other] or 0))
        return [(other, "torchrun" if ranks[other] is None else f"rank {ranks[other]}") for other in order]

    @staticmethod
    def name(log: str, unranked: str | None) -> str:
        rank = rank_of(log)
        return (unranked or PurePosixPath(log).name) if rank is None else f"rank {rank}"
