"""Options that several commands share, so that they are spelt and explained alike."""

import contextlib
import os
from pathlib import Path
from typing import Annotated

import typer

from gpulane.util.durations import to_seconds

DEFAULT_OUT = Path("gpulane-results")


def _seconds(text: str) -> float:
    value: object = text
    with contextlib.suppress(ValueError):
        value = float(text)
    try:
        return to_seconds(value)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def time_option(name: str, text: str) -> object:
    """An option that takes seconds, or a duration as the config writes it."""
    return typer.Option(name, metavar="TIME", parser=_seconds, help=text)


def _interpreter(python: str | None) -> str | None:
    return os.path.abspath(python) if python and os.sep in python else python


Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON document; progress goes to standard error.")
]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The results folder.")]
Config = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The config file.  [default: gpulane.toml]")
]
PlanFile = Annotated[
    Path | None,
    typer.Option("--plan", metavar="FILE", help="Follow this plan.json instead of making a plan."),
]
Targets = Annotated[
    list[str] | None, typer.Option("--target", metavar="NAME", help="Only this target. May be repeated.")
]
Suites = Annotated[
    list[str] | None, typer.Option("--suite", metavar="NAME", help="Only this suite. May be repeated.")
]
Python = Annotated[
    str | None,
    typer.Option(
        "--python", metavar="PATH", callback=_interpreter, help="The interpreter that runs the tests."
    ),
]
Timeout = Annotated[
    float | None, time_option("--timeout", "The limit per test: seconds, or such as 1h30m.  [default: 15m]")
]

# For the commands that make a plan.
Timings = Annotated[
    list[Path] | None,
    typer.Option("--timings", metavar="FILE", help="One run's test times. Repeat it for older runs."),
]
Branch = Annotated[
    str | None, typer.Option("--branch", metavar="NAME", help="The branch being tested, for triggers.")
]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        "--label", metavar="NAME", help="A label of the pull request, for triggers. May be repeated."
    ),
]
Base = Annotated[
    str | None,
    typer.Option(
        "--base",
        metavar="BRANCH",
        help="The branch that the change is for: its paths and failures are compared with it.",
    ),
]
History = Annotated[
    str | None,
    typer.Option(
        "--history",
        metavar="H",
        help="Earlier runs: a folder, an fsspec URL, github:OWNER/NAME or jenkins:JOB_URL.",
    ),
]
JUnitTarget = Annotated[
    str | None,
    typer.Option(
        "--target", metavar="NAME", help="The target of other tools' JUnit, for history and quarantine."
    ),
]

# Where `bisect` and `pollution` run their test.
SearchTarget = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Where to run it; cpu needs no config.  [default: one that fits this host]"
    ),
]
SearchSuite = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Whose settings to use.  [default: the first that has the test]"),
]
