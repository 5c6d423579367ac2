"""Decides which files share a pytest session, under `isolation = "none"`."""

from collections import defaultdict
from collections.abc import Iterable

from gpulane.run.scheduler import FilePart


def by_session(
    parts: Iterable[FilePart], *, has_gpus: bool, sessions: int
) -> tuple[list[FilePart], list[list[FilePart]]]:
    """Returns the parts that get a process each, and the groups of those that share sessions.

    A process sees the same GPUs all its life, so files that need different numbers cannot share one. Where
    several `sessions` may run at once, the exclusive files share one of their own.
    """
    alone, groups = [], defaultdict(list)
    for part in parts:
        item = part.item
        if item.isolation == "none" and not (part.finished or item.ranks):
            groups[item.gpus * has_gpus, item.exclusive and sessions > 1].append(part)
        else:
            alone.append(part)
    return alone, [sorted(group, key=_order) for group in groups.values()]


def _order(part: FilePart) -> tuple[bool, bool, str, int]:
    """Puts first a part that may decide the session's allocation and priority."""
    return (not part.item.exclusive, not part.item.urgent, part.item.file, part.item.piece)
