"""Finds what changed around the tests since they were last green."""

from collections.abc import Mapping

from gpulane.history.analysis.baseline import Base
from gpulane.model.history import EnvironmentChange, Group

# The likeliest culprits come first, and then the other packages.
_FIRST = ("image", "driver", "python", "torch", "triton")
_NOT_PACKAGES = ("image", "driver", "python")


def environment_changes(group: Group, now: Mapping[str, str], base: Base) -> list[EnvironmentChange]:
    """Lists the changes since the last green run or, where there was none, since the baseline."""
    reference = base.reference(group)
    green = (run for run in base.past(group) if run.sheets[group].green and run.sheets[group].complete)
    run = next(green, reference.runs[0] if reference else None)
    if run is None:
        return []
    before = run.details(group).environment
    # A run that stopped before its tests knows its image, but no package.
    names = before.keys() | now.keys() if "python" in before and "python" in now else set()
    names = (names - set(_NOT_PACKAGES)) | (before.keys() & now.keys())
    return [
        EnvironmentChange(
            target=group[0],
            name=name,
            before=before.get(name),
            after=now.get(name),
            since=run.summary.origin.commit,
        )
        for name in sorted(names, key=_rank)
        if before.get(name) != now.get(name)
    ]


def _rank(name: str) -> tuple[int, str]:
    return (next((rank for rank, word in enumerate(_FIRST) if word in name), len(_FIRST)), name)
