"""Works out what `split = true` would have saved a job whose files stayed whole."""

from collections.abc import Mapping, Sequence

from gpulane.model.phrases import duration
from gpulane.run.scheduler import FilePart

LEAST_SECONDS, LEAST_SHARE = 3.0, 0.1  # a smaller saving is not worth a note


def split_advice(parts: Sequence[FilePart], choices: Mapping[str, bool | None], workers: int) -> str | None:
    """Returns a note, if one is due. A choice is None if the user neither allowed nor forbade a cut."""
    shared = [part for part in parts if not part.item.exclusive]
    longest = max(shared, key=lambda part: part.seconds, default=None)
    if longest is None or workers < 2 or choices[longest.item.file] is not None:
        return None

    def soonest(part: FilePart) -> float:
        """How soon the part could end with every worker to itself. Each piece pays the start-up again."""
        in_tests = sum(part.test_seconds)
        if choices[part.item.file] is False or not in_tests:
            return part.seconds
        return max(part.seconds - in_tests, 0.0) + max(in_tests / workers, *part.test_seconds)

    busy = sum(part.seconds * min(max(part.item.gpus, 1), workers) for part in shared) / workers
    exclusive = sum(part.seconds for part in parts if part.item.exclusive)
    saving = longest.seconds - max(busy, *map(soonest, shared))
    if saving < max(LEAST_SECONDS, LEAST_SHARE * (longest.seconds + exclusive)):
        return None
    return (
        f"{longest.item.file} took {duration(longest.seconds)} while other workers had nothing to do. "
        f"With split = true, or --workers {workers}, they would take some of its tests, "
        f"and save up to {duration(saving)}."
    )
