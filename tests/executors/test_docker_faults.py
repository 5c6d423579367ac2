"""Faults of the infrastructure, through the command line: cause, exit code, JUnit, and no container left."""

import json
import signal
import subprocess

import pytest

from support.containers import CPU_TARGET, EXISTING_IMAGE, LOGIN, SUITE, forget_images, pushed_image
from support.gpus import NvidiaHost
from support.services import PrivateEngine

BUILD = 'build = "it"\n[build.it]\nrun = "echo built > product"\nartifacts = "product"'
WAITS = """
    import pathlib, time
    def test_before(): pass
    def test_waits():
        pathlib.Path("waiting").touch()
        time.sleep(600)
    def test_after(): pass
"""


@pytest.fixture
def expect(project, engine):
    def check(code, report, *, verdict, cause, exit_code, out=None):
        assert [(f["verdict"], f["cause"]) for f in report["findings"]] == [(verdict, cause)], report
        assert code == exit_code
        problems = project.junit_problems(out)
        assert problems
        assert len(problems) == report["counts"]["error"] + report["counts"]["failed"]
        engine.wait_until_empty()
        return report["findings"][0]

    return check


@pytest.fixture
def pushing(project, registry, monkeypatch):
    """Its image is pushed to the registry, and it has a build."""
    project.repository, project.password = registry.repository(), registry.password()
    monkeypatch.setenv("REGISTRY_PASSWORD", project.password)
    project.configure(pushed_image(project.repository), LOGIN, CPU_TARGET, BUILD, SUITE)
    return project


@pytest.mark.parametrize("command", ["run", "image", "build"])
def test_a_token_that_expired_before_the_run(pushing, registry, expect, command):
    env = {"REGISTRY_PASSWORD": registry.password(seconds=-1), "GPULANE_RETRY_SECONDS": "600"}
    done = pushing.gpulane(command, "--json", env=env)
    finding = expect(done.code, done.json, verdict="infra", cause="registry-auth", exit_code=3)
    assert "expired at" in finding["summary"]
    assert "building" not in done.stderr
    assert "trying again" not in done.stderr
    assert not (pushing.root / "product").exists()
    written = "".join(path.read_text() for path in pushing.out.rglob("*") if path.is_file())
    assert env["REGISTRY_PASSWORD"] not in done.stdout + done.stderr + written


def test_a_build_warns_of_a_token_that_it_will_outlast(project, engine, registry):
    project.configure(pushed_image(registry.repository()), LOGIN, CPU_TARGET, BUILD, SUITE)
    project.write({"docker/Dockerfile": "NOT WORTH BUILDING"})
    done = project.gpulane("build", env={"REGISTRY_PASSWORD": registry.password(seconds=900)})
    assert "but the pipeline may take" in done.stderr.partition("gpulane: building")[0]


def test_a_token_that_expires_between_build_and_test(pushing, engine, registry, expect):
    assert pushing.prepare() == []
    registry.expire(pushing.password)
    forget_images(engine, pushing.repository)
    plan = pushing.out / "plan.json"
    done = pushing.gpulane("run", "--plan", plan, "--json")
    expect(done.code, done.json, verdict="infra", cause="registry-auth", exit_code=3)

    rerun = pushing.passes("run", "--resume", pushing.out, env={"REGISTRY_PASSWORD": registry.password()})
    assert rerun.json["counts"]["passed"] == 1
    assert "running the build" not in rerun.stderr
    assert pushing.passes("report", pushing.out).json["counts"]["passed"] == 1


def test_a_missing_tag(pushing, expect):
    pushing.configure(f'[image.ci]\nref = "{pushing.repository}:absent"', LOGIN, CPU_TARGET, SUITE)
    done = pushing.gpulane("run", "--json")
    finding = expect(done.code, done.json, verdict="infra", cause="image-missing", exit_code=3)
    assert ":absent" in finding["summary"]


def test_the_registry_down_and_back(pushing, engine, registry, expect, monkeypatch):
    registry.stop()
    done = pushing.gpulane("run", "--json")
    assert expect(done.code, done.json, verdict="infra", cause="network", exit_code=3)["retryable"]

    # First while the tag is looked up, then while the engine pulls.
    monkeypatch.setenv("GPULANE_RETRY_SECONDS", "120")
    for command in (["build"], ["run", "--plan", pushing.out / "plan.json"]):
        registry.stop()
        with pushing.started(*command) as process:
            assert any("trying again" in line for line in iter(process.stderr.readline, ""))
            registry.start()
            stdout, stderr = process.communicate(timeout=120)
        assert process.returncode == 0, stdout + stderr
        forget_images(engine, pushing.repository)
    assert json.loads(stdout)["counts"]["passed"] == 1


@pytest.mark.parametrize("full_before", [True, False])
def test_a_full_disk_in_the_container_is_infrastructure_unless_the_test_filled_it(
    project, expect, full_before
):
    setup = 'setup = ["head -c 1048576 /dev/zero > /scratch/old"]' if full_before else ""
    project.configure(EXISTING_IMAGE, 'container.tmpfs = { "/scratch" = "1m" }', CPU_TARGET, SUITE, setup)
    project.write({"tests/test_it.py": "def test_writes(): open('/scratch/big', 'wb').write(bytes(2 << 20))"})
    done = project.gpulane("run", "--json")
    verdict, cause, code = ("infra", "disk-full", 3) if full_before else ("test", "exception", 1)
    expect(done.code, done.json, verdict=verdict, cause=cause, exit_code=code)


