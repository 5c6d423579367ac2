from enum import StrEnum
from typing import Annotated

import typer

from gpulane.cli.options import option


class EngineName(StrEnum):
    github = "github"
    jenkins = "jenkins"


def init(
    ci: Annotated[EngineName, typer.Option("--ci", help="The CI engine to write a pipeline for.")],
    target: Annotated[
        list[str] | None,
        option("ARCH", "An architecture for a new gpulane.toml. May be repeated.  [default: cpu]"),
    ] = None,
    runner: Annotated[
        str | None,
        option("LABEL", "Where to plan, build and report.  [default: ubuntu-latest, or any Jenkins agent]"),
    ] = None,
    source: Annotated[
        str | None,
        option("URL|WHEEL", "The gpulane to install: git+URL@REF, or a wheel.  [default: this gpulane]"),
    ] = None,
    container: Annotated[
        str | None, option("IMAGE", "On Actions: the image for jobs that have none, if runners demand one.")
    ] = None,
    rerun: Annotated[
        bool, typer.Option("--rerun", help="Run a job once more if only passing faults stopped it.")
    ] = False,
) -> None:
    """Write a gpulane.toml and a pipeline for this project. Overwrites nothing."""
    from gpulane.init.command import InitRequest, initialise

    request = InitRequest(
        engine=ci.value, targets=target or (), runner=runner, source=source, rerun=rerun, container=container
    )
    for line in initialise(request):
        print(line)
