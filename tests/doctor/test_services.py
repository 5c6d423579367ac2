"""Against a real engine and registry."""

import base64
import json
import sys

import pytest
import requests

from gpulane.clients.registry.credentials import credentials_for
from gpulane.doctor.preflight import before_build, before_job
from gpulane.gpus.survey import usable_gpus
from gpulane.images.stage import ensure_images
from support.cli import gpulane, write_files
from support.doctor import causes, doctor, notes, plan_of, project
from support.gpus import NvidiaHost
from support.services import BASE_IMAGE, HOST_PYTHON_MOUNTS

REFUSED = ("infra", "registry-auth")
LOGIN = 'login = {username = "ci", password_env = "PASSWORD"}'
TARGETS = '[target.cpu]\nimage = "x"\n[target.host]\narch = "cpu"\n'


@pytest.fixture
def built(tmp_path, engine, registry):
    """A project whose image has a Dockerfile and a repository."""

    def make(login=LOGIN, more="", targets=TARGETS):
        write_files(tmp_path, {"image/Dockerfile": f"FROM {BASE_IMAGE}\nENV MADE=1\n"})
        image = f'[image.x]\ndockerfile = "image/Dockerfile"\nrepository = "{registry.repository()}"\n'
        return project(tmp_path, f"{image}{login}\n{targets}{more}")

    return make


@pytest.fixture
def preflight(monkeypatch):
    def run(root, password):
        monkeypatch.setenv("PASSWORD", password)
        credentials_for.cache_clear()
        plan = plan_of(root)
        blocked = before_build(plan, plan.jobs, root=root, out=root / "out")
        return {job.target for job in plan.jobs if job.id in blocked}

    return run


def services(root, password=""):
    return doctor(root, "--no-gpus", env={"PASSWORD": password})


def test_a_good_credential_passes_and_pushes_nothing(built, registry):
    code, document = services(built(), registry.password(seconds=7230))
    assert (code, causes(document)) == (0, [])
    for fact in ("engine: Docker", "can be pushed", "(from $PASSWORD) expires in 2.0 h"):
        assert fact in notes(document)


def test_an_expired_token_stops_the_jobs_that_need_it_before_any_build(built, registry, engine, preflight):
    root, password, images = built(), registry.password(seconds=-60), len(engine.api.images(all=True))
    code, document = doctor(
        root, "--no-gpus", "--target", "cpu", "--out", "doctor", env={"PASSWORD": password}
    )
    assert (code, causes(document)) == (3, [REFUSED])
    assert "expired at" in document["findings"][0]["summary"]
    report = gpulane("report", "doctor", "--out", "report", "--json", cwd=root)
    assert (report.code, causes(report.json), report.json["counts"]["error"]) == (3, [REFUSED], 1)
    assert password not in json.dumps(document) + "".join(
        p.read_text() for p in root.glob("doctor/attempts/*")
    )

    assert preflight(root, password) == {"cpu"}
    assert len(engine.api.images(all=True)) == images


def test_a_later_pass_supersedes_a_failure(built, registry, preflight):
    root = built()
    assert preflight(root, registry.password(seconds=-60)) == {"cpu"}
    assert preflight(root, registry.password()) == set()
    attempts = [path.read_text() for path in root.glob("out/attempts/*image*")]
    assert sorted("registry-auth" in text for text in attempts) == [False, True]


def test_the_right_to_push_matters_only_until_the_image_is_there(built, registry, preflight):
    root, pull_only = built(), registry.password(actions=("pull",))
    code, document = services(root, pull_only)
    assert (code, causes(document)) == (3, [REFUSED])
    assert "right to push" in document["findings"][0]["summary"]

    assert preflight(root, registry.password()) == set()
    plan = plan_of(root)
    assert ensure_images(plan, plan.jobs, root=root, out=root / "out") == set()
    assert services(root, pull_only)[0] == 0
    assert preflight(root, registry.password(seconds=-60)) == set(), "the run's image is here already"


def test_a_token_that_the_pipeline_will_outlast_is_a_warning(built, registry):
    root = built(
        targets='[target.cpu]\nimage = "x"\nbuild = "wheel"\n',
        more='[build.wheel]\nrun = "true"\ntimeout = 5700',
    )
    code, document = services(root, registry.password(seconds=3600))
    assert code == 0
    [finding] = [finding for finding in document["findings"] if finding["cause"] == "registry-auth"]
    assert "expires in 60 min, but the pipeline may take 95 min" in finding["summary"]