def test_a_disk_that_has_no_room_for_the_artifacts(project, expect, tmp_path):
    build = BUILD.replace("echo built >", "truncate -s 32M")
    project.configure(EXISTING_IMAGE, CPU_TARGET, build, SUITE)
    out = tmp_path / "small"
    out.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", out], check=True)
    try:
        done = project.gpulane("build", "--out", out, "--json")
        assert "running the build" in done.stderr
        report = done.json | {"findings": [each for each in done.json["findings"] if each["blocking"]]}
        expect(done.code, report, verdict="infra", cause="disk-full", exit_code=3, out=out)
    finally:
        subprocess.run(["umount", out], check=True)


@pytest.fixture
def spare_engine(engine):
    """A second engine, for a test to harm. Its data lie in memory, which is quicker to fill and to clear."""
    spare = PrivateEngine()

    def start(size, **options):
        data = spare.folder / "root"
        data.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", data], check=True)
        spare.start(**options)
        return spare

    yield start
    spare.stop()


def test_a_disk_that_fills_during_a_pull(pushing, spare_engine, expect):
    """The engine reports this inside a stream that began with HTTP 200."""
    assert pushing.prepare() == []
    spare = spare_engine("24m", with_base=False)
    done = pushing.gpulane("run", "--plan", pushing.out / "plan.json", "--json", env=spare.env)
    blocking = [finding for finding in done.json["findings"] if finding["blocking"]]
    finding = expect(
        done.code, done.json | {"findings": blocking}, verdict="infra", cause="disk-full", exit_code=3
    )
    assert "cannot pull" in finding["summary"]
    spare.wait_until_empty()


def test_an_engine_that_stops_during_a_job(project, spare_engine, expect, monkeypatch):
    spare = spare_engine("16g")
    monkeypatch.setenv("DOCKER_HOST", spare.host)
    project.configure(EXISTING_IMAGE, CPU_TARGET, SUITE)
    project.write({"tests/test_it.py": WAITS})
    with project.started("run") as process:
        project.wait_for("waiting", process)
        spare.shut_down()
        report = json.loads(process.communicate(timeout=120)[0])
    expect(process.returncode, report, verdict="infra", cause="container-runtime", exit_code=3)


def test_an_out_of_memory_kill(project, expect):
    project.configure(EXISTING_IMAGE, 'container.memory = "256m"', CPU_TARGET, SUITE)
    project.write({"tests/test_it.py": "def test_greedy(): bytearray(b'x') * 2**31\ndef test_after(): pass"})
    done = project.gpulane("run", "--json")
    finding = expect(done.code, done.json, verdict="test", cause="oom", exit_code=1)
    assert finding["tests"] == ["tests/test_it.py::test_greedy"]
    assert done.json["counts"]["passed"] == 1


def test_a_test_that_kills_itself_is_neither_memory_nor_infrastructure(project, expect):
    project.configure(EXISTING_IMAGE, CPU_TARGET, SUITE)
    project.write({"tests/test_it.py": "import os\ndef test_dies(): os.kill(os.getpid(), 9)"})
    done = project.gpulane("run", "--json")
    expect(done.code, done.json, verdict="test", cause="crash", exit_code=1)


@pytest.mark.parametrize("how", ["kill", "remove"])
def test_a_killed_container(project, engine, expect, how):
    project.configure(EXISTING_IMAGE, CPU_TARGET, SUITE)
    project.write({"tests/test_it.py": WAITS})
    with project.started("run") as process:
        project.wait_for("waiting", process)
        (container,) = engine.containers()
        engine.api.kill(container) if how == "kill" else engine.api.remove_container(container, force=True)
        report = json.loads(process.communicate(timeout=60)[0])
    expect(process.returncode, report, verdict="infra", cause="container-runtime", exit_code=3)
    assert report["counts"] == {"passed": 1, "failed": 0, "error": 2, "skipped": 0}


def test_no_gpu(project, expect):
    project.configure(EXISTING_IMAGE, CPU_TARGET.replace("cpu", "gfx942", 1), SUITE)
    done = project.gpulane("run", "--target", "gfx942", "--json")
    expect(done.code, done.json, verdict="infra", cause="gpu-unavailable", exit_code=3)


def test_a_gpu_that_the_driver_shows_but_the_engine_cannot_give(project, expect, tmp_path):
    project.configure(EXISTING_IMAGE, CPU_TARGET.replace("cpu", "h100", 1), SUITE)
    done = project.gpulane("run", "--json", env=NvidiaHost(tmp_path / "host", 1).env)
    finding = expect(done.code, done.json, verdict="infra", cause="gpu-unavailable", exit_code=3)
    assert "the container engine cannot start a container" in finding["summary"]


def test_no_engine(project, expect):
    project.configure(EXISTING_IMAGE, CPU_TARGET, SUITE)
    done = project.gpulane("run", "--json", env={"DOCKER_HOST": f"unix://{project.root.parent}/absent"})
    expect(done.code, done.json, verdict="infra", cause="container-runtime", exit_code=3)


def test_a_cancelled_run_removes_its_container(project, engine, expect):
    project.configure(EXISTING_IMAGE, CPU_TARGET, SUITE)
    project.write({"tests/test_it.py": WAITS})
    with project.started("run") as process:
        project.wait_for("waiting", process)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate(timeout=60)[0])
    expect(process.returncode, report, verdict="cancelled", cause=None, exit_code=130)


def test_a_killed_run_leaves_no_container(project, engine):
    project.configure(EXISTING_IMAGE, CPU_TARGET, SUITE)
    project.write({"tests/test_it.py": WAITS})
    with project.started("run") as process:
        project.wait_for("waiting", process)
    engine.wait_until_empty()
