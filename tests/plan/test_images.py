"""From the tables of gpulane.toml to concrete images and builds."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.config.loading import parse_project
from gpulane.model.references import parse_reference
from gpulane.plan.images import plan_images
from gpulane.util.errors import InputError

AMD_TARGETS = '[target.gfx90a]\nimage = "x"\n[target.gfx942]\nimage = "x"'


def planned(image, targets=AMD_TARGETS):
    project = parse_project(f"version = 1\n[image.x]\n{image}\n{targets}\n", "gpulane.toml")
    return plan_images(project.targets.values(), project.images, project.builds)


def test_one_image_for_each_architecture_or_one_for_all():
    each, _ = planned('dockerfile = "rocm"')
    assert {name: image.spec.args["PYTORCH_ROCM_ARCH"] for name, image in each.items()} == {
        "x-gfx90a": "gfx90a",
        "x-gfx942": "gfx942",
    }
    shared, _ = planned('dockerfile = "rocm"\narchs = ["gfx942", "gfx90a"]')
    assert shared["x"].spec.args["PYTORCH_ROCM_ARCH"] == "gfx90a;gfx942"
    assert shared["x"].targets == ("gfx90a", "gfx942")


def test_a_ref_is_filled_in():
    images, _ = planned('ref = "localhost/ci:{arch}-{torch}"\ntorch = "2.13"')
    assert images["x-gfx942"].spec.ref == "localhost/ci:gfx942-2.13"


def test_each_variant_has_its_own_image_and_build():
    targets = """
        [build.b]
        run = "make"
        [target.gfx942]
        image = "x"
        build = "b"
        variant.stable = {}
        variant.next.image_args = { torch = "nightly" }
    """
    images, builds = planned('dockerfile = "rocm"\ntorch = "2.13"', targets)
    versions = {build.targets: images[build.image].spec.args["TORCH_VERSION"] for build in builds.values()}
    assert versions == {("gfx942-stable",): "2.13", ("gfx942-next",): "nightly"}


def test_a_shared_build_has_one_image_whichever_target_is_chosen():
    build = '[build.b]\nimage = "x"\nrun = "make"\narchs = ["gfx90a", "gfx942"]'
    for target in ("gfx90a", "gfx942"):
        images, builds = planned(
            'dockerfile = "rocm"', f'{build}\n[target.{target}]\nimage = "x"\nbuild = "b"'
        )
        assert builds["b"].image == "x-gfx90a"
        assert builds["b"].spec.env["PYTORCH_ROCM_ARCH"] == "gfx90a;gfx942"
        assert images[f"x-{target}"].targets == (target,)


@pytest.mark.parametrize(
    "image",
    [
        'dockerfile = "cuda"\ntoolkit = "12.6"',
        'dockerfile = "cuda"\nbase = "nvidia/cuda:12.4.1-devel-ubuntu22.04"',
        'ref = "pytorch/pytorch:2.6.0-cuda12.6-cudnn9-devel"',
    ],
)
def test_b200_needs_a_recent_cuda(image):
    with pytest.raises(InputError, match=r"b200 needs CUDA 12\.8 or newer"):
        planned(image, '[target.b200]\nimage = "x"')
    assert planned(re.sub(r"12\.[46]", "12.10", image), '[target.b200]\nimage = "x"')


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ('dockerfile = "cuda"', "cannot serve gfx90a"),
        ('dockerfile = "rocm"\narchs = ["gfx942"]', "needs gfx90a"),
        ('ref = "a/b:{torch}"', "nothing gives {torch} a value"),
        ('ref = "https://user:hunter2@a.example/b"', "is not the name of an image"),
        ('ref = "a/b"\ndockerfile = "rocm"', "either `dockerfile`"),
        ('ref = "a/b"\nrefresh = "daily"', "does not go with `ref`"),
        ('dockerfile = "rocm"\nrepository = "a/b:tag"', "no tag or digest"),
        ('dockerfile = "rocm"\npython = 3.10', "in quotes"),
        ('ref = "a/b"\nlogin = { username = "ci" }', "give `password_env`"),
        ('ref = "a/b"\ncontainer.memory = 16', "with its unit"),
        ('ref = "a/b"\ncontainer.ulimits.stack = "2:1"', "soft limit"),
        ('ref = "a/b"\ncontainer.mounts = "data"', "absolute path"),
        ('ref = "a/b"\ncontainer.mounts = "/nowhere/docker.sock"', "cannot be mounted"),
        ('ref = "a/b"\ncontainer.secrets = ["GITHUB_TOKEN"]', "no CI token"),
        (
            'ref = "a/b"\nlogin = { username = "ci", password_env = "P" }\ncontainer.pass_env = ["P"]',
            "must not see",
        ),
        ('ref = "a/b"\n[build.b]\nrun = "make"\nartifacts = "../*"', "inside the project"),
        ('ref = "a/b"\n[build.b]\nrun = []', "build.b.run"),
    ],
)
def test_what_cannot_work_is_refused(image, message):
    with pytest.raises(InputError) as raised:
        planned(image)
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("ubuntu", ("docker.io", "library/ubuntu", "latest")),
        ("ubuntu:24.04", ("docker.io", "library/ubuntu", "24.04")),
        ("rocm/pytorch:a_b", ("docker.io", "rocm/pytorch", "a_b")),
        ("host:5000/a/b", ("host:5000", "a/b", "latest")),
        (f"[::1]:5000/a:t@sha256:{'0' * 64}", ("[::1]:5000", "a", f"sha256:{'0' * 64}")),
    ],
)
def test_names_of_images(text, parts):
    reference = parse_reference(text)
    assert (reference.registry, reference.path, reference.version) == parts
    assert str(reference) == text


@given(st.text("aB0._-/:@", max_size=30))
def test_a_name_is_refused_or_kept_as_written(text):
    try:
        reference = parse_reference(text)
    except ValueError:
        return
    assert str(reference) == text
