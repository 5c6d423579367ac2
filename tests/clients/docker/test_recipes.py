"""What shapes an image, what the engine is asked for, and who is trusted. None needs an engine."""

import json
import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.clients.docker.dockerfile import read_dockerfile
from gpulane.clients.docker.engine import EngineInfo
from gpulane.clients.docker.errors import transfer_cause
from gpulane.clients.docker.recipe import Recipe, bundled_dockerfile, recipe_hash
from gpulane.clients.docker.settings import ContainerRequest, gpu_variables, host_config
from gpulane.engines.detect import is_untrusted
from gpulane.model.gpus import Gpu
from gpulane.model.images import ContainerOptions
from support.cli import write_files

DOCKER = EngineInfo("28", "amd64", "", podman=False, rootless=False, cdi_devices=(), insecure_registries=())
FILES = ("needs.txt", "a b.txt", "src/deep/x.py", "src/skip.log", "results/plan.json", ".git/HEAD")


@pytest.mark.parametrize(
    ("steps", "counted"),
    [
        ("RUN true", []),
        ("copy --chown=1:1 \\\n  # a remark\n  ./needs.txt /", ["needs.txt"]),
        ('COPY ["a b.txt", "/"]', ["a b.txt"]),
        ("ADD *.txt /", ["needs.txt", "a b.txt"]),
        ("COPY src/ /src", ["src/deep/x.py"]),
        ("COPY --from=other needs.txt /", []),
        ("RUN --mount=type=bind,source=src/deep,target=/x true", ["src/deep/x.py"]),
        ("RUN <<END\nfrom a import b\ncopy src x\nEND\nCOPY needs.txt /", ["needs.txt"]),
        ("RUN echo $((1 <<2))\nCOPY needs.txt /", ["needs.txt"]),
        ("COPY . /", ["needs.txt", "a b.txt", "src/deep/x.py"]),
        ("COPY $WHICH /", ["needs.txt", "a b.txt", "src/deep/x.py"]),
    ],
)
def test_which_files_shape_the_image(tmp_path, steps, counted):
    write_files(tmp_path, {**dict.fromkeys(FILES, "old"), ".dockerignore": "\ufeff**/*.log\r\n"})
    text = f"FROM base\n{steps}\n"
    recipe = Recipe(
        path=tmp_path / "Dockerfile", text=text, parsed=read_dockerfile(text, {}), context=tmp_path, args={}
    )

    def changes_hash(name):
        before = recipe_hash(recipe, {}, tmp_path / "results")
        os.utime(tmp_path / name, (1, 1))
        assert recipe_hash(recipe, {}, tmp_path / "results") == before
        (tmp_path / name).write_text("new")
        return recipe_hash(recipe, {}, tmp_path / "results") != before

    assert [name for name in FILES if changes_hash(name)] == counted


def test_arguments_text_and_machine_shape_the_image(tmp_path):
    recipe = Recipe(path=tmp_path, text="", parsed=read_dockerfile("", {}), context=tmp_path, args={"A": "1"})
    variants = [(recipe, {}), (replace(recipe, args={"A": "2"}), {}), (replace(recipe, text="#"), {})]
    assert len({recipe_hash(*pair, tmp_path) for pair in (*variants, (recipe, {"machine": "arm64"}))}) == 4


def test_an_ignored_name_does_not_hide_one_in_other_letters(tmp_path):
    write_files(tmp_path, {".dockerignore": "build\n*.s"})
    parsed = read_dockerfile("FROM base\nCOPY . /", {})
    recipe = Recipe(path=tmp_path / "Dockerfile", text="", parsed=parsed, context=tmp_path, args={})
    hashes = []
    for name in ("kernel.s", "build", "kernel.S", "BUILD"):
        write_files(tmp_path, {name: ""})
        hashes.append(recipe_hash(recipe, {}, tmp_path / "results"))
    assert [hashes.index(each) for each in hashes] == [0, 0, 2, 3]


def test_every_image_that_goes_into_a_dockerfile():
    text = (
        "FROM --platform=linux/amd64 one:1 AS a\nFROM a\nCOPY --from=a x y\nCOPY --from=0 x y\n"
        "COPY --from=two:2 x y\nRUN --mount=type=bind,from=three:3,target=/x true\nFROM scratch"
    )
    assert read_dockerfile(text, {}).images == ("one:1", "two:2", "three:3")


