import os
from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli import options
from gpulane.cli.options import argument, option


def pollution(
    test: Annotated[str, argument("TEST", "The node id or file that fails after others.")],
    paths: Annotated[
        list[str] | None, argument("PATH", "The files and folders to suspect.  [default: its suite]")
    ] = None,
    target: options.SearchTarget = None,
    suite: options.SearchSuite = None,
    python: options.Python = None,
    timeout: options.Timeout = None,
    out: Annotated[Path, option("DIR", "The folder for each run's log.")] = Path("gpulane-pollution"),
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Find the earlier tests that break one which passes alone."""
    from gpulane.investigate.answers import print_answer
    from gpulane.investigate.options import TestSelector
    from gpulane.investigate.pollution.command import find_pollution

    sought = TestSelector(
        test=test,
        folder=os.getcwd(),
        config=str(config) if config else None,
        target=target,
        suite=suite,
        python=python,
        timeout=timeout,
    )
    answer, exit_code = find_pollution(sought, paths or (), out)
    print_answer(answer, as_json=json)
    raise typer.Exit(exit_code)
