import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from contextlib import chdir
from importlib import metadata

import pytest

from gpulane.config.loading import parse_project
from gpulane.init.needs import secrets_of, triggers_of
from gpulane.init.source import installed_from
from gpulane.init.templates import bundled_folder
from gpulane.model.planning import PlanRequest
from gpulane.plan.command import plan_project
from gpulane.util.errors import InputError
from support.cli import gpulane, write_files
from support.engines.machine import OFFLINE, git, init, new_repository

TEST = "def test_it(): pass\n"
PINNED = "git+https://example.org/gpulane.git@v0.1.0"


@pytest.fixture
def repository(tmp_path):
    config = 'version = 1\n[suite.unit]\npaths = ["tests"]\n'
    return new_repository(tmp_path / "repository", {"gpulane.toml": config, "tests/test_a.py": TEST})


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def planned_files(folder):
    with chdir(folder):
        plan, _ = plan_project(PlanRequest())
    assert all("demo/" in warning for warning in plan.warnings)  # which `testpaths` leaves out
    return {job.suite: sorted({item.file for item in job.items}) for job in plan.jobs}


@pytest.mark.parametrize(
    ("suites", "others"),
    [
        ({"tests": ["tests/test_a.py", "tests/ops/test_b.py"]}, {}),
        ({"tests": ["test/test_a.py"], "distributed": ["test/distributed/x/test_b.py"]}, {}),
        ({"distributed": ["tests/distributed/test_b.py"]}, {}),
        ({"tests": ["test_a.py", "lib/b_test.py"]}, {"third_party/x/test_c.py": TEST}),
        ({"tests": ["tests/test_a.py"]}, dict.fromkeys(("docs/x/test_b.py", "examples/test_c.py"), TEST)),
        ({"tests": ["test_a.py"]}, {"benchmarks/test_b.py": TEST}),
        ({"tests": ["examples/test_a.py"]}, {}),
        ({"tests": ["ops/test_a.py"], "distributed": ["ops/multigpu_tests/test_b.py"]}, {}),
        ({"tests": ["tests/test_a.py", "tests/test_b.py"]}, {"lib/io/perf_test.py": TEST}),
        ({"tests": ["op_tests/test_a.py", "op_tests/test_b.py", "lib/tests/test_c.py"]}, {}),
        ({"gtest": []}, {"CMakeLists.txt": "add_executable(t t.cpp)\ntarget_link_libraries(t GTest::gtest)"}),
        ({"ctest": []}, {"CMakeLists.txt": "include(CTest)", "test/py/test_a.py": TEST}),
        ({"tests": ["test/test_a.py"]}, {"CMakeLists.txt": "enable_testing()", "setup.py": ""}),
        (
            {"tests": ["py/test_a.py"], "ctest": []},
            {"CMakeLists.txt": "enable_testing()", "py/conftest.py": ""},
        ),
        ({"tests": ["tests/test_a.py"]}, {".gitmodules": "\tpath = deps/x\n", "deps/x/test_c.py": TEST}),
        ({"tests": ["my tésts/test_a.py"], "distributed": ["my tésts/[x]/distributed/test_b.py"]}, {}),
        (
            {"tests": ["checks/check_a.py"]},
            {
                "pytest.ini": "[pytest]\ntestpaths = checks\npython_files = check_*.py",
                "demo/check_b.py": TEST,
            },
        ),
    ],
)
def test_the_config_finds_each_of_the_projects_tests_once(tmp_path, suites, others):
    write_files(tmp_path, {file: TEST for files in suites.values() for file in files} | others)

    init(tmp_path, "github", source=PINNED)

    assert planned_files(tmp_path) == {suite: sorted(files) for suite, files in suites.items()}


def test_scripts_and_files_that_expect_torchrun_are_told_from_plain_pytest(tmp_path):
    script, ranked = f"{TEST}\nparser.parse_args()", "\nrank = os.environ['LOCAL_RANK']"
    files = dict.fromkeys(("ops/test_a.py", "ops/test_b.py", "ops/multigpu/test_e.py"), script)
    files |= {"ops/test_c.py": f"import pytest\n{TEST}", "ops/triton/test_d.py": TEST}
    files |= {"ops/multigpu/test_f.py": script + ranked, "ops/multigpu/test_g.py": TEST + ranked}
    files |= {"ops/distributed/test_h.py": f"{TEST}{ranked}\nmp.spawn(main)"}
    write_files(tmp_path, files)

    init(tmp_path, "github", source=PINNED)

    plan, _ = plan_project(PlanRequest(config=tmp_path / "gpulane.toml"))
    ranks = {job.suite: {item.file[-4]: item.ranks or 0 for item in job.items} for job in plan.jobs}
    assert ranks == {
        "tests": {"c": 0, "d": 0},
        "distributed": {"g": 2, "h": 0},
        "scripts": {"a": 0, "b": 0},
        "distributed-scripts": {"e": 0, "f": 2},
    }


