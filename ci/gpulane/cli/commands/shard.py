import sys
from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli.options import Json, Timings


def shard(
    files: Annotated[Path, typer.Option("--files", metavar="LIST", help="One test file a line.")],
    shards: Annotated[int, typer.Option("--shards", metavar="N", help="How many shards to make.")],
    timings: Timings = None,
    startup: Annotated[
        float | None,
        typer.Option("--startup", metavar="SECONDS", help="The cost of starting a piece.  [default: 5]"),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--target",
            metavar="NAME",
            envvar="BUILD_ENVIRONMENT",
            help="Prefer the times of this target, or PyTorch build environment.",
        ),
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(
            "--suite",
            metavar="NAME",
            envvar="TEST_CONFIG",
            help="Prefer the times of this suite, or PyTorch test config.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Balance a list of test files over shards, by their past times."""
    from gpulane.plan.shard_command import ShardRequest, run_shard

    request = ShardRequest(
        files=files, timings=timings or (), shards=shards, startup=startup, target=target, suite=suite
    )
    output, warnings = run_shard(request, as_json=json)
    sys.stdout.write(output)
    sys.stderr.write(warnings)
