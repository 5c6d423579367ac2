import json
import re
import subprocess

import pytest
from msgspec.structs import replace

from gpulane.model.anchors import finding_anchor
from gpulane.model.findings import ranked
from gpulane.model.publishing import CommentContext
from gpulane.publish.command import PublishRequest, publish_report
from gpulane.publish.comment.render import SIZE_LIMIT, render_comment
from gpulane.publish.reading import parse_report
from gpulane.report.formats.annotations import annotate
from gpulane.report.formats.document import render_json
from gpulane.report.formats.markdown import render_markdown
from gpulane.report.formats.text import render_text
from gpulane.report.grouping import grouped
from support.cli import gpulane, write_files
from support.publishing import finding, network, report, summary

ADVICE = "reproduce the failed check"
FORMS = {
    "terminal": render_text,
    "summary": render_markdown,
    "comment": lambda made: render_comment(parse_report(render_json(made), "", ""), CommentContext()),
    "annotations": lambda made: "\n".join(one.message for one in annotate(made.findings, [])),
}


def failure(name, file="test_lr.py", **fields):
    return finding(summary=f"Error: {name}", tests=(f"{file}::test_{name}",), **fields)


@pytest.mark.parametrize("render", [*FORMS.values(), render_json], ids=[*FORMS, "json"])
def test_the_change_s_own_failures_come_first(render):
    wanted = [
        failure("fresh", labels=("new",)),
        failure("uncompared"),
        finding("unknown", "Error: unexplained"),
        finding("build/link", "Error: old", labels=("on-base",)),
        finding("infra/network", "Error: reset"),
        failure("flaky", labels=("flaky",), blocking=False),
    ]
    assert ranked(reversed(wanted)) == tuple(wanted)
    text = render(report(*reversed(wanted)))
    places = [text.index(one.summary) for one in wanted]
    assert places == sorted(places)


def test_only_one_file_kind_and_label_make_a_group():
    apart = [
        failure("c", "test_other.py"),
        failure("d", kind="test/crash"),
        failure("e", labels=("on-base",)),
        failure("f", blocking=False),
        replace(failure("g"), tests=("test_lr.py::test_g", "test_other.py::test_g")),
        network("a"),
        network("b"),
    ]
    compiled = [finding("build/compile", f"ops/a.cu:{line}:3: error: no") for line in (1, 2)]
    groups = grouped([failure("a"), *apart, failure("b"), *compiled])
    assert [len(group.findings) for group in groups] == [2, *[1] * len(apart), 2]


@pytest.mark.parametrize("form", ["terminal", "summary", "comment"])
def test_each_class_of_exception_is_a_kind_with_its_own_repro(form):
    said = ["ValueError: a", "KeyError: 'b'", "ValueError: c", "lr.Odd", "lr.Odd: d", "lr.Even (rank 1)"]
    found = [
        finding("test/exception", text, tests=(f"test_lr.py::test_{n}",), repro=f"pytest -k case{n}")
        for n, text in enumerate(said)
    ]
    assert [len(group.findings) for group in grouped(found)] == [2, 1, 2, 1]
    assert re.findall(r"-k case(\d)", FORMS[form](report(*found))) == ["0", "2", "1", "3", "4", "5"]


@pytest.mark.parametrize("render", FORMS.values(), ids=FORMS)
def test_advice_is_said_once_and_nothing_else_is_lost(render):
    found = [failure(name, difference=f"expected {name}, got 0") for name in "abcde"]
    found[3] = replace(found[3], action=f"{found[3].action} Another try failed with SIGSEGV.")
    other = failure("z", "test_other.py")
    text = render(report(*found, replace(other, action=f"It passed on main. {other.action}")))
    assert text.count(ADVICE) == text.count("SIGSEGV") == text.count("It passed on main.") == 1
    assert all(f"test_{name}" in text and f"expected {name}, got 0" in text for name in "abcde")


