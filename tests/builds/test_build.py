"""`gpulane build`, and how its artifacts reach the jobs. Those that need no engine run on the host."""

import json
import os
import shlex
import shutil
import signal
import subprocess

import psutil
import pytest

from support.cli import GPULANE
from support.containers import CPU_TARGET, EXISTING_IMAGE, SUITE
from support.services import BASE_IMAGE
from support.waiting import wait_until

HOST_TARGET = '[target.cpu]\nbuild = "it"'
CHECK = '[suite.check]\ncommand = "./dist/link > seen"'
MAKES_A_TOOL = """
    [build.it]
    run = [
        "echo built >> ../builds; mkdir -p dist; cd dist; cp ../source .tool; chmod +x .tool",
        "ln -sf .tool dist/link",
    ]
    artifacts = ["dist"]
    install = "touch installed"
"""

# Writes a wheel with a module and a script, as no build backend can be fetched here.
MAKE_WHEEL = """
    import os, zipfile
    os.makedirs("dist", exist_ok=True)
    with zipfile.ZipFile("dist/kernels-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("kernels.py", "def main(): print('from the wheel')")
        info = "kernels-1.dist-info/"
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: kernels\\nVersion: 1\\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(info + "entry_points.txt", "[console_scripts]\\nkernels = kernels:main\\n")
        wheel.writestr(info + "RECORD", "")
"""


@pytest.fixture
def built(project):
    project.configure(MAKES_A_TOOL, HOST_TARGET, CHECK, SUITE)
    project.write({"source": "#!/bin/sh\necho first\n"})
    assert project.prepare() == []
    return project


def builds_run(project):
    return (project.root.parent / "builds").read_text().count("built")


def test_artifacts_survive_a_download_that_flattens_and_drops_modes(built, tmp_path):
    shutil.rmtree(built.root / "dist")
    out = tmp_path / "download"
    out.mkdir()
    for path in (built.out / "plan.json", *(built.out / "builds").iterdir()):
        assert not path.name.startswith(".")
        shutil.copyfile(path, out / path.name)
    built.passes("run", "--plan", out / "plan.json", "--out", out, "--suite", "check")
    assert (built.root / "seen").read_text() == "first\n"
    assert (built.root / "installed").exists()
    assert builds_run(built) == 1


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_text("other")], ids=["lost", "altered"])
def test_a_harmed_artifact_is_never_installed(built, harm):
    shutil.rmtree(built.root / "dist")
    harm(next(built.out.glob("builds/*.artifact")))
    done = built.gpulane("run", "--plan", built.out / "plan.json", "--json")
    assert (done.code, [finding["cause"] for finding in done.json["findings"]]) == (3, ["workspace"])
    assert "dist/.tool" in done.json["findings"][0]["summary"]
    assert not (built.root / "installed").exists()
    assert not (built.root / "dist/.tool").exists()


def test_a_record_cannot_write_outside_the_project(built):
    record = next(built.out.glob("builds/*.build.json"))
    record.write_text(record.read_text().replace('"dist/link"', '"../escaped"'))
    done = built.gpulane("run", "--plan", built.out / "plan.json", "--json")
    assert "outside the project" in done.json["findings"][0]["summary"]
    assert not os.path.lexists(built.root.parent / "escaped")


def test_without_a_plan_only_an_edit_builds_again(built):
    built.passes("run", "--suite", "unit")
    assert builds_run(built) == 1
    built.write({"source": "#!/bin/sh\necho second\n"})
    built.passes("run", "--suite", "check")
    assert (builds_run(built), (built.root / "seen").read_text()) == (2, "second\n")
    assert len(list(built.out.glob("builds/*.artifact"))) == 1


@pytest.mark.parametrize("in_git", [False, True])
def test_an_edit_during_the_build_is_not_taken_for_built(project, in_git):
    edits = "test -e ../edited || { echo new > source; touch ../edited; }"
    run = f"echo built >> ../builds; cp source product; echo $RANDOM > object; {edits}"
    project.configure(f"[build.it]\nrun = '{run}'\nartifacts = 'product'", HOST_TARGET, SUITE)
    project.write({"source": "old\n"})
    if in_git:
        commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a"
        subprocess.run(commit, shell=True, cwd=project.root, check=True)
    assert [project.prepare() for _ in range(3)] == [[], [], []]
    assert (builds_run(project), (project.root / "product").read_text()) == (2, "new\n")