def test_a_refused_credential_is_renewed_once_for_all_images(built, registry, tmp_path):
    command = f"echo asked >> asked; echo {registry.password(seconds=600)}"
    login = f'login = {{username = "ci", password_env = "PASSWORD", password_command = "{command}"}}'
    root = built(login, '[target.gfx942]\nimage = "x"\n[target.gfx90a]\nimage = "x"')
    code, document = services(root, registry.password(seconds=-60))
    assert (code, notes(document).count("can be pushed")) == (0, 3)
    assert (tmp_path / "asked").read_text() == "asked\n"


def test_a_missing_tag(tmp_path, engine, registry):
    root = project(tmp_path, f'[image.x]\nref = "{registry.repository()}:gone"\n{LOGIN}\n{TARGETS}')
    code, document = services(root, registry.password())
    assert (code, causes(document)) == (3, [("infra", "image-missing")])


def test_a_registry_that_is_down_fails_the_doctor_but_not_a_run_that_can_wait(built, registry, preflight):
    root, password = built(), registry.password()
    registry.stop()
    assert causes(services(root, password)[1]) == [("infra", "network")]
    assert preflight(root, password) == set()


def test_a_registry_that_only_the_engine_trusts_stops_nothing(built, registry, preflight, monkeypatch):
    def distrust(*args, **kwargs):
        raise requests.exceptions.SSLError("CERTIFICATE_VERIFY_FAILED")

    root, good, expired = built(), registry.password(), registry.password(seconds=-60)
    monkeypatch.setattr(requests, "request", distrust)
    assert preflight(root, good) == set()
    assert preflight(root, expired) == {"cpu"}


def test_the_registry_is_checked_though_the_engine_is_down(built, registry, tmp_path):
    env = {"PASSWORD": registry.password(seconds=-60), "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    assert causes(doctor(built(), "--no-gpus", env=env)[1]) == [("infra", "container-runtime"), REFUSED]


def test_a_ref_that_names_its_registry_is_checked_with_no_engine(tmp_path, registry):
    secret = base64.b64encode(f"ci:{registry.password(seconds=-60)}".encode()).decode()
    write_files(tmp_path, {"docker/config.json": json.dumps({"auths": {registry.host: {"auth": secret}}})})
    root = project(tmp_path, f'[image.x]\nref = "{registry.repository()}:1"\n{TARGETS}')
    document = doctor(root, "--no-gpus", env={"DOCKER_CONFIG": str(tmp_path / "docker")})[1]
    assert causes(document) == [("infra", "container-runtime"), REFUSED]


def test_a_fork_needs_no_credential(built):
    root = built()
    assert causes(services(root)[1]) == [REFUSED]
    assert doctor(root, "--no-gpus", env={"CHANGE_FORK": "someone"})[0] == 0


def test_the_kernel_runs_inside_the_container(tmp_path, engine):
    container = f'container = {{network = "none", mounts = {json.dumps(HOST_PYTHON_MOUNTS)}}}'
    target = f'[target.cpu]\nimage = "x"\npython = "{sys.executable}"'
    code, document = doctor(project(tmp_path, f'[image.x]\nref = "{BASE_IMAGE}"\n{container}\n{target}'))
    assert (code, causes(document)) == (0, [])
    assert "in image x-cpu ran a kernel on the CPU" in notes(document)
    engine.wait_until_empty()


def test_what_an_image_lacks_is_the_projects_fault(tmp_path, engine):
    code, document = doctor(project(tmp_path, f'[image.x]\nref = "{BASE_IMAGE}"\n[target.cpu]\nimage = "x"'))
    assert (code, causes(document)) == (1, [("test", "import")])
    assert "image x-cpu has no torch" in document["findings"][1]["summary"]


def test_an_engine_that_cannot_pass_gpus_is_found_before_the_job(tmp_path, engine, monkeypatch):
    NvidiaHost(tmp_path / "host", 1).install(monkeypatch)
    root = project(tmp_path / "project", f'[image.x]\nref = "{BASE_IMAGE}"\n[target.h100]\nimage = "x"')
    plan = plan_of(root)
    [finding] = before_job(
        plan, plan.jobs[0], root=root, out=root / "out", gpus=usable_gpus(None), image=BASE_IMAGE
    )
    assert (finding.cause, finding.blocking) == ("gpu-unavailable", True)
    engine.wait_until_empty()
