"""Runners that start each job inside its image, and have no Docker, and perhaps no venv."""

import ensurepip
import hashlib
import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import requests

from gpulane.config.loading import parse_project
from gpulane.init.templates import bundled_folder
from gpulane.util.errors import InputError
from support.cli import gpulane, write_files
from support.engines.actions import Actions, as_kubernetes_mode
from support.engines.jenkinsfile import run_jenkinsfile
from support.engines.linters import assert_accepted
from support.engines.machine import OFFLINE, commit, init, quick_install

CONFIG = """
    version = 1

    [image.ci]
    ref = "{name}:1"
    login = {{ username = "ci", password_env = "REGISTRY_PASSWORD" }}

    [build.tool]
    run = 'echo "$GPULANE_IMAGE" > built-in; echo "$CCACHE_DIR" > "$MARKS/cache"'
    artifacts = ["built-in"]

    [target.cpu]
    image = "ci"
    in_image = true
    build = "tool"
    runner = "big"

    [suite.unit]
    command = 'test "$(cat built-in)" = "$GPULANE_IMAGE" && test -z "${{REGISTRY_PASSWORD:-}}"'
"""


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.fixture
def image(registry, repository):
    """Pushes an image with no layers, writes a config for it, and returns its reference by digest."""
    name = registry.repository()
    path = name.partition("/")[2]
    token = registry.issuer.sign([{"type": "repository", "name": path, "actions": ["pull", "push"]}])
    config = {"mediaType": "application/vnd.oci.image.config.v1+json", "size": 2, "digest": digest(b"{}")}
    kind = "application/vnd.oci.image.manifest.v1+json"
    manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": []}).encode()
    with requests.Session() as session:
        session.trust_env, session.headers["Authorization"] = False, f"Bearer {token}"
        url = f"http://{registry.host}/v2/{path}"
        upload = session.post(f"{url}/blobs/uploads/").headers["Location"]
        session.put(upload, b"{}", params={"digest": config["digest"]}).raise_for_status()
        session.put(f"{url}/manifests/1", manifest, headers={"Content-Type": kind}).raise_for_status()
    write_files(repository, {"gpulane.toml": CONFIG.format(name=name)})
    return f"{name}:1@{digest(manifest)}"


def test_actions_starts_every_job_in_a_container(image, registry, repository, tmp_path, hub, marks):
    init(repository, "github", container="example.org/python:3.12")
    assert_accepted(repository)
    as_kubernetes_mode(repository)
    commit(repository)
    env = {**quick_install(tmp_path), "MARKS": str(marks), "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    actions = Actions(repository, tmp_path, hub, env, ["big"])
    actions.secrets["REGISTRY_PASSWORD"] = registry.password()

    run = actions.pull_request()

    assert (run.check, run.conclusion) == ("success", "success"), run.log
    plain = "example.org/python:3.12"
    assert (marks / "pods").read_text().split() == [plain, plain, image, image, plain]
    assert "/gpulane/cache/" in (marks / "cache").read_text()  # which Docker-in-Docker can see
    (attempt,) = actions.artifact("").glob("gpulane-results-*-cpu-unit@1/**/cpu-unit-*.jsonl")
    assert json.loads(attempt.read_text().splitlines()[0])["image"] == image


def test_jenkins_builds_and_tests_in_pods_of_the_image(image, registry, repository, tmp_path, hub, marks):
    init(repository, "jenkins")
    hub.add_commit(commit(repository))

    done = run_jenkinsfile(
        repository / "Jenkinsfile",
        tmp_path / "jenkins",
        agents={"any": []},
        env={**quick_install(tmp_path), "MARKS": str(marks), "BRANCH_NAME": "main", "BUILD_TAG": "ops-1"},
        credentials={"REGISTRY_PASSWORD": registry.password()},
    )

    assert done.result == "SUCCESS", done.log
    ran = [*done.ran("exec gpulane build --plan"), *done.ran("gpulane run")]
    assert [(command["agent"], command["image"]) for command in ran] == [("pod-", image), ("pod-big", image)]
    assert "@tmp/gpulane/cache/" in (marks / "cache").read_text()


def test_a_job_in_another_image_than_the_plans_runs_nothing(image, registry, repository):
    env = {"BUILD_TAG": "ops-1", "REGISTRY_PASSWORD": registry.password()}
    assert gpulane("image", "--out", "out", cwd=repository, env=env).code == 0

    for started in ("", f"{image.partition('@')[0]}@{digest(b'other')}"):
        arguments = ("run", "--plan", "out/plan.json", "--out", "out", "--json")
        done = gpulane(*arguments, cwd=repository, env={**env, "GPULANE_IMAGE": started})

        assert (done.code, [found["cause"] for found in done.json["findings"]]) == (3, ["image-missing"])
        assert not (repository / "built-in").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "needs an `image`"), ('image = "ci"\n[image.ci]\ndockerfile = "cpu"', "give it a `repository`")],
)
def test_runners_must_be_able_to_pull_the_image(text, message):
    with pytest.raises(InputError, match=message):
        parse_project(f"version = 1\n[target.cpu]\nin_image = true\n{text}", "gpulane.toml")


def test_gpulane_installs_with_no_venv_and_no_pip(tmp_path):
    (pip,) = Path(
        sysconfig.get_config_var("WHEEL_PKG_DIR") or Path(ensurepip.__file__).with_name("_bundled")
    ).glob("pip-*.whl")
    wheel = tmp_path / "gpulane-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as packed:
        packed.writestr("gpulane/__main__.py", "import gpulane, sys; print(sys.argv[1:])")
        packed.writestr("gpulane-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: gpulane\nVersion: 1\n")
        packed.writestr("gpulane-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        packed.writestr("gpulane-1.dist-info/RECORD", "")
    programs = {
        "python3": f'case "$*" in *"-m venv"*|*"-m pip"*) exit 1 ;; esac; exec {sys.executable} "$@"',
        "apt-get": "touch python3-pip-whl_1_all.deb",
        "dpkg": f"mkdir -p usr/share/python-wheels; cp {pip} usr/share/python-wheels",
    }
    write_files(tmp_path / "bin", {name: f"#!/bin/sh\n{text}\n" for name, text in programs.items()})
    for path in tmp_path.glob("bin/*"):
        path.chmod(0o755)
    tools = tmp_path / "it's tools"
    env = {**os.environ, **OFFLINE, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    env |= {"LANE_TOOLS": str(tools), "LANE_SOURCE": str(wheel)}

    subprocess.run(["sh", "-e", bundled_folder("pipelines") / "install.sh"], env=env, check=True)

    assert subprocess.check_output([tools / "bin/gpulane", "a b"], cwd="/") == b"['a b']\n"
