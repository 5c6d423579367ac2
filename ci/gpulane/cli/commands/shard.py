import sys
from pathlib import Path
from typing import Annotated

from gpulane.cli.options import Json, Timings, option


def shard(
    files: Annotated[
        Path,
        option("LIST", "A file that names one test file on each line. Lines that start with # are skipped."),
    ],
    shards: Annotated[int, option("N", "How many shards to make, up to 1,000.")],
    timings: Timings = None,
    startup: Annotated[
        float | None, option("SECONDS", "The time that starting a file takes.  [default: 5]")
    ] = None,
    target: Annotated[
        str | None,
        option(
            "NAME",
            "Prefer the times of this target, or PyTorch build environment.",
            envvar="BUILD_ENVIRONMENT",
        ),
    ] = None,
    suite: Annotated[
        str | None,
        option("NAME", "Prefer the times of this suite, or PyTorch test config.", envvar="TEST_CONFIG"),
    ] = None,
    json: Json = False,
) -> None:
    """Balance a list of test files over shards, by their past times."""
    from gpulane.plan.shard_command import shard_files
    from gpulane.plan.tables import shard_table, warning_lines
    from gpulane.util.documents import json_text

    sharding = shard_files(files, timings or (), shards, startup, target, suite)
    sys.stdout.write(json_text(sharding) if json else shard_table(sharding))
    sys.stderr.write(warning_lines(sharding.warnings))
