"""Shares files out over shards, so that the slowest ends as early as it can."""

import heapq
import math
from collections.abc import Sequence

from gpulane.model.plan import MAX_SHARDS
from gpulane.model.timings import Piece, Shard
from gpulane.plan.cutting import Work, cuts_against_error, cuts_to_fill
from gpulane.util.errors import InputError

# Finer cuts are tried, down to pieces of these shares of a perfectly even shard...
_PIECE_SHARES = (1, 1 / 2, 1 / 4, 1 / 8)
# ...and kept if they shorten the slowest shard by this much. A guess from file sizes has to promise more.
_WORTHWHILE = 0.02
_WORTHWHILE_ON_A_GUESS = 0.1


def check_shard_count(count: int) -> None:
    if not 1 <= count <= MAX_SHARDS:
        raise InputError(f"the number of shards must be from 1 to {MAX_SHARDS}, not {count}")


def make_shards(works: Sequence[Work], count: int, workers: int = 1) -> tuple[Shard, ...]:
    """Puts every test on exactly one of `count` shards, which each run `workers` files at a time."""
    works = sorted(works, key=lambda work: work.file)
    cuts = cuts_to_fill(works, cuts_against_error(works, count), count)
    best = _pack(works, cuts, count, workers)
    even = _load(works) / (count * workers)
    gain = _WORTHWHILE if any(work.estimate.measured for work in works) else _WORTHWHILE_ON_A_GUESS
    for share in _PIECE_SHARES:
        if _slowest(best) * (1 - gain) <= even:
            break
        finer = [
            max(pieces, _pieces_within(work, even * share, count * (workers // work.width)))
            for work, pieces in zip(works, cuts, strict=True)
        ]
        shards = _pack(works, finer, count, workers)
        if _slowest(shards) < _slowest(best) * (1 - gain):
            best = shards
    return best


def shards_within(works: Sequence[Work], duration: float, workers: int = 1) -> tuple[Shard, ...]:
    """Finds few shards that each end within `duration`; or, where none do, few that come about as close."""
    most = min(MAX_SHARDS, sum(work.most_pieces(MAX_SHARDS) for work in works))
    # No number of shards is quicker than the longest thing that cannot be cut.
    floor = max(work.startup + _longest_part(work) for work in works)
    goal = duration if duration > floor else floor * (1 + _WORTHWHILE_ON_A_GUESS)
    too_few = min(most, max(1, math.ceil(_load(works) / workers / goal))) - 1
    enough, step = too_few + 1, 1
    while _slowest(best := make_shards(works, enough, workers)) > goal and enough < most:
        too_few, enough, step = enough, min(most, enough + step), step * 2
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        shards = make_shards(works, middle, workers)
        if _slowest(shards) <= max(goal, _slowest(best)):
            best, enough = shards, middle
        else:
            too_few = middle
    return best


def _longest_part(work: Work) -> float:
    return max(work.piece_seconds(work.most_pieces(MAX_SHARDS)))


def _load(works: Sequence[Work]) -> float:
    return math.fsum((work.estimate.seconds + work.startup) * work.width for work in works)


def _slowest(shards: Sequence[Shard]) -> float:
    return max(shard.seconds for shard in shards)


def _pieces_within(work: Work, seconds: float, places: int) -> int:
    return min(math.ceil(work.estimate.seconds / max(seconds, work.startup, 1e-9)), work.most_pieces(places))


def _pack(works: Sequence[Work], cuts: Sequence[int], count: int, workers: int) -> tuple[Shard, ...]:
    """Deals out the file with the heaviest piece first, each piece to another of the lightest shards."""
    cut_works = [(work, work.piece_seconds(pieces)) for work, pieces in zip(works, cuts, strict=True)]
    cut_works.sort(key=lambda pair: -(max(pair[1]) + pair[0].startup) * pair[0].width)
    contents: list[list[tuple[Piece, Work]]] = [[] for _ in range(count)]
    lightest = [(0.0, 0, index) for index in range(count)]  # load, pieces, shard
    for work, times in cut_works:
        pieces = [
            Piece(file=work.file, piece=number, pieces=len(times), seconds=round(seconds, 3))
            for number, seconds in enumerate(times, 1)
        ]
        pieces.sort(key=lambda piece: -piece.seconds)
        for start in range(0, len(pieces), count):
            batch = [(piece, heapq.heappop(lightest)) for piece in pieces[start : start + count]]
            for piece, (load, held, index) in batch:
                contents[index].append((piece, work))
                heapq.heappush(
                    lightest, (load + (piece.seconds + work.startup) * work.width, held + 1, index)
                )
    return tuple(_to_shard(content, workers) for content in contents)


def _to_shard(content: Sequence[tuple[Piece, Work]], workers: int) -> Shard:
    content = sorted(content, key=lambda pair: (-pair[0].seconds, pair[0].file, pair[0].piece))
    free_at = [0.0] * workers
    # Widest first: the runner fills the gaps that a wide file would otherwise leave.
    for piece, work in sorted(content, key=lambda pair: -pair[1].width):
        start = max(heapq.heappop(free_at) for _ in range(work.width))
        for _ in range(work.width):
            heapq.heappush(free_at, start + work.startup + piece.seconds)
    return Shard(seconds=round(max(free_at), 3), items=tuple(piece for piece, _ in content))
