"""Picks and names the stages that count as jobs. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpulane.model.remote import WENT_WRONG, Ending

# Steps that only tell of a failure, or miss the files that it left unmade. Any other may fail for itself.
_BOOKKEEPING = ("Error signal", "Archive", "Stash some files", "Set stage result", "Pipeline error")


def is_command(step_name: str) -> bool:
    """Tells whether a step runs a command. "Shell Script" is no guide, since a label replaces it."""
    return not step_name.startswith(_BOOKKEEPING)


@dataclass(frozen=True)
class LogPart:
    url: str | None
    error: str = ""  # follows the text, where Jenkins keeps the two apart


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A stage or a parallel branch."""

    id: str
    parent: str | None = None
    name: str
    ending: Ending
    seconds: float = 0.0
    link: str
    log: tuple[LogPart, ...] = ()
    message: str = ""
    own_failure: bool = False  # one of its own steps went wrong, rather than one in a stage inside it
    failed_commands: tuple[str, ...] = ()  # the steps' ids


def as_jobs(stages: Sequence[Stage]) -> list[Stage]:
    """Picks the innermost stages, and the outer ones whose failure is not just an inner one's."""
    by_id = {stage.id: stage for stage in stages}
    paths = {stage.id: _outwards(stage, by_id) for stage in stages}
    outer = {around.id for path in paths.values() for around in path[1:]}
    around_failure = {
        around.id for path in paths.values() if path[0].ending in WENT_WRONG for around in path[1:]
    }

    def counts(stage: Stage) -> bool:
        failed_itself = stage.own_failure or stage.id not in around_failure
        return stage.id not in outer or (stage.ending in WENT_WRONG and failed_itself)

    jobs = list(filter(counts, stages))
    names = _distinct_names([paths[job.id] for job in jobs])
    return [replace(job, name=name) for job, name in zip(jobs, names, strict=True)]


def _outwards(stage: Stage, by_id: dict[str, Stage]) -> list[Stage]:
    path = [stage]
    while (parent := by_id.get(path[-1].parent or "")) and parent not in path:
        path.append(parent)
    return path


def _distinct_names(paths: list[list[Stage]]) -> list[str]:
    """Names each stage, behind as many of those around it as it takes to tell it from the others."""
    names = [path[0].name for path in paths]
    for depth in range(1, max(map(len, paths), default=0)):
        uses = Counter(names)
        for index, path in enumerate(paths):
            if uses[names[index]] > 1 and depth < len(path) and path[depth].name != path[depth - 1].name:
                names[index] = f"{path[depth].name} / {names[index]}"
    uses = Counter(names)
    return [
        name if uses[name] == 1 else f"{name} ({path[0].id})" for name, path in zip(names, paths, strict=True)
    ]
