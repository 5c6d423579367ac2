from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli import options
from gpulane.cli.options import argument


def orphans(
    results: Annotated[
        list[Path] | None,
        argument("RESULTS", "Results folders. Tests that every target skipped are then listed too."),
    ] = None,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """List the test files that no suite runs."""
    from gpulane.investigate.answers import print_answer
    from gpulane.investigate.orphans.command import find_orphans
    from gpulane.model.findings import EXIT_CODES

    answer = find_orphans(results or (), config)
    print_answer(answer, as_json=json)
    raise typer.Exit(EXIT_CODES[answer.report.verdict])