@pytest.mark.parametrize(("key", "ci"), [("rewrites = '**/*.cu'", ""), ("", "true")], ids=["named", "in-ci"])
def test_a_build_that_rewrites_its_sources_runs_once(project, monkeypatch, key, ci):
    monkeypatch.setenv("CI", ci)
    run = "echo built >> ../builds; sed -i s/cuda/hip/ src/a.cu; cp src/a.cu product"
    project.configure(f"[build.it]\nrun = '{run}'\nartifacts = 'product'", key, HOST_TARGET, SUITE)
    project.write({"src/a.cu": "cuda one"})
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a"
    subprocess.run(commit, shell=True, cwd=project.root, check=True)
    assert [project.prepare(), project.prepare(), builds_run(project)] == [[], [], 1]
    project.write({"src/a.cu": "cuda two"})
    assert (project.prepare(), (project.root / "product").read_text()) == ([], "hip two")


@pytest.mark.parametrize(("name", "builds"), [("CXXFLAGS", 2), ("FLAVOUR", 2), ("UNRELATED", 1)])
def test_a_variable_that_steers_the_build_builds_again(project, monkeypatch, name, builds):
    project.configure("[build.it]\nrun = 'echo built $FLAVOUR >> ../builds'", HOST_TARGET, SUITE)
    for value in ("one", "two", "two"):
        monkeypatch.setenv(name, value)
        assert project.prepare() == []
    assert builds_run(project) == builds


def test_a_passed_variable_builds_again(project, engine, monkeypatch):
    build = "build = 'it'\n[build.it]\nrun = 'printenv FLAVOUR > product'\nartifacts = 'product'"
    project.configure(EXISTING_IMAGE, "container.pass_env = ['FLAVOUR']", CPU_TARGET, build, SUITE)
    for value in ("one", "two"):
        monkeypatch.setenv("FLAVOUR", value)
        assert project.prepare() == []
        assert (project.root / "product").read_text() == f"{value}\n"


@pytest.mark.parametrize(
    ("archs", "expected"),
    [
        ("[]", {"it-gfx90a": ["gfx90a.whl"], "it-gfx942": ["gfx942.whl"]}),
        ('["gfx942", "gfx90a"]', {"it": ["gfx90a;gfx942.whl"]}),
    ],
    ids=["each", "shared"],
)
def test_builds_for_two_architectures_do_not_mix(project, archs, expected):
    build = f"[build.it]\nrun = 'touch \"$PYTORCH_ROCM_ARCH.whl\"'\nartifacts = '*.whl'\narchs = {archs}"
    project.configure(build, '[target.gfx90a]\nbuild = "it"', '[target.gfx942]\nbuild = "it"', SUITE)
    assert project.prepare() == []
    records = [json.loads(path.read_text()) for path in project.out.glob("builds/*.build.json")]
    assert {r["name"]: [artifact["path"] for artifact in r["artifacts"]] for r in records} == expected


def test_a_file_that_the_build_did_not_write_is_kept_and_pointed_out(project):
    project.configure('[build.it]\nrun = "touch new.whl"\nartifacts = "*.whl"', HOST_TARGET, SUITE)
    project.write({"mine.whl": "precious"})
    assert "did not write 1 of its artifacts, such as mine.whl" in project.passes("build").json["notes"][0]
    project.write({"edit": ""})
    assert project.prepare() == []
    assert (project.root / "mine.whl").read_text() == "precious"


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("run = ['echo \"a.cpp:3:1: error: expected declaration\"; false && true', 'true']", "compile"),
        ("run = 'echo \"a.cpp:3:1: error: expected declaration\"; seq 9000; false'", "compile"),
        ('run = "true"\nartifacts = "dist/*.whl"', "configure"),
        ('run = "sleep 600"\ntimeout = 0.5', "timeout"),
    ],
    ids=["compile", "early-error", "no-artifact", "timeout"],
)
def test_a_failed_build_stops_its_jobs(project, table, cause):
    project.configure(f"[build.it]\n{table}", HOST_TARGET, SUITE)
    done = project.gpulane("run", "--json")
    assert (done.code, [(f["verdict"], f["cause"]) for f in done.json["findings"]]) == (1, [("build", cause)])
    assert done.json["counts"] == {"passed": 0, "failed": 0, "error": 1, "skipped": 0}


