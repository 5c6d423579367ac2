"""Renders a report as the JSON document that scripts rely on."""

import msgspec

from gpulane.model.report import Report
from gpulane.report.passes import passing_targets
from gpulane.util.data import SCHEMA_VERSION
from gpulane.util.documents import json_text


def report_document(report: Report) -> dict[str, object]:
    document: dict[str, object] = {"schema_version": SCHEMA_VERSION, "verdict": report.verdict}
    if report.counts is not None:
        document["counts"] = msgspec.to_builtins(report.counts)
    if report.not_run:
        document["not_run"] = msgspec.to_builtins(report.not_run)
    document["findings"] = [
        {**msgspec.to_builtins(finding), "passes_on": targets}
        for finding, targets in zip(report.findings, passing_targets(report), strict=True)
    ]
    document["notes"] = report.notes
    if report.counts is not None or report.jobs or report.commit:
        document["jobs"] = msgspec.to_builtins(report.jobs)
        document["commit"] = report.commit
    if report.usage is not None:
        document["usage"] = msgspec.to_builtins(report.usage)
    if report.history is not None:
        document["history"] = msgspec.to_builtins(report.history)
    return document


def render_json(report: Report) -> str:
    return json_text(report_document(report))
