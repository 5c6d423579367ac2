"""pytest decides which files a suite has, and under which root, config and conftests they run."""

import subprocess

import pytest

from gpulane.model.plan import Item, Job, Plan
from gpulane.model.project import Override, Suite
from gpulane.plan.unplanned import compare
from gpulane.run.suites.pytest_tasks import hash_seed
from support.cli import gpulane
from support.fake_executor import FAIL, HANG, PASS, FakeExecutor
from support.fake_jobs import run_job
from support.runs import run

YAML_PLUGIN = """
    import os, pathlib, pytest
    class Case(pytest.Item):
        def runtest(self): assert self.path.read_text() == "good"
    class Cases(pytest.File):
        def collect(self): yield Case.from_parent(self, name="case")
    def pytest_collect_file(file_path, parent):
        if file_path.suffix == ".yaml" and not os.environ.get("NO_YAML"):
            return Cases.from_parent(parent, path=file_path)
"""
PASSES, FAILS = "def test_it(): pass", "def test_it(): assert False"


def outcomes(result):
    return {record["test"]: record["outcome"] for record in result.records("result")}


def test_the_files_are_those_that_pytest_collects(tmp_path, any_python):
    files = {
        "pytest.ini": "[pytest]\naddopts = --doctest-modules extra/test_extra.py::test_it",
        "conftest.py": YAML_PLUGIN
        + """
    collect_ignore = ["tests/test_ignored.py"]
    def pytest_configure(config):
        config.addinivalue_line("python_files", "test_*.py")
        config.addinivalue_line("python_files", "check_*.py")
        pathlib.Path("tests/test_made.py").write_text("def test_it(): assert False")
    """,
        "extra/test_extra.py": f"{PASSES}\ndef test_other(): assert False",
        "tests/package/__init__.py": "",
        "tests/package/check_named.py": FAILS,
        "tests/cases.yaml": "bad",
        "tests/helper.py": '"""\n>>> 1\n1\n"""\ndef test_not_in_a_test_file(): assert False',
        "tests/test_ignored.py": "raise RuntimeError",
        "tests/test_once.py": f"open('imports', 'a').write('x')\n{PASSES}",
    }
    result = run(tmp_path, files, "tests", "--retries", "0")
    assert outcomes(result) == {
        "extra/test_extra.py::test_it": "passed",
        "tests/cases.yaml::case": "failed",
        "tests/helper.py::helper": "passed",
        "tests/package/check_named.py::test_it": "failed",
        "tests/test_made.py::test_it": "failed",
        "tests/test_once.py::test_it": "passed",
    }
    assert (result.verdict, result.done.json["counts"]["error"]) == ("test", 0)
    assert (tmp_path / "imports").read_text() == "x"


def test_a_folder_whose_conftest_skips_or_fails_stands_for_its_files(tmp_path):
    files = {
        "tests/skips/conftest.py": "import pytest\npytest.importorskip('absent')",
        "tests/skips/test_a.py": FAILS,
        "tests/fails/conftest.py": "import absent",
        "tests/test_b.py": PASSES,
    }
    result = run(tmp_path, files, "tests")
    assert outcomes(result) == {
        "tests/skips": "skipped",
        "tests/fails": "error",
        "tests/test_b.py::test_it": "passed",
    }
    assert [(finding["verdict"], finding["cause"]) for finding in result.findings] == [("test", "import")]


def test_a_conftest_that_stops_pytest_fails_the_job_once(tmp_path):
    files = {"conftest.py": "import absent", "test_a.py": PASSES, "test_b.py": PASSES}
    result = run(tmp_path, files, ".")
    (finding,) = result.findings
    assert (finding["verdict"], finding["tests"]) == ("test", ["test_a.py", "test_b.py"])
    assert finding["repro"].endswith("pytest --collect-only .")


