"""How the events of several ranks become one process's, with no process."""

import random

import pytest

from gpulane.worker.ranks.merging import Merger

LOST = "RuntimeError: Connection closed by peer"


class Ranks:
    def __init__(self, count=2, tests="abc", collected=None):
        self.merger, self.events, self._now = Merger(count, "f.py"), [], 0
        for rank, own in enumerate(collected or [tests] * count):
            self.add(rank, "collected", tests=list(own), digest="".join(sorted(own)))
            self.add(rank, "ready", tests=list(own))

    def add(self, rank, event, stopped=False, **fields):
        self._now += 1
        self.events += self.merger.add(rank, {"event": event, **fields}, self._now, stopped)

    def run(self, rank, tests, outcome="passed", **fields):
        for test in tests:
            self.add(rank, "started", test=test)
            self.add(rank, "result", test=test, outcome=outcome, **fields)

    def fail(self, rank, test, message="KeyError"):
        self.run(rank, test, "failed", failure={"message": message})

    def finish(self):
        self.merger.stopping = True
        for rank in self.merger.ranks:
            if not rank.ended:
                self.add(rank.number, "ended", stopped=True, status=-9)
        self.events += self.merger.finish()
        return self.events[-1]

    @property
    def results(self):
        results = (event for event in self.events if event["event"] == "result")
        return [(one["test"], one.get("failure", {}).get("message", one["outcome"])) for one in results]


def test_a_test_is_skipped_only_if_every_rank_skips_it():
    ranks = Ranks()
    ranks.run(0, "ab", "skipped")
    ranks.run(0, "c")
    assert ranks.results == []
    ranks.run(1, "a")
    ranks.run(1, "b", "skipped")
    ranks.run(1, "c", "skipped", reason="xfail: known")
    assert ranks.results == [("a", "passed"), ("b", "skipped"), ("c", "skipped")]


def test_slower_ranks_finish_the_tests_that_a_failed_rank_had_passed():
    ranks = Ranks()
    ranks.run(1, "ab")
    ranks.fail(1, "c")
    assert ranks.merger.need_to_stop() is None
    ranks.run(0, "ab")
    assert ranks.merger.need_to_stop() == "now"
    ranks.finish()
    assert ranks.results == [("a", "passed"), ("b", "passed"), ("c", "KeyError (rank 1)")]


def test_a_rank_that_may_be_waiting_for_the_failed_one_is_not_waited_for():
    ranks = Ranks()
    ranks.add(0, "started", test="a")
    ranks.run(1, "a", "skipped")
    ranks.fail(1, "b")
    assert ranks.merger.need_to_stop() == "soon"
    ranks.finish()
    assert ranks.results == [("b", "KeyError (rank 1)")]


def test_what_a_faster_rank_passed_after_the_failed_test_does_not_count():
    ranks = Ranks()
    ranks.run(0, "abc")
    ranks.add(0, "ended", status=0, pytest_status=0)
    ranks.fail(1, "a")
    assert ranks.finish()["status"] == 1
    assert ranks.results == [("a", "KeyError (rank 1)")]


def test_a_crash_is_blamed_though_its_peer_reports_first():
    ranks = Ranks()
    ranks.add(1, "started", test="a")
    ranks.fail(0, "a", LOST)
    ranks.merger.stopping = True
    ranks.add(1, "ended", status=-11)
    ended = ranks.finish()
    assert (ranks.results, ended["rank"], ended["status"]) == ([], 1, -11)


def test_a_crash_that_cuts_off_an_earlier_test_is_charged_to_its_own_and_never_retried_alone():
    ranks = Ranks()
    ranks.run(1, "a")
    ranks.add(1, "started", test="b")
    ranks.add(1, "ended", status=-11)
    ranks.fail(0, "a", LOST)
    ranks.finish()
    assert ranks.results == []
    assert ranks.events[-3:-1] == [
        {"event": "started", "test": "b"},
        {"event": "shared-teardown", "active": True},
    ]


def test_a_rank_that_left_early_is_no_fault_of_the_network():
    ranks = Ranks(tests="a")
    ranks.run(1, "a", "skipped")
    ranks.fail(0, "a", LOST)
    ranks.finish()
    expected = "Rank 1 left while rank 0 still needed it; rank 1 had skipped a, and others had not"
    assert ranks.results == [("a", expected)]


@pytest.mark.parametrize(
    ("other", "said"), [("ab", "rank 0 has c, and rank 1 does not"), ("acb", "another order")]
)
def test_ranks_that_collect_differently_fail_the_file(other, said):
    ranks = Ranks(collected=["abc", other])
    assert ranks.merger.need_to_stop() == "now"
    ranks.finish()
    ((test, message),) = ranks.results
    assert test == "f.py"
    assert said in message


@pytest.mark.parametrize("seed", range(40))
def test_the_results_do_not_depend_on_which_rank_is_faster(seed):
    chance, tests = random.Random(seed), "abcdef"
    culprit, failing = chance.randrange(3), chance.choice(tests)
    ranks, waiting = Ranks(3, tests), {rank: list(tests) for rank in range(3)}
    while not ranks.merger.need_to_stop():
        rank = chance.choice([rank for rank, own in waiting.items() if own])
        if (rank, test := waiting[rank].pop(0)) == (culprit, failing):
            ranks.fail(rank, test)
            waiting[rank].clear()
        else:
            ranks.run(rank, test)
    ranks.finish()
    passed = [(test, "passed") for test in tests[: tests.index(failing)]]
    assert ranks.results == [*passed, (failing, f"KeyError (rank {culprit})")]
