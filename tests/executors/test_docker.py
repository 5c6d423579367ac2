"""Jobs in containers, and `gpulane shell`."""

import json
import os
import pty
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.cli import GPULANE
from support.containers import CPU_TARGET, EXISTING_IMAGE, LOGIN, SUITE, forget_images, pushed_image

EXAMPLE = Path(__file__).parents[2] / "examples" / "tinyops"


def test_the_example_goes_through_image_build_run_and_report(
    project, engine, registry, monkeypatch, tmp_path
):
    shutil.copytree(
        EXAMPLE, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("gpulane-results")
    )
    repository = registry.repository()
    monkeypatch.setenv("REGISTRY_PASSWORD", registry.password())
    # Inductor needs a C++ compiler, which the small base image borrows from this machine.
    borrowed = "".join(f'"/usr/{folder}:ro", ' for folder in ("bin", "include", "lib", "libexec"))
    image = pushed_image(repository).replace("mounts = [", f"mounts = [{borrowed}")
    build = """
        [build.package]
        run = "mkdir -p dist && tar -cf dist/tinyops.tar tinyops"
        artifacts = "dist/*.tar"
        install = "tar -xf dist/tinyops.tar"
    """
    own = (EXAMPLE / "gpulane.toml").read_text().replace("version = 1", "").replace("shards = 2", "")
    contained = own.replace("[target.cpu]", f'{CPU_TARGET}\nbuild = "package"')
    project.configure(image, LOGIN, 'container.network = "none"', build, contained)
    project.passes("image", "--target", "cpu")
    plan = project.out / "plan.json"
    project.passes("build", "--plan", plan)
    # The tests can pass only with what the build hands on, in an image that comes from the registry.
    for folder in ("dist", "tinyops"):
        shutil.rmtree(project.root / folder)
    forget_images(engine, repository)
    ran = project.passes("run", "--plan", plan)
    report = project.passes("report", project.out, "--out", tmp_path / "report").json
    assert report["counts"] == ran.json["counts"]
    assert {job["suite"] for job in report["jobs"] if job["counts"]["passed"]} >= {"inductor", "distributed"}
    manifests = [json.loads(path.read_text().partition("\n")[0]) for path in project.out.glob("attempts/*")]
    assert {m["image"] for m in manifests if m["stage"] == "run"} == {project.images()["ci-cpu"]}


def test_tests_see_only_what_is_named_and_the_repro_command_works(project, engine):
    named = 'container.pass_env = ["NAMED"]\ncontainer.secrets = ["PHRASE"]'
    suite = """
        setup = ['touch /tmp/set-up', 'echo "SCRATCH=$(mktemp -d)" >> "$GPULANE_ENV"']
        secrets = "WORD"
        env = { GPULANE_SECRETS = "OTHER", SEEN = "${PATH} ${HOME} ${UNNAMED:-unset}", IN = "${SCRATCH}/." }
    """
    project.configure(EXISTING_IMAGE, named, CPU_TARGET, SUITE, suite)
    test = """
        import os
        def test_surroundings():
            assert os.environ["NAMED"] == "yes"
            assert not {"UNNAMED", "GITHUB_TOKEN", "DOCKER_HOST"} & set(os.environ)
            assert os.environ["SEEN"] == "{PATH} {HOME} unset".format(**os.environ)
            assert not os.access("/opt/gpulane/worker", os.W_OK)
        def test_fails():
            print(os.environ["PHRASE"], os.environ["WORD"], os.listdir(os.environ["IN"]))
            assert not os.path.exists("/tmp/set-up"), "it's so"
    """
    project.write({"tests/test_it.py": test})
    env = {"NAMED": "yes", "UNNAMED": "no", "GITHUB_TOKEN": "no", "PHRASE": "open sesame", "WORD": "hush"}
    done = project.gpulane("run", "--json", env=env)
    assert done.json["counts"] == {"passed": 1, "failed": 1, "error": 0, "skipped": 0}
    written = "".join(path.read_text() for path in project.out.rglob("*") if path.is_file())
    assert not re.search("open sesame|hush", done.stdout + done.stderr + written)

    repro = shlex.split(done.json["findings"][0]["repro"])
    assert project.images()["ci-cpu"] in repro
    again = project.gpulane(*repro[1:], env=env)
    assert again.code == 1
    assert "AssertionError: it's so" in again.stdout


@pytest.mark.parametrize(
    ("option", "target", "message"),
    [
        ("", 'python = "python9"', "has no python9"),
        ('container.cap_add = "NOPE"', "", "unknown capability"),
        ('container.network = "hots"', "", "network hots not found"),
    ],
)
def test_a_setting_that_the_change_may_have_broken_is_not_infrastructure(
    project, engine, option, target, message
):
    project.configure(EXISTING_IMAGE, option, '[target.cpu]\nimage = "ci"', target, SUITE)
    done = project.gpulane("run", "--json")
    assert (done.code, done.json["verdict"]) == (4, "unknown")
    assert message in done.json["findings"][0]["summary"]
    engine.wait_until_empty()


def test_a_shell_passes_on_input_output_and_status(project, engine):
    project.configure(EXISTING_IMAGE, CPU_TARGET, "env = { WHO = 'target' }", SUITE)
    done = project.gpulane("shell", stdin=b"pwd; echo $WHO >&2; exit 9\n")
    assert (done.code, done.stdout, done.stderr) == (9, f"{project.root}\n", "target\n")
    engine.wait_until_empty()


def test_a_shell_on_a_terminal(project, engine):
    project.configure(EXISTING_IMAGE, CPU_TARGET, SUITE)
    ours, theirs = pty.openpty()
    with subprocess.Popen([*GPULANE, "shell"], cwd=project.root, stdin=theirs, stdout=theirs) as process:
        try:
            os.write(ours, b"test -t 0 && exit 5\n")
            assert process.wait(60) == 5
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name one target with --target: cpu, b200"),
        (["--target", "gfx942"], "target gfx942 has no `image`"),
        (["--target", "cpu", "--suite", "unti"], 'no suite "unti"'),
        (["--target", "cpu", "--image", "Not An Image"], "--image is not the name of an image"),
    ],
)
def test_mistakes_in_calling_the_shell(project, arguments, message):
    project.configure(EXISTING_IMAGE, CPU_TARGET, '[target.b200]\nimage = "ci"\n[target.gfx942]', SUITE)
    done = project.gpulane("shell", *arguments)
    assert done.code == 2
    assert message in done.stderr
