import random
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.model.planning import FoundFile
from gpulane.model.timings import Timing
from gpulane.plan.cutting import Work
from gpulane.plan.estimates import Estimate, estimate
from gpulane.plan.sharding import make_shards, shards_within

SECONDS = st.one_of(st.just(0.0), st.floats(0, 10), st.floats(0, 20_000))


@st.composite
def works(draw, workers=1):
    tests = st.lists(SECONDS, max_size=5).map(tuple)
    estimates = st.builds(Estimate, SECONDS, SECONDS, st.booleans(), tests)
    return [
        Work(f"f{n}", draw(estimates), draw(st.sampled_from([0, 1, 5])), draw(st.integers(1, workers)), split)
        for n, split in enumerate(draw(st.lists(st.booleans(), min_size=1, max_size=12)))
    ]


def timed(error=0.0, **seconds):
    return [Work(file, Estimate(time, error * time, measured=True), 5) for file, time in seconds.items()]


def pieces_of(shards):
    return {item.file: item.pieces for shard in shards for item in shard.items}


def assert_whole(shards, files):
    seen = defaultdict(list)
    for item in (item for shard in shards for item in shard.items):
        seen[item.file].append((item.piece, item.pieces))
    assert seen.keys() == {work.file for work in files}
    for work in files:
        count = len(seen[work.file])
        assert sorted(seen[work.file]) == [(piece, count) for piece in range(1, count + 1)]
        assert work.split or count == 1


@given(st.data(), st.integers(1, 30), st.integers(1, 4))
def test_no_piece_is_lost_or_repeated_and_no_shard_is_idle(data, count, workers):
    files = data.draw(works(workers))
    shards = make_shards(files, count, workers)
    assert_whole(shards, files)
    assert len(shards) == count
    if len(files) >= count or any(work.split for work in files):
        assert all(shard.items for shard in shards)
    for shard in shards:
        assert [item.seconds for item in shard.items] == sorted(
            (i.seconds for i in shard.items), reverse=True
        )
        for work in files:
            assert sum(item.file == work.file for item in shard.items) <= workers // work.width


@given(works(), st.integers(1, 8), st.randoms())
def test_the_order_of_the_files_does_not_matter(files, count, chance):
    assert make_shards(chance.sample(files, len(files)), count) == make_shards(files, count)


@given(works(), st.floats(2000, 50_000))
def test_a_target_duration_loses_nothing_and_leaves_no_shard_idle(files, duration):
    shards = shards_within(files, duration)
    assert_whole(shards, files)
    assert all(shard.items for shard in shards)


def test_a_target_duration_gives_the_fewest_shards_that_meet_it():
    shards = shards_within(timed(a=3000, b=500, c=400, d=100), 1100)
    assert len(shards) == 4
    assert max(shard.seconds for shard in shards) <= 1100


def test_a_target_duration_that_one_file_rules_out_wastes_no_shards():
    files = [Work("a", Estimate(1000), 5, split=False), *timed(b=400, c=400)]
    assert len(shards_within(files, 60)) == 2


def test_a_dominant_file_is_cut_and_small_ones_are_not():
    shards = make_shards(timed(big=4000, a=20, b=20, c=20, d=20), 4)
    assert pieces_of(shards) == {"big": 4, "a": 1, "b": 1, "c": 1, "d": 1}
    assert [shard.seconds for shard in shards] == [1030] * 4


def test_of_two_equal_files_the_volatile_one_is_cut_finer():
    steady = timed(0.01, **{f"f{n}": 600 for n in range(15)})
    pieces = pieces_of(make_shards([*steady, *timed(0.5, volatile=600)], 4))
    assert (pieces["volatile"], pieces["f0"]) == (4, 1)


def test_a_dear_start_up_prevents_cuts():
    files = [work._replace(startup=600) for work in timed(0.2, a=300, b=300)]
    assert pieces_of(make_shards(files, 2)) == {"a": 1, "b": 1}


def test_a_file_of_one_long_test_is_not_cut():
    files = [Work("one", Estimate(900, 300, True, (900,)), 5), *timed(a=10, b=10)]
    assert pieces_of(make_shards(files, 3))["one"] == 1


def test_pieces_weigh_what_their_tests_weigh():
    assert Work("a", Estimate(200, tests=(70, 10, 10, 10)), 5).piece_seconds(2) == [160, 40]


def test_workers_share_a_dominant_file():
    (shard,) = make_shards(timed(big=4000), 1, workers=4)
    assert (len(shard.items), shard.seconds) == (4, 1005)


def test_a_file_that_holds_every_worker_weighs_as_much_as_one_on_each():
    wide = Work("wide", Estimate(100, measured=True), 5, width=4)
    shards = make_shards([wide, *timed(a=100, b=100, c=100, d=100)], 2, workers=4)
    assert [(len(shard.items), shard.seconds) for shard in shards] == [(1, 105), (4, 105)]


def test_allowing_for_error_beats_trusting_the_timings():
    chance = random.Random(1)
    sizes = {f"f{n}": chance.lognormvariate(4, 1.8) for n in range(150)}

    def slowest(shards, actual):
        return max(sum(actual[item.file] / item.pieces + 5 for item in shard.items) for shard in shards)

    wary, trusting = make_shards(timed(0.2, **sizes), 8), make_shards(timed(0, **sizes), 8)
    days = [{file: time * chance.lognormvariate(0, 0.2) for file, time in sizes.items()} for _ in range(50)]
    assert sum(slowest(wary, day) for day in days) < 0.95 * sum(slowest(trusting, day) for day in days)


def forecast(**series):
    length = max(map(len, series.values()))
    runs = [
        {file: Timing(times[age]) for file, times in series.items() if times[age:]} for age in range(length)
    ]
    return estimate([FoundFile(path=file) for file in series], runs)


STEADY = {f"steady{n}": [1000] * 7 for n in range(3)}


def test_a_step_is_followed_and_jitter_is_averaged():
    assert forecast(a=[900, 900, 900, 900, 500, 500, 500], **STEADY)["a"].seconds > 850
    assert forecast(a=[900, 500, 500, 900, 900, 500, 500], **STEADY)["a"].seconds == pytest.approx(671, abs=1)


def test_a_change_common_to_all_files_is_not_volatility():
    assert forecast(a=[200, 100], b=[600, 300]) == forecast(a=[200, 200], b=[600, 600])


def test_a_time_that_collapsed_is_doubted_until_it_is_the_rule():
    doubted = forecast(a=[3, 800, 800], **STEADY)["a"]
    assert doubted.seconds == 800
    assert doubted.error > 400
    assert forecast(a=[3, 3, 3, 800], **STEADY)["a"].seconds == 3


def test_an_untrusted_time_yields_to_an_older_one_or_is_a_lower_bound():
    files = [FoundFile(path=name, size=100) for name in "abc"]
    newest = {
        "a": Timing(300, trusted=False),
        "b": Timing(9000, trusted=False),
        "c": Timing(1, trusted=False),
    }
    estimates = estimate(files, [newest, {"a": Timing(400)}])
    assert [estimates[name].seconds for name in "abc"] == [400, 9000, 400]


def test_a_new_file_is_guessed_from_its_size_at_the_others_rate():
    files = [FoundFile(path="old", size=1000), FoundFile(path="new", size=3000)]
    assert estimate(files, [{"old": Timing(50)}])["new"].seconds == 150
