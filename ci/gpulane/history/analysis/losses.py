"""Finds tests that passed on the base branch, and now do not run."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from gpulane.history.analysis.baseline import Base
from gpulane.model.history import PASSING, Group, LostTests, ResultRow


def container(test: str) -> str:
    """Returns the file of a node id, or the class of another tool's test."""
    return test.partition("::")[0]


def find_losses(
    group: Group, rows: Mapping[str, ResultRow], base: Base, should_have_run: Callable[[str], bool]
) -> tuple[LostTests, list[str]]:
    """Returns the lost tests, and those of them that no new test makes up for.

    `should_have_run` says whether this run was meant to hold all the tests of a container.
    """
    reference = base.reference(group)
    before = reference.rows() if reference else {}
    skipped, gone = [], []
    for test in (test for test, row in before.items() if row.status in PASSING):
        # A file that was skipped or failed as a whole stands for its tests.
        now = rows.get(test) or rows.get(container(test))
        if now is None and should_have_run(container(test)):
            gone.append(test)
        elif now and now.status == "skipped":
            skipped.append(test)
    is_behind = reference and reference.commit != base.merge_base and base.behind(reference.commit)
    if is_behind and (skipped or gone):
        # The branch itself may have dropped them between its last run and the merge-base.
        tip = base.tip(group)
        latest = tip.rows() if tip else before
        skipped, gone = (_still_passing(tests, latest) for tests in (skipped, gone))
    added = [test for test, row in rows.items() if test not in before and row.status != "skipped"]
    # With no ancestry to go by, what seems gone may be what the branch has gained since.
    unreplaced = _unreplaced(gone, added) if base.placed else []
    lost = LostTests(target=group[0], suite=group[1], skipped=tuple(skipped), gone=tuple(gone))
    return lost, [*skipped, *unreplaced]


def ran_as_much_as_when_green(group: Group, rows: Mapping[str, ResultRow], base: Base) -> bool:
    """Whether a command that failed still ran to its end. A red run may itself have stopped early."""
    green = base.last_green(group)
    return green is not None and all(test in rows for test in green.rows())


def _still_passing(tests: Iterable[str], rows: Mapping[str, ResultRow]) -> list[str]:
    return [test for test in tests if test in rows and rows[test].status in PASSING]


def _unreplaced(gone: list[str], added: list[str]) -> list[str]:
    """Drops the tests that moved, which keep their name, or were renamed, which keep their file."""
    for trait in (lambda test: test.rpartition("::")[2], container):
        gone, added = _without_matches(gone, added, trait), _without_matches(added, gone, trait)
    return gone


def _without_matches(tests: list[str], others: list[str], trait: Callable[[str], str]) -> list[str]:
    spare = Counter(map(trait, others))
    left = []
    for test in tests:
        spare[trait(test)] -= 1
        if spare[trait(test)] < 0:
            left.append(test)
    return left
