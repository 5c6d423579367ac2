import shlex
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest

from support.cli import gpulane, write_files
from support.runs import run

WITH_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}
FAILS_ONCE = """
    import os
    def test_flaky():
        first = not os.path.exists("tried")
        open("tried", "w").close()
        assert not first
"""


def config(suite=""):
    return f'version = 1\n[target.cpu]\n[suite.all]\npaths = ["tests"]\n{suite}'


def test_a_pass_on_retry_is_flaky_visible_and_not_blocking(tmp_path):
    result = run(tmp_path, {"tests/test_it.py": FAILS_ONCE}, "tests")
    assert (result.done.code, result.outcomes) == (0, {"test_flaky": "flakyFailure"})
    assert [(finding["labels"], finding["blocking"]) for finding in result.findings] == [(["flaky"], False)]


def test_flaky_tests_can_be_made_to_block(tmp_path):
    result = run(tmp_path, {"tests/test_it.py": FAILS_ONCE, "gpulane.toml": config("flaky_blocks = true")})
    assert (result.done.code, result.verdict) == (1, "test")


def test_retries_stop_at_the_budget(tmp_path):
    source = "import pytest\n@pytest.mark.parametrize('n', range(5))\ndef test_bad(n): raise ValueError(n)"
    result = run(tmp_path, {"tests/test_it.py": source, "gpulane.toml": config("retry_budget = 2")})
    assert len(list(ET.parse(result.out / "junit.xml").iter("rerunFailure"))) == 2
    assert "3 failed tests were not retried" in result.notes
    assert [len(finding["tests"]) for finding in result.findings] == [5]


def test_a_plugins_own_rerun_is_shown_as_flaky(tmp_path):
    result = run(
        tmp_path,
        {"tests/test_it.py": FAILS_ONCE},
        "tests",
        "--retries",
        "0",
        "--",
        "--reruns",
        "1",
        env=WITH_PLUGINS,
    )
    assert result.outcomes == {"test_flaky": "flakyFailure"}


def test_the_repro_command_runs_just_that_test_whatever_its_name(tmp_path):
    source = """
        import os, pytest
        @pytest.mark.parametrize("text", ["fine", "$(touch owned) 'a b'"])
        def test_text(text): assert text == "fine" or os.environ["MODE"] != "a b"
    """
    files = {"tests/é dir/test_it.py": source, "gpulane.toml": config('retries = 0\nenv = { MODE = "a b" }')}
    (finding,) = run(tmp_path, files).findings
    command = finding["repro"].replace("python -m", f"{shlex.quote(sys.executable)} -m")
    again = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed in" in again.stdout
    assert "KeyError" not in again.stdout
    assert not (tmp_path / "owned").exists()


def test_pytests_own_settings_apply(tmp_path):
    files = {
        "pytest.ini": "[pytest]\naddopts = -x -v -n 2 --ignore=tests/old -m 'not slow'\nmarkers = slow",
        "tests/conftest.py": "collect_ignore = ['test_ignored.py', 'folder']",
        "tests/folder/deep/test_below.py": "raise RuntimeError",
        "tests/test_ignored.py": "raise RuntimeError",
        "tests/old/test_old.py": "raise RuntimeError",
        "tests/test_it.py": """
            import pytest
            def test_first(): assert False
            def test_after_dash_x(): pass
            def test_unwanted(): assert False
            @pytest.mark.slow
            def test_slow(): assert False
        """,
    }
    result = run(tmp_path, files, "tests", "--retries", "0", "--", "-k", "not unwanted", env=WITH_PLUGINS)
    assert [(finding["verdict"], finding["tests"][0].partition("::")[2]) for finding in result.findings] == [
        ("test", "test_first"),
        ("cancelled", "test_after_dash_x"),
    ]


def test_the_environment_is_recorded_once(tmp_path):
    files = {f"test_{name}.py": f"def test_{name}(): pass" for name in "ab"}
    (environment,) = run(tmp_path, files, ".", "--workers", "2").records("environment")
    assert environment["python"] == sys.version.split()[0]
    assert environment["packages"]["pytest"] == pytest.__version__


def test_progress_is_folded_under_actions_and_the_tally_is_not(tmp_path):
    done = run(tmp_path, {"test_it.py": "def test_a(): pass"}, ".", env={"GITHUB_ACTIONS": "true"}).done
    first, *_, end, tally, page = done.stderr.splitlines()
    assert (first, end) == ("::group::local-tests", "::endgroup::")
    assert "1 passed" in tally
    assert page.startswith("Report: ")


def test_a_node_id_runs_one_test(tmp_path):
    files = {"test_it.py": "def test_a(): pass\ndef test_ab(): assert False"}
    assert run(tmp_path, files, "test_it.py::test_a").outcomes == {"test_a": "passed"}
    assert run(tmp_path, files, "test_it.py::test_nope").done.code != 0


@pytest.mark.parametrize(
    ("files", "args"),
    [
        ({"tests/test_it.py": ""}, []),
        (
            {
                "tests/test_it.py": "def test_a(): pass",
                "conftest.py": "def pytest_runtestloop(): return True",
            },
            [],
        ),
        ({"tests/test_it.py": "def test_a(): pass", "conftest.py": "import nothing_like_it"}, []),
        (
            {
                "tests/test_it.py": "def test_a(): pass",
                "conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1",
            },
            [],
        ),
    ],
    ids=["no tests", "none run", "broken conftest", "a plugin fails the session"],
)
def test_what_pytest_does_not_pass_is_not_green(tmp_path, files, args):
    result = run(tmp_path, files, "tests", *args)
    assert result.verdict in ("test", "unknown")
    assert "error" in result.outcomes.values()
    assert result.done.code != 2


