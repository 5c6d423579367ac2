"""Finds the tests that skipped for want of GPUs, and could run with more. It starts nothing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gpulane.model.attempts import Attempt, Collection, Result
from gpulane.model.plan import Item
from gpulane.model.project import Suite
from gpulane.model.skips import gpus_wanted
from gpulane.run.resuming import RemainingWork
from gpulane.run.scheduler import FilePart
from gpulane.util.patterns import matching


def skipped_for_gpus(
    items: Sequence[Item], suite: Suite, attempts: Sequence[Attempt]
) -> dict[str, dict[str, int]]:
    """Returns, for each file with no stated `gpus`, such tests and how many GPUs each asks for."""
    if suite.gpus != 1 or suite.gpus_stated is True:
        return {}
    files = {item.file for item in items}
    for override in suite.overrides:
        if override.gpus is not None:
            files -= matching(override.paths, list(files))
    last = {r.test: r for attempt in attempts for r in attempt.records if isinstance(r, Result)}
    wanted: dict[str, dict[str, int]] = defaultdict(dict)
    for test, result in last.items():
        file = test if test in files else test.partition("::")[0]
        if file in files and result.outcome == "skipped" and (count := gpus_wanted(result.reason)):
            wanted[file][test] = count
    return wanted


def wider_work(
    items: Sequence[Item],
    attempts: Sequence[Attempt],
    wanted: Mapping[str, Mapping[str, int]],
    had: Mapping[str, int],
    most: int,
) -> RemainingWork:
    """Plans to run the `wanted` tests again. `had` holds the GPUs of each file that has had more already."""
    collections = {(r.file, r.piece): r for a in attempts for r in a.records if isinstance(r, Collection)}
    work = RemainingWork(needed=False)
    for item in items:
        before = had.get(item.file, 1)
        # A test that asks for no more than it had has not said how many it needs.
        needs = {test: count if count > before else most for test, count in wanted.get(item.file, {}).items()}
        needs = {test: count for test, count in needs.items() if before < count <= most}
        collection = collections.get((item.file, item.piece))
        tests = set(collection.tests if collection else ())
        skipped_whole = item.file in needs and not tests
        if skipped_whole or not tests.isdisjoint(needs):
            part = FilePart(replace(item, gpus=max(needs.values())), done=tests - needs.keys())
            work.parts.append(part)
            work.anew += [item.file] if skipped_whole and item.file not in work.anew else []
    work.needed = bool(work.parts)
    return work
