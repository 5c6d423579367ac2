"""`gpulane shard`: balances a list of files for a pipeline that runs them by itself."""

import math
from collections.abc import Sequence
from pathlib import Path

from gpulane.model.planning import FoundFile
from gpulane.model.timings import ANY, Sharding
from gpulane.plan.cutting import Work
from gpulane.plan.estimates import estimate
from gpulane.plan.jobs import STARTUP_SECONDS
from gpulane.plan.sharding import check_shard_count, make_shards
from gpulane.plan.timing_lookup import look_up
from gpulane.results.timings import read_timings
from gpulane.util.errors import InputError
from gpulane.util.files import read_text


def shard_files(
    files: Path,
    timings: Sequence[Path],
    count: int,
    startup: float | None = None,
    target: str | None = None,
    suite: str | None = None,
) -> Sharding:
    check_shard_count(count)
    startup = STARTUP_SECONDS["fresh"] if startup is None else startup
    if not 0 <= startup < math.inf:
        raise InputError(f"--startup must be a number of seconds from 0 up, not {startup}")
    names = _read_list(files)
    targets = [target] if target else []
    runs = [look_up(names, read_timings(path), targets, suite or ANY) for path in timings]
    estimates = estimate([FoundFile(path=name) for name in names], runs)
    untimed = [name for name in names if not estimates[name].measured]
    warnings = (
        [f"no usable time for {len(untimed)} of {len(names)} files, such as {untimed[0]}"] if untimed else []
    )
    shards = make_shards([Work(name, estimates[name], startup) for name in names], count)
    return Sharding(shards=shards, warnings=tuple(warnings))


def _read_list(path: Path) -> list[str]:
    lines = (line.strip() for line in read_text(path).split("\n"))
    names = sorted({line for line in lines if line and not line.startswith("#")})
    if not names:
        raise InputError(f"{path}: lists no files; write one test file a line")
    return names
