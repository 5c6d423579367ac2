"""What a pull request's author does with report.html: in Chromium, from a file and as Jenkins serves it."""

import contextlib
import json
import shutil
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from gpulane.model.anchors import anchor_of_test, finding_anchor
from gpulane.model.attempts import Failure, GpuUse, ReplayEnd, Result, Span
from gpulane.model.report import Case, Report
from gpulane.report.command import report_paths
from gpulane.report.page import write_page
from support.browser import served_as_by_jenkins
from support.history import Fails, Life
from support.results import (
    ASSERTION,
    Results,
    all_pass,
    collected,
    ended,
    failed,
    job,
    passed,
    plan_of,
    skipped,
)

START = 1_700_000_000
PHONE = {"width": 360, "height": 700}
MARKUP = "</pre><script>alert(1)</script><img src=x> &amp;"
ENCODER, RANKED, SHAKY, VICTIM = (
    "ops.py::test_encoder[a b]",
    "ops.py::test_reduce",
    "ops.py::test_shaky",
    "ops.py::test_victim",
)
TRACEBACK = (
    "\n".join(f"  frame {n} {'of the transformer ' * 4}" for n in range(250)) + f"\nE   {'wide ' * 500}end"
)
PRINTED = "\n".join(f"step {n} {MARKUP}" for n in range(200))
ODD = "odd.py::test_it[é (1) *'! %41 a/b #+&]"


@pytest.fixture(params=["file", "jenkins"])
def open_report(request, visit):
    with contextlib.ExitStack() as servers:

        def open_report(folder, fragment="", **options):
            file, blocked = folder / "report.html", request.param == "jenkins"
            address = servers.enter_context(served_as_by_jenkins(file)) if blocked else file.as_uri()
            return visit(f"{address}#{fragment}" if fragment else address, blocked=blocked, **options)

        yield open_report


def write_log(results, name, text):
    (results.out / name).parent.mkdir(parents=True, exist_ok=True)
    (results.out / name).write_text(text)
    return name


