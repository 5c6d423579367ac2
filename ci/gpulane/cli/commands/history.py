import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gpulane.cli.options import Config, History, Json, JUnitTarget, argument, option
from gpulane.util.errors import InputError

_PAGE = "history.html"


class _Group(TyperGroup):
    """Lets --html stand without its value, which Typer has no setting for."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for at, (word, following) in enumerate(zip(args, [*args[1:], "-"], strict=False)):
            if word == "--html" and following.startswith("-"):
                args[at] = f"--html={_PAGE}"
        return super().parse_args(ctx, args)


history = typer.Typer(
    cls=_Group,
    help="Record runs, and list what is flaky, slow or suspect.",
    invoke_without_command=True,
)

_WHERE = "A folder, an fsspec URL, github:OWNER/NAME or jenkins:JOB_URL."
_Readable = Annotated[str, option("H", _WHERE, "--history")]
_Writable = Annotated[str, option("H", "A folder, or an fsspec URL.", "--history")]
_Top = Annotated[int, option("N", "The most rows of each list.", "--top", min=1)]
_ListedBranch = Annotated[
    str | None,
    option("NAME", "The branch whose tests are listed.  [default: the busiest trusted one]", "--branch"),
]


@history.callback()
def _overview(
    context: typer.Context,
    location: History = None,
    branch: _ListedBranch = None,
    top: _Top = 20,
    html: Annotated[Path | None, option("[FILE]", f"Write one HTML page, by default {_PAGE}.")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    if context.invoked_subcommand:
        if location or branch or html or config or json:
            raise InputError(f"put the options after `{context.invoked_subcommand}`")
        return
    if location is None:
        raise InputError("name the history with --history H; `gpulane history --help` lists the commands")
    from gpulane.history import commands

    sys.stdout.write(commands.overview(location, config, branch, top, as_json=json, page=html))


@history.command()
def add(
    paths: Annotated[list[Path], argument("PATH", "One run's results folders, or any tool's JUnit.")],
    location: _Writable,
    commit: Annotated[
        str | None, option("SHA", "The commit tested.  [default: the results', or HEAD]")
    ] = None,
    branch: Annotated[
        str | None, option("NAME", "The branch tested.  [default: the CI engine's, or git's]")
    ] = None,
    target: JUnitTarget = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Record a run. Adding it twice changes nothing."""
    from gpulane.history import adding

    request = adding.AddRequest(
        paths=paths, history=location, config=config, commit=commit, branch=branch, target=target
    )
    sys.stdout.write(adding.add(request, as_json=json))


@history.command()
def fetch(
    location: _Readable,
    out: Annotated[Path, option("DIR", "The folder to copy the records to.")],
    base: Annotated[str | None, option("BRANCH", "The branch whose runs a CI engine is asked for.")] = None,
    config: Config = None,
) -> None:
    """Copy recent records, for steps with no credentials."""
    from gpulane.history import commands

    sys.stdout.write(commands.fetch(location, out, config, base))


@history.command()
def prune(
    location: _Writable,
    days: Annotated[
        int, option("DAYS", "Remove records older than this.", "--older-than", min=0, max=100_000)
    ],
    keep: Annotated[int, option("N", "How many records each trusted branch keeps, however old.", min=0)] = 10,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the records.")] = False,
    config: Config = None,
) -> None:
    """Remove old records."""
    from gpulane.history import commands

    sys.stdout.write(commands.prune(location, config, days=days, keep=keep, dry_run=dry_run))


@history.command()
def issues(
    location: _Readable,
    repo: Annotated[str, option("OWNER/NAME", "The repository on GitHub.")],
    branch: Annotated[str | None, option("NAME", "A trusted branch.  [default: the CI engine's]")] = None,
    config: Config = None,
) -> None:
    """Keep a GitHub issue for each cause of a red branch."""
    from gpulane.history.issues import sync_issues

    sys.stdout.write(sync_issues(location, repo, config, branch))


@history.command("import-disabled")
def import_disabled(
    file: Annotated[Path, argument("FILE", "PyTorch's disabled-tests JSON.")],
    platform: Annotated[
        list[str] | None,
        option("NAME", "Also take this platform's tests, such as inductor. May be repeated."),
    ] = None,
    days: Annotated[int, option("N", "In how many days the entries expire.", min=1, max=3650)] = 30,
    config: Config = None,
) -> None:
    """Add PyTorch's disabled tests to gpulane-quarantine.toml."""
    from gpulane.history.disabled_tests import import_disabled as import_tests

    print(import_tests(file, config, platform or (), days))