def test_an_artifact_whose_name_is_not_text(project):
    project.configure(
        "[build.it]\nrun = '''touch $(printf '\\377.so')'''\nartifacts = '*.so'", HOST_TARGET, SUITE
    )
    done = project.gpulane("build", "--json")
    assert done.code == 4
    assert "is not valid text; rename the file" in done.json["findings"][0]["summary"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_build_does_not_outlive_gpulane(project, number):
    run = "sleep 600 & echo $! > pid; echo began $((6 * 7)); wait"
    project.configure(f'[build.it]\nrun = "{run}"', HOST_TARGET, SUITE)
    with project.started("build") as process:
        assert any("began 42" in line for line in process.stderr)  # so gpulane has finished starting it
        sleeper = psutil.Process(int((project.root / "pid").read_text()))
        process.send_signal(number)
        stdout = process.communicate(timeout=30)[0]
    wait_until(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE, "its end", 10)
    if number == signal.SIGTERM:
        assert (process.returncode, json.loads(stdout)["verdict"]) == (143, "cancelled")


def test_the_compiler_cache_persists_and_a_fork_cannot_write_it(project, engine):
    run = "mkdir -p $CCACHE_DIR; echo x >> $CCACHE_DIR/n || true; cp $CCACHE_DIR/n hits; echo got $PHRASE."
    project.configure(
        EXISTING_IMAGE,
        'container.secrets = ["PHRASE"]',
        CPU_TARGET,
        'build = "it"',
        f"[build.it]\nrun = '{run}'",
        SUITE,
    )
    for fork, hits, shown in (("", 1, "got ***."), ("", 2, "got ***."), ("someone", 2, "got .")):
        shutil.rmtree(project.out, ignore_errors=True)
        done = project.passes("build", env={"CHANGE_FORK": fork, "PHRASE": "open sesame"})
        assert (project.root / "hits").read_text().count("x") == hits
        assert shown in done.stderr
        assert shown in next(project.out.glob("logs/it-*/output.log")).read_text()


def test_a_build_that_runs_out_of_memory(project, engine):
    build = '[build.it]\nrun = \'python3 -c "bytearray(b\\"x\\") * 2**30"\''
    project.configure(EXISTING_IMAGE, 'container.memory = "64m"', CPU_TARGET, 'build = "it"', build, SUITE)
    done = project.gpulane("build", "--json")
    assert (done.code, [(f["verdict"], f["cause"]) for f in done.json["findings"]]) == (1, [("build", "oom")])


def test_a_failed_builds_repro_command_repeats_it_in_its_image(project, engine):
    build = '[build.it]\nrun = ["cd /", "exit $((STATUS + $(ls -d tests | wc -l)))"]\nenv = { STATUS = 6 }'
    project.configure(EXISTING_IMAGE, CPU_TARGET, 'build = "it"', build, SUITE)
    repro = shlex.split(project.gpulane("build", "--json").json["findings"][0]["repro"])
    assert project.images()["ci-cpu"] in repro
    assert project.gpulane(*repro[1:]).code == 7


def run_as(user, project, engine):
    home, socket = project.root.parent, engine.folder / "sock"
    subprocess.run(["chown", "-R", f"{user}:{user}", home], check=True)
    # The capability only lets this user read the Python that runs the suite, which may be in root's home.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *reading]
    env = {**os.environ, "HOME": str(home), "GPULANE_LOCK_DIR": str(home / "locks")}
    os.chown(socket, user, -1)
    try:
        done = subprocess.run(
            [*as_user, *GPULANE, "run"], cwd=project.root, env=env, capture_output=True, text=True
        )
    finally:
        os.chown(socket, 0, -1)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_caller_who_is_not_root_owns_the_files_and_can_install(project, engine):
    user = 54321
    project.write(
        {
            "docker/Dockerfile": f"FROM {BASE_IMAGE}\nRUN python3 -m venv /env\nENV PATH=/env/bin:$PATH",
            "make_wheel.py": MAKE_WHEEL,
        }
    )
    project.configure(
        """
        [image.ci]
        dockerfile = "docker/Dockerfile"
        [build.it]
        run = "python make_wheel.py"
        artifacts = "dist/*.whl"
        install = "pip install --no-index --disable-pip-version-check dist/*.whl"
        [target.cpu]
        image = "ci"
        build = "it"
        [suite.check]
        command = "kernels > seen; whoami >> seen; touch ~/writable"
        """
    )
    run_as(user, project, engine)
    assert (project.root / "seen").read_text() == "from the wheel\ngpulane\n"
    assert {path.lstat().st_uid for path in project.root.rglob("*")} == {user}


@pytest.mark.parametrize("ending", ['sudo-chown -R "$owner" ..', "true"], ids=["restores", "is-cut-short"])
def test_a_script_that_takes_over_the_workspace_leaves_it_the_callers(project, engine, ending):
    """PyTorch's test.sh gives the folder above the checkout to its user, and then to whoever had it."""
    user = 54321
    sudo = "cp /usr/bin/chown /usr/bin/sudo-chown && chmod u+s /usr/bin/sudo-chown"
    project.write({"docker/Dockerfile": f"FROM {BASE_IMAGE}\nRUN {sudo}"})
    script = f"owner=$(stat -c %u ..); echo $owner > owner; sudo-chown -R 1000 tests; {ending}"
    project.configure(
        '[image.ci]\ndockerfile = "docker/Dockerfile"\n[target.cpu]\nimage = "ci"',
        f"[suite.check]\ncommand = '{script}'",
    )
    run_as(user, project, engine)
    assert {path.lstat().st_uid for path in (project.root, *project.root.rglob("*"))} == {user}
    assert (project.root / "owner").read_text() == f"{user}\n"
