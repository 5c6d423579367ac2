import random

import pytest

from gpulane.run.protocol import FoundTest
from gpulane.run.suites.dealing import Times, cut_by_dependencies, cut_in_order, deal


@pytest.mark.parametrize("seed", range(20))
def test_every_case_is_dealt_once_in_its_order_and_the_shards_are_even(seed):
    chance = random.Random(seed)
    found = {f"b{b}": [FoundTest(f"b{b}::{n}") for n in range(chance.randrange(30, 90))] for b in range(3)}
    known = {one.test: chance.uniform(0, 2) for tests in found.values() for one in tests}
    shards = chance.randint(1, 5)
    pieces = cut_in_order(found, Times(known), {"b0", "b1", "b2"}, shards)
    assert [test for piece in pieces for test in piece.tests] == list(known)
    hands = deal(pieces, shards)
    assert sorted(piece for hand in hands for piece in hand) == sorted(pieces)
    assert max(sum(piece.seconds for piece in hand) for hand in hands) <= 1.25 * sum(known.values()) / shards


def test_a_binary_that_may_not_be_cut_stays_whole():
    found = {"b": [FoundTest(f"b::{n}") for n in range(9)], "empty": []}
    assert [len(piece.tests) for piece in cut_in_order(found, Times({}), (), 4)] == [9]


def test_dependencies_and_fixtures_keep_tests_together():
    tests = [
        FoundTest("up", fixtures=("db",)),
        FoundTest("free", after=("not chosen",)),
        FoundTest("read", after=("write",)),
        FoundTest("query", fixtures=("db",)),
        FoundTest("write"),
    ]
    pieces = cut_by_dependencies({"build": tests}, Times({}))
    assert [piece.tests for piece in pieces] == [("up", "query"), ("free",), ("read", "write")]
