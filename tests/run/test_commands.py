"""`command` suites, and set-up and tear-down."""

import subprocess
import sys

import pytest

from support.clock import LIMIT, clock_env
from support.runs import processes_in, run

PASSED = '<testsuite><testcase classname="C" name="test_a"/></testsuite>'
FAILED = (
    '<testsuite><testcase classname="C" name="test_a"><failure message="assert 0"/></testcase></testsuite>'
)


def run_command(root, script, *args, suite='junit = "reports/**/*.xml"', files=None, env=None):
    config = f'version = 1\n[target.cpu]\n[suite.upstream]\ncommand = "bash test.sh"\n{suite}'
    project = {"gpulane.toml": config, "test.sh": f"mkdir -p reports/a reports/b\n{script}"}
    return run(root, {**project, "passed.xml": PASSED, "failed.xml": FAILED, **(files or {})}, *args, env=env)


def test_a_command_is_told_its_shard_and_is_not_retried(tmp_path):
    script = 'echo "$TEST_CONFIG $SHARD_NUMBER/$NUM_TEST_SHARDS" >> calls; cp failed.xml reports/; exit 1'
    result = run_command(tmp_path, script, "--shard", "2/3")
    assert (tmp_path / "calls").read_text() == "upstream 2/3\n"
    assert (result.verdict, result.outcomes, len(result.findings)) == ("test", {"test_a": "failure"}, 1)


def test_a_failed_test_does_not_stand_for_a_failure_outside_the_junit(tmp_path):
    result = run_command(tmp_path, "cp failed.xml reports/; python -c '{}[\"head_dim\"]'")
    summaries = {finding["summary"] for finding in result.findings if finding["blocking"]}
    assert (len(summaries), "KeyError: 'head_dim'" in summaries) == (2, True)


def test_its_own_retry_counts_once_as_flaky(tmp_path):
    first, second = "reports/t-fedcba9876543210.xml", "reports/t-0123456789abcdef.xml"
    result = run_command(tmp_path, f"cp failed.xml {first}; sleep .05; cp passed.xml {second}")
    assert (result.verdict, result.outcomes) == ("passed", {"test_a": "flakyFailure"})


def test_a_pass_on_another_backend_hides_no_failure(tmp_path):
    result = run_command(tmp_path, "cp failed.xml reports/a/t.xml; sleep .05; cp passed.xml reports/b/t.xml")
    assert (result.verdict, result.outcomes) == ("test", {"test_a": "failure", "test_a #2": "passed"})


@pytest.mark.parametrize(
    "script",
    [
        "true",
        "cp passed.xml reports/; exit 1",
        "cp passed.xml reports/; kill -9 $$",
        "cp passed.xml reports/; head -c 30 passed.xml > reports/cut.xml",
        "echo '<testsuite/>' > reports/none.xml",
    ],
    ids=["only a stale report", "unexplained exit", "killed", "damaged report", "no tests"],
)
def test_the_unexplained_is_not_green(tmp_path, script):
    result = run_command(tmp_path, script, files={"reports/a/stale.xml": PASSED})
    assert result.verdict in ("unknown", "test")
    assert "error" in result.outcomes.values()


def test_without_junit_the_log_explains_a_failure_and_stays_text(tmp_path):
    script = "echo '::error::forged'; echo '##[error]forged'; echo data > /dev/full"
    result = run_command(tmp_path, script, suite="")
    assert (result.done.code, result.findings[0]["cause"]) == (1, "exception")  # no disk is full
    assert "No space left" in result.findings[0]["summary"]
    assert "| ::error::forged" in result.done.stderr
    assert "##[" not in result.done.stderr


def test_a_silent_command_is_stopped(tmp_path):
    hang = f"setsid python -c 'import time; time.skip({LIMIT}); time.sleep(600)'"
    result = run_command(
        tmp_path, f"cp passed.xml reports/; {hang}", "--silence-timeout", LIMIT, env=clock_env(tmp_path)
    )
    assert (result.findings[0]["cause"], result.outcomes["test_a"]) == ("timeout", "passed")
    assert processes_in(tmp_path) == []


def run_hooks(root, setup, teardown, test="pass"):
    config = (
        f'version = 1\n[target.cpu]\n[suite.all]\npaths = ["tests"]\nsetup = {setup}\nteardown = {teardown}'
    )
    return run(root, {"gpulane.toml": config, "tests/test_it.py": f"import os\ndef test_it(): {test}"})


def test_a_server_from_setup_lives_until_teardown(tmp_path):
    server = "(while true; do echo chatter; sleep .01; done) & echo $! > pid"
    result = run_hooks(tmp_path, [server], ["kill -0 $(cat pid)"], "os.kill(int(open('pid').read()), 0)")
    assert (result.verdict, result.outcomes) == ("passed", {"test_it": "passed"})
    assert processes_in(tmp_path) == []


def test_a_failed_setup_is_the_one_finding_and_teardown_still_runs(tmp_path):
    result = run_hooks(tmp_path, ["python -c 1/0", "touch second"], ["touch torn-down"])
    (finding,) = result.findings
    assert "ZeroDivisionError" in finding["summary"]
    assert set(result.outcomes.values()) == {"error"}
    assert [(tmp_path / name).exists() for name in ("second", "torn-down")] == [False, True]


def test_a_failed_teardown_is_not_green(tmp_path):
    result = run_hooks(tmp_path, [], ["false | cat"])
    assert (result.verdict, result.outcomes["test_it"]) == ("unknown", "passed")


def test_the_repro_is_the_command_even_where_its_junit_names_a_pytest_test(tmp_path):
    command = f"{sys.executable} -m pytest -p no:cacheprovider --junitxml=out.xml -k 'not other' ."
    config = f'version = 1\n[suite.own]\ncommand = "{command}"\njunit = "out.xml"\n'
    result = run(tmp_path, {"gpulane.toml": config, "test_a.py": "def test_a(): assert 0"})
    assert result.findings[0]["repro"] == f"TEST_CONFIG=own SHARD_NUMBER=1 NUM_TEST_SHARDS=1 {command}"


def test_the_repro_of_a_pipeline_fails_as_it_did(tmp_path):
    result = run(
        tmp_path, {"gpulane.toml": 'version = 1\n[suite.own]\ncommand = "exit $SHARD_NUMBER | cat"\n'}
    )
    assert subprocess.run(result.findings[0]["repro"], shell=True).returncode == 1
