from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli.options import Config, argument, option, time_option
from gpulane.model.findings import EXIT_CODES

pipeline = typer.Typer(help="Run a step of the generated pipelines.")

_Folder = Annotated[Path, argument("DIR", "The folder of plan.json, for the findings.")]
_Jobs = Annotated[list[str] | None, option("ID", "A job of the plan. May be repeated.", "--job")]


@pipeline.command()
def labels(folder: _Folder, matrix: Annotated[Path, option("FILE", "The matrix to rewrite.")]) -> None:
    """Leave out the jobs whose labels no Jenkins agent has."""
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
    """Cancel the Actions runs that wait too long for a runner."""
    from gpulane.pipeline.queue import cancel_stuck_runs

    for line in cancel_stuck_runs(config):
        print(line)


@pipeline.command()
def stop(
    folder: _Folder,
    reports: Annotated[Path, option("DIR", "The folder with each failed job's report.json.")],
    job: _Jobs = None,
    config: Config = None,
) -> None:
    """Exit with 4 if the run has reached `max_failures`."""
    from gpulane.pipeline.stopping import stop_if_failing

    if stop_if_failing(folder, job or (), reports, config):
        raise typer.Exit(EXIT_CODES["cancelled"])


@pipeline.command()
def comment(
    wait: Annotated[
        float | None, time_option("--wait", "Wait this long for the result, and publish it.")
    ] = None,
) -> None:
    """Carry out a `/gpulane` comment on a pull request."""
    from gpulane.pipeline.comments import answer_comment

    for line in answer_comment(wait or 0):
        print(line, flush=True)


@pipeline.command()
def request() -> None:
    """Print what a comment asked of this run, as a step's outputs."""
    from gpulane.pipeline.comments import request_outputs

    print(request_outputs(), end="")