def test_the_base_under_the_last_stage():
    text = "ARG KIND=a\nFROM one:1 AS a\nFROM two:${V:-2} as b\nFROM $KIND\nARG KIND=ignored"
    assert read_dockerfile(text, {}).final_base == "one:1"
    assert read_dockerfile(text, {"KIND": "b"}).final_base == "two:2"


@pytest.mark.parametrize(
    ("name", "toolkit", "base"),
    [
        ("rocm", "7.1.1", "rocm/dev-ubuntu-24.04:7.1.1-complete"),
        ("cuda", "12.8.1", "nvidia/cuda:12.8.1-devel-ubuntu24.04"),
    ],
)
def test_the_toolkit_chooses_a_bundled_base(name, toolkit, base):
    text = bundled_dockerfile(name).read_text()
    assert read_dockerfile(text, {"TOOLKIT_VERSION": toolkit}).final_base == base


@given(
    st.lists(st.sampled_from(["FROM ", "COPY ", "ARG ", "RUN ", "--mount=", "AS ", "\n", *"a$\"'[]\\=<{}"]))
)
def test_any_text_can_be_read_as_a_dockerfile(words):
    parsed = read_dockerfile("".join(words), {})
    assert parsed.final_base is None or parsed.final_base in ("", *parsed.bases)


def test_amd_gets_only_its_render_nodes_and_their_groups_by_number(tmp_path):
    node = tmp_path / "renderD130"
    node.touch()
    if os.geteuid() == 0:
        os.chown(node, -1, 992)
    gpu = Gpu(id="a", vendor="amd", compiler_target="gfx942", index=2, render_node=str(node))
    config = host_config(ContainerRequest(image="", purpose="", gpus=[gpu]), DOCKER)
    assert [device["PathOnHost"] for device in config["Devices"]] == ["/dev/kfd", str(node)]
    assert str(node.stat().st_gid) in config["GroupAdd"]
    assert config["DeviceRequests"] == []


@pytest.mark.parametrize(
    ("engine", "cdi", "through_cdi"),
    [
        (DOCKER, None, False),
        (DOCKER, True, True),
        (replace(DOCKER, podman=True), None, True),
        (replace(DOCKER, cdi_devices=("nvidia.com/gpu=GPU-3",)), None, True),
        (replace(DOCKER, cdi_devices=("nvidia.com/gpu=GPU-3",)), False, False),
    ],
)
def test_nvidia_is_asked_for_by_uuid(engine, cdi, through_cdi):
    gpu = Gpu(id="GPU-3", uuid="GPU-3", vendor="nvidia", compiler_target="10.0", index=3)
    request = ContainerRequest(image="", purpose="", gpus=[gpu], options=ContainerOptions(cdi=cdi))
    (asked,) = host_config(request, engine)["DeviceRequests"]
    visible = gpu_variables(request, engine)["NVIDIA_VISIBLE_DEVICES"]
    if through_cdi:
        assert (asked, visible) == ({"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=GPU-3"]}, "void")
    else:
        assert (asked["DeviceIDs"], asked["Capabilities"], visible) == (["GPU-3"], [["gpu"]], "GPU-3")


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("failed to register layer: write /usr/lib/x.so: no space left on device", "disk-full"),
        ("toomanyrequests: You have reached your pull rate limit", "rate-limit"),
        ("denied: Your authorization token has expired", "registry-auth"),
        ("manifest for a/b:c not found: manifest unknown", "image-missing"),
        ("received unexpected HTTP status: 503 Service Unavailable", "network"),
        ("unexpected EOF", "network"),
        ("open /var/lib/docker/tmp/x: permission denied", None),
    ],
)
def test_why_a_transfer_failed(message, cause):
    assert transfer_cause(message) == cause


@pytest.mark.parametrize(
    ("head", "fork"), [({"full_name": "a/b"}, False), ({"full_name": "c/b"}, True), (None, True)]
)
def test_a_forks_pull_request_on_actions(tmp_path, head, fork):
    event = {"pull_request": {"head": {"repo": head}, "base": {"repo": {"full_name": "a/b"}}}}
    (tmp_path / "event").write_text(json.dumps(event))
    assert is_untrusted({"GITHUB_EVENT_PATH": str(tmp_path / "event")}) == fork
    assert is_untrusted({"GITHUB_EVENT_PATH": str(tmp_path / "lost"), "GITHUB_EVENT_NAME": "pull_request"})
