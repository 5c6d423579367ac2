"""Works out which attempts at a job build on which. The report and `--resume` must see this alike."""

from collections.abc import Iterable, Sequence

from gpulane.model.attempts import Attempt


def in_order(attempts: Iterable[Attempt]) -> list[Attempt]:
    """Sorts attempts by start, but never before the attempt that one resumes: hosts' clocks differ."""
    waiting = sorted(attempts, key=lambda attempt: (attempt.manifest.started, attempt.manifest.id))
    ordered = []
    while waiting:
        ids = {attempt.manifest.id for attempt in waiting}
        free = (index for index, attempt in enumerate(waiting) if attempt.manifest.follows not in ids)
        ordered.append(waiting.pop(next(free, 0)))
    return ordered


def rounds_at(file: str, attempts: Sequence[Attempt]) -> list[list[int]]:
    """Groups attempts into rounds: one that began the file from nothing, with those that resumed it.

    Each is given as positions in `attempts`, which must be in order. The last attempt's round comes last.
    """
    rounds: list[list[int]] = []
    round_of: dict[str, list[int]] = {}
    for position, attempt in enumerate(attempts):
        manifest = attempt.manifest
        if manifest.follows is None or file in manifest.anew or not rounds:
            round_ = []
        else:
            round_ = round_of.get(manifest.follows, rounds[-1])  # what it follows may have been lost
            rounds.remove(round_)
        round_.append(position)
        rounds.append(round_)
        round_of[manifest.id] = round_
    return rounds
