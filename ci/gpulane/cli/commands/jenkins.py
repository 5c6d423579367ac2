import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from gpulane.cli import options
from gpulane.cli.options import argument, option
from gpulane.model.findings import EXIT_CODES
from gpulane.model.report import Report

jenkins = typer.Typer(help="Start or follow a Jenkins build, or take a faulty node offline.")

_DAY = 86400.0
_Wait = Annotated[
    float | None,
    options.time_option("--wait", "Stop waiting after this long. The build goes on.  [default: 1d]"),
]


@jenkins.command()
def build(
    job: Annotated[str, argument("JOB", "The job's URL, or its full name under JENKINS_URL.")],
    parameters: Annotated[
        list[str] | None,
        option("NAME=VALUE", "A parameter that the job defines. May be repeated.", "--param"),
    ] = None,
    wait: _Wait = None,
    as_json: options.Json = False,
) -> None:
    """Start a build, show its log, and exit by its verdict."""
    from gpulane.remote.jenkins.builds import build_job

    log = sys.stderr if as_json else sys.stdout
    _finish(build_job(job, parameters or [], timeout=wait or _DAY, log=log), as_json)


@jenkins.command()
def follow(
    url: Annotated[str, argument("URL", "The build's URL.")],
    wait: _Wait = None,
    as_json: options.Json = False,
) -> None:
    """Show a build's log to its end, and exit by its verdict."""
    from gpulane.remote.jenkins.builds import follow_build

    _finish(follow_build(url, timeout=wait or _DAY, log=sys.stderr if as_json else sys.stdout), as_json)


@jenkins.command()
def offline(
    paths: Annotated[list[Path], argument("DIR", "The results of all the run's jobs.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")] = False,
    as_json: options.Json = False,
) -> None:
    """Take a faulty node offline, if others can do its work."""
    from gpulane.remote.jenkins.offline import take_nodes_offline

    take_nodes_offline(paths, dry_run=dry_run, as_json=as_json)


def _finish(report: Report, as_json: bool) -> NoReturn:
    from gpulane.report.printing import print_report

    print_report(report, "json" if as_json else "text")
    raise typer.Exit(EXIT_CODES[report.verdict])
