"""Limits, signals and --resume."""

import json
import signal

import pytest

from support.cli import write_files
from support.clock import LIMIT, clock_env
from support.runs import junit_outcomes, processes_in, records, run, started
from support.waiting import wait_until

PROJECT = {
    "gpulane.toml": """
        version = 1
        [target.cpu]
        [suite.all]
        paths = ["tests"]
        setup = ["setsid sleep 600 &"]
        teardown = ["touch torn-down"]
    """,
    "tests/test_long.py": """
        import os, signal, subprocess, time
        def count(name):
            with open("ran", "a") as file:
                file.write(name + " ")
        def test_before(): count("before")
        def test_stuck():
            if not os.path.exists("stuck"):
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                subprocess.Popen(["sleep", "600"], start_new_session=True)
                open("stuck", "w").close()
                time.sleep(600)
        def test_after(): count("after")
    """,
    "tests/test_short.py": "def test_short(): pass",
}
EVERY_TEST_PASSED = dict.fromkeys(["test_before", "test_stuck", "test_after", "test_short"], "passed")


def interrupt(root, number):
    write_files(root, PROJECT)
    with started(root) as process:
        wait_until(
            lambda: (root / "stuck").exists() and records(root / "gpulane-results", "result"),
            "a result and a stuck test",
        )
        process.send_signal(number)
        return process.communicate(timeout=60)[0], process.returncode


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_everything_and_still_reports(tmp_path, number):
    output, code = interrupt(tmp_path, number)
    assert (code, json.loads(output)["verdict"]) == (128 + number, "cancelled")
    outcomes = junit_outcomes(tmp_path / "gpulane-results/junit.xml")
    assert sorted(outcomes.values()) == ["error", "error", "error", "passed"]
    assert processes_in(tmp_path) == []
    assert (tmp_path / "torn-down").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_resume_runs_only_the_unfinished_files(tmp_path, number):
    interrupt(tmp_path, number)
    wait_until(lambda: not processes_in(tmp_path), "the last process to end")
    for _ in range(2):
        result = run(tmp_path, {}, "--resume", "gpulane-results")
        assert (result.done.code, result.outcomes) == (0, EVERY_TEST_PASSED)
    assert (tmp_path / "ran").read_text() == "before before after "
    assert len(result.records("manifest")) == 2


def test_a_killed_run_leaves_no_earlier_report_behind(tmp_path):
    assert run(tmp_path, {"tests/test_short.py": "def test_short(): pass"}, "tests").done.code == 0
    interrupt(tmp_path, signal.SIGKILL)
    assert not (tmp_path / "gpulane-results/junit.xml").exists()


def test_a_new_run_forgets_the_last_one_but_keeps_it_resumable(tmp_path):
    assert run(tmp_path, {"test_it.py": "def test_it(): assert 0"}, ".").done.code == 1
    fixed = run(tmp_path, {"test_it.py": "def test_it(): assert 1 "}, ".")
    assert (fixed.outcomes, fixed.findings) == ({"test_it": "passed"}, [])
    assert run(tmp_path, {}, "--resume", "gpulane-results/previous").done.json["counts"]["failed"] == 1


def test_the_job_limit_shows_the_running_test_and_accounts_for_the_rest(tmp_path):
    long = PROJECT["tests/test_long.py"].replace("time.sleep(600)", f"time.skip({LIMIT}); time.sleep(600)")
    files = {**PROJECT, "tests/test_long.py": long}
    result = run(tmp_path, files, "--job-timeout", LIMIT, "--timeout", 2 * LIMIT, env=clock_env(tmp_path))
    assert (result.verdict, result.findings[0]["cause"]) == ("test", "timeout")
    assert "in test_stuck" in result.failure("test_stuck")["details"]
    assert sorted(result.outcomes.values()) == ["error", "error", "failure", "passed"]
    assert (tmp_path / "torn-down").exists()


def test_the_limit_on_silence_spares_a_test_that_prints(tmp_path):
    source = f"""
        import pathlib, time
        def say_and_wait(text, seconds):
            print(text, flush=True)
            while not any(text in log.read_text() for log in pathlib.Path().rglob("*.log")):
                time.sleep(0.01)
            time.skip(seconds)
        def test_talks():
            for step in range(5):
                say_and_wait(f"step {{step}}", {LIMIT // 4})
        def test_silent():
            say_and_wait("last words", {LIMIT})
            time.sleep(600)
    """
    limits = ("--silence-timeout", LIMIT, "--timeout", 10 * LIMIT, "--retries", "0")
    result = run(tmp_path, {"test_it.py": source}, ".", *limits, env=clock_env(tmp_path))
    assert result.outcomes == {"test_talks": "passed", "test_silent": "failure"}
    assert f"printed nothing for {LIMIT} s" in result.failure("test_silent")["message"]
