"""Finds what keeps a branch red, by root cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpulane.history.analysis.baseline import Base, lately
from gpulane.history.analysis.flakes import Flakes
from gpulane.history.analysis.labels import FailureRange, failure_range_of_fault, failure_range_of_test
from gpulane.model.history import Breakage, FindingSummary, Group, PastRun


class _Sighting(NamedTuple):
    fingerprint: str
    group: Group
    test: str | None
    run: PastRun


class BranchState(NamedTuple):
    breakages: list[Breakage]  # the widest first
    unsettled: set[str]  # fingerprints that the latest runs neither show as blocking nor clear


def branch_state(base: Base, flakes: Flakes) -> BranchState:
    groups = sorted({group for run in lately(base.runs) for group in run.sheets})
    by_fingerprint = defaultdict(list)
    unsettled: set[str] = set()
    for group in groups:
        for sighting in _sightings(base, group):
            if not _is_chance(base, flakes, sighting):
                by_fingerprint[sighting.fingerprint].append(sighting)
        unsettled.update(_unsettled(list(base.past(group)), group))
    breakages = [_breakage(base, sightings) for sightings in by_fingerprint.values()]
    return BranchState(sorted(breakages, key=lambda one: (-len(one.tests), one.fingerprint)), unsettled)


def _sightings(base: Base, group: Group) -> Iterator[_Sighting]:
    """Yields the failures of the latest complete run and later ones. Only a complete run clears a failure."""
    for run in base.past(group):
        sheet = run.sheets[group]
        yield from (_Sighting(fingerprint, group, None, run) for fingerprint in sheet.faults)
        for failure in sheet.troubles:
            if failure.blocking and not failure.passed and failure.kind.startswith("test/"):
                yield _Sighting(failure.fingerprint, group, failure.test, run)
        if sheet.complete:
            return


def _is_chance(base: Base, flakes: Flakes, sighting: _Sighting) -> bool:
    """Tells whether it is a flake. A flaky test that never passes on two commits in a row is broken."""
    if sighting.test is None or not flakes.find(sighting.group, sighting.test, sighting.fingerprint):
        return False
    return _failure_range(base, sighting).first_bad == sighting.run.summary.origin.commit


def _unsettled(runs: Sequence[PastRun], group: Group) -> Iterator[str]:
    """Yields earlier failures not seen to recover, as when the machine or the test's whole file failed."""
    complete = [run for run in runs if run.sheets[group].complete]
    for earlier in complete[1:]:
        for failure in earlier.sheets[group].troubles:
            if failure.blocking and not failure.passed:
                row = complete[0].row(group, failure.test)
                whole_file = complete[0].row(group, failure.test.partition("::")[0])
                hidden = row.status == "absent" and (row.fingerprints or whole_file.fingerprints)
                if hidden or (row.status == "failed" and failure.fingerprint in row.fingerprints):
                    yield failure.fingerprint


def _breakage(base: Base, sightings: Sequence[_Sighting]) -> Breakage:
    first = sightings[0]
    order = {run.summary.origin.commit: position for position, run in enumerate(base.line)}
    one_per_group = {sighting.group: sighting for sighting in reversed(sightings)}.values()
    failure_range = max(
        (_failure_range(base, one) for one in one_per_group), key=lambda s: order.get(s.first_bad or "", -1)
    )
    return Breakage(
        fingerprint=first.fingerprint,
        gist=first.run.summary.gists.get(first.fingerprint)
        or FindingSummary(kind="test", summary=first.fingerprint),
        targets=tuple(dict.fromkeys(one.group[0] for one in sightings if one.group[0])),
        tests=tuple(dict.fromkeys(one.test for one in sightings if one.test)),
        first_bad=failure_range.first_bad or first.run.summary.origin.commit,
        last_good=failure_range.last_good,
    )


def _failure_range(base: Base, sighting: _Sighting) -> FailureRange:
    runs = list(base.past(sighting.group))
    runs = runs[runs.index(sighting.run) :]
    if sighting.test is None:
        return failure_range_of_fault(runs, sighting.group, sighting.fingerprint)
    return failure_range_of_test(runs, sighting.group, sighting.test, sighting.fingerprint)