def test_a_group_claims_only_what_holds_for_each_of_its_tests():
    jobs = [summary("gfx942-ops", "test"), summary("b200-ops", "test")]
    both, one = failure("a", jobs=("gfx942-ops", "b200-ops")), failure("b", jobs=("b200-ops",))
    comment = FORMS["comment"](report(both, one, jobs=jobs))
    assert "2 tests fail" not in comment
    assert re.search(r"test_b.*Fails on \*\*b200\*\*", comment)
    assert "2 tests fail on **b200**" in FORMS["comment"](
        report(replace(both, jobs=one.jobs), one, jobs=jobs)
    )


def test_large_groups_fit_and_count_what_is_left_out():
    found = [failure(f"{n}{'😀' * 200}", f"test_{n % 9}.py", difference="😀" * 900) for n in range(900)]
    comment = FORMS["comment"](report(*found))
    assert len(comment.encode()) <= SIZE_LIMIT + 1
    assert "100 failures in `test_0.py`" in comment
    assert "... and 90 more" in render_text(report(*found))


@pytest.mark.parametrize(("folder", "address"), [("workspace/my out", "my%20out/"), ("tmp/results", "")])
def test_under_jenkins_each_finding_links_to_the_page(tmp_path, monkeypatch, folder, address):
    found = [failure("a"), failure("b"), network("a"), failure("c", labels=("flaky",), blocking=False)]
    write_files(tmp_path, {f"{folder}/report.json": render_json(report(*found)), "workspace/x": ""})
    monkeypatch.chdir(tmp_path / "workspace")
    request, build = PublishRequest(folder=tmp_path / folder, dry_run=True), "https://ci.test/job/ops/3/"
    assert "report.html" not in publish_report(request, {"BUILD_URL": build}).body
    (tmp_path / folder / "report.html").touch()
    assert "report.html" not in publish_report(request, {}).body
    body = publish_report(request, {"BUILD_URL": build}).body
    assert all(f"({build}artifact/{address}report.html#{finding_anchor(one)})" in body for one in found)


SCHEDULER_TESTS = """
import unittest

def factor(step):
    return step / 4  # should be (step + 1) / 4

class TestScheduler(unittest.TestCase):
""" + "".join(
    f"    def test_step_{n}(self):\n        self.assertAlmostEqual(factor({n}), {(n + 1) / 4}, places=6)\n"
    for n in range(5)
)


def test_one_wrong_line_is_one_section_whose_paths_open_from_here(tmp_path):
    config = 'version = 1\n[target.cpu]\n[suite.unit]\npaths = ["tests"]\nretries = 0\n'
    write_files(tmp_path, {"project/gpulane.toml": config, "project/tests/test_lr.py": SCHEDULER_TESTS})
    done = gpulane("run", "--config", "project/gpulane.toml", "--out", "out", cwd=tmp_path)
    assert done.code == 1, done.stderr
    assert re.findall(r"(?m)^\d+\. .*", done.stdout) == [
        "1. test/assertion: 5 failures in project/tests/test_lr.py"
    ]
    assert done.stdout.count("difference 0.25 (tolerance 6 places)") == 5
    assert (tmp_path / re.search(r"from +(.+)", done.stdout)[1]).is_file()
    assert done.stdout.endswith("\nReport: out/report.html\n")
    repro = re.search(r"repro +(.+)", done.stdout)[1]
    assert (
        "5 failed" in subprocess.run(repro, shell=True, cwd=tmp_path, capture_output=True, text=True).stdout
    )
    assert (tmp_path / "out/report.html").read_text().count("difference 0.25 (tolerance 6 places)") == 5
    assert len(json.loads((tmp_path / "out/report.json").read_text())["findings"]) == 5

    merged = gpulane("report", "../out", "--out", "merged", cwd=tmp_path / "project")
    assert (tmp_path / "project" / re.search(r"from +(.+)", merged.stdout)[1]).is_file()
    assert merged.stdout.endswith("\nReport: merged/report.html\n")
