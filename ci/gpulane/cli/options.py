"""Options that several commands share, so that they are spelt and explained alike."""

import contextlib
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from gpulane.util.durations import to_seconds

DEFAULT_OUT = Path("gpulane-results")


def option(metavar: str, text: str, *names: str, **settings: Any) -> object:
    """An option that takes a value. Without `names`, it is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=text, **settings)


def argument(metavar: str, text: str) -> object:
    return typer.Argument(metavar=metavar, help=text)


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


AllowAllSkipped = Annotated[
    bool, typer.Option("--allow-all-skipped", help="Pass even if every test of a suite is skipped.")
]
Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON document, and send progress to standard error.")
]
Out = Annotated[Path, option("DIR", "The results folder.", "--out")]
Config = Annotated[
    Path | None,
    option("FILE", "The config. Its folder is the project's root.  [default: gpulane.toml]", "--config"),
]
PlanFile = Annotated[Path | None, option("FILE", "Follow this plan.json instead of making a plan.", "--plan")]
Targets = Annotated[
    list[str] | None, option("NAME", "Only this target or architecture. May be repeated.", "--target")
]
Suites = Annotated[
    list[str] | None, option("NAME", "Only this suite, whatever its triggers. May be repeated.", "--suite")
]
Python = Annotated[
    str | None, option("PATH", "The interpreter that runs the tests.", "--python", callback=_interpreter)
]
Timeout = Annotated[
    float | None, time_option("--timeout", "The time limit for each test.  [default: the suite's, or 15m]")
]

# For the commands that make a plan.
Timings = Annotated[
    list[Path] | None,
    option("FILE", "A file of one run's test times. Repeat it for older runs.", "--timings"),
]
Branch = Annotated[str | None, option("NAME", "The branch being tested, for triggers.", "--branch")]
Labels = Annotated[
    list[str] | None, option("NAME", "A label of the pull request, for triggers. May be repeated.", "--label")
]
Base = Annotated[
    str | None,
    option("BRANCH", "The branch that the change is for, and is compared with.", "--base"),
]
History = Annotated[
    str | None,
    option("H", "Earlier runs: a folder, an fsspec URL, github:OWNER/NAME or jenkins:JOB_URL.", "--history"),
]
JUnitTarget = Annotated[
    str | None, option("NAME", "The target of other tools' JUnit, for history and quarantine.", "--target")
]

# Where `bisect` and `pollution` run their test.
SearchTarget = Annotated[
    str | None, option("NAME", "The target to run it on.  [default: one that fits this host]")
]
SearchSuite = Annotated[
    str | None, option("NAME", "The suite whose settings apply.  [default: the first that has the test]")
]
