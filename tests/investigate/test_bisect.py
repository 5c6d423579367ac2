"""`gpulane bisect`, on real histories."""

import json
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest

from gpulane.cli.app import make_app
from gpulane.run.cancellation import Cancellation
from gpulane.util.errors import InputError
from support.cli import GPULANE, gpulane, write_files
from support.repos import Repo, contents
from support.waiting import wait_until

TEST = "tests/test_ops.py::test_scale"
TESTS = {
    "tests/test_ops.py": """
        import ops

        def test_scale():
            assert ops.scale(2) == 4
    """,
    "pytest.ini": "[pytest]",
}
# Of one length, so that stale bytecode would pass for fresh.
RIGHT, WRONG = (f"def scale(x): return x * {factor}" for factor in (2, 3))
UNRELATED = "def scale(x): raise KeyError('another bug')"
BUILT = """
    version = 1
    [build.ops]
    run = "cc -c kernel.c"
    artifacts = "kernel.o"
    [target.cpu]
    build = "ops"
    [suite.unit]
    paths = "tests"
"""


@pytest.fixture
def repo(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    yield Repo(tmp_path / "my prøject")
    assert not list((tmp_path / "tmp").glob("gpulane-bisect-*"))


def bisect(folder, *args, **options):
    return gpulane("bisect", TEST, "--json", *args, cwd=folder, **options)


def results(done):
    return {step["at"]: (step["result"], step["reason"]) for step in done.json["steps"]}


def test_it_finds_the_commit_past_an_unbuildable_one_and_an_unrelated_failure(repo):
    good = repo.commit("Start", {**TESTS, "gpulane.toml": BUILT, "ops.py": RIGHT, "kernel.c": "int k;"})
    repo.commit("Do nothing")
    unbuildable = repo.commit("Break the build", {"kernel.c": "int k = ;"})
    unrelated = repo.commit("Add another bug", {"kernel.c": "int k;", "ops.py": UNRELATED})
    repo.commit("Fix that", {"ops.py": RIGHT})
    culprit = repo.commit("Tune the factor", {"ops.py": WRONG})
    repo.commit("Do nothing again")
    write_files(repo.root, {"ops.py": "unfinished work", "notes.txt": "untracked"})
    status = repo.git("status", "--porcelain")
    before = contents(repo.root)

    done = bisect(repo.root, "--good", good, "--bad", "main", env={"GIT_DIR": str(repo.root / ".git")})

    assert (done.code, done.json["first_bad"], done.json["needs_gpu"]) == (1, culprit, False)
    assert results(done)[unbuildable][1].startswith("build/compile")
    assert results(done)[unrelated] == ("skip", "test/exception: KeyError: 'another bug'")
    (finding,) = done.json["findings"]
    assert finding["summary"] == f"The first bad commit is {culprit[:12]} Tune the factor (Test)"
    assert "assert 6 == 4" in (repo.root / finding["evidence"][0]["source"]).read_text()
    assert contents(repo.root, but=["gpulane-bisect"]) == before
    assert repo.git("status", "--porcelain") == status


def test_a_skipped_commit_beside_the_first_bad_one_makes_the_answer_a_range(repo):
    good = repo.commit("Start", {**TESTS, "ops.py": RIGHT})
    hidden = repo.commit("Hide it", {"ops.py": UNRELATED})
    bad = repo.commit("Show it", {"ops.py": WRONG})
    done = bisect(repo.root, "--good", good, "--repeat", 1)
    assert (done.code, done.json["first_bad"], done.json["suspects"]) == (4, None, [hidden, bad])
    assert "one of 2" in done.json["findings"][0]["summary"]


def test_both_ends_are_checked(repo):
    only_cpu = 'version = 1\n[target.cpu]\n[suite.unit]\npaths = "tests"'
    first = repo.commit("Start", {**TESTS, "gpulane.toml": only_cpu, "ops.py": WRONG})
    second = repo.commit("Go on")
    repo.commit("Fix it", {"ops.py": RIGHT})
    alike = bisect(repo.root, "--good", first, "--bad", second, "--repeat", 1)
    assert (alike.code, alike.json["first_bad"]) == (4, None)
    assert "fails alike at the good end" in alike.json["findings"][0]["summary"]
    passing = bisect(repo.root, "--good", first, "--repeat", 1)
    assert "passed 1 time at the bad end" in passing.json["findings"][0]["summary"]
    assert passing.json["needs_gpu"] is None


def test_a_branch_is_not_blamed_for_the_old_failure_that_it_forked_from(repo):
    old_bug = repo.commit("Start", {**TESTS, "ops.py": WRONG})
    side = old_bug
    for number in range(4):
        side = repo.git("commit-tree", "-p", side, "-m", f"Aside {number}", "HEAD^{tree}")
    good = repo.commit("Fix it", {"ops.py": RIGHT})
    repo.git("merge", "--no-edit", side)
    culprit = repo.commit("Break it again", {"ops.py": WRONG})
    assert bisect(repo.root, "--good", good, "--repeat", 1).json["first_bad"] == culprit


def test_a_missing_test_is_not_a_failing_one(repo):
    good = repo.commit("Start", {**TESTS, "ops.py": RIGHT})
    repo.commit("Rename it", {"tests/test_ops.py": "def test_other(): pass"})
    done = bisect(repo.root, "--good", good, "--repeat", 1)
    assert (done.code, done.json["first_bad"]) == (4, None)
    assert "--keep tests/test_ops.py" in done.json["findings"][0]["action"]


def test_a_gpu_suite_can_be_tried_without_a_gpu(repo):
    config = 'version = 1\n[target.gfx942]\n[suite.unit]\npaths = "tests"\ngpus = 2'
    needs_one = "import pytest\ndef scale(x): pytest.skip('no GPU')"
    good = repo.commit("Start", {**TESTS, "gpulane.toml": config, "ops.py": RIGHT})
    culprit = repo.commit("Break it", {"ops.py": WRONG})
    repo.commit("Ask for a GPU", {"ops.py": needs_one})
    options = ("--good", good, "--repeat", 1)
    found = bisect(repo.root, *options, "--bad", culprit, "--target", "cpu").json
    assert (found["first_bad"], found["needs_gpu"]) == (culprit, False)
    assert bisect(repo.root, *options, "--target", "cpu").json["needs_gpu"] is True
    no_gpu = bisect(repo.root, *options)
    assert (no_gpu.code, no_gpu.json["findings"][0]["cause"]) == (3, "gpu-unavailable")


def test_a_flaky_failure_is_repeated(repo, tmp_path):
    every_other_time = f"""
        import os
        def scale(x):
            with open({str(tmp_path / "calls")!r}, "a") as calls:
                calls.write(".")
                return x * (2 + calls.tell() % 2)
    """
    good = repo.commit("Start", {**TESTS, "ops.py": RIGHT})
    culprit = repo.commit("Add a race", {"ops.py": every_other_time})
    repo.commit("Go on")
    done = bisect(repo.root, "--good", good, "--repeat", 2)
    assert done.json["first_bad"] == culprit
    assert [step["result"] for step in done.json["steps"] if step["at"] == culprit] == ["good", "bad"]
    assert "flaky" in done.json["notes"][0]


def test_ctrl_c_leaves_the_checkout_alone_and_it_can_resume(repo, tmp_path):
    waiting = tmp_path / "waiting"
    once_stuck = f"""
        import os, time
        def scale(x):
            if not os.path.exists({str(waiting)!r}):
                open({str(waiting)!r}, "w").close()
                time.sleep(300)
            return x * 3
    """
    good = repo.commit("Start", {**TESTS, "ops.py": RIGHT})
    culprit = repo.commit("Break it", {"ops.py": once_stuck})
    repo.commit("Tidy", {"ops.py": WRONG})
    before = contents(repo.root)
    command = [*GPULANE, "bisect", TEST, "--good", good, "--repeat", "1", "--json"]
    with subprocess.Popen(command, cwd=repo.root, stdout=subprocess.PIPE) as process:
        wait_until(waiting.exists, "the step to start")
        process.send_signal(signal.SIGINT)
        stopped = json.loads(process.stdout.read())
    assert (process.returncode, stopped["verdict"], len(stopped["steps"])) == (130, "cancelled", 2)
    assert contents(repo.root, but=["gpulane-bisect"]) == before

    repo.commit("Move HEAD meanwhile", {"ops.py": RIGHT})
    done = gpulane("bisect", "--resume", repo.root / "gpulane-bisect", "--json", cwd=tmp_path)
    assert done.json["first_bad"] == culprit
    assert done.stderr.count("bisect: trying") == 1


def test_a_new_test_can_be_kept_and_an_editable_install_does_not_mislead(repo):
    good = repo.commit("Start", {"src/ops/__init__.py": RIGHT})
    culprit = repo.commit("Break it", {"src/ops/__init__.py": WRONG})
    write_files(repo.root, TESTS)
    (repo.root / "tests/.#test_ops.py").symlink_to("an editor's lock")
    options, env = ("--good", good, "--repeat", 1), {"PYTHONPATH": str(repo.root / "src")}
    assert "--keep tests/test_ops.py" in bisect(repo.root, *options, env=env).json["findings"][0]["action"]
    assert bisect(repo.root, *options, "--keep", "tests", env=env).json["first_bad"] == culprit


def test_a_submodule_follows_each_commit(repo, tmp_path):
    inner = Repo(repo.root / "ops")
    inner.commit("Start", {"__init__.py": RIGHT})
    good = repo.commit("Start", TESTS)
    inner.commit("Break it", {"__init__.py": WRONG})
    culprit = repo.commit("Update the submodule")
    assert bisect(repo.root, "--good", good, "--repeat", 1).json["first_bad"] == culprit


def test_a_dependency_is_laid_over_its_installation_which_stays_as_it_was(repo, tmp_path):
    # Only the installation has `_native`, which finds a sibling as a library does through $ORIGIN.
    native = "import os\nONE = int(open(os.path.join(os.path.dirname(__file__), '../libs/one')).read())"
    package = "from ._native import ONE\ntry: from .tuning import F\nexcept ImportError: F = 2\n"
    package += "def scale(x): return x * F * ONE"
    good = repo.commit("Start", {"python/ops/__init__.py": package})
    culprit = repo.commit("Tune", {"python/ops/tuning.py": "F = 3"})
    site = tmp_path / "site"
    shutil.copytree(repo.root / "python", site)
    write_files(site, {"ops/_native/__init__.py": native.replace("../", "../../"), "libs/one": "1"})
    project = write_files(tmp_path / "project", TESTS)
    before = contents(site), contents(repo.root)

    options = ("--checkout", repo.root, "--overlay", "ops", "--good", good, "--repeat", 2)
    done = bisect(project, *options, env={"PYTHONPATH": str(site)})

    assert done.json["first_bad"] == culprit
    assert (contents(site), contents(repo.root)) == before


def write_wheel(folder, version, source):
    with zipfile.ZipFile(folder / f"ops-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("ops.py", source)
        info = f"ops-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: ops\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_a_dependency_is_built_at_each_commit(repo, tmp_path):
    backend = """
        import glob, shutil
        def build_wheel(folder, *_, **__):
            return shutil.copy(*glob.glob("*.whl"), folder).rpartition("/")[2]
    """
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    write_wheel(repo.root, "1.0", RIGHT)
    good = repo.commit("Start", {"backend.py": backend, "pyproject.toml": project})
    write_wheel(repo.root, "1.0", WRONG)
    culprit = repo.commit("Break it")
    before = contents(repo.root)
    options = ("--checkout", repo.root, "--good", good, "--repeat", 1)
    done = bisect(write_files(tmp_path / "project", TESTS), *options, env={"PIP_NO_INDEX": "1"})
    assert done.json["first_bad"] == culprit
    assert contents(repo.root) == before


def test_versions_are_installed_aside(repo, tmp_path):
    for version, source in {"1.0": RIGHT, "1.1": WRONG}.items():
        write_wheel(tmp_path, version, source)
    write_files(repo.root, TESTS)
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    done = bisect(
        repo.root, "--package", "ops", "--versions", "0.9,1.0, 1.1", "--good=1.0", "--repeat", 1, env=env
    )
    assert done.json["first_bad"] == "1.1"
    assert subprocess.run([sys.executable, "-c", "import ops"], capture_output=True).returncode


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((), "with --good"),
        (("--good", "nowhere"), "has no commit 'nowhere'"),
        (("--good", "main", "--bad", "main~1"), "--good must be older"),
        (("--good", "side"), "git merge-base"),
        (("--versions", "1,2"), "go together"),
        (("--package", "ops", "--versions", "1,1"), "listed twice"),
        (("--images", "a:1,a:2"), "target local has no image"),
        (("--resume", "."), "only --repeat"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(repo, monkeypatch, args, message):
    repo.commit("Start", TESTS)
    repo.git("branch", "side", repo.git("commit-tree", "-p", "HEAD", "-m", "Aside", "HEAD^{tree}"))
    repo.commit("Go on")
    monkeypatch.chdir(repo.root)
    monkeypatch.setattr(Cancellation, "listen", lambda self: None)  # this process's signals are pytest's
    with pytest.raises(InputError, match=message):
        make_app()(["bisect", TEST, *args], standalone_mode=False)
    assert not (repo.root / "gpulane-bisect").exists()
