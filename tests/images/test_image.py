"""`gpulane image`, against a real engine and registry."""

import functools
import http.server
import io
import re
import threading
import time
import zipfile

import psutil
import pytest
import requests

from gpulane.clients.docker.container import running
from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.docker.settings import ContainerRequest
from gpulane.clients.registry.credentials import credentials_for
from gpulane.doctor.preflight import before_build
from gpulane.images import docker_build
from support.containers import CPU_TARGET, LOGIN, SUITE, forget_images, pushed_image
from support.doctor import plan_of
from support.services import BASE_IMAGE
from support.waiting import wait_until


def output_of(image, script):
    engine = DockerEngine()
    with running(engine, ContainerRequest(image=engine.find_image(image).id, purpose="look")) as box:
        return box.run(["sh", "-c", script]).output.split()


@pytest.fixture
def repository(registry, monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", registry.password())
    return registry.repository()


@pytest.fixture
def wheel_index(tmp_path):
    """An index on loopback, with empty stand-ins for two versions of torch."""
    folder = tmp_path / "index" / "torch"
    folder.mkdir(parents=True)
    for version in ("2.12.1", "2.13.0"):
        with zipfile.ZipFile(folder / f"torch-{version}-py3-none-any.whl", "w") as wheel:
            info = f"torch-{version}.dist-info"
            wheel.writestr("torch.py", f"__version__ = {version!r}")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_bundled_dockerfiles_are_built_pushed_and_reused(project, engine, registry, repository, wheel_index):
    def configure(toolkit):
        shared = f"""
            base = "{BASE_IMAGE}"
            repository = "{repository}"
            torch = "2.12"
            args = {{ APT_PACKAGES = "python3-venv", PIP_PACKAGES = "", TORCH_INDEX_URL = "{wheel_index}" }}
            container.network = "host"
            {LOGIN}
        """
        images = [(name, f'[image.{name}]\ndockerfile = "{name}"') for name in ("rocm", "cpu", "cuda")]
        targets = {"gfx90a": "rocm", "gfx942": "rocm", "b200": "cuda", "cpu": "cpu"}
        project.configure(
            *(piece for _, table in images for piece in (table, shared)),
            f'toolkit = "{toolkit}"',
            *(f'[target.{name}]\nimage = "{image}"' for name, image in targets.items()),
            SUITE,
        )

    configure("13.0.2")
    assert project.passes("image").stderr.count("gpulane: building") == 4
    built = project.images()
    script = (
        "echo $PYTORCH_ROCM_ARCH $TORCH_CUDA_ARCH_LIST; python -c 'import torch; print(torch.__version__)'"
    )
    assert {name: output_of(image, script) for name, image in built.items()} == {
        "rocm-gfx90a": ["gfx90a", "2.12.1"],
        "rocm-gfx942": ["gfx942", "2.12.1"],
        "cuda-b200": ["10.0", "2.12.1"],
        "cpu": ["2.12.1"],
    }
    tags = [re.search(r":([\w.-]+-[0-9a-f]{16})@sha256:", image)[1] for image in built.values()]
    assert set(tags) <= set(registry.tags(repository))

    forget_images(engine, repository)
    again = project.passes("image")
    assert not re.search("building|pushing|pulling", again.stderr)
    assert project.images() == built

    configure("12.6.3")
    refused = project.gpulane("image")
    assert refused.code == 2
    assert "b200 needs CUDA 12.8 or newer" in refused.stderr


def test_the_tag_follows_what_is_copied_and_nothing_else(project, engine):
    project.configure('[image.ci]\ndockerfile = "Dockerfile"\nrefresh = "monthly"', CPU_TARGET, SUITE)
    project.write({"Dockerfile": f"FROM {BASE_IMAGE}\nCOPY needs.txt /\n", "needs.txt": "one"})
    assert project.prepare() == []
    first = project.images()["ci-cpu"]
    assert f":ci-cpu-{time.strftime('%Y%m', time.gmtime())}-" in first
    project.write({"unrelated.py": ""})
    assert "building" not in project.passes("image").stderr
    assert project.images()["ci-cpu"] == first
    project.write({"needs.txt": "two"})
    assert project.prepare() == []
    second = project.images()["ci-cpu"]
    assert second.partition("@")[0] != first.partition("@")[0]
    assert output_of(second, "cat /needs.txt") == ["two"]


def test_a_plan_keeps_its_digest_when_the_tag_moves(project, engine, registry, repository, monkeypatch):
    def publish(text):
        made = engine.api.commit(
            engine.api.create_container(BASE_IMAGE, "true", environment={"V": text}), repository, "nightly"
        )
        engine.api.push(
            repository, "nightly", auth_config={"username": "ci", "password": registry.password()}
        )
        engine.api.prune_containers()
        engine.api.remove_image(made["Id"], force=True)

    project.configure(
        f'[image.ci]\nref = "{repository}:nightly"',
        LOGIN,
        '[target.cpu]\nimage = "ci"',
        '[suite.v]\ncommand = "echo $V > seen"',
    )
    publish("old")
    assert project.prepare() == []
    publish("new")
    project.passes("run", "--plan", project.out / "plan.json")
    assert (project.root / "seen").read_text() == "old\n"
    project.passes("run")
    assert (project.root / "seen").read_text() == "new\n"


def test_a_pull_only_token_fails_before_the_build(project, engine, registry, repository):
    project.configure(pushed_image(repository), LOGIN, CPU_TARGET, SUITE)
    done = project.gpulane("image", "--json", env={"REGISTRY_PASSWORD": registry.password(actions=["pull"])})
    assert (done.code, done.json["findings"][0]["cause"]) == (3, "registry-auth")
    assert "right to push" in done.json["findings"][0]["summary"]
    assert "building" not in done.stderr


@pytest.mark.parametrize("renewable", [False, True], ids=["fails", "renewed"])
def test_a_token_that_expires_while_the_image_is_built(
    project, engine, registry, repository, renewable, monkeypatch
):
    password = registry.password()
    renewal = f', password_command = "echo {registry.password()}" }}' if renewable else " }"
    project.configure(pushed_image(repository), LOGIN.replace(" }", renewal), CPU_TARGET, SUITE)
    monkeypatch.setenv("REGISTRY_PASSWORD", password)
    build = docker_build.build

    def build_and_expire(*args):
        build(*args)
        registry.expire(password)

    monkeypatch.setattr(docker_build, "build", build_and_expire)
    assert project.prepare() == ([] if renewable else [("infra", "registry-auth")])
    assert bool(registry.tags(repository)) == renewable


def test_a_fork_builds_but_pushes_nothing(project, engine, registry, repository):
    project.configure(pushed_image(repository), LOGIN, CPU_TARGET, SUITE)
    done = project.passes("image", env={"CHANGE_ID": "7", "CHANGE_FORK": "someone"})
    assert "stays on this machine" in done.json["notes"][0]
    assert registry.tags(repository) == []


def test_what_a_fork_built_without_the_secrets_is_never_pushed(
    project, engine, repository, buildx, monkeypatch
):
    project.configure(
        pushed_image(repository), 'secrets = ["PHRASE"]\ncontainer.network = "none"', LOGIN, CPU_TARGET, SUITE
    )
    step = "RUN --mount=type=secret,id=PHRASE cat /run/secrets/* | wc -c >/length"
    project.write({"docker/Dockerfile": f"FROM {BASE_IMAGE}\n{step}\n"})
    monkeypatch.setenv("PHRASE", "open sesame")
    lengths = []
    for fork in ("someone", ""):
        monkeypatch.setenv("CHANGE_FORK", fork)
        assert project.prepare() == []
        lengths += output_of(project.images()["ci-cpu"], "cat /length")
    assert lengths == ["0", "11"]


@pytest.mark.parametrize("buildkit", ["0", "1"])
def test_a_build_that_hangs_is_stopped(project, engine, buildx, monkeypatch, buildkit):
    monkeypatch.setenv("DOCKER_BUILDKIT", buildkit)
    table = '[image.ci]\ndockerfile = "docker/Dockerfile"\ntimeout = 1.5\ncontainer.network = "none"'
    project.configure(table, CPU_TARGET, SUITE)
    project.write({"docker/Dockerfile": f"FROM {BASE_IMAGE}\nRUN sleep 987.6\n"})
    assert project.prepare() == [("build", "timeout")]

    def sleeping():
        return any(found.info["cmdline"] == ["sleep", "987.6"] for found in psutil.process_iter(["cmdline"]))

    wait_until(lambda: not sleeping(), "the step to be killed")


def test_a_registry_that_only_the_engine_can_reach(project, engine, registry, repository, monkeypatch):
    def unreachable(*args, **kwargs):
        raise requests.ConnectionError("no route from this process")

    monkeypatch.setattr(requests, "request", unreachable)
    monkeypatch.setenv("DOCKER_BUILDKIT", "0")  # BuildKit would push a second tag, for its cache
    project.configure(pushed_image(repository), LOGIN, CPU_TARGET, SUITE)
    found = []
    for _ in range(2):
        assert project.prepare() == []
        found.append(project.images())
        forget_images(engine, repository)
    assert found[0] == found[1]
    assert len(registry.tags(repository)) == 1


def test_a_broken_dockerfile_is_not_infrastructure(project, engine):
    project.configure('[image.ci]\ndockerfile = "docker/Dockerfile"', CPU_TARGET, SUITE)
    project.write({"docker/Dockerfile": f"FROM {BASE_IMAGE}\nRUN python3 -c 'import no_such_module'\n"})
    done = project.gpulane("image", "--json")
    assert (done.code, done.json["verdict"]) == (1, "build")
    assert "no_such_module" in done.json["findings"][0]["summary"]
    assert len(project.junit_problems()) == 1
    engine.wait_until_empty()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('dockerfile = "rcom"', "there is no file"),
        ('dockerfile = "docker/Dockerfile"\ncontext = "absent"', "there is no folder"),
        ('dockerfile = "docker/Dockerfile"\ntorch = "2.13"', "has no `ARG TORCH_VERSION`"),
    ],
)
def test_mistakes_in_the_table(project, engine, table, message):
    project.configure(f"[image.ci]\n{table}", CPU_TARGET, SUITE)
    done = project.gpulane("image")
    assert done.code == 2
    assert message in done.stderr