def test_the_run_and_its_repro_command_have_the_root_and_conftests_of_all_paths(tmp_path, any_python):
    files = {
        "tests/conftest.py": "import pytest\n@pytest.fixture\ndef parent(): pass",
        "tests/test_sibling/conftest.py": "def pytest_addoption(parser): parser.addoption('--word')",
        "tests/test_sibling/test_other.py": PASSES,
        "tests/sub/pytest.ini": "[pytest]\npython_functions = nothing",
        "tests/sub/test_a.py": """
            import os
            def test_it(parent, pytestconfig):
                seen = [pytestconfig.rootpath, pytestconfig.getoption("word"), os.environ["PYTHONHASHSEED"]]
                print(*seen, file=open("seen", "a"))
                assert False
        """,
    }
    env = {"PYTHONHASHSEED": "", "PYTEST_ADDOPTS": "--word=w"}
    (finding,) = run(tmp_path, files, "tests", "--retries", "0", env=env).findings
    again = subprocess.run(finding["repro"], shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed in" in again.stdout, again.stdout + again.stderr
    first, second = (tmp_path / "seen").read_text().splitlines()
    assert first == second
    assert first.startswith(f"{tmp_path} w ")


def test_each_unplanned_file_runs_on_one_shard_and_is_accounted_for(tmp_path):
    files = {"conftest.py": YAML_PLUGIN, **{f"cases/{name}.yaml": "good" for name in "abcdef"}}

    def shard(number, out, **env):
        return run(tmp_path, files, "cases", "--shard", f"{number}/2", "--out", out, env=env).done

    def report(*folders):
        return gpulane("report", *folders, "--out", "merged", "--json", cwd=tmp_path).json

    first, second = (shard(number, f"out{number}").json["counts"]["passed"] for number in (1, 2))
    assert (first + second, min(first, second) > 0) == (6, True)
    whole = report("out1", "out2")
    assert (whole["verdict"], whole["counts"]["passed"]) == ("passed", 6)
    shard(2, "other", NO_YAML="1")
    for folders in (["out1"], ["out1", "other"]):  # the second shard is lost, or sees other files
        partial = report(*folders)
        named = [test for finding in partial["findings"] for test in finding["tests"]]
        assert (partial["verdict"], sum(test.endswith(".yaml") for test in named)) == ("unknown", second)


def test_an_unplanned_file_gets_its_overrides_and_is_resumed(tmp_path):
    script = {"t/new.py": {"test_n": HANG}, "t/left_out.py": {"test_l": FAIL}, "t/a.py": {"test_a": PASS}}
    settings = {
        "items": [Item(file="t/a.py", seconds=9), Item(file="t/ignored.py")],
        "paths": ("t",),
        "exclude": ("left_out.py",),
        "overrides": (Override(paths=("new.py",), timeout=700.0),),
        "job_timeout": 100.0,
    }
    first = FakeExecutor(script)
    assert run_job(tmp_path, first, **settings).report.verdict != "passed"
    assert [(task.file, task.timeout) for task in first.tasks] == [("t/a.py", 900.0), ("t/new.py", 700.0)]
    second = FakeExecutor({**script, "t/new.py": {"test_n": PASS}})
    assert run_job(tmp_path, second, resume=True, **settings).report.verdict == "passed"
    assert [task.file for task in second.tasks] == ["t/new.py"]


@pytest.mark.parametrize(
    ("suite", "taken"),
    [
        ({"paths": ("t",)}, ["t/a.yaml", "t/gpu", "t/b.py", "addopts/c.py"]),
        ({"paths": ("t/*.yaml",)}, ["t/a.yaml", "addopts/c.py"]),
        ({"paths": ("t",), "exclude": ("t/gpu/", "*.py")}, ["t/a.yaml"]),
    ],
)
def test_patterns_and_exclude_apply_to_what_pytest_lists(tmp_path, suite, taken):
    (tmp_path / "t/gpu").mkdir(parents=True)
    job = Job(id="job", target="cpu", suite="all")
    plan = Plan(id="plan", targets={}, suites={"all": Suite(name="all", **suite)}, jobs=(job,))
    assert (
        list(compare(plan, job, ["t/a.yaml", "t/gpu", "t/b.py", "addopts/c.py"], tmp_path).unplanned) == taken
    )


def test_packages_are_found_by_pytest(tmp_path):
    files = {"site/kit/__init__.py": "", "site/kit/test_a.py": FAILS}
    result = run(tmp_path, files, "kit", "--retries", "0", "--", "--pyargs", env={"PYTHONPATH": "site"})
    assert outcomes(result) == {"site/kit/test_a.py::test_it": "failed"}


def test_the_hash_seed_follows_its_source_unless_the_user_has_one(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    seeds = {int(hash_seed(f"commit {number}")) for number in range(200)}
    assert len(seeds) == 200
    assert all(0 < seed < 2**32 for seed in seeds)
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    assert hash_seed("commit") == "0"
