"""The checks fail when they should: on a real run, whose files or answers are then falsified."""

import copy
import signal
import subprocess
from dataclasses import replace

import pytest

from support.chaos import checks
from support.chaos.episode import Episode
from support.chaos.world import TESTS, World
from support.cli import write_files
from support.waiting import wait_until


@pytest.fixture(scope="module")
def episode(folder):
    fates = dict.fromkeys(TESTS, "passes") | {TESTS[0]: "fails"}
    episode = Episode(World(folder / "project", folder / "disk"), 0, fates)
    episode.shards.sort(key=lambda shard: TESTS[0] not in shard.tests)
    episode.said, episode.truth = episode.run(episode.shards[0])
    return episode


def broken(said, truth):
    promises = (*checks.check_report(said, truth), *checks.check_complete(said, truth))
    return {promise.partition(":")[0] for promise in promises}


def with_verdict(said, verdict):
    document = said.printed | {"verdict": verdict}
    return replace(said, code=checks.EXIT_CODES[verdict], printed=document, written=document)


def with_last_case(said, **changes):
    return replace(said, cases=[*said.cases[:-1], replace(said.cases[-1], **changes)])


LIES = {
    "none": (lambda said: said, set()),
    "green": (lambda said: with_verdict(said, "passed"), {"falsely green", "real failure excused"}),
    "infra": (lambda said: with_verdict(said, "infra"), {"real failure excused"}),
    "exit code": (lambda said: replace(said, code=0), {"reports disagree"}),
    "other file": (lambda said: replace(said, written={"verdict": "unknown"}), {"reports disagree"}),
    "lost": (lambda said: with_last_case(said, outcome="not-run"), {"result lost", "not completed"}),
    "extra try": (lambda said: with_last_case(said, tries=3), {"counted twice"}),
    "repeat": (lambda said: replace(said, cases=said.cases * 2), {"counted twice", "reports disagree"}),
}


@pytest.mark.parametrize("lie", LIES)
def test_each_lie_is_caught(episode, lie):
    falsify, expected = LIES[lie]
    assert broken(falsify(copy.deepcopy(episode.said)), episode.truth) == expected


def test_a_test_that_is_run_again_is_caught(episode):
    again = checks.check_no_repeats(episode.truth.stored, episode.truth.journal)
    assert len(list(again)) == len(episode.truth.tests) - 1


def test_a_file_may_run_again_only_while_its_failure_awaits_a_retry(episode, tmp_path):
    assert not checks.unfinished_files(episode.shards[0].out)
    for attempt in episode.shards[0].out.glob("attempts/*"):
        lines = [line for line in attempt.read_text().splitlines() if '"repeat":"retry"' not in line]
        write_files(tmp_path, {f"attempts/{attempt.name}": "\n".join(lines)})
    assert checks.unfinished_files(tmp_path) == {"test_a.py"}


def test_a_forged_pass_that_fools_gpulane_does_not_fool_the_journal(episode):
    for path in episode.shards[0].out.glob("attempts/*"):
        path.write_text(path.read_text().replace('"outcome":"failed"', '"outcome":"passed"'))
    said, truth = episode.run(episode.shards[0])
    assert said.printed["verdict"] == "passed"
    assert "falsely green" in broken(said, truth)


def test_a_process_that_stays_is_caught(episode):
    env = {"CHAOS_JOURNAL": str(episode.world.journal_file)}
    with subprocess.Popen(["/bin/sleep", "60"], env=env) as process:
        # Popen can return while exec is still under way, and the environment then reads as empty.
        wait_until(lambda: process.pid in [found.pid for found in episode.world.processes()], "its start")
        assert episode.world.clear_leftovers(seconds=0) == ["/bin/sleep 60"]
    assert process.returncode == -signal.SIGKILL
