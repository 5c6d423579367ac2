"""The logic of bisection and of shrinking, against made-up truths."""

import math
import random
from collections import defaultdict

from hypothesis import given
from hypothesis import strategies as st

from gpulane.investigate.bisect import forks
from gpulane.investigate.bisect.bisection import Narrowed, Next, Range, WrongEnd
from gpulane.investigate.pollution.shrinking import shrink


def search(span, judge, repeat=None):
    runs = defaultdict(list)
    while isinstance(decision := forks.decide(span, runs, repeat), Next):
        runs[decision.candidate].append(judge(decision.candidate))
    return decision, runs


def line(length):
    return Range.of_list([str(number) for number in range(length + 1)])


@st.composite
def histories(draw):
    """With merges. Each commit comes with all that it holds."""
    parents, holds = {}, {"good": set()}
    for name in map(str, range(draw(st.integers(1, 20)))):
        parents[name] = draw(st.lists(st.sampled_from(list(holds)), min_size=1, max_size=2, unique=True))
        holds[name] = {name}.union(*(holds[parent] for parent in parents[name]))
    return {name: own for name, own in parents.items() if name in holds[list(parents)[-1]]}, holds


@given(histories(), st.data())
def test_the_culprit_is_always_a_suspect_and_only_skips_add_others(history, data):
    parents, holds = history
    span = Range("good", parents)
    culprit = data.draw(st.sampled_from(span.candidates))
    broken = data.draw(st.sets(st.sampled_from(span.candidates))) - {span.bad}
    found, _ = search(span, lambda at: "skip" if at in broken else "bad" if culprit in holds[at] else "good")
    *skipped, bad = found.suspects
    assert culprit in found.suspects
    assert set(skipped) <= broken
    assert bad not in broken


@given(histories(), st.data())
def test_however_failures_come_and_go_the_first_bad_commit_has_a_parent_that_passes(history, data):
    span = Range("good", history[0])
    failing = data.draw(st.sets(st.sampled_from(span.candidates))) | {span.bad}
    found, _ = search(span, lambda at: "bad" if at in failing else "good")
    (first_bad,) = found.suspects
    assert first_bad in failing
    assert not failing.issuperset(span.parents[first_bad])


def test_it_takes_logarithmic_steps_and_leaps_over_a_broken_stretch():
    def judge(at):
        return "skip" if 400 <= int(at) <= 600 else "bad" if int(at) >= 777 else "good"

    found, runs = search(line(1000), judge, repeat=1)
    assert found == Narrowed(("777",))
    assert len(runs) <= 2 + math.ceil(math.log2(1000)) + 2


def test_a_failure_that_shows_half_the_time_seldom_misleads():
    right = 0
    for seed in range(100):
        chance = random.Random(seed)
        culprit = chance.randint(1, 16)

        def judge(at, culprit=culprit, chance=chance):
            return "bad" if int(at) >= culprit and chance.random() < 0.5 else "good"

        right += search(line(16), judge)[0] == Narrowed((str(culprit),))
    assert right >= 97


def test_an_end_that_is_not_what_was_said_stops_it():
    assert search(line(9), lambda at: "good")[0] == WrongEnd("bad", "good")
    assert search(line(9), lambda at: "skip")[0] == WrongEnd("bad", "skip")
    assert search(line(9), lambda at: "bad")[0] == WrongEnd("good", "bad")
    assert search(line(9), lambda at: "skip" if at == "0" else "bad")[0] == WrongEnd("good", "skip")


@given(st.sets(st.integers(0, 255), max_size=3))
def test_shrinking_finds_just_what_is_needed_in_few_tries(needed):
    tries = []

    def fails(kept):
        tries.append(kept)
        assert kept == sorted(kept)
        return needed <= set(kept)

    assert shrink(range(256), fails) == sorted(needed)
    assert len(tries) <= 1 + 10 * len(needed)


@given(st.lists(st.sampled_from([-1, 0, 1]), max_size=12))
def test_nothing_spare_is_kept_where_some_entries_undo_others(effects):
    entries = list(enumerate([*effects, *[1] * (2 - sum(effects))]))

    def fails(kept):
        return sum(effect for _, effect in kept) >= 2

    kept = shrink(entries, fails)
    assert fails(kept)
    assert not any(fails([other for other in kept if other != entry]) for entry in kept)
