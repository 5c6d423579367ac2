"""Holds the result of an investigation: triage's document, with fields of the tool's own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gpulane.model.findings import Finding, overall_verdict
from gpulane.model.report import Report
from gpulane.model.root_causes import fold
from gpulane.report.formats.document import report_document
from gpulane.report.masking import Masker
from gpulane.report.printing import print_report
from gpulane.util.console import print_text
from gpulane.util.documents import json_text
from gpulane.util.secrets import mask, redactor


@dataclass(frozen=True)
class Investigation:
    report: Report
    fields: Mapping[str, object]  # only in JSON, so the findings and notes must tell it too


def make_answer(findings: Iterable[Finding], notes: Iterable[str], **fields: object) -> Investigation:
    folded, fields = tuple(map(Masker().finding, fold(findings))), redactor().field("", fields)
    return Investigation(
        Report(verdict=overall_verdict(folded), findings=folded, notes=tuple(map(mask, notes))), fields
    )


def print_answer(answer: Investigation, *, as_json: bool) -> None:
    if not as_json:
        print_report(answer.report, "text")
        return
    print_text(json_text(report_document(answer.report) | dict(answer.fields)))
