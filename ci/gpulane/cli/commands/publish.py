import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli import options


def publish(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that holds report.json.")],
    repo: Annotated[
        str | None, typer.Option("--repo", metavar="OWNER/NAME", help="The repository.  [default: the CI's]")
    ] = None,
    pr: Annotated[
        int | None, typer.Option("--pr", metavar="N", min=1, help="The pull request.  [default: the CI's]")
    ] = None,
    commit: Annotated[
        str | None,
        typer.Option("--commit", metavar="SHA", help="The commit tested.  [default: the report's]"),
    ] = None,
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="The check's name. Each name keeps its own comment.")
    ] = "gpulane",
    rerun: Annotated[
        bool, typer.Option("--rerun", help="Rerun the Actions jobs whose findings are all retryable.")
    ] = False,
    wait: Annotated[
        float | None, options.time_option("--wait", "Wait this long for reruns, and publish them too.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the comment, and make no request.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Post a report to GitHub, as one comment and a check. Reads GITHUB_TOKEN and GITHUB_API_URL."""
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
