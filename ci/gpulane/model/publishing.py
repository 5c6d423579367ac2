"""Describes what is known about a report beyond its own text, which the code under test can shape."""

from typing import Literal

from gpulane.util.data import Data

DEFAULT_NAME = "gpulane"


class CommentContext(Data, frozen=True, kw_only=True):
    """What a comment says about the run that it reports on."""

    commit: str | None = None
    outdated: bool = False  # the pull request has moved on from `commit`
    unplaced: bool = False  # nothing tells whether it has
    run_url: str = ""
    log_url: str = ""  # for findings with no link of their own
    files_url: str = ""  # of the results folder, where the engine serves single files
    page_url: str = ""  # of report.html, if there is one and the engine serves it
    job_urls: dict[str, str] = {}  # by the name that findings use
    # An address in the report becomes a link only if it starts with one of these. None: any does.
    linkable: tuple[str, ...] | None = ()
    changed_files: tuple[str, ...] = ()
    reruns: dict[str, str] = {}  # job -> what was done about it, or why not


class Annotation(Data, frozen=True, kw_only=True):
    path: str | None  # in the repository
    line: int
    level: Literal["failure", "warning"]
    title: str
    message: str


class Stamp(Data, frozen=True, kw_only=True):
    """Which result a comment holds, so that an older one cannot replace it."""

    commit: str = ""
    series: str = ""  # a digest of the workflow or Jenkins job, whose runs are numbered
    run: int = 0
    attempt: int = 0
