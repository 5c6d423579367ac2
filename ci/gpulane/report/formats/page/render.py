"""Renders a report as one HTML file. The markup carries the meaning; style and script only add to it."""

import base64
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gpulane import __version__
from gpulane.model import phrases
from gpulane.model.report import Report, finding_kind
from gpulane.report.formats.page import text
from gpulane.report.formats.page.failures import Failures
from gpulane.report.formats.page.grid import build_grid
from gpulane.report.formats.page.index import index_blocks
from gpulane.report.formats.page.timeline import build_timeline


def render_page(report: Report) -> Iterator[str]:
    """Yields the page in parts, so that the index of a million tests is never in memory at once."""
    failures = Failures(report)
    style, script = _asset("style.css"), _asset("script.js")
    policy = f"default-src 'none'; base-uri 'none'; style-src {_source(style)}; script-src {_source(script)}"
    template = _environment().get_template("page.html.jinja")
    return template.generate(
        report=report,
        grid=build_grid(report),
        timeline=build_timeline(report.timeline, report.jobs),
        failures=failures,
        index=index_blocks(report.cases, failures.anchor),
        style=style,
        script=script,
        policy=policy,
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("gpulane.report.formats.page"),
        autoescape=True,
        finalize=text.shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(phrases=phrases, finding_kind=finding_kind, version=__version__)
    environment.filters.update(
        block=text.block,
        command=text.command,
        prose=text.prose,
        moment=text.moment,
        number="{:,}".format,
        share="{:.0%}".format,
        percent="{:.3%}".format,
        duration=phrases.duration,
        plural=phrases.plural,
    )
    return environment


def _asset(name: str) -> Markup:
    return Markup(files("gpulane.report.formats.page").joinpath(name).read_text(encoding="utf-8"))


def _source(asset: str) -> str:
    """Hashes an asset for the content policy, so that no other runs, should escaping ever fail."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(asset.encode()).digest()).decode()}'"
