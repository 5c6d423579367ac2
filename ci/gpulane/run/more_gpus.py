"""Finds the tests that skipped for want of GPUs, and could run with more. It starts nothing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpulane.model.attempts import Attempt, Collection, Result
from gpulane.model.plan import Item
from gpulane.model.project import Suite
from gpulane.model.skips import gpus_marked, gpus_wanted
from gpulane.run.resuming import RemainingWork
from gpulane.run.scheduler import FilePart
from gpulane.util.patterns import matching


class Want(NamedTuple):
    gpus: int
    exact: bool = False  # a marker says so; a skip's reason only gives the fewest


def skipped_for_gpus(
    items: Sequence[Item], suite: Suite, attempts: Sequence[Attempt]
) -> dict[str, dict[str, Want]]:
    """Returns such tests by file, with the GPUs that each wants. A stated `gpus` yields only to a marker."""
    planned = {item.file for item in items}
    files = set() if suite.gpus != 1 or suite.gpus_stated is True else set(planned)
    for override in suite.overrides:
        if override.gpus is not None:
            files -= matching(override.paths, list(files))
    last = {r.test: r for attempt in attempts for r in attempt.records if isinstance(r, Result)}
    wanted: dict[str, dict[str, Want]] = defaultdict(dict)
    for test, result in last.items():
        file = test if test in planned else test.partition("::")[0]
        if result.outcome != "skipped":
            continue
        if marked := gpus_marked(result.reason):
            wanted[file][test] = Want(marked, exact=True)
        elif file in files and (count := gpus_wanted(result.reason)):
            wanted[file][test] = Want(count)
    return wanted


def wider_work(
    items: Sequence[Item],
    attempts: Sequence[Attempt],
    wanted: Mapping[str, Mapping[str, Want]],
    had: Mapping[str, int],
    most: int,
) -> RemainingWork:
    """Plans to run the `wanted` tests again. `had` holds the GPUs of each file that has had more already."""
    collections = {(r.file, r.piece): r for a in attempts for r in a.records if isinstance(r, Collection)}
    work = RemainingWork(needed=False)
    for item in items:
        needs = _needs(wanted.get(item.file, {}), had.get(item.file, 1), most)
        collection = collections.get((item.file, item.piece))
        tests = set(collection.tests if collection else ())
        skipped_whole = item.file in needs and not tests
        for count in sorted(set(needs.values())):
            chosen = {test for test in tests if needs.get(test) == count}
            if skipped_whole or chosen:
                work.parts.append(FilePart(replace(item, gpus=count), done=tests - chosen))
        work.anew += [item.file] if skipped_whole and item.file not in work.anew else []
    work.needed = bool(work.parts)
    return work


def _needs(wants: Mapping[str, Want], before: int, most: int) -> dict[str, int]:
    """Chooses the GPUs for each test of a file that can have more than `before`."""
    # A test that asks for no more than it had has not said how many it needs.
    counts = {test: count if count > before or exact else most for test, (count, exact) in wants.items()}
    counts = {test: count for test, count in counts.items() if before < count <= most}
    guessed = [test for test in counts if not wants[test].exact]
    return counts | dict.fromkeys(guessed, max((counts[test] for test in guessed), default=0))