@pytest.mark.parametrize(
    ("args", "said"), [(["--no-such-option"], "--no-such-option"), (["-k", "a ("], "'-k'")]
)
def test_arguments_that_pytest_refuses_are_wrong_usage_and_stop_the_job(tmp_path, args, said):
    files = {f"test_{name}.py": "def test_it(): pass" for name in "ab"}
    result = run(tmp_path, files, ".", "--", *args, env={"PY_COLORS": "1"})
    assert (result.done.code, result.verdict, result.records("span")) == (2, "unknown", [])
    assert said in result.findings[0]["summary"]
    assert list(result.outcomes.values()) == ["error", "error"]


def test_a_fixture_that_kills_every_process_is_given_up_on(tmp_path):
    source = """
        import os, pytest
        @pytest.mark.parametrize("n", range(40))
        def test_n(n): os._exit(1)
    """
    result = run(tmp_path, {"test_it.py": source}, ".", "--retries", "0")
    assert result.done.json["counts"] == {"passed": 0, "failed": 25, "error": 15, "skipped": 0}


def test_shards_made_on_separate_hosts_add_up(tmp_path):
    many = "import pytest\n@pytest.mark.parametrize('n', range(10))\ndef test_n(n): pass"
    for shard in (1, 2, 3):
        files = {"tests/test_many.py": many, "tests/test_one.py": "def test_one(): pass"}
        assert run(tmp_path / f"host{shard}", files, "tests", "--shard", f"{shard}/3").done.code == 0
    folders = [f"host{shard}/gpulane-results" for shard in (1, 2, 3)]
    whole = gpulane("report", *folders, "--json", cwd=tmp_path).json
    assert (whole["verdict"], whole["counts"]["passed"]) == ("passed", 11)
    assert gpulane("report", *folders[:2], "--json", cwd=tmp_path).json["verdict"] == "unknown"


def test_longer_files_start_first(tmp_path):
    files = {f"test_{name}.py": f"def test_{name}(): pass" for name in "abc"}
    files["times.json"] = '{"test_a.py": 1, "test_b.py": 30, "test_c.py": 10}'
    result = run(tmp_path, files, ".", "--timings", "times.json")
    assert [record["file"] for record in result.records("piece-end")] == [
        "test_b.py",
        "test_c.py",
        "test_a.py",
    ]


def test_a_job_of_a_stored_plan_runs_alone(tmp_path):
    files = {f"tests/test_{name}.py": f"def test_{name}(): pass" for name in "ab"}
    write_files(tmp_path, {**files, "gpulane.toml": config("shards = 2")})
    job = gpulane("plan", "--out", ".", "--json", cwd=tmp_path).json["jobs"][1]
    result = run(tmp_path, {}, "--plan", "plan.json", "--job", job["id"])
    assert result.done.code == 0
    assert [record["file"] for record in result.records("piece-end")] == [job["items"][0]["file"]]


def test_secrets_reach_no_output_and_ci_tokens_reach_no_test(tmp_path):
    source = """
        import os
        def test_no_token(): assert "GITHUB_TOKEN" not in os.environ
        def test_leaks():
            print(os.environ["HUB_PASSWORD"])
            print([os.environ["PIN"], os.environ["API_KEY"]])
            raise ValueError(os.environ["HUB_PASSWORD"]) from OSError(os.environ["DEPLOY_SECRET"])
        def test_shortens(): assert os.environ["LONG_TOKEN"] == "x"
    """
    env = {
        "GITHUB_TOKEN": "anything",
        "HUB_PASSWORD": "plainlooking",
        "API_KEY": "unusual-key",
        "GPULANE_SECRETS": "OTHER, PIN",
        "PIN": "unusual\\quoted",
        "DEPLOY_SECRET": "first unusual line\n  second unusual line",
        "LONG_TOKEN": f"unusual{'0123456789' * 3}unusual",
    }
    result = run(tmp_path, {"test_it.py": source}, ".", env=env)
    assert result.outcomes == {"test_no_token": "passed", "test_leaks": "failure", "test_shortens": "failure"}
    written = [path.read_text() for path in result.out.rglob("*") if path.is_file()]
    texts = [*written, result.done.stdout, result.done.stderr]
    assert not any("plainlooking" in text or "unusual" in text for text in texts)


def test_an_interpreter_without_pytest_is_named(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    result = run(tmp_path, {"test_it.py": "def test_a(): pass"}, "test_it.py", "--python", "bare/bin/python")
    assert result.done.code == 4
    assert "cannot import pytest" in result.findings[0]["summary"]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["nowhere"], "nowhere"),
        ([], "gpulane.toml"),
        ([".", "--shard", "0/2"], "I from 1 to N"),
        ([".", "--shard", "3/2"], "I from 1 to N"),
        ([".", "--timeout", "0"], "longer than zero"),
        ([".", "--timeout", "nan"], "longer than zero"),
        ([".", "--python", "python-of-no-kind"], "python-of-no-kind"),
        ([".", "--out", "test_it.py"], "--out"),
        ([".", "--suite", "x"], "--suite"),
        (["--resume", "."], "nothing to resume"),
    ],
)
def test_wrong_usage_is_explained(tmp_path, args, said):
    done = run(tmp_path, {"test_it.py": "def test_a(): pass"}, *args).done
    assert (done.code, done.stdout) == (2, "")
    assert said in done.stderr
