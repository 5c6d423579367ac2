#!/usr/bin/env python3
"""Times writing report.html, and opening and searching it in Chromium, beside a plain table of the tests.

The results are made up as in report.py. "Opens" lasts until every test can be searched, or for the plain
table until it is laid out. Times in the browser are the median of --repeats; the plain table, which is
slow, is opened once. The browser's CPU time is that of the page's process, which a busy machine changes less.
"""

import argparse
import html
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser

from gpulane.model.report import Report
from gpulane.report.command import report_paths
from gpulane.report.page import write_page
from report import write_results

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.browser import chromium

PLAIN_TABLE_LIMIT = 100_000
READY = "!document.querySelector('[aria-busy]') && document.body.offsetHeight && performance.now()"
SEARCH = """() => {
  const query = document.getElementById("query"), started = performance.now();
  query.value = "test_ops_7.py op_12_cuda";
  query.dispatchEvent(new Event("input"));
  return document.body.offsetHeight && performance.now() - started;
}"""


def write_plain_table(report: Report, path: Path) -> None:
    rows = (f"<tr><td>{case.outcome}<td>{html.escape(case.id)}<td>{case.seconds}" for case in report.cases)
    path.write_text(f"<!doctype html><table>{''.join(rows)}</table>")


def browse(browser: Browser, path: Path, tests: int | None) -> tuple[float, float, float]:
    """Wall and CPU seconds to open, and seconds to search if the number of tests is given."""
    with browser.new_context() as context:
        context.set_default_timeout(300_000)
        page = context.new_page()
        session = context.new_cdp_session(page)
        session.send("Performance.enable")
        page.goto(path.as_uri())
        opened = page.wait_for_function(f"() => {READY}", polling=10).json_value() / 1000
        metrics = session.send("Performance.getMetrics")["metrics"]
        cpu = next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")
        if tests is None:
            return opened, cpu, 0.0
        searched = page.evaluate(SEARCH) / 1000
        if (count := page.inner_text("#count")) != f"1 of {tests:,}":
            sys.exit(f"the search found {count}")
        return opened, cpu, searched


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sizes", nargs="*", type=int, default=[100_000, 1_000_000], help="multiples of 1,000, from 8,000"
    )
    parser.add_argument("--fail-every", type=int, default=1000, metavar="N")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true", help="leave out the plain table")
    options = parser.parse_args()
    print(
        "| Tests | Page | Write, CPU s | MB | Opens, s | CPU s | Search, s |\n|--:|---|--:|--:|--:|--:|--:|"
    )
    for tests in options.sizes:
        with tempfile.TemporaryDirectory() as name, chromium() as browser:
            out = Path(name)
            write_results(out, tests, min(24, tests // 1000), options.fail_every)
            report = report_paths([out], out)
            started = time.process_time()
            write_page(report, out)
            written = time.process_time() - started
            page, plain = out / "report.html", out / "plain.html"
            runs = [browse(browser, page, tests) for _ in range(options.repeats)]
            times = " | ".join(f"{statistics.median(column):.2f}" for column in zip(*runs, strict=True))
            size = page.stat().st_size / 1e6
            print(f"| {tests:,} | report.html | {written:.2f} | {size:.1f} | {times} |", flush=True)
            if tests <= PLAIN_TABLE_LIMIT and not options.no_peer:
                write_plain_table(report, plain)
                opened, cpu, _ = browse(browser, plain, None)
                size = plain.stat().st_size / 1e6
                print(f"| {tests:,} | plain table | | {size:.1f} | {opened:.2f} | {cpu:.2f} | |")


if __name__ == "__main__":
    main()
