"""A short set of the container tests, on Docker with the containerd store and on Podman."""

import dataclasses
import io
import os
import signal
import tarfile

import pytest

from gpulane.clients.docker import settings
from gpulane.clients.docker.container import running
from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.docker.settings import ContainerRequest
from gpulane.doctor import services
from gpulane.model.gpus import Gpu
from gpulane.model.images import ContainerOptions
from gpulane.util.retry import ServiceError
from support.containers import CPU_TARGET, EXISTING_IMAGE, LOGIN, SUITE, forget_images, pushed_image
from support.newer_engines import Podman
from support.services import BASE_IMAGE

AMD = Gpu(id="a", vendor="amd", compiler_target="gfx942", index=0, render_node="/dev/dri/renderD191")
NVIDIA = Gpu(id="GPU-0", uuid="GPU-0", vendor="nvidia", compiler_target="10.0", index=0)


def make_image(engine, name, value):
    files = io.BytesIO()
    with tarfile.open(fileobj=files, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(value))
    engine.api.import_image_from_data(files.getvalue(), *name.rsplit(":", 1), changes=[f"ENV MADE={value}"])


def made_in(project):
    return DockerEngine().find_image(project.images()["ci-cpu"]).env["MADE"]


def test_an_image_is_built_pushed_pulled_and_tested_in(project, newer_engine, registry, monkeypatch):
    repository = registry.repository()
    monkeypatch.setenv("REGISTRY_PASSWORD", registry.password())
    build = 'build = "it"\n[build.it]\nrun = "echo made > product"\nartifacts = "product"'
    project.configure(pushed_image(repository), LOGIN, CPU_TARGET, build, SUITE)
    test = (
        "import os\ndef test_passes(): open('product')\ndef test_dies(): os.abort()\ndef test_after(): pass"
    )
    project.write({"tests/test_it.py": test})
    assert project.prepare() == []
    (project.root / "product").unlink()
    forget_images(newer_engine, repository)

    done = project.gpulane("run", "--plan", project.out / "plan.json", "--json")

    assert "pulling" in done.stderr
    assert (done.code, done.json["counts"]["passed"]) == (1, 2), done.stderr
    assert [(f["verdict"], f["cause"]) for f in done.json["findings"]] == [("test", "crash")]
    newer_engine.wait_until_empty()


def test_a_base_that_was_made_here_counts_by_its_content(project, newer_engine, registry):
    refresh = 'refresh = "monthly"'
    for base in ("localhost/own-base:1", f"{registry.repository()}:1"):
        project.configure('[image.ci]\ndockerfile = "docker/Dockerfile"', refresh, CPU_TARGET, SUITE)
        project.write({"docker/Dockerfile": f"FROM {base}\nLABEL on=top\n"})
        for value in ("old", "new"):
            make_image(newer_engine, base, value)
            assert project.prepare() == []
            assert made_in(project) == value


def test_a_pulled_base_counts_by_name_and_a_ref_follows_its_registry(
    project, newer_engine, registry, monkeypatch
):
    repository = registry.repository()
    monkeypatch.setenv("REGISTRY_PASSWORD", registry.password())
    make_image(newer_engine, f"{repository}:base", "published")
    newer_engine.api.push(repository, "base", auth_config={"username": "ci", "password": registry.password()})
    forget_images(newer_engine, repository)
    project.configure(pushed_image(repository), LOGIN, CPU_TARGET, SUITE)
    project.write({"docker/Dockerfile": f"FROM {repository}:base\nLABEL on=top\n"})
    tags = []
    for _ in ("before the base is here", "afterwards"):
        assert project.prepare() == []
        tags.append(project.images()["ci-cpu"].partition("@")[0])
    assert tags[0] == tags[1]

    project.configure(f'[image.ci]\nref = "{repository}:base"', LOGIN, CPU_TARGET, SUITE)
    monkeypatch.setenv("REGISTRY_PASSWORD", registry.password(seconds=-60))
    done = project.gpulane("image", "--json")
    assert [finding["cause"] for finding in done.json["findings"]] == ["registry-auth"]


def test_memory_is_told_from_a_kill(newer_engine):
    request = ContainerRequest(image=BASE_IMAGE, purpose="x", options=ContainerOptions(memory=64 << 20))
    with running(DockerEngine(), request) as box:
        assert box.run(["python3", "-c", "b'x' * (1 << 30)"]).status == 137
        assert (box.state().running, box.state().oom_kills) == (True, 1)
        newer_engine.api.kill(box.name)
        assert (box.state().running, box.state().stopped_from_outside) == (False, True)


@pytest.mark.parametrize("gpu", [AMD, NVIDIA], ids=["amd", "nvidia"])
def test_a_gpu_that_the_engine_cannot_give(newer_engine, gpu):
    request = ContainerRequest(image=BASE_IMAGE, purpose="x", gpus=[gpu])
    with pytest.raises(ServiceError) as raised, running(DockerEngine(), request):
        pass
    assert raised.value.cause == "gpu-unavailable"


def test_the_engine_takes_what_a_rootless_one_is_asked_for_an_amd_gpu(newer_engine, monkeypatch):
    monkeypatch.setattr(settings, "_amd_devices", lambda gpus: ["/dev/null"])
    engine = DockerEngine()
    engine.info = dataclasses.replace(engine.info, rootless=True)
    with running(engine, ContainerRequest(image=BASE_IMAGE, purpose="x", gpus=[AMD])) as box:
        assert box.run(["true"]).status == 0
        shown = str(newer_engine.api.inspect_container(box.name))
    assert ("run.oci.keep_original_groups" in shown) == isinstance(newer_engine, Podman)


def test_the_doctor_measures_the_disk_that_holds_the_images(newer_engine, monkeypatch):
    measured = []
    free_space = services.free_space
    monkeypatch.setattr(services, "free_space", lambda at, low: measured.extend(at) or free_space(at, low))
    services._check_engine()
    ours = [folder for folder in measured if folder.is_relative_to(newer_engine.folder)]
    assert any("etc" in names and "usr" in names for top in ours for _, names, _ in os.walk(top))


def test_a_killed_run_leaves_no_container(project, newer_engine):
    project.configure(EXISTING_IMAGE, CPU_TARGET, '[suite.wait]\ncommand = "touch started; sleep 600"')
    with project.started("run") as process:
        project.wait_for("started", process)
        process.send_signal(signal.SIGKILL)
    newer_engine.wait_until_empty()
