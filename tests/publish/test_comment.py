import json
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from gpulane.model.findings import Evidence
from gpulane.model.publishing import CommentContext
from gpulane.publish.comment.render import SIZE_LIMIT, render_comment
from gpulane.publish.reading import parse_report, read_report
from gpulane.report.actions import show_in_step
from gpulane.report.command import report_paths
from gpulane.report.formats.annotations import annotate, workflow_commands
from gpulane.report.formats.document import render_json
from gpulane.report.passes import ComparedFinding
from support import history, results
from support.cli import gpulane, write_files
from support.publishing import finding, network, report, summary

NEW, ON_BASE = finding(labels=("new",)), finding(summary="Error: old", labels=("on-base",))
FLAKY = finding(summary="Error: at times", labels=("flaky",), blocking=False)


@pytest.mark.parametrize(
    ("findings", "line"),
    [
        ([], "✅ Passed"),
        ([FLAKY], "✅ Passed, with 1 non-blocking problem"),
        ([finding()], "❌ Possibly your change: 1 test failure"),
        ([finding("build/link"), finding(), network("a")], "❌ Possibly your change: 2 failures"),
        ([ON_BASE, NEW], "❌ Probably your change: 1 new test failure"),
        ([ON_BASE], "❌ Probably not your change: 1 test failure already seen on the base branch"),
        ([ON_BASE, finding()], "❌ Possibly your change: 1 test failure"),
        ([ON_BASE, finding("unknown")], "❌ Cannot tell whether it is your change: 1 unexplained failure"),
        (
            [network("a"), finding("unknown")],
            "❓ Cannot tell whether it is your change: 1 unexplained failure",
        ),
        ([network("a", "b"), FLAKY], "🔧 Probably not your change: an infrastructure fault that hit 2 jobs"),
        ([finding("cancelled")], "⏹️ Cancelled, so there is no verdict on your change"),
    ],
)
def test_the_first_line(findings, line):
    assert render_comment(report(*findings), CommentContext()).splitlines()[0] == f"### {line}"


def test_new_failures_come_first_and_flaky_ones_are_folded():
    comment = render_comment(report(FLAKY, network("a"), ON_BASE, NEW), CommentContext())
    places = [
        comment.index(text) for text in ("1 != 2", "Error: old", "Connection reset", "<details>", "at times")
    ]
    assert places == sorted(places)


def test_what_history_says_reaches_the_comment(tmp_path, monkeypatch):
    life = history.Life(tmp_path)
    monkeypatch.chdir(life.root)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(results, "_clock", iter(time.time, None))
    broken = {history.A: history.Fails("old")}
    base = life.land(broken)[:10]
    document = render_json(life.propose({**broken, history.B: history.Fails("fresh")}))
    top, new, old = render_comment(parse_report(document, "", ""), CommentContext()).split("\n#### ")
    assert "Probably your change: 1 new test failure\n\nAlso 1 test failure already seen on" in top
    assert all(text in new for text in (history.B, "**New.**", f"It passed on main at {base}. **Author:**"))
    assert f"It fails in the same way on main at {base}." in old
    assert "Author" not in old


def test_the_grid_tells_passed_from_skipped_and_advisory():
    jobs = [
        summary("gfx942-ops-1", "test", failed=2),
        summary("gfx942-ops-2"),
        summary("b200-ops", passed=0),
        summary("b200-extra", "test", failed=1),
    ]
    comment = render_comment(report(finding(jobs=("gfx942-ops-1",)), jobs=jobs), CommentContext())
    assert "| ops | ❌ **2 failed** | ⚪ none ran |\n| extra |  | ⚠️ 1 failed |" in comment


def test_a_grid_too_large_keeps_what_failed():
    jobs = [summary(f"t{t}-s{s}") for t in range(30) for s in range(30)] + [summary("last-one", "infra")]
    comment = render_comment(report(network("last-one"), jobs=jobs), CommentContext())
    assert "🔧 **infra**" in comment
    assert "Not shown: 21 targets and 6 suites." in comment


def test_only_a_clean_pass_of_the_same_test_counts_as_passing(tmp_path):
    file, test = "test_a.py", "test_a.py::test_x"
    tries = {
        ("gfx942", "ops"): [results.failed(test)],
        ("gfx942", "eager"): [results.passed(test)],
        ("gfx90a", "ops"): [results.passed(test)],
        ("b200", "ops"): [results.passed(test)],
        ("skips", "ops"): [results.skipped(test)],
        ("flakes", "ops"): [results.failed(test), results.passed(test)],
        ("elsewhere", "eager"): [results.passed(test)],
        ("lost", "ops"): [],
    }
    jobs = [results.job(f"{target}-{suite}", file, target=target, suite=suite) for target, suite in tries]
    folder = results.Results(tmp_path, results.plan_of(*jobs))
    for job, records in zip(jobs, tries.values(), strict=True):
        end = [results.ended(file)] if records else []
        folder.attempt(job.id, results.collected(file, "test_x"), *records, *end)
    report_paths([tmp_path], tmp_path)
    assert json.loads((tmp_path / "report.json").read_text())["findings"][0]["passes_on"] == [
        "gfx90a",
        "b200",
    ]
    assert "fails on **gfx942**; passes on gfx90a and b200." in render_comment(
        read_report(tmp_path, ""), CommentContext()
    )