@pytest.mark.parametrize("targets", [(), ("mi300x", "gfx90a:xnack+", "B200", "cpu")])
def test_every_suggestion_in_the_config_works(tmp_path, targets):
    files = {"tests/test_a.py": TEST, "tests/distributed/test_b.py": TEST, "docker/Dockerfile": ""}
    files |= dict.fromkeys(("requirements.txt", "dev-requirements.txt", "requirements-docs.txt"), "")
    write_files(tmp_path, {**files, "setup.py": "from torch.utils import cpp_extension"})
    init(tmp_path, "jenkins", targets=targets, source=PINNED)
    config = tmp_path / "gpulane.toml"

    config.write_text(re.sub(r"^#(?=\S)", "", config.read_text(), flags=re.MULTILINE))

    plan, _ = plan_project(PlanRequest(config=config))
    assert len(plan.images) == len(plan.builds) == len(plan.targets) == (len(targets) or 3)
    assert all("--no-build-isolation" in build.spec.run[0] for build in plan.builds.values())
    setups = {suite.setup for suite in plan.suites.values()}
    assert setups == {("pip install pytest -r dev-requirements.txt -r requirements.txt",)}


def test_a_project_with_no_tests_is_told_so(tmp_path):
    said = init(tmp_path, "github", source=PINNED)

    assert "No test file was found" in said
    assert "git repository" in said


@pytest.mark.parametrize("engine", ["github", "jenkins"])
def test_nothing_is_overwritten(repository, engine):
    init(repository, engine)
    assert "Kept" not in init(repository, engine)
    for name in contents(repository):
        with (repository / name).open("ab") as file:
            file.write(b"\n")
    before = contents(repository)

    said = init(repository, engine, rerun=True, runner="other")

    assert contents(repository) == before
    assert "Kept" in said
    assert "Wrote" not in said


def test_a_projects_own_jenkinsfile_gets_a_neighbour(repository):
    write_files(repository, {"Jenkinsfile": "node {}"})

    said = init(repository, "jenkins")

    assert (repository / "Jenkinsfile").read_text() == "node {}"
    assert "gpulane plan" in (repository / "Jenkinsfile.gpulane").read_text()
    assert "script path Jenkinsfile.gpulane" in said


def test_a_link_is_not_written_through(repository, tmp_path):
    (repository / ".github/workflows").mkdir(parents=True)
    (repository / ".github/workflows/gpulane.yml").symlink_to(tmp_path / "elsewhere")

    init(repository, "github")

    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "gpulane"}, "no package index"),
        ({"source": "gpulane==0.1.0"}, "no package index"),
        ({"source": "git+https://example.org/gpulane.git"}, "does not pin"),
        ({"source": "git+ssh://git@example.org/gpulane.git"}, "does not pin"),
        ({"source": "git+file:///srv/gpulane@v1"}, "does not pin"),
        ({"source": "git+https://me:hunter2@example.org/gpulane@v1"}, "credential"),
        ({"source": "git+https://hunter2@example.org/gpulane@v1"}, "credential"),
        ({"source": "https://example.org/gpulane.whl?token=hunter2"}, "credential"),
        ({"source": "git+https://example.org/g@${{github.token}}"}, "percent-encode"),
        ({"source": "gpulane-1-py3-none-any.whl"}, "cannot be read"),
        ({"source": "gpulane-2-py3-none-any.whl"}, "damaged"),
        ({"targets": ["gfx924"]}, 'did you mean "gfx942"'),
        ({"runner": "a' || secrets.X || '"}, "one label"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, options, message):
    write_files(tmp_path, {"tests/test_a.py": TEST, "gpulane-2-py3-none-any.whl": "text"})
    before = contents(tmp_path)

    with pytest.raises(InputError, match=message) as caught:
        init(tmp_path, "github", **options)

    assert "hunter2" not in str(caught.value)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("record", "source"),
    [
        (
            {"url": "https://example.org/g.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "git+https://example.org/g.git@abc",
        ),
        (
            {"url": "ssh://git@host/g", "vcs_info": {"vcs": "git", "commit_id": "abc"}, "subdirectory": "x"},
            "git+ssh://git@host/g@abc#subdirectory=x",
        ),
        (
            {"url": "https://example.org/g-1.whl", "archive_info": {"hashes": {"sha256": "abc"}}},
            "https://example.org/g-1.whl#sha256=abc",
        ),
        ({"url": "file:///src/gpulane", "dir_info": {"editable": True}}, None),
        ({"url": "file:///src/gpulane", "vcs_info": {"vcs": "git", "commit_id": "abc"}}, None),
        ({"url": "file:///src/gpulane-1.whl", "archive_info": {}}, None),
        ([], None),
    ],
)
def test_only_a_source_that_runners_can_reach_is_pinned(record, source):
    assert installed_from(json.dumps(record)) == source


