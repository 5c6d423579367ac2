"""Renders a report and its logs as HTML. The markup carries the meaning; style and script only add to it."""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.ext import Extension
from markupsafe import Markup

from gpulane import __version__
from gpulane.model import phrases
from gpulane.model.anchors import anchor_of_test, finding_anchor
from gpulane.model.differences import shown_difference, what_differed
from gpulane.model.report import Case, Report, finding_kind
from gpulane.report.formats.page import lists, text
from gpulane.report.formats.page.failures import Failures, message_of, state_of
from gpulane.report.formats.page.grid import build_grid
from gpulane.report.formats.page.index import index_blocks
from gpulane.report.formats.page.log_links import LogLinks, page_of
from gpulane.report.formats.page.log_view import Part
from gpulane.report.formats.page.timeline import build_timeline
from gpulane.report.passes import passing_targets
from gpulane.results.folder import PAGE_FILE, PAGE_FOLDER

STYLE_FILE = f"{PAGE_FOLDER}/style.css"
MAX_LISTED = 25_000  # tests in the list that stands in for the search where scripts are blocked

_SKIP_COUNT = re.compile(r"[\d,]+ skipped")


class _Unindented(Extension):
    """Drops the templates' own indentation, which a page would repeat for each of its rows."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return re.sub(r"(?m)^ +", "", source)


def render_page(report: Report, failures: Failures, logs: LogLinks) -> Iterator[str]:
    """Yields the page in parts, so that the index of a million tests is never in memory at once."""
    test_files = lists.files_of(report)
    template = _environment().get_template("page.html.jinja")
    return template.generate(
        report=report,
        notes=[note for note in report.notes if not (note in report.untested and _SKIP_COUNT.match(note))],
        passes=passing_targets(report),
        grid=build_grid(report),
        timeline=build_timeline(report.timeline, report.jobs),
        failures=failures,
        logs=logs,
        not_run=lists.not_run_by_job(report.cases),
        skips=lists.skips_by_reason(report.cases),
        files=test_files,
        slowest_files=lists.slowest_files(test_files),
        slowest_tests=lists.slowest_tests(report.cases),
        several_suites=len({case.suite for case in report.cases}) > 1,
        is_listed=len(report.cases) <= MAX_LISTED,
        index=index_blocks(report.cases, failures.anchor),
        root="",
    )


def render_log(log: str, parts: Sequence[Part]) -> Iterator[str]:
    template = _environment().get_template("log.html.jinja")
    return template.generate(log=log, log_parts=parts, root="../" * page_of(log).count("/"))


@cache
def asset(name: str) -> Markup:
    return Markup(files("gpulane.report.formats.page").joinpath(name).read_text(encoding="utf-8"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("gpulane.report.formats.page"),
        autoescape=True,
        extensions=[_Unindented],
        finalize=text.shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style, script = asset("style.css"), asset("script.js")
    sources = f"style-src 'self' {_source(style)}; script-src {_source(script)}"
    environment.globals.update(
        phrases=phrases,
        finding_kind=finding_kind,
        finding_anchor=finding_anchor,
        message_of=message_of,
        shown_difference=shown_difference,
        what_differed=what_differed,
        state_of=state_of,
        version=__version__,
        style=style,
        script=script,
        policy=f"default-src 'none'; base-uri 'none'; {sources}",
        page_file=PAGE_FILE,
        style_file=STYLE_FILE,
    )
    environment.filters.update(
        block=text.block,
        folded=text.folded,
        command=text.command,
        prose=text.prose,
        moment=text.moment,
        address=text.address,
        anchor=_anchor,
        number="{:,}".format,
        share="{:.0%}".format,
        percent="{:.3%}".format,
        duration=phrases.duration,
        plural=phrases.plural,
    )
    return environment


def _anchor(case: Case) -> str:
    return anchor_of_test(case.target, case.suite, case.id)


def _source(asset: str) -> str:
    """Hashes an asset for the content policy, so that no other runs, should escaping ever fail."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(asset.encode()).digest()).decode()}'"
