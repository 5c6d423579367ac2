import json
import re
import shlex

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gpulane.model.findings import Evidence, Finding
from gpulane.model.report import Counts, JobSummary, Report
from gpulane.report.formats.document import render_json
from gpulane.report.formats.markdown import render_markdown
from gpulane.report.formats.text import render_text
from gpulane.util.escape import command_lines

FRAGMENTS = [
    *("\x1b[31m", "\x1b]0;title\x07", "\x9b", "\r", "\n", "\u2028", "\u202e", "\ud800", " ", "a", "é"),
    *(
        "::error::x",
        "##[error]",
        "#",
        "[",
        "```",
        "`",
        "~~~",
        "\\",
        "|",
        "*",
        "_",
        "&lt;",
        "1. ",
        "- ",
        "---",
    ),
    *("<img src=x>", "<!--", "@octocat", "#12", "[a](https://a.invalid)", "![a](b)", "https://a.invalid"),
]
HOSTILE = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join)
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def report_with(text, findings=1):
    finding = Finding(
        verdict="test",
        cause="exception",
        summary=text,
        action=f"Do {text}",
        fingerprint="f",
        labels=(text,),
        evidence=(Evidence(f"s{text}", 0, text), Evidence(text, 3, text)),
        tests=(text,) * 7,
        jobs=(text,),
        repro=f"x{text}",
    )
    job = JobSummary(
        id=text,
        target=text,
        suite=text,
        shard=1,
        shards=1,
        verdict="test",
        counts=Counts(),
        seconds=1,
        attempts=1,
    )
    findings = (finding,) * findings
    return Report(
        verdict="test", findings=findings, notes=(text,), counts=Counts(), jobs=(job, job), commit="c"
    )


def test_text_gives_the_verdict_and_then_each_cause():
    finding = Finding(
        verdict="infra",
        cause="network",
        summary="pip could not reach its index",
        action="Run it again.",
        retryable=True,
        fingerprint="f",
        evidence=(Evidence("job.log", 257, "ReadTimeoutError"),),
        jobs=("build",),
        repro="pip install x",
    )
    assert render_text(Report(verdict="infra", findings=(finding,), notes=("The log is cut off.",))) == (
        "FAILED: infrastructure, not the code\n"
        "\n"
        "1. infra/network (a retry may help): pip could not reach its index\n"
        "   from    job.log\n"
        "       257 | ReadTimeoutError\n"
        "   job     build\n"
        "   action  Run it again.\n"
        "   repro   pip install x\n"
        "\n"
        "note: The log is cut off.\n"
    )


def test_json_has_counts_only_where_tests_were_read():
    assert json.loads(render_json(Report(verdict="passed", findings=()))) == {
        "schema_version": 1,
        "verdict": "passed",
        "findings": [],
        "notes": [],
    }
    document = json.loads(render_json(report_with("x")))
    assert document["counts"] == {"passed": 0, "failed": 0, "error": 0, "skipped": 0}
    assert "cases" not in document


@settings(max_examples=200)
@given(HOSTILE)
def test_no_form_can_steer_a_terminal_or_a_workflow(text):
    report = report_with(text)
    for output in (render_text(report), render_markdown(report), render_json(report)):
        output.encode()
        assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u202e]|##\[|^\s*::", output, re.MULTILINE)
    assert json.loads(render_json(report))["findings"][0]["summary"] == text


def blocks(report):
    return [token.type for token in MARKDOWN.parse(render_markdown(report)) if token.type != "inline"]


@settings(max_examples=300)
@given(HOSTILE)
def test_markdown_keeps_text_as_text(text):
    report = report_with(f"{text}.")
    assert blocks(report) == blocks(report_with("plain"))
    for token in MARKDOWN.parse(render_markdown(report)):
        for child in token.children or ():
            assert child.type in ("text", "code_inline", "strong_open", "strong_close")
            assert child.type != "text" or not re.search(r"@\w|#\d|://", child.content)


def test_markdown_fits_a_step_summary_and_says_what_it_left_out():
    markdown = render_markdown(report_with("\N{GRINNING FACE}" * 5000, findings=10_000))
    assert len(markdown.encode()) < 1 << 20
    assert re.search(r"and 9,\d\d\d more; the JSON report lists every finding", markdown)


def test_a_repro_means_the_same_once_it_is_safe_to_print():
    command = "pytest 'a.py::test[##[x]  y]' &&\n\tpython -c 'if 1:\n  ::x'"
    shown = "\n".join(command_lines(command))
    assert shown != command
    assert shlex.split(shown) == shlex.split(command)