def failing_job(results):
    """One test of each kind, with logs in which much comes before and after it."""
    logs, noise = "logs/amd-0123456789ab", "noise\n" * 300
    log = write_log(
        results,
        f"{logs}/1-ops.log",
        f"=== ops.py::a\n{noise}\n=== {ENCODER}\n{PRINTED}\n=== ops.py::z\n{noise}",
    )
    for rank in (0, 1):
        ranked = write_log(
            results, f"{logs}/2-ops/rank-{rank}.log", f"{noise}=== {RANKED}\nrank {rank} speaks\n{noise}"
        )
    long = Failure(
        type="ValueError", message=f"{'shape ' * 500}needle", details=TRACEBACK, output=PRINTED, log=log
    )
    other = Failure(type="KeyError", message="second way")
    results.attempt(
        "amd",
        collected(
            "ops.py", *(test.partition("::")[2] for test in (ENCODER, RANKED, SHAKY, VICTIM)), "test_wide"
        ),
        failed(ENCODER, long),
        failed(RANKED, Failure(type="RuntimeError", message="timed out", log=ranked)),
        failed(SHAKY, Failure(type="OSError", message="unlucky"), seconds=6.0),
        Result(test=SHAKY, outcome="passed"),
        failed(VICTIM, process=1),
        passed(VICTIM, process=2, repeat="retry"),
        failed(VICTIM, other, process=3, repeat="replay"),
        ReplayEnd(process=3),
        skipped("ops.py::test_wide"),
        ended("ops.py"),
        Span(kind="tests", subject="ops.py", started=START, seconds=13, worker=1),
        GpuUse(gpus=1, utilisation=0.4, peak_memory=3 << 30),
        Span(kind="teardown", subject="teardown", started=START + 100, worker=1),
        id="amd-0123456789ab",
        started=START,
    )


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    """A report that was merged from downloads, which are gone, and was then moved."""
    folder = tmp_path_factory.mktemp("merged")
    plan = plan_of(
        job("amd", "ops.py", target="gfx942"),
        job("nv", "ops.py", target="b200"),
        job("cpu", "ops.py", target="cpu"),
        job("nightly", "ops.py", target="gfx942", suite="nightly"),
        job("lost", "x.py", "y.py", target="b200", suite="big", shard=1, shards=2),
        job("killed", "z.py", target="b200", suite="big", shard=2, shards=2),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpulane.results.attempts.time.time", lambda: START + 100)
        amd = Results(folder / "downloads/amd/nested", plan)
        failing_job(amd)
        rest = Results(folder / "downloads/rest", plan)
        busy = Span(kind="tests", subject="ops.py", started=START, seconds=99, worker=1)
        rest.attempt("nv", *all_pass("ops.py", "test_encoder[a b]"), busy, started=START)
        rest.attempt("cpu", *all_pass("ops.py", "test_encoder[a b]"), started=START)
        rest.attempt(
            "nightly", collected("ops.py", "test_victim"), failed(VICTIM), ended("ops.py"), started=START
        )
        rest.attempt("killed", collected("z.py", "a", "b", "c"), end=None, started=START)
    report = report_paths([folder / "downloads"], folder / "out")
    shutil.rmtree(folder / "downloads")
    return (folder / "out").rename(folder / "moved"), report


def entry(page, test, suite="unit"):
    return page.locator(".test", has=page.locator(f'[id="{anchor_of_test("gfx942", suite, test)}"]'))


def is_near_the_top(locator):
    locator.page.wait_for_load_state()
    return 0 <= locator.bounding_box()["y"] < 200


def test_from_a_finding_s_link_to_the_traceback_and_the_log(open_report, merged):
    folder, report = merged
    finding = next(finding for finding in report.findings if ENCODER in finding.tests)
    page = open_report(folder, finding_anchor(finding))
    page.locator(f"#{finding_anchor(finding)} .test-link").click()
    entry(page, ENCODER).get_by_text("wide end").wait_for()
    entry(page, ENCODER).locator(".logs a").click()
    page.wait_for_selector("main.log")
    section = page.locator("section", has=page.locator(":target"))
    assert is_near_the_top(section)
    assert page.evaluate("scrollY") > 1000
    assert section.locator("pre").all_text_contents() == [f"=== {ENCODER}\n{PRINTED}", TRACEBACK]
    assert page.locator("script, img").count() == 0
    section.get_by_text("Back to the test").click()
    entry(page, ENCODER).get_by_text("wide end").wait_for()


def test_every_path_that_the_reports_name_exists(merged):
    folder, report = merged
    sources = {line.source for finding in report.findings for line in finding.evidence}
    logs = {source for source in sources if source.startswith("logs/")}
    assert len(logs) == 2
    assert all((folder / log).is_file() for log in logs)


def test_each_rank_s_log_opens_at_the_test(open_report, merged):
    page = open_report(merged[0], anchor_of_test("gfx942", "unit", RANKED))
    links = entry(page, RANKED).locator(".logs a")
    assert links.all_inner_texts() == ["rank 1", "rank 0"]
    links.last.click()
    page.wait_for_selector("main.log")
    assert is_near_the_top(page.get_by_text("rank 0 speaks"))


def test_a_long_traceback_and_output_unfold_whole(open_report, merged):
    test = entry(open_report(merged[0], anchor_of_test("gfx942", "unit", ENCODER)), ENCODER)
    assert "frame 100 " not in test.inner_text()
    for fold in test.locator(".long summary").all():
        fold.click()
    texts = [
        "\n".join(text.locator("pre:visible").all_text_contents()) for text in test.locator(".long").all()
    ]
    assert texts[-2:] == [TRACEBACK, PRINTED]


def test_it_says_where_a_test_passes(open_report, merged):
    page = open_report(merged[0])
    assert "passes on b200, cpu" in entry(page, ENCODER).locator("> summary").inner_text()
    assert "passes on b200, cpu" in page.locator(".finding", has_text=ENCODER).text_content()
    assert "passes on" not in entry(page, RANKED).text_content()


def test_each_try_of_an_order_dependent_test(open_report, merged):
    test = entry(open_report(merged[0], anchor_of_test("gfx942", "unit", VICTIM)), VICTIM)
    assert "order-dependent" in test.locator("> summary").inner_text()
    assert [" ".join(text.split()) for text in test.locator(".tries li").all_inner_texts()] == [
        "failed in 0.0s",
        "passed alone in 0.2s",
        "failed after the same tests in 0.0s KeyError: second way",
    ]


def test_times_idle_workers_and_the_slowest_files(open_report, merged):
    page = open_report(merged[0])
    assert entry(page, SHAKY).locator(".time").inner_text() == "6.0s"
    junit = ElementTree.parse(merged[0] / "junit.xml")
    assert junit.find(".//testcase[@name='test_shaky']").get("time") == "6.000"
    assert "87%" in page.locator("#timeline tr", has_text="worker 1 of amd").inner_text()
    assert "1%" in page.locator("#timeline tr", has_text="worker 1 of nv").inner_text()
    rows = [" ".join(text.split()) for text in page.locator("#slowest-files tr").all_inner_texts()]
    assert rows[1:3] == ["ops.py b200 · unit (1 test) 1m 39s", "ops.py gfx942 · unit (5 tests) 13.0s"]
    assert " ".join(page.inner_text(".usage").split()).startswith(
        "1.7 GPU-minutes 40% GPU utilisation 3.0 GiB"
    )
    assert page.inner_text("#skips summary").split() == ["needs", "2", "GPUs", "1", "test"]


def test_a_lost_shard_did_not_run(open_report, merged):
    page = open_report(merged[0])
    for place in (".facts", "#grid"):
        assert "2 files and 3 tests did not run" in page.inner_text(place)
        assert "error" not in page.inner_text(place)
    assert page.locator(".finding", has_text="left no results").locator(".aside").inner_text() == "2 files"
    assert page.locator("#not-run summary strong").all_inner_texts() == ["2 files", "3 tests"]
    assert "2 files and 3 tests did not run" in (merged[0] / "summary.md").read_text()
    document = json.loads((merged[0] / "report.json").read_text())
    assert (document["counts"]["error"], document["not_run"]["files"], document["not_run"]["tests"]) == (
        5,
        2,
        3,
    )


def test_on_a_phone_rows_show_their_suite_and_time(open_report, merged):
    page = open_report(merged[0], viewport=PHONE)
    rows = [
        entry(page, VICTIM, suite).locator(".aside").inner_text().split() for suite in ("unit", "nightly")
    ]
    assert rows == [["gfx942", "·", "unit", "0.2s"], ["gfx942", "·", "nightly", "0.0s"]]
    assert "87%" in page.inner_text("#timeline")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_search_on_a_phone_and_deep_in_a_message(visit, merged):
    page = visit(merged[0] / "report.html", viewport=PHONE)
    page.fill("#query", "test_victim")
    rows = [text.split()[-3:] for text in page.locator("#matches tr").all_inner_texts()]
    assert sorted(rows) == [["gfx942", "nightly", "0.00s"], ["gfx942", "unit", "0.25s"]]
    for word in ("needle", "frame 137"):
        page.fill("#query", word)
        assert page.locator("#matches code").all_text_contents() == [ENCODER]
        assert word.split()[0] in page.inner_text("#matches .message")
    page.fill("#query", "")
    page.select_option("#outcome", "not-run")
    assert page.locator("#matches tr").count() == 5


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """Reports on a change, before history held a run and after one in which 150 tests failed."""
    folder = tmp_path_factory.mktemp("compared")
    old, new = (
        [f"tests/test_{name}.py::test_{n}" for n in range(size)] for name, size in (("e", 150), ("z", 110))
    )
    life = Life(folder)
    with contextlib.chdir(life.root), pytest.MonkeyPatch.context() as patch:
        for name in ("CI", "GITHUB_ACTIONS", "JENKINS_URL"):
            patch.delenv(name, raising=False)
        life.commit()
        write_page(life.propose({new[0]: Fails()}, base="main"), folder / "empty")
        life.land({**dict.fromkeys(old, Fails("old")), **dict.fromkeys(new, 1.0)})
        write_page(
            life.propose({**dict.fromkeys(old, Fails("old")), **dict.fromkeys(new, Fails("new"))}), folder
        )
    return folder


def test_new_failures_come_first_and_each_has_a_labelled_row(open_report, compared):
    page = open_report(compared)
    assert page.locator(".test > summary .tag").all_text_contents() == ["[new]"] * 110 + ["[on-base]"] * 150
    assert page.locator(".test").first.locator(".strip").is_visible()
    assert "compared with main" in page.inner_text(".facts")
    assert "compared with" not in open_report(compared / "empty").inner_text(".facts")


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Two reports of 20,000 tests. The one with the odd name passes in the first, and fails in the second."""
    folder = tmp_path_factory.mktemp("many")
    where = {"target": "gfx 942", "suite": "a/b"}
    cases = [Case(test=f"f{n // 100}.py::test_{n}", outcome="passed", **where) for n in range(20_000)]
    odd = Case(test=ODD, outcome="passed", **where)
    write_page(Report(verdict="passed", findings=(), cases=(*cases, odd)), folder)
    later = (replace(odd, outcome="failed", failure=ASSERTION), *cases[:10])
    write_page(Report(verdict="test", findings=(), cases=later), folder / "later")
    return folder


def test_the_address_holds_the_search(visit, many):
    page = visit(many / "report.html")
    page.fill("#query", "f177.py test_17777")
    page.select_option("#outcome", "passed")
    sent = visit(page.url)
    assert sent.locator("#matches code").all_text_contents() == ["f177.py::test_17777"]
    assert sent.input_value("#outcome") == "passed"
    assert is_near_the_top(sent.locator("#query"))
    sent.fill("#query", "é")
    sent.click("#matches a")
    assert sent.url.partition("#")[2] == anchor_of_test("gfx 942", "a/b", ODD)
    sent.evaluate("location.hash = 'test-000000000000'")
    sent.get_by_text("This run has no such test").wait_for()


def test_a_test_s_link_opens_it_in_any_report(open_report, many):
    anchor = anchor_of_test("gfx 942", "a/b", ODD)
    row = open_report(many, anchor).locator("#matches tr, li:target")
    row.wait_for()
    assert ODD in row.inner_text()
    assert 0 <= row.bounding_box()["y"] < 720
    assert row.locator("a").get_attribute("href") == f"#{anchor}"
    later = open_report(many / "later", anchor)
    later.wait_for_selector(".test[open]")
    assert "assert 1 == 2" in later.inner_text(".test[open]")
