"""Corrects a job by what pytest listed when it ran. The report and `--resume` must see this alike."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from gpulane.model.attempts import Attempt, Listing
from gpulane.model.plan import Item, Job


def listings_in(attempts: Iterable[Attempt]) -> list[Listing]:
    return [record for attempt in attempts for record in attempt.records if isinstance(record, Listing)]


def listed_job(
    job: Job, listings: Sequence[Listing], item_for: Callable[[str], Item] = lambda file: Item(file=file)
) -> Job:
    """Adds this shard's unplanned files and dealt pieces, and drops those that pytest never collected."""
    if not listings:
        return job
    ignored = set.intersection(*(set(listing.ignored) for listing in listings))
    own = {file for listing in listings for file, shard in listing.unplanned.items() if shard == job.shard}
    kept = [item for item in job.items if item.file not in ignored]
    kept += listings[0].dealt
    return replace(job, items=(*kept, *map(item_for, sorted(own.difference(item.file for item in kept)))))
