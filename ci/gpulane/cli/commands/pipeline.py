from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli.options import Config, argument, option

pipeline = typer.Typer(help="Steps of the generated pipelines that ask or steer the CI engine.")

_Folder = Annotated[Path, argument("DIR", "The folder that holds plan.json, and takes the findings.")]
_Jobs = Annotated[list[str] | None, option("ID", "A job of the plan. May be repeated.", "--job")]


@pipeline.command()
def labels(folder: _Folder, matrix: Annotated[Path, option("FILE", "The matrix to write again.")]) -> None:
    """On Jenkins: leave out the jobs whose labels no agent or cloud has."""
    from gpulane.pipeline.queue import drop_unknown_labels

    drop_unknown_labels(folder, matrix)


@pipeline.command()
def unserved(
    folder: _Folder,
    job: _Jobs = None,
    label: Annotated[str | None, option("TEXT", "The labels that those jobs waited for.")] = None,
    config: Config = None,
) -> None:
    """Record the jobs that no runner took. Without --job, it asks GitHub."""
    from gpulane.pipeline.queue import record_unserved

    record_unserved(folder, job or (), label, config)


@pipeline.command()
def watch(config: Config = None) -> None:
    """On GitHub: cancel the runs whose last jobs have waited too long for a runner."""
    from gpulane.pipeline.queue import cancel_stuck_runs

    for line in cancel_stuck_runs(config):
        print(line)
