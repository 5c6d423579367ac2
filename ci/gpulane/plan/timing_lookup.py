"""Finds each file's time in a run that may name files, targets and suites in another way."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from gpulane.model.timings import ANY, TimedRun, Timing, TimingTable
from gpulane.util.spelling import folded

Parts = tuple[str, ...]


def look_up(files: Collection[str], run: TimedRun, targets: Sequence[str], suite: str) -> dict[str, Timing]:
    """Finds each file's time in the most fitting table that has it. `targets` are names for one target."""
    found: dict[str, Timing] = {}
    for table in sorted(run.tables, key=lambda table: _distance(table, targets, suite)):
        if len(found) < len(files):
            names = _recorded_names(files, table.files)
            found = {file: table.files[name] for file, name in names.items()} | found
    return found


def total_of(runs: Sequence[TimedRun], targets: Sequence[str], suite: str) -> float | None:
    """The newest sum of a suite's times on this target or on none in particular."""
    for run in runs:
        own = [table for table in run.tables if table.suite == suite and table.files]
        table = min(own, key=lambda table: _distance(table, targets, suite), default=None)
        if table and _distance(table, targets, suite)[1] <= len(targets):
            return sum(timing.seconds for timing in table.files.values())
    return None


def _distance(table: TimingTable, targets: Sequence[str], suite: str) -> tuple[bool, int, bool]:
    """Ranks a table by suite, then target, as in PyTorch: `slow` runs other tests of the same files."""
    words = {folded(word) for word in (table.target, *table.target.split("-"))}
    ranks = [rank for rank, name in enumerate(targets) if folded(name) in words]
    target_rank = min(ranks, default=len(targets) + (table.target != ANY))
    return (suite == ANY or table.suite != suite, target_rank, table.suite != ANY)


def _parts(name: str) -> Parts:
    """Makes "./a/test_b.py", "a/test_b" and the module name "a.test_b" alike."""
    dotted = name.removesuffix(".py").replace("/", ".").replace("\\", ".")
    return tuple(part for part in dotted.split(".") if part)


def _tails(parts: Parts) -> Iterable[Parts]:
    return (parts[start:] for start in range(len(parts)))


def _recorded_names(files: Collection[str], names: Collection[str]) -> dict[str, str]:
    """Matches files to recorded names, which may start below the root ("inductor/test_x") or above it."""
    matches = {file: file for file in files if file in names}
    wanted = {file: _parts(file) for file in files if file not in matches}
    free = {_parts(name): name for name in names if name not in matches}
    # Shallowest first, so that "test_ops" is test/test_ops.py and not test/functorch/test_ops.py.
    for file in sorted(wanted, key=lambda file: (len(wanted[file]), file)):
        if tail := next((tail for tail in _tails(wanted[file]) if tail in free), None):
            matches[file] = free.pop(tail)
    longer = defaultdict(list)
    for parts, name in free.items():
        for tail in _tails(parts):
            longer[tail].append(name)
    for file in wanted.keys() - matches.keys():
        if len(longer[wanted[file]]) == 1:
            matches[file] = longer[wanted[file]][0]
    return matches
