import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli import options
from gpulane.cli.options import argument, option


def publish(
    folder: Annotated[Path, argument("DIR", "The folder that holds report.json, or that file.")],
    repo: Annotated[str | None, option("OWNER/NAME", "The repository.  [default: the CI engine's]")] = None,
    pr: Annotated[int | None, option("N", "The pull request.  [default: the CI engine's]", min=1)] = None,
    commit: Annotated[
        str | None,
        option("SHA", "The commit tested.  [default: the report's, the CI engine's, or the latest]"),
    ] = None,
    name: Annotated[
        str, option("NAME", "The check's name. Each name keeps its own comment.", "--name")
    ] = "gpulane",
    rerun: Annotated[
        bool,
        typer.Option("--rerun", help="Rerun the Actions jobs whose blocking findings are all retryable."),
    ] = False,
    wait: Annotated[
        float | None, options.time_option("--wait", "Wait this long for reruns, and publish them too.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the comment, and make no request.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Post a report to GitHub, as one comment and a check. It reads GITHUB_TOKEN."""
    from gpulane.publish.command import PublishRequest, publish_report

    request = PublishRequest(
        folder=folder,
        repo=repo,
        pull=pr,
        commit=commit,
        name=name,
        rerun=rerun,
        wait_seconds=wait or 0,
        dry_run=dry_run,
    )
    outcome = publish_report(request, os.environ)
    if json:
        sys.stdout.write(outcome.as_json())
    elif dry_run:
        sys.stdout.buffer.write(outcome.body.encode())  # Markdown is UTF-8 in any locale
    else:
        (sys.stderr if outcome.exit_code else sys.stdout).write(outcome.as_text())
    raise typer.Exit(outcome.exit_code)
