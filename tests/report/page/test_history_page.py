"""`gpulane history --html`. It lies beside the report's page to share its browser."""

from pathlib import Path

import pytest

from gpulane.history import commands
from gpulane.history.analysis.grid import commit_rows
from gpulane.history.store.backends import Folder
from gpulane.history.store.records import read_history
from gpulane.model.history import FindingSummary, MachineTime, ResultRow
from support.browser import served_as_by_jenkins
from support.busy_history import BROKEN, FLAKY, SLOWING, commit_of, fill, record, sheet, trouble
from support.cli import gpulane

RELEASED = Path(__file__).parents[2] / "compat/format-1/history"
PHONE = {"viewport": {"width": 390, "height": 800}}
RED = sheet(green=False, troubles=(trouble(),))


def page_of(history, out):
    commands.overview(str(history), None, None, 20, as_json=False, page=out / "page.html")
    return out / "page.html"


def stopped(cause, **fields):
    booking = MachineTime(attempt="a", node="n", stopped_by=cause)
    return sheet(complete=False, green=False, bookings=(booking,), **fields)


@pytest.mark.parametrize(
    ("runs", "state"),
    [
        ([sheet()], "passed"),
        ([RED], "failed"),
        ([sheet(green=False)], "failed"),
        ([sheet(green=False, faults=("build",), complete=False)], "failed"),
        ([sheet(troubles=(trouble(blocking=False),))], "excused"),
        ([sheet(troubles=(trouble(blocking=False, passed=True),))], "flaky"),
        ([sheet(complete=False, green=False)], "unknown"),
        ([stopped("infra/network")], "infra"),
        ([stopped("infra/network", troubles=(trouble(),))], "failed"),
        ([stopped("cancelled")], "cancelled"),
        ([RED, sheet()], "flaky"),
        ([sheet(), RED], "failed"),
        ([stopped("infra/network"), sheet()], "passed"),
        ([RED, stopped("infra/network")], "failed"),
        ([RED, sheet(selection="other tests")], "failed"),
    ],
)
def test_a_cell_for_the_runs_of_one_commit(tmp_path, runs, state):
    for hour, one in enumerate(runs):
        record(tmp_path, hour, [one], commit=commit_of(0))
    (row,) = commit_rows(read_history(Folder(tmp_path)).runs)
    assert row.cells["gfx942", "ops"].state == state


def test_hundreds_of_runs(tmp_path, visit):
    fill(tmp_path / "history", 250)
    record(tmp_path / "history", 499, [RED], pull_request="7")
    file = page_of(tmp_path / "history", tmp_path)
    assert "<script" not in file.read_text()
    assert file.stat().st_size < 500_000
    page = visit(file, **PHONE)
    assert page.locator(".commits tbody tr").count() == 250
    assert page.locator(".commits tbody th code").first.inner_text() == commit_of(498)[:7]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("#suites tbody tr").first.locator("td").last.inner_text() == "611.1"  # 500 x 4,400 s
    assert "infra/gpu-hardware" in page.inner_text("#lost")
    assert "gfx942-node3" in page.inner_text("#suspects")
    flaky = page.locator("#flaky tbody tr").first
    assert FLAKY in flaky.inner_text()
    assert f"{flaky.locator('[data-status=flaky]').count()} of " in flaky.inner_text()
    assert SLOWING in page.inner_text("#slowed")
    heights = [float(one.split(",")[1]) for one in page.get_attribute("#slowed polyline", "points").split()]
    assert heights[-1] < heights[0] - 5

    with served_as_by_jenkins(file) as address:
        page = visit(address, blocked=True)
        page.locator("[data-state=failed] a").first.click()
        assert BROKEN in page.inner_text(":target")
        assert page.evaluate("getComputedStyle(document.querySelector('td font')).color") != "rgb(0, 0, 0)"


def test_an_empty_history_and_the_release_s_records(tmp_path, visit):
    (tmp_path / "empty").mkdir()
    done = gpulane("history", "--html", "--history", "empty", cwd=tmp_path)
    assert (done.code, done.stdout) == (0, "Wrote history.html.\n")
    assert "History holds no run yet." in visit(tmp_path / "history.html").inner_text("header")
    assert "b12907c" in visit(page_of(RELEASED, tmp_path)).inner_text(".commits")
    done = gpulane("history", "--history", "empty", "--html", "empty", cwd=tmp_path)
    assert done.code == 2
    assert "empty: cannot be written" in done.stderr


def test_text_stays_text(tmp_path, visit):
    text = "\"'><img src=x onerror=alert(1)></style>{{ 7 }}"
    booking = MachineTime(attempt="a", node=text, gpus=("0",), seconds=9.0, lost={text: 1.0})
    troubles = (trouble(text, text, f"test/{text}"), trouble(text, "f", passed=True, blocking=False))
    hostile = sheet(text, text, green=False, troubles=troubles, bookings=(booking,))
    gists = {text: FindingSummary(kind=text, summary=text)}
    for hour in range(2):
        rows = {(text, text): {text: ResultRow("passed", 1.0)}}
        record(tmp_path / "history", hour, [hostile], rows, gists=gists)
    page = visit(page_of(tmp_path / "history", tmp_path))
    assert page.locator("img").count() == 0
    for section in ("commits", "suites", "lost", "flaky", "slowest", "causes"):
        assert text in page.inner_text(f"#{section}")
    assert text in page.get_attribute("td[data-state]", "title")
