"""Replays and quarantine under real pytest, where hooks and fixtures decide. Each file is one case."""

import subprocess

import pytest

from support.runs import run

ONCE = """
import os, pytest
def once(name):
    first = not os.path.exists(name)
    open(name, "w").close()
    assert not first
"""
FILES = {
    "test_order.py": "SEEN = []\ndef test_a(): SEEN.append(1)\ndef test_order(): assert not SEEN",
    "test_flake.py": f"{ONCE}def test_b(): pass\ndef test_flake(): once('flake')",
    "hook/conftest.py": """
        import sys
        def pytest_sessionfinish(session):
            if any(getattr(sys.modules.get(name), "LEAKS", ()) for name in ("test_hook", "test_held_leak")):
                session.exitstatus = 1
    """,
    "hook/test_hook.py": f"{ONCE}LEAKS = []\ndef test_hides(): once('h')\ndef test_leak(): LEAKS.append(1)",
    "hook/test_held_leak.py": "LEAKS = []\ndef test_held(): assert 0\ndef test_leaks(): LEAKS.append(1)",
    "count/conftest.py": """
        import pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtestloop(session):
            yield
            session.testsfailed += any(item.name == "test_counted" for item in session.items)
            return True
    """,
    "count/test_held_count.py": "def test_counted(): assert 0, 'counted'",
    "count/test_held_alone.py": "def test_not_counted(): assert 0, 'not counted'",
    "guarded/conftest.py": """
        import sys
        def pytest_sessionfinish(session, exitstatus):
            if exitstatus == 0 and getattr(sys.modules.get("test_held_guard"), "LEAKS", ()):
                session.exitstatus = 1
    """,
    "guarded/test_held_guard.py": "LEAKS = []\ndef test_x(): assert 0\ndef test_spills(): LEAKS.append(1)",
    "guarded/test_held_clean.py": """
        import os, pytest
        MADE = []
        def test_makes(): MADE.append(1); assert 0, "makes"
        def test_needs(): assert MADE
        def test_skips_once():
            if not os.path.exists("skipped"):
                os.mkdir("skipped"); pytest.skip()
    """,
    "same/conftest.py": """
        def pytest_sessionfinish(session, exitstatus):
            session.exitstatus = 0 if exitstatus == 5 else exitstatus
    """,
    "same/test_same.py": "def test_real(): assert 0, 'real'",
    "same/test_held_same.py": "def test_excused(): assert 0, 'excused'",
    "test_held_too.py": """
        import pytest
        @pytest.fixture(scope="module")
        def sound(): yield
        @pytest.fixture
        def own(sound):
            yield
            raise KeyError("own")
        def test_own_fixture(own): pass
    """,
    "test_held.py": """
        import pytest
        @pytest.fixture(scope="module")
        def server(): raise KeyError("server")
        @pytest.fixture(scope="module", autouse=True)
        def pool():
            yield
            raise KeyError("pool")
        def test_set_up(server): pass
        def test_cached_set_up(server): pass
        def test_torn_down(): pass
    """,
    "gpulane.toml": "version = 1\n[suite.all]\npaths = ['.']\nretry_budget = 30",
    "gpulane-quarantine.toml": """
        version = 1
        [[quarantine]]
        test = "*test_held*"
        reason = "flaky"
        expires = 2999-01-01
    """,
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return run(tmp_path_factory.mktemp("project"), FILES, "--workers", "2")


def finding_of(result, name):
    return next(finding for finding in result.findings if any(t.endswith(name) for t in finding["tests"]))


def test_an_order_dependent_failure_blocks_and_its_command_fails(result):
    finding = finding_of(result, "test_order")
    assert (finding["labels"], finding["blocking"]) == (["order-dependent"], True)
    assert finding["repro"].endswith("test_order.py::test_a test_order.py::test_order")
    assert subprocess.run(finding["repro"], shell=True, cwd=result.out.parent).returncode == 1


def test_a_flake_passes_its_replay(result):
    assert not finding_of(result, "test_flake")["blocking"]
    assert result.outcomes["test_flake"] == "flakyFailure"


def test_a_flake_does_not_hide_a_hook_that_fails_the_session_for_a_later_test(result):
    assert finding_of(result, "test_hides")["labels"] == ["flaky"]
    assert finding_of(result, "test_hook.py")["blocking"]


def test_quarantine_excuses_a_tests_own_fixture_and_no_shared_one(result):
    names = ("test_own_fixture", "test_set_up", "test_cached_set_up", "test_torn_down")
    assert [finding_of(result, name)["blocking"] for name in names] == [False, True, True, True]


def test_a_quarantined_failure_does_not_hide_a_hook_that_fails_the_session(result):
    assert [finding_of(result, name)["blocking"] for name in ("test_held", "test_held_leak.py")] == [
        False,
        True,
    ]


def test_nor_one_that_adds_to_the_count_of_failures(result):
    assert finding_of(result, "test_held_count.py")["blocking"]
    assert not any("count/test_held_alone.py" in finding["tests"] for finding in result.findings)


def test_nor_one_that_checks_only_when_no_test_failed(result):
    assert finding_of(result, "test_held_guard.py")["blocking"]
    assert not finding_of(result, "test_makes")["blocking"]
    assert (result.outcomes["test_makes"], result.outcomes["test_needs"]) == ("failure", "passed")


def test_a_replay_for_a_hook_s_sake_turns_no_skip_into_a_pass(result):
    assert result.outcomes["test_skips_once"] == "skipped"


def test_a_hook_that_sets_the_same_status_again_is_no_failure(result):
    failed = {test for finding in result.findings for test in finding["tests"]}
    assert failed.isdisjoint(["same/test_same.py", "same/test_held_same.py", "guarded/test_held_clean.py"])
    assert [finding_of(result, name)["blocking"] for name in ("test_real", "test_excused")] == [True, False]
