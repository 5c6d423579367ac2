"""A mistake in a Dockerfile or in a container's settings is never infrastructure."""

import pytest

from gpulane.images.blame import blame_base
from gpulane.images.refusals import service_finding
from gpulane.util.retry import ServiceError
from support.containers import CPU_TARGET, LOGIN, SUITE, pushed_image
from support.services import BASE_IMAGE

CONFIGURE, UNKNOWN, NETWORK = ("build", "configure"), ("unknown", None), ("infra", "network")
NO_DNS = "echo 'curl: (6) Could not' 'resolve host: example.org'"
BUILD = 'build = "it"\n[build.it]\nrun = "{}"'


@pytest.fixture(params=["0", "1"], ids=["classic", "buildkit"])
def outcome(request, project, engine, registry, monkeypatch):
    """Of building an image, with each builder."""
    if request.param == "1":
        request.getfixturevalue("buildx")
    monkeypatch.setenv("DOCKER_BUILDKIT", request.param)
    monkeypatch.setenv("REGISTRY_PASSWORD", registry.password())
    repository = registry.repository()

    def build(dockerfile, network="host"):
        project.configure(
            pushed_image(repository), f'container.network = "{network}"', LOGIN, CPU_TARGET, SUITE
        )
        project.write({"docker/Dockerfile": dockerfile.format(base=BASE_IMAGE, absent=f"{repository}:typo")})
        (found,) = project.prepare()
        return found

    return build


@pytest.mark.parametrize(
    "dockerfile",
    [
        "FROM {absent}",
        "FROM {absent} AS tools\nFROM {base}\nCOPY --from=tools /x /x",
        'FROM {base}\nSHELL ["/bin/zsh", "-c"]\nRUN true',
    ],
    ids=["base", "stage", "shell"],
)
def test_a_dockerfile_names_what_does_not_exist(outcome, dockerfile):
    assert outcome(dockerfile) == CONFIGURE


def test_the_network_explains_only_a_step_that_it_failed(outcome):
    assert outcome(f"FROM {{base}}\nRUN {NO_DNS}; exit 6") == NETWORK
    assert outcome(f"FROM {{base}}\nRUN {NO_DNS}\nRUN false") in (CONFIGURE, UNKNOWN)
    assert outcome(f"FROM {{base}}\nRUN {NO_DNS}; exit 6", network="none") == CONFIGURE


@pytest.mark.parametrize(
    ("summary", "verdict"), [("the credential was refused", "unknown"), ("the credential expired", "infra")]
)
def test_a_base_that_is_misspelt_or_private(summary, verdict):
    detail = "pull access denied for ubunto, repository does not exist or may require 'docker login'"
    error = ServiceError("registry-auth", summary, detail=detail)
    assert blame_base(service_finding(error)).verdict == verdict


@pytest.mark.parametrize(
    ("option", "run", "expected"),
    [
        ('security_opt = "bogus"', "true", UNKNOWN),
        ("ulimits = { nofile = 99999999999 }", "true", UNKNOWN),
        ('devices = "/dev/typo"', "true", UNKNOWN),
        ('mounts = "deleted:/data"', "true", UNKNOWN),
        ('mounts = "/not/on/this/machine:/data"', "true", ("infra", "workspace")),
        ('network = "none"', f"{NO_DNS}; exit 6", CONFIGURE),
        ('network = "host"', f"{NO_DNS}; exit 6", NETWORK),
    ],
)
def test_a_containers_settings(project, engine, option, run, expected):
    project.configure(
        f'[image.ci]\nref = "{BASE_IMAGE}"\ncontainer.{option}', CPU_TARGET, BUILD.format(run), SUITE
    )
    assert project.prepare() == [expected]
    engine.wait_until_empty()


def test_an_image_without_a_shell(project, engine):
    project.configure('[image.ci]\ndockerfile = "docker/Dockerfile"\n[target.cpu]\nimage = "ci"', SUITE)
    project.write({"docker/Dockerfile": "FROM scratch\nCOPY Dockerfile /"})
    done = project.gpulane("run", "--json")
    assert done.code == 4
    assert "/bin/sh does not run in the image" in done.json["findings"][0]["summary"]