def test_the_older_builder_is_refused_a_list_that_it_would_ignore(project, engine, monkeypatch):
    monkeypatch.setenv("DOCKER_BUILDKIT", "0")
    project.configure('[image.ci]\ndockerfile = "docker/Dockerfile"', CPU_TARGET, SUITE)
    project.write({"docker/Dockerfile.dockerignore": "*.log"})
    assert project.prepare() == [("infra", "container-runtime")]


def test_buildkit_reads_secrets_and_reuses_the_registrys_layers(
    project, engine, registry, repository, buildx
):
    more = 'secrets = ["INDEX_PHRASE"]\ncontainer.network = "none"'
    project.configure(pushed_image(repository), more, LOGIN, CPU_TARGET, SUITE)
    project.write({"docker/Dockerfile": f"FROM {BASE_IMAGE}\nRUN exit 1\n"})
    broken = project.gpulane("image", "--json")
    assert "-cache: not found" in broken.stderr
    assert broken.json["verdict"] in ("build", "unknown")

    steps = (
        f"FROM {BASE_IMAGE}\n"
        "RUN --mount=type=secret,id=INDEX_PHRASE cat /run/secrets/* | tee /dev/stderr | wc -c >/length\n"
        "RUN date +%N >/when\n"
    )
    project.write({"docker/Dockerfile": steps})
    env = {"INDEX_PHRASE": "open sesame"}
    assert "open sesame" not in project.passes("image", env=env).stderr
    length, when = output_of(project.images()["ci-cpu"], "cat /length /when")
    assert length == "11"

    forget_images(engine, repository)
    engine.api.prune_builds(all=True)
    project.write({"docker/Dockerfile": f"{steps}RUN echo more >/more\n"})
    project.passes("image", env=env)
    assert output_of(project.images()["ci-cpu"], "cat /when /more") == [when, "more"]


