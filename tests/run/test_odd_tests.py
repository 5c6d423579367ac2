"""Tests and calls that are legal but unusual, and must still get a true answer."""

import os
import signal
import subprocess

import psutil
import pytest

from gpulane.run.exit_status import running_test_failure
from gpulane.run.protocol import Ended, Task
from support.cli import GPULANE, gpulane, write_files
from support.runs import processes_in, run, started
from support.waiting import wait_until

PASSES, FAILS = "def test_good(): pass", "def test_bad(): assert False"


@pytest.mark.parametrize("trouble", ["os.abort()", "raise RuntimeError('leak')"])
def test_a_shared_fixtures_broken_teardown_is_not_flaky(tmp_path, trouble):
    source = f"""
        import os, pytest
        @pytest.fixture(scope="module")
        def group():
            yield
            {trouble}
        def test_uses_it(group): pass
        def test_last(): pass
    """
    result = run(tmp_path, {"test_it.py": source}, ".")
    assert (result.done.code, result.verdict) == (1, "test")
    assert result.findings[0]["repro"].endswith(
        " python -m pytest test_it.py::test_uses_it test_it.py::test_last"
    )


def test_nor_is_the_teardown_of_its_previous_parameter(tmp_path):
    source = """
        import pytest
        @pytest.fixture(scope="module", params=["broken", "sound"])
        def backend(request):
            yield
            assert request.param == "sound"
        def test_it(backend): pass
    """
    assert run(tmp_path, {"test_it.py": source}, ".").verdict == "test"


def test_a_last_test_is_still_retried_after_a_sound_teardown(tmp_path):
    source = """
        import os, pytest
        @pytest.fixture(scope="module")
        def group(): yield
        def test_uses_it(group): pass
        def test_last():
            first = not os.path.exists("tried")
            open("tried", "w").close()
            assert not first
    """
    assert run(tmp_path, {"test_it.py": source}, ".").outcomes["test_last"] == "flakyFailure"


def test_output_left_non_blocking_harms_no_test(tmp_path):
    source = """
        import os
        def test_unblocks(): os.set_blocking(1, False)
        def test_prints(): print("x" * 5_000_000)
    """
    assert set(run(tmp_path, {"test_it.py": source}, ".").outcomes.values()) == {"passed"}


def test_a_test_that_stops_pytest_is_shown_with_its_reason(tmp_path):
    source = """
        import pytest
        def test_interrupts(): raise KeyboardInterrupt
        def test_exits(): pytest.exit("no device", returncode=0)
        def test_after(): pass
    """
    result = run(tmp_path, {"test_it.py": source}, ".", "--retries", "0")
    assert result.outcomes == {"test_interrupts": "failure", "test_exits": "failure", "test_after": "passed"}
    assert "in test_interrupts" in result.failure("test_interrupts")["details"]
    assert "no device" in result.failure("test_exits")["message"]


def test_an_exit_by_pytest_timeout_is_a_timeout():
    banner = "+" * 30 + " Timeout " + "+" * 30
    ending = Ended(status=1, output=f"{banner}\n~~~ Stack of MainThread ~~~\n{banner}\n")
    assert running_test_failure(ending, Task(kind="pytest", log="")).kind == "timeout"


def test_one_file_does_not_empty_anothers_basetemp(tmp_path):
    source = "def test_{0}(tmp_path): (tmp_path / 'kept').touch()"
    files = {f"test_{name}.py": source.format(name) for name in "ab"}
    assert run(tmp_path, files, ".", "--", "--basetemp", "scratch").verdict == "passed"
    assert len({path.resolve() for path in tmp_path.glob("scratch/**/kept")}) == 2


def test_a_path_among_pytests_arguments_is_not_dropped(tmp_path):
    result = run(tmp_path, {"a/test_a.py": PASSES, "b/test_b.py": FAILS}, "a", "--", "-v", "b")
    assert (result.verdict, sorted(result.outcomes.values())) == ("test", ["failure", "passed"])
    assert run(tmp_path, {}, ".", "--", "--ignore", "b").outcomes == {"test_good": "passed"}


def test_resume_does_not_answer_for_other_tests(tmp_path):
    run(tmp_path, {"a/test_a.py": PASSES, "b/test_b.py": FAILS}, "a")
    assert gpulane("run", "b", "--resume", "gpulane-results", cwd=tmp_path).code == 2
    assert gpulane("run", "./a", "--resume", "gpulane-results", cwd=tmp_path).code == 0


def test_a_closed_standard_error_costs_nothing(tmp_path):
    write_files(tmp_path, {"test_it.py": "import time\ndef test_it(): time.sleep(0.3)"})
    command = ["sh", "-c", 'exec "$@" 2>&-', "sh", *GPULANE, "run", ".", "--json"]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE)
    assert (done.returncode, done.stdout[:1]) == (0, b"{")


def test_a_signal_while_planning_is_in_the_exit_code(tmp_path):
    write_files(tmp_path, {"test_it.py": PASSES})
    os.mkfifo(tmp_path / "times.json")
    with started(tmp_path, ".", "--timings", "times.json") as process, (tmp_path / "times.json").open("w"):
        # Python holds a signal that comes just before a read until the read returns, and this one never does.
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING, "its read")
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM


def test_a_kill_while_preloading_leaves_no_process(tmp_path):
    files = {
        "gpulane.toml": 'version = 1\n[target.cpu]\n[suite.all]\npaths = ["test_it.py"]\npreload = ["slow"]',
        "slow.py": "import subprocess\nsubprocess.run('touch loading; sleep 100', shell=True)",
        "test_it.py": PASSES,
    }
    write_files(tmp_path, files)
    with started(tmp_path) as process:
        wait_until((tmp_path / "loading").exists, "the import to start")
        process.kill()
    wait_until(lambda: not processes_in(tmp_path), "the last process to end", 30)


def test_a_death_that_pytest_forked_reports_is_a_crash(tmp_path):
    plugin = """
        import pytest
        def pytest_runtest_protocol(item):
            item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
            report = pytest.TestReport(item.nodeid, item.location, {}, "failed", "died of signal 6", "???")
            item.ihook.pytest_runtest_logreport(report=report)
            return True
    """
    result = run(tmp_path, {"conftest.py": plugin, "test_it.py": PASSES}, ".", "--retries", "0")
    assert (result.outcomes, result.findings[0]["cause"]) == ({"test_good": "failure"}, "crash")
