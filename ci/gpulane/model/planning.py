"""What the planner is told about the checkout and the change."""

from collections.abc import Sequence
from pathlib import Path

from gpulane.util.data import Data


class FoundFile(Data, frozen=True, kw_only=True):
    """A test file."""

    path: str  # as `Item.file`
    size: int | None = None  # in bytes
    named: bool = False
    select: tuple[str, ...] = ()


class Change(Data, frozen=True, kw_only=True):
    """The change under test, as far as triggers need it. A field is None if it is not known."""

    branch: str | None = None  # "" for a pull request or a tag
    tag: str = ""
    labels: tuple[str, ...] | None = ()
    bases: tuple[str, ...] = ()  # revisions to compare with; the first that the checkout has is used
    paths: tuple[str, ...] | None = None  # those changed, relative to the project's root
    reaches_outside: bool = False  # it also changes files of the repository that are not the project's
    event: str | None = None  # as GitHub names it. A start by hand is its branch's push
    by_hand: bool = False
    schedules: tuple[str, ...] | None = ()  # the cron expressions that started the run
    timer: float | None = None  # when a timer started it, if the engine does not say for which of them
    draft: bool | None = False
    base_branch: str | None = ""  # what a pull request or a merge queue goes to


class PlanRequest(Data, frozen=True, kw_only=True):
    config: Path | None = None
    targets: Sequence[str] = ()
    suites: Sequence[str] = ()
    also: Sequence[str] = ()  # suites that run besides the triggered ones
    shards: int | None = None  # replaces each selected suite's own count; a script is always one job
    timings: Sequence[Path] = ()  # newest first; they come before those that the config names
    # What triggers look at. None: ask the CI engine, then git.
    event: str | None = None
    branch: str | None = None
    labels: Sequence[str] | None = None
    base: str | None = None
    history: str | None = None  # a folder or URL