def test_the_packed_wheel_installs_and_works(tmp_path):
    project = new_repository(tmp_path / "a project", {"tests/test_a.py": TEST, ".gitignore": "*.whl"})
    write_files(project, {"venv.py": "raise SystemExit('the checkout was imported')"})
    done = gpulane("init", "--ci", "github", cwd=project, env={"LC_ALL": "C"})
    assert "git add --force" in done.stdout
    (wheel,) = project.glob(".gpulane/*.whl")
    tools = tmp_path / "its tools"
    env = {**os.environ, **OFFLINE, "PIP_NO_DEPS": "1", "PIP_NO_COMPILE": "0"}
    env |= {"GPULANE_PYTHON": sys.executable, "LANE_TOOLS": str(tools), "LANE_SOURCE": str(wheel)}

    subprocess.run(["sh", "-e", bundled_folder("pipelines") / "install.sh"], cwd=project, env=env, check=True)

    # With no index to get them from, the libraries are borrowed.
    (packages,) = tools.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (installed,) = metadata.distributions(name="gpulane", path=[str(packages)])
    settings = tomllib.loads((bundled_folder("pipelines").parent / "pyproject.toml").read_text())
    assert [name for name in installed.requires if "extra" not in name] == settings["project"]["dependencies"]
    again = new_repository(tmp_path / "again", {"tests/test_a.py": TEST})
    subprocess.run([tools / "bin/gpulane", "init", "--ci", "github"], cwd=again, check=True)
    assert (packages / "gpulane/dockerfiles/cpu.Dockerfile").is_file()
    assert contents(again / ".github") == contents(project / ".github")
    assert (again / wheel.relative_to(project)).read_bytes() == wheel.read_bytes()


def test_pushes_are_those_that_some_suite_runs_on(repository):
    on = ["release/*", "c++", "v[0-9]?", "tag:v*", "manual"]
    project = parse_project(f"version = 1\n[suite.a]\ncommand = 'true'\non = {on}", "")

    triggers = triggers_of(project, "trunk")

    assert triggers.branches == ["trunk", "release/**", r"c\+\+", "v**"]
    assert (triggers.tags, triggers.labels) == (["v**"], False)
    git(repository, "checkout", "--quiet", "-b", "topic")
    git(repository, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    init(repository, "github", source=PINNED)
    assert 'branches: ["trunk"]' in (repository / ".github/workflows/gpulane.yml").read_text()


@pytest.mark.parametrize(
    ("path", "needed"), [("tests", False), (".", True), ("deps/x/tests", True), ("deps/*/test_a.py", True)]
)
def test_the_plan_fetches_submodules_only_if_tests_may_lie_there(tmp_path, path, needed):
    config = f"version = 1\n[suite.a]\npaths = '{path}'"
    write_files(tmp_path, {"gpulane.toml": config, ".gitmodules": "[submodule]\r\n\tpath = deps/x\r\n"})

    init(tmp_path, "github", source=PINNED)

    assert ("submodules: recursive" in (tmp_path / ".github/workflows/gpulane.yml").read_text()) == needed
    assert "submodules: recursive" in (tmp_path / ".github/workflows/gpulane-lane.yml").read_text()


def test_tests_get_no_secret_that_only_the_image_needs():
    image = (
        "dockerfile = 'cpu'\nrepository = 'example.org/ci'\nsecrets = ['INDEX']\ncontainer.secrets = ['HF']"
    )
    login = "login = { username_env = 'GITHUB_ACTOR', password_env = 'GITHUB_TOKEN' }"

    secrets = secrets_of(parse_project(f"version = 1\n[image.ci]\n{image}\n{login}", ""), on_github=True)

    assert (secrets.for_testing, secrets.stored) == (["GITHUB_TOKEN", "HF"], ["HF", "INDEX"])
