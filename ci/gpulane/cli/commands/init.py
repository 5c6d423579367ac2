from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli.options import option


class EngineName(StrEnum):
    github = "github"
    jenkins = "jenkins"


def _default_engine(context: typer.Context, upgrade: bool) -> bool:
    """Lets an upgrade leave out --ci."""
    if upgrade:
        from gpulane.init.record import engines_in
        from gpulane.util.git import top_folder

        context.default_map = {"ci": next(iter(engines_in(top_folder(Path.cwd()))), "github")}
    return upgrade


def init(
    ci: Annotated[EngineName, typer.Option("--ci", help="The CI engine to write a pipeline for.")],
    upgrade: Annotated[
        bool,
        typer.Option(
            "--upgrade",
            callback=_default_engine,
            is_eager=True,
            help="Bring the pipeline up to date, and keep your edits of it. Needs no --ci.",
        ),
    ] = False,
    target: Annotated[
        list[str] | None,
        option("ARCH", "An architecture for a new gpulane.toml. May be repeated.  [default: cpu]"),
    ] = None,
    runner: Annotated[
        str | None,
        option(
            "LABEL",
            "The runner that plans, builds, reports, and tests targets that name none.  "
            "[default: ubuntu-latest, or any Jenkins agent]",
        ),
    ] = None,
    source: Annotated[
        str | None,
        option("URL|WHEEL", "The gpulane to install: git+URL@REF, or a wheel.  [default: this gpulane]"),
    ] = None,
    container: Annotated[
        str | None,
        option("IMAGE", "On Actions, the image for jobs that have none. Kubernetes runners need it."),
    ] = None,
    rerun: Annotated[
        bool | None,
        typer.Option(
            "--rerun/--no-rerun", help="Run a job once more if its blocking findings are all retryable."
        ),
    ] = None,
) -> None:
    """Write a gpulane.toml and a pipeline for this project. Only --upgrade overwrites files."""
    from gpulane.init.command import initialise
    from gpulane.init.options import InitRequest
    from gpulane.init.upgrade import upgrade as upgrade_pipelines

    request = InitRequest(
        engine=ci.value, targets=target or (), runner=runner, source=source, rerun=rerun, container=container
    )
    for line in upgrade_pipelines(request) if upgrade else initialise(request):
        print(line)
