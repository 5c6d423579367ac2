"""`gpulane orphans`, and the plan's warning."""

import sys

import pytest

from gpulane.investigate.orphans.command import find_orphans
from gpulane.model.planning import PlanRequest
from gpulane.plan.command import plan_project
from gpulane.plan.orphans.arguments import run_by
from support.cli import gpulane, write_files
from support.repos import Repo
from support.runs import run

PASSES = "def test_it(): pass"
CONFIG = """
    version = 1
    ignore_orphans = "examples"
    [target.cpu]
    [suite.unit]
    paths = "tests/unit"
    exclude = ["test_left_out.py", "test_slow.py"]
    [suite.slow]
    paths = "tests/unit/test_slow.py::test_it"
    on = "manual"
    [suite.ranks]
    script = "./tests/test_ranks.py"
    [suite.own]
    command = "pip install -e . && pytest 'tests/by hand' --ignore tests/compile"
"""
RUN = ["unit/test_a.py", "unit/test_slow.py", "test_ranks.py", "by hand/test_b.py"]
ORPHANS = ["tests/compile/test_größe.py", "tests/unit/test_left_out.py"]
NO_TESTS = [
    "examples/test_demo.py",
    "build/test_copy.py",
    "env/pyvenv.cfg",
    "env/test_x.py",
    "tests/helper.py",
]


@pytest.fixture
def project(tmp_path):
    files = dict.fromkeys([*(f"tests/{name}" for name in RUN), *ORPHANS, *NO_TESTS], PASSES)
    return write_files(tmp_path, {**files, "gpulane.toml": CONFIG})


def orphans(root, *results):
    return find_orphans(results, root / "gpulane.toml")


def warnings(root):
    return plan_project(PlanRequest(config=root / "gpulane.toml", suites=["unit"]))[0].warnings


def test_it_lists_what_no_suite_runs_and_gates(project):
    done = gpulane("orphans", "--json", cwd=project)
    assert (done.code, done.json["files"]) == (1, ORPHANS)
    assert done.json["findings"][1]["summary"].endswith("never runs: suite unit excludes it")
    assert warnings(project) == (f"no suite runs 2 test files: {', '.join(ORPHANS)}; see `gpulane orphans`",)
    for name in ORPHANS:
        (project / name).unlink()
    assert orphans(project).report.verdict == "passed"


@pytest.mark.parametrize(
    ("command", "folders"),
    [
        ("pytest tests --ignore=tests/b", "a"),
        ("A=1 python -m pytest tests \\\n --ignore-glob '*/a'", "b"),
        ("pytest tests --deselect tests/a/test_it.py --deselect tests/b/test_it.py::test_one", "b"),
        ("pytest . -q", "ab"),
        ("cd tests && pytest a", "a"),
        ("cd elsewhere && pytest tests", ""),
        ("ruff check tests && python -m mypy tests/a/test_it.py; pytest tests/b", "b"),
        ("python -u tests/a/test_it.py; ./run.sh tests/b", "ab"),
    ],
)
def test_a_command_runs_only_what_it_gives_to_a_runner(command, folders):
    files = {folder: f"tests/{folder}/test_it.py" for folder in "ab"}
    assert run_by(command, files.values()) == {files[folder] for folder in folders}


def test_a_file_that_a_suites_args_ignore_is_an_orphan(tmp_path):
    config = 'version = 1\n[target.cpu]\n[suite.unit]\npaths = "."\nargs = ["--ignore=test_b.py"]'
    write_files(tmp_path, {"gpulane.toml": config, "test_a.py": PASSES, "test_b.py": PASSES})
    assert orphans(tmp_path).fields["files"] == ["test_b.py"]


def test_a_file_that_addopts_ignore_is_an_orphan_unless_a_suite_names_it(tmp_path):
    files = {f"test_{name}.py": PASSES for name in "abc"}
    files["pytest.ini"] = "[pytest]\naddopts = --ignore test_b.py --ignore-glob=*_c.py"
    config = 'version = 1\n[suite.all]\npaths = "."\n[suite.one]\npaths = "test_c.py"'
    assert run(tmp_path, {**files, "gpulane.toml": config}).done.json["counts"]["passed"] == 2
    assert orphans(tmp_path).fields["files"] == ["test_b.py"]


def test_what_git_ignores_or_holds_in_a_submodule_is_not_the_projects(project):
    Repo(project / "vendor").commit("Start", {"test_theirs.py": PASSES})
    Repo(project).commit("Start", {".gitignore": "made", "made/test_made.py": PASSES, "test_gone.py": PASSES})
    (project / "test_gone.py").unlink()
    write_files(project, {"test_new.py": PASSES})
    assert orphans(project).fields["files"] == ["test_new.py", *ORPHANS]


def test_a_script_may_run_anything_until_its_junit_says_what(project):
    write_files(project, {"gpulane.toml": f'{CONFIG}    [suite.upstream]\n    command = ".ci/test.sh"'})
    assert warnings(project) == ()
    assert "suite upstream may run some" in orphans(project).report.notes[0]
    case = '<testcase classname="compile.test_größe.TestIt" name="test_it"/>'
    write_files(project, {"junit.xml": f"<testsuite>{case}</testsuite>"})
    assert orphans(project, project / "junit.xml").fields["files"] == ORPHANS[1:]


def test_a_commands_junit_shows_what_it_left_out_unless_another_suite_has_that(tmp_path):
    config = f"""
        version = 1
        [target.cpu]
        [suite.own]
        command = "{sys.executable} -m pytest tests -k test_a --junitxml=own.xml"
        junit = "own.xml"
    """
    files = {"gpulane.toml": config, **{f"tests/test_{name}.py": PASSES for name in "abc"}}
    out = run(tmp_path, files).out
    assert orphans(tmp_path, out).fields["files"] == ["tests/test_b.py", "tests/test_c.py"]
    write_files(tmp_path, {"gpulane.toml": f'{config}    [suite.later]\n        paths = "tests/test_c.py"'})
    assert orphans(tmp_path, out).fields["files"] == ["tests/test_b.py"]


def test_results_show_what_every_target_skipped_and_files_that_yield_nothing(tmp_path):
    files = {
        "gpulane.toml": """
            version = 1
            [target.cpu.variant.a]
            [target.cpu.variant.b]
            env = { ON_B = "1" }
            [suite.unit]
            paths = "tests"
        """,
        "tests/test_it.py": """
            import os, pytest
            def test_never(): pytest.skip("needs an MI400")
            @pytest.mark.skipif("ON_B" in os.environ, reason="only on a")
            def test_somewhere(): pass
            @pytest.mark.xfail
            def test_runs_and_fails(): assert False
        """,
        "tests/test_renamed.py": "def check_it(): pass",
    }
    answer = orphans(tmp_path, run(tmp_path, files).out)
    assert answer.fields == {"files": ["tests/test_renamed.py"], "skipped": ["tests/test_it.py::test_never"]}
    assert [(finding.summary, finding.blocking) for finding in answer.report.findings] == [
        ("tests/test_renamed.py never runs: it yielded no test", True),
        ("Skipped on every target: needs an MI400", False),
    ]