def test_a_file_that_cannot_be_imported_passes_where_its_tests_do(tmp_path):
    jobs = [results.job(target, "test_a.py", target=target) for target in ("gfx942", "b200")]
    folder = results.Results(tmp_path, results.plan_of(*jobs))
    error = replace(results.ASSERTION, kind="collection")
    folder.attempt("gfx942", results.failed("test_a.py", error, "error"), results.ended("test_a.py"))
    folder.attempt("b200", *results.all_pass("test_a.py", "test_x"))
    report_paths([tmp_path], tmp_path)
    assert read_report(tmp_path, "").findings[0].passes_on == ("b200",)


PIECES = [
    "@team",
    "#12",
    "<img src=x>",
    "</details>",
    "<!--",
    "```",
    "`",
    "\n",
    "\r",
    "::error::",
    "##[",
    "|",
]
PIECES += [
    "[a](http://example.org)",
    "www.example.org",
    "**",
    "\\",
    " ",
    "\x1b[31m",
    "\u202e",
    "é",
    "~~~",
    "x",
]
text = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
several = st.lists(text, max_size=2).map(tuple)
findings = st.builds(
    ComparedFinding,
    verdict=st.sampled_from(["test", "unknown", "infra", "cancelled"]),
    cause=text,
    summary=text,
    action=text,
    blocking=st.booleans(),
    fingerprint=text,
    labels=several,
    evidence=st.lists(st.builds(Evidence, text, st.integers(0, 9), text), max_size=2).map(tuple),
    tests=several,
    jobs=st.lists(st.just("a-b") | text, max_size=2).map(tuple),
    repro=text,
    passes_on=several,
)


@settings(max_examples=150)
@given(st.lists(findings, max_size=3), text, text, several)
def test_text_stays_text(found, target, suite, notes):
    jobs = [replace(summary("a-b"), target=target, suite=suite), summary("c-d")]
    comment = render_comment(report(*found, jobs=jobs, notes=notes), CommentContext())
    html = MarkdownIt("commonmark").enable("table").render(f"{comment}\nTHE END")
    own = {
        "h3",
        "h4",
        "p",
        "pre",
        "code",
        "strong",
        "sub",
        "br",
        "ul",
        "li",
        "blockquote",
        "details",
        "summary",
    }
    assert set(re.findall(r"</?([^\s>]+)", html)) <= own | {"table", "thead", "tbody", "tr", "th", "td"}
    assert html.count("<details>") == html.count("</details>")
    assert html.endswith("<p>THE END</p>\n")
    outside_code = re.sub(r"(?s)<code.*?</code>", "", html)
    assert not re.search(r"@\w|#\d|\bwww\.|://", outside_code)
    assert not re.search(r"(?m)^\s*::|##\[|[\x1b\r\u202e]", comment)
    for command in workflow_commands(annotate(found, [])):
        assert re.fullmatch(r"::(error|warning) title=[^:,\n\r]*::[^\n\r]+", command)
        assert "##[" not in command


@pytest.mark.parametrize("character", ["x", "\u2028", "`", "&", "😀", "@"])
def test_the_longest_texts_fit(character):
    long = character * 1999
    names = tuple(f"{number}{long}" for number in range(30))
    jobs = [replace(summary("a-b", "test"), id=name, target=name, suite=name) for name in names]
    fields = {"tests": names, "jobs": names[:6], "repro": long, "action": long}
    kinds = ("test/crash", "unknown", "infra/network", "cancelled")
    found = [finding(kind, "Error", names, long, **fields) for kind in kinds for _ in range(6)]
    comment = render_comment(report(*found, jobs=jobs, notes=names), CommentContext())
    assert len(comment.encode()) <= SIZE_LIMIT + 1
    assert comment.startswith("### ❌ Possibly your change: 6 test failures")


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ('File "/work/repo/ops/norm.py", line 7, in f', ("ops/norm.py", 7)),
        ("/build/ops/kernel.cu(12): error: no instance", ("ops/kernel.cu", 12)),
        ("ops/kernel.cu:12:3: error: expected", ("ops/kernel.cu", 12)),
        ('File "/venv/site-packages/other/setup.py", line 7, in f', ("tests/test_a.py", 1)),
        ("tests/test_a.py:42: AssertionError", ("tests/test_a.py", 42)),
    ],
)
def test_where_an_annotation_goes(line, place):
    found = finding(lines=[line], tests=("tests/test_a.py::test_x",))
    (annotation,) = annotate([found], ["norm.py", "ops/norm.py", "ops/kernel.cu", "setup.py"])
    assert (annotation.path, annotation.line) == place


def test_a_step_shows_ten_annotations_and_a_summary_that_github_keeps(tmp_path, monkeypatch, capsys):
    page = tmp_path / "summary"
    page.write_text("x" * 899_000)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(page))
    show_in_step(report(*(finding(summary=f"Error: {n}% {'y' * 200}") for n in range(30)), FLAKY))
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[0] for line in lines] == ["::error"] * 10 + ["::warning"]
    assert "0%25 y" in lines[0]
    assert 899_000 < page.stat().st_size <= 900_000


def test_report_writes_the_step_summary_and_keeps_its_json_clean(tmp_path):
    details = "E   AssertionError: no\n\ntest_a.py:2: AssertionError"
    failure = f'<failure message="AssertionError: no">{details}</failure>'
    case = f'<testcase classname="test_a" name="test_x">{failure}</testcase>'
    write_files(tmp_path, {"in.xml": f"<testsuite>{case}</testsuite>", "test_a.py": ""})
    done = gpulane("report", "in.xml", "--json", cwd=tmp_path, env={"GITHUB_STEP_SUMMARY": "step.md"})
    assert (done.code, done.json["verdict"]) == (1, "test")
    assert "::error file=test_a.py,line=2," in done.stderr
    assert "AssertionError: no" in (tmp_path / "step.md").read_text()
