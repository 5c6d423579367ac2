"""`gpulane shard`: balances a list of files for a pipeline that runs them by itself."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpulane.model.planning import FoundFile
from gpulane.model.timings import ANY, Sharding
from gpulane.plan.cutting import Work
from gpulane.plan.estimates import estimate
from gpulane.plan.jobs import STARTUP_SECONDS
from gpulane.plan.sharding import check_shard_count, make_shards
from gpulane.plan.tables import shard_table, warning_lines
from gpulane.plan.timing_lookup import look_up
from gpulane.results.timings import read_timings
from gpulane.util.documents import json_text
from gpulane.util.errors import InputError
from gpulane.util.files import read_text


class ShardRequest(NamedTuple):
    files: Path
    timings: Sequence[Path]
    shards: int
    startup: float | None = None
    target: str | None = None
    suite: str | None = None


def run_shard(request: ShardRequest, *, as_json: bool) -> tuple[str, str]:
    """Runs `gpulane shard`, and returns its output and its warnings."""
    sharding = shard_files(request)
    return json_text(sharding) if as_json else shard_table(sharding), warning_lines(sharding.warnings)


def shard_files(request: ShardRequest) -> Sharding:
    check_shard_count(request.shards)
    startup = STARTUP_SECONDS["fresh"] if request.startup is None else request.startup
    if not 0 <= startup < math.inf:
        raise InputError(f"--startup must be a number of seconds from 0 up, not {startup}")
    names = _read_list(request.files)
    targets = [request.target] if request.target else []
    runs = [look_up(names, read_timings(path), targets, request.suite or ANY) for path in request.timings]
    estimates = estimate([FoundFile(path=name) for name in names], runs)
    untimed = [name for name in names if not estimates[name].measured]
    warnings = (
        [f"no usable time for {len(untimed)} of {len(names)} files, such as {untimed[0]}"] if untimed else []
    )
    shards = make_shards([Work(name, estimates[name], startup) for name in names], request.shards)
    return Sharding(shards=shards, warnings=tuple(warnings))


def _read_list(path: Path) -> list[str]:
    lines = (line.strip() for line in read_text(path).split("\n"))
    names = sorted({line for line in lines if line and not line.startswith("#")})
    if not names:
        raise InputError(f"{path}: lists no files; write one test file a line")
    return names
