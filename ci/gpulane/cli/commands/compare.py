from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli import options
from gpulane.cli.options import argument


def compare(
    old: Annotated[Path, argument("OLD", "A results folder, or a TORCH_LOGS file.")],
    new: Annotated[Path, argument("NEW", "The same for the later run.")],
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Say what got worse between two runs.

    It compares outcomes, graph breaks, recompiles and metrics.
    """
    from gpulane.investigate.answers import print_answer
    from gpulane.investigate.compare.command import compare_paths
    from gpulane.model.findings import EXIT_CODES

    answer = compare_paths(old, new, config)
    print_answer(answer, as_json=json)
    raise typer.Exit(EXIT_CODES[answer.report.verdict])