def test_a_kill_during_a_build_leaves_no_login_on_disk(
    project, engine, registry, repository, buildx, monkeypatch, tmp_path
):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    project.configure(pushed_image(repository), 'container.network = "none"', LOGIN, CPU_TARGET, SUITE)
    project.write({"docker/Dockerfile": f"FROM {BASE_IMAGE}\nRUN sleep 600\n"})

    def logins():
        return [path for path in scratch.rglob("*") if path.is_file() and b'"auth"' in path.read_bytes()]

    with project.started("image") as process:
        assert any("RUN sleep" in line for line in iter(process.stderr.readline, ""))
        assert logins()
    assert not logins()


@pytest.mark.parametrize("like", ["quay", "artifactory"])
def test_the_first_image_is_pushed_to_a_registry_that_hides_what_is_missing(
    project, engine, registry, repository, monkeypatch, like
):
    def forbidding(method, url, **options):
        response = send(method, url, **options)
        if response.status_code == 404 and "/manifests/" in url:
            response.status_code = 403
        return response

    send = requests.request
    if like == "quay":
        registry.hide_missing_repositories(monkeypatch)
    else:
        monkeypatch.setattr(requests, "request", forbidding)
    project.configure(pushed_image(repository), LOGIN, CPU_TARGET, SUITE)
    project.write({"docker/Dockerfile": f"FROM scratch\nCOPY Dockerfile /\nLABEL like={like}\n"})
    plan = plan_of(project.root)
    assert before_build(plan, plan.jobs, root=project.root, out=project.root.parent / "doctor") == set()
    assert project.prepare() == []
    assert registry.tags(repository)

    credentials_for.cache_clear()
    monkeypatch.setenv("REGISTRY_PASSWORD", registry.password(actions=()))
    assert project.prepare() == [("infra", "registry-auth")]


@pytest.mark.parametrize("place", ["system", "/opt/venv"])
def test_a_base_that_brings_torch_keeps_it(project, engine, wheel_index, place):
    python = "python3" if place == "system" else f"{place}/bin/python3"
    steps = [
        f"FROM {BASE_IMAGE}",
        "" if place == "system" else f"RUN python3 -m venv --without-pip {place}\nENV PATH={place}/bin:$PATH",
        f"RUN cd $({python} -c 'import site; print(site.getsitepackages()[0])')"
        " && echo '__version__ = \"vendor\"' > torch.py",
    ]
    base = f"localhost/vendor-{len(place)}:1"
    list(
        engine.api.build(
            fileobj=io.BytesIO("\n".join(steps).encode()), tag=base, network_mode="none", rm=True
        )
    )
    table = f"""
        [image.ci]
        dockerfile = "cpu"
        base = "{base}"
        args = {{ APT_PACKAGES = "python3-venv", PIP_PACKAGES = "", TORCH_INDEX_URL = "{wheel_index}" }}
        container.network = "host"
    """
    project.configure(table, CPU_TARGET, SUITE)
    assert project.prepare() == []
    script = "python -c 'import torch; print(torch.__version__)'"
    assert output_of(project.images()["ci-cpu"], script) == ["vendor"]
