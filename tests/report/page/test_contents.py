"""What goes on the page, and what happens when it cannot be written."""

import errno
import json

import pytest

from gpulane.model.attempts import Failure
from gpulane.model.project import Suite
from gpulane.report.command import report_paths
from gpulane.report.formats.page import text
from gpulane.report.formats.page.failures import MAX_ENTRIES, Failures
from gpulane.report.formats.page.grid import build_grid
from support.results import (
    ASSERTION,
    DISK_FULL,
    Results,
    all_pass,
    collected,
    ended,
    failed,
    job,
    plan_of,
    skipped,
)


def reported(out, plan, **records):
    results = Results(out, plan)
    for name, own in records.items():
        results.attempt(name, *own)
    return report_paths([out], out)


def all_fail(file, *names, failure=ASSERTION):
    collection = collected(file, *names)
    return [collection, *(failed(test, failure) for test in collection.tests), ended(file)]


def test_a_cell_is_as_bad_as_its_worst_shard(tmp_path):
    plan = plan_of(*(job(name, f"{name}.py", shard=n, shards=3) for n, name in enumerate("abc", 1)))
    report = reported(tmp_path, plan, a=all_pass("a.py", "t"), b=all_fail("b.py", "t", failure=DISK_FULL))
    cell = build_grid(report).cells["cpu", "unit"]
    assert (cell.state, cell.blocking, cell.findings) == ("unknown", True, (1, 2))
    assert "shards 2, 3 of 3" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_neither_an_advisory_failure_nor_only_skips_look_like_a_pass(tmp_path):
    jobs = job("a", "a.py", suite="new"), job("b", "b.py", suite="wide")
    report = reported(
        tmp_path,
        plan_of(*jobs, suites=[Suite(name="new", advisory=True), Suite(name="wide", allow_all_skipped=True)]),
        a=all_fail("a.py", "t"),
        b=[collected("b.py", "t"), skipped("b.py::t"), ended("b.py")],
    )
    cells = build_grid(report).cells
    assert (cells["cpu", "new"].state, cells["cpu", "new"].blocking) == ("test", False)
    assert cells["cpu", "wide"].state == "skipped"


def test_a_mass_failure_crowds_out_no_other_finding(tmp_path):
    report = reported(
        tmp_path,
        plan_of(job("a", "a.py"), job("z", "z.py")),
        a=all_fail("a.py", *map(str, range(MAX_ENTRIES + 50))),
        z=all_fail("z.py", "t", failure=DISK_FULL),
    )
    failures = Failures(report)
    assert (len(failures.entries), failures.total) == (MAX_ENTRIES, MAX_ENTRIES + 51)
    assert [entry.case.id for entry in failures.of_finding(1)] == ["z.py::t"]


def test_a_finding_links_to_the_test_on_its_own_target(tmp_path):
    report = reported(
        tmp_path,
        plan_of(job("a", "a.py", target="x"), job("b", "a.py", target="y")),
        a=all_fail("a.py", "t", failure=DISK_FULL),
        b=all_fail("a.py", "t"),
    )
    failures = Failures(report)
    assert [[entry.case.target for entry in failures.of_finding(n)] for n in (0, 1)] == [["y"], ["x"]]


@pytest.mark.parametrize("lines", [1, 49, 50, 51, 1000])
def test_folding_loses_no_line(lines):
    whole = "\n".join(f"{number} {'x' * 2000}" for number in range(lines))
    assert "\n".join(text.folded(whole)) == whole


def test_a_finding_and_its_test_say_what_differed(tmp_path):
    message = "Tensor-likes are not close!\n\nMismatched elements: 3 / 8 (37.5%)\n"
    message += "Greatest absolute difference: 0.5 at index (0,) (up to 1e-05 allowed)"
    failure = Failure(type="AssertionError", message=message)
    reported(tmp_path, plan_of(job("a", "a.py")), a=all_fail("a.py", "t", failure=failure))
    rows = (tmp_path / "report.html").read_text(encoding="utf-8").split("<summary>")[1:3]
    assert ["3 of 8 elements differ" in row.partition("</summary>")[0] for row in rows] == [True, True]


def test_a_full_page_still_has_a_row_for_each_test(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "gpulane.report.formats.page.failures.MAX_TEXT", len(ASSERTION.message + ASSERTION.details)
    )
    report = reported(tmp_path, plan_of(job("a", "a.py")), a=all_fail("a.py", "one", "two"))
    assert [entry.whole for entry in Failures(report).entries] == [True, False]
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("This page is full") == 1


@pytest.mark.parametrize(
    "junit", ['<testsuite><testcase name="t"><failure/></testcase></testsuite>', "<torn"]
)
def test_other_tools_junit_gets_a_page(tmp_path, junit):
    (tmp_path / "in.xml").write_text(junit)
    report = report_paths([tmp_path / "in.xml"], tmp_path)
    assert report.findings[0].fingerprint in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyError("a bug")])
def test_a_page_that_fails_half_way_changes_no_verdict_and_leaves_nothing(
    tmp_path, monkeypatch, capsys, error
):
    def broken(*_):
        yield "<!doctype html>"
        raise error

    monkeypatch.setattr("gpulane.report.formats.page.render.render_page", broken)
    (tmp_path / "report.html").write_text("an earlier run's")
    report = reported(tmp_path, plan_of(job("a", "a.py")), a=all_pass("a.py", "t"))
    assert report.verdict == json.loads((tmp_path / "report.json").read_text())["verdict"] == "passed"
    assert [path for path in tmp_path.iterdir() if "report.html" in path.name] == []
    assert "report.html was not written" in capsys.readouterr().err
