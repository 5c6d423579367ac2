"""A short chaos run. scripts/bench/chaos.py makes a long one."""

from support.chaos.episode import Episode
from support.chaos.world import LAST_OF_WHOLE_FILES, TESTS, World


def play(world, seed, *kinds, fates=None):
    outcome = Episode(world, seed, fates).play(kinds)
    assert not outcome.broken, "\n".join([*outcome.story, *(promise for _, promise in outcome.broken)])
    assert outcome.hits == list(kinds)


def test_faults_on_the_host(folder):
    play(
        World(folder / "host", folder / "disk"),
        1,
        *("SIGKILL gpulane", "SIGTERM gpulane", "copy a shard", "kill the fork server"),
        *("truncate an attempt", "fill the disk", "drop a shard", "kill a test process"),
    )


def test_a_failure_that_needs_its_whole_file_outlasts_kills(folder):
    fates = dict.fromkeys(TESTS, "passes") | dict.fromkeys(LAST_OF_WHOLE_FILES, "fails in order")
    play(World(folder / "host", folder / "disk"), 2, "SIGKILL gpulane", "kill a test process", fates=fates)


def test_a_killed_container(folder, engine):
    play(World(folder / "contained", folder / "disk", engine), 3, "kill the container")
