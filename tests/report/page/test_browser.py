"""report.html in Chromium."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpulane.model import history
from gpulane.model.attempts import Failure, Span
from gpulane.model.findings import Evidence, Finding
from gpulane.model.report import Case, Counts, JobSummary, Report
from gpulane.model.timeline import AttemptTimes
from gpulane.report.command import report_paths
from gpulane.report.page import write_page
from support.browser import served_as_by_jenkins
from support.results import (
    ASSERTION,
    DISK_FULL,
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

HOSTILE = [
    "</script><script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "' onfocus='alert(1)' autofocus='",
    "</title></svg></pre></style><h1>green</h1><!--",
    "{{ 7 * 7 }}{% raw %} &amp; ${x} \\",
    "(.*[ é 漢字 🙂",
    "x" * 900,
]

# The lowest contrast between any visible text and what lies behind it, as WCAG reckons it.
LOWEST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const luminance = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
      .map((value) => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) =>
    node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : [];
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  const nodes = [...document.querySelectorAll("body *")]
    .filter((node) => node.checkVisibility() && hasText(node));
  return Math.min(...nodes.map((node) => {
    const ratio = luminance([getComputedStyle(node).color]) / luminance(behind(node));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def written(report, folder):
    write_page(report, folder)
    return folder / "report.html"


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    """A real failure and a flaky test on one target; a full disk and a missing job on the other."""
    out = tmp_path_factory.mktemp("matrix")
    results = Results(
        out,
        plan_of(
            job("amd-ops", "ops.py", target="gfx942", suite="ops"),
            job("amd-dist", "dist.py", target="gfx942", suite="dist"),
            job("nv-ops", "ops.py", target="b200", suite="ops"),
            job("nv-dist", "dist.py", target="b200", suite="dist"),
        ),
    )
    results.attempt(
        "amd-ops",
        collected("ops.py", "test_add", "test_shaky", "test_wide"),
        failed("ops.py::test_add"),
        failed("ops.py::test_shaky", Failure(type="ValueError", message="unlucky")),
        passed("ops.py::test_shaky"),
        skipped("ops.py::test_wide"),
        ended("ops.py"),
    )
    results.attempt("amd-dist", *all_pass("dist.py", "test_reduce"))
    results.attempt(
        "nv-ops", collected("ops.py", "test_add"), failed("ops.py::test_add", DISK_FULL), ended("ops.py")
    )
    span = Span(kind="tests", subject="ops.py", started=START, seconds=60, worker=1, gpus=("GPU-a",))
    booking = AttemptTimes(
        stage="run",
        job="amd-ops",
        node="node-1",
        gpus=("GPU-a", "GPU-b"),
        started=START,
        leased=START,
        ended=START + 120,
        spans=(span,),
    )
    recent = tuple(history.PastResult("c" * 40, START, outcome) for outcome in ("failed", "passed", "passed"))
    past = history.TestHistory(
        target="gfx942",
        suite="ops",
        test="ops.py::test_add",
        fingerprint="f",
        reason="fails-alike",
        label="on-base",
        recent=recent,
    )
    attribution = history.Attribution(base="main", tests=(past,))
    return written(replace(report_paths([out], out), timeline=(booking,), history=attribution), out)


def grid_of(page):
    rows = page.locator("#grid tbody tr").all()
    return [[text.strip() for text in row.locator("th, .status").all_inner_texts()] for row in rows]


def found(page, query):
    page.fill("#query", query)
    return page.locator("#matches code").all_text_contents()


def check_the_story(page):
    assert page.inner_text("h1").strip() == "Failed: a test failure"
    assert page.locator("#grid thead th").all_inner_texts() == ["Suite", "gfx942", "b200"]
    assert grid_of(page) == [["ops", "Test failure", "Infrastructure"], ["dist", "Passed", "Unknown"]]
    first = page.locator(".finding").first.inner_text()
    for part in ("test/assertion", "E       assert 1 == 2", "pytest ops.py::test_add", "amd-ops"):
        assert part in first
    last = page.locator(".finding").last.inner_text()
    assert "flaky" in last
    assert "not blocking" in last
    assert "3m 00s (75%)" in page.inner_text("#timeline")
    row = page.locator("#timeline tr", has_text="GPU-a")
    busy, held = (row.locator(look).bounding_box()["width"] for look in ("rect.tests", "rect.idle"))
    assert held > 300
    assert busy == pytest.approx(held / 2, abs=2)
    strip = page.locator(".test", has_text="on-base").locator(".strip title").all_text_contents()
    assert [title.split()[0] for title in strip] == ["passed", "passed", "failed"]


def test_the_page_tells_the_story(visit, matrix):
    page = visit(matrix)
    check_the_story(page)
    assert not page.is_visible("#no-search")


@pytest.mark.parametrize("alone", [False, True])
def test_and_tells_it_under_jenkins_content_policy(visit, matrix, tmp_path, alone):
    with served_as_by_jenkins(Path(shutil.copy(matrix, tmp_path)) if alone else matrix) as address:
        page = visit(address, blocked=True)
    assert page.evaluate("getComputedStyle(document.body).maxWidth") == ("none" if alone else "1160px")
    check_the_story(page)
    assert page.is_visible("#no-search")
    assert not page.is_visible("#query")
    page.locator(".finding .test-link").first.click()
    page.wait_for_selector(".test[open]")
    assert "test_a.py:2: AssertionError" in page.inner_text(".test[open]")


def test_search(visit, matrix):
    page = visit(matrix)
    assert found(page, "ADD b200") == ["ops.py::test_add"]
    assert found(page, "needs 2 gpus") == ["ops.py::test_wide"]
    assert found(page, "test.add") == []
    page.select_option("#outcome", "flaky")
    assert found(page, "") == ["ops.py::test_shaky"]
    page.select_option("#outcome", "not-run")
    assert found(page, "") == ["dist.py"]
    assert page.inner_text("#count") == "1 of 6"


def test_the_keyboard_is_enough(visit, matrix):
    page = visit(matrix)
    page.keyboard.press("/")
    page.keyboard.type("shaky")
    assert page.inner_text("#count") == "1 of 6"
    for _ in range(4):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_selector(".test[open] > summary:focus")
    assert "unlucky" in page.inner_text(".test[open] dl")
    stops = page.locator(".test[open] a, .test[open] button").count()
    for _ in range(stops):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_selector("button:text-matches('Copied|Selected')")
    for _ in range(stops):
        page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    assert page.locator(".test[open]").count() == 0


@pytest.mark.parametrize(("scheme", "background"), [("light", "246, 247, 249"), ("dark", "18, 21, 26")])
def test_text_has_enough_contrast(visit, matrix, scheme, background):
    page = visit(matrix, color_scheme=scheme)
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == f"rgb({background})"
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


def report_saying(texts):
    """Every field that a test, a log or a config can fill holds one of these texts."""
    cases, findings, jobs, bookings, pasts = [], [], [], [], []
    for text in texts:
        failure = Failure(type=text, message=text, details=text, output=text, log=text)
        where = {"target": text, "suite": text}
        cases.append(Case(test=text, job=text, outcome="failed", failure=failure, repro=text, **where))
        cases.append(Case(test=text, outcome="skipped", reason=text))
        told = {"summary": text, "action": f"{text} `{text}`", "fingerprint": text, "repro": text}
        listed = {"labels": (text,), "tests": (text,), "jobs": (text,)}
        findings.append(Finding(verdict="test", evidence=(Evidence(text, 1, text),), **told, **listed))
        sizes = {"shard": 1, "shards": 1, "seconds": 1, "attempts": 1}
        jobs.append(JobSummary(id=text, verdict="test", counts=Counts(failed=1), **sizes, **where))
        span = Span(kind="tests", subject=text, started=1, seconds=1, worker=1, gpus=(text,))
        times = {"started": 0, "leased": 0, "ended": 3}
        bookings.append(AttemptTimes(stage="run", job=text, node=text, gpus=(text,), spans=(span,), **times))
        recent = (history.PastResult(text, 1e18, "passed"),)
        pasts.append(
            history.TestHistory(
                test=text, fingerprint=text, label=text, reason="passed", recent=recent, **where
            )
        )
    return Report(
        verdict="test",
        findings=tuple(findings),
        notes=tuple(texts),
        counts=Counts(failed=len(texts)),
        jobs=tuple(jobs),
        commit=texts[0],
        cases=tuple(cases),
        timeline=tuple(bookings),
        history=history.Attribution(base=texts[0], tests=tuple(pasts)),
    )


def test_hostile_text_stays_text_even_on_a_phone(visit, tmp_path):
    shape = "[...document.querySelectorAll('*')].map((node) => [node.tagName, ...node.getAttributeNames()])"
    tame = visit(written(report_saying([f"tame{n}" for n in range(len(HOSTILE))]), tmp_path / "tame"))
    page = visit(written(report_saying(HOSTILE), tmp_path), viewport={"width": 360, "height": 700})
    assert page.evaluate(shape) == tame.evaluate(shape)
    assert page.locator(".finding .title strong").all_text_contents() == HOSTILE
    assert page.locator(".finding .repro code").all_text_contents() == HOSTILE
    assert page.locator(".test .title code").all_text_contents() == HOSTILE
    for name in HOSTILE:
        assert found(page, name) == [name, name]
    page.evaluate("document.querySelectorAll('details').forEach((details) => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_characters_that_hide_or_reorder_text_are_spelt_out(visit, tmp_path):
    page = visit(written(report_saying(["a\u202eb\x00c\ud800d\x1b[31m"]), tmp_path))
    spelt = r"a\u202eb\x00c\ud800d"
    assert page.text_content(".finding .title strong") == spelt
    assert found(page, "u202e") == [spelt, spelt]
    assert not {"\u202e", "\x00", "\x1b", "\ufffd"} & set(page.content())


def test_100_000_tests_can_all_be_found_in_a_small_page(visit, tmp_path):
    cases = [
        Case(test=f"test_ops.py::test_{number}_end", outcome="passed", seconds=number % 99_000)
        for number in range(100_000)
    ]
    cases[50_000:51_100] = (
        replace(case, outcome="failed", failure=ASSERTION) for case in cases[50_000:51_100]
    )
    path = written(Report(verdict="test", findings=(), cases=tuple(cases)), tmp_path)
    page = visit(path)
    assert page.inner_text("#count") == "100,000 of 100,000"
    assert found(page, "")[0] == "test_ops.py::test_50000_end"
    assert page.locator("*").count() < 40_000
    assert path.stat().st_size < 3_000_000
    assert "1,000 of 1,100" in page.inner_text("#failing > p:last-child")
    page.click("#more")
    assert len(set(page.locator("#matches code").all_text_contents())) == 100
    assert found(page, "_99999_") == ["test_ops.py::test_99999_end"]
    page.select_option("#order", "slowest")
    assert found(page, "")[0] == "test_ops.py::test_98999_end"
