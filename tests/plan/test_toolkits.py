"""The bases, wheel indexes and compiler targets that the bundled Dockerfiles get."""

import pytest

from gpulane.clients.docker.dockerfile import read_dockerfile
from gpulane.clients.docker.recipe import bundled_dockerfile
from gpulane.config.loading import parse_project
from gpulane.plan.images import plan_images
from gpulane.util.errors import InputError


def planned(dockerfile, keys="", arch=None):
    arch = arch or {"rocm": "gfx942", "cuda": "h100", "cpu": "cpu"}[dockerfile]
    text = f"""
        version = 1
        [image.x]
        dockerfile = "{dockerfile}"
        {keys}
        [build.b]
        run = "make"
        [target.t]
        arch = "{arch}"
        image = "x"
        build = "b"
    """
    project = parse_project(text, "gpulane.toml")
    images, builds = plan_images(project.targets.values(), project.images, project.builds)
    return next(iter(images.values())).spec, next(iter(builds.values())).spec


@pytest.mark.parametrize(
    ("dockerfile", "toolkit", "base"),
    [
        ("cuda", "12.8", "nvidia/cuda:12.8.1-devel-ubuntu24.04"),
        ("cuda", "12.8.0", "nvidia/cuda:12.8.0-devel-ubuntu24.04"),
        ("cuda", "13.2", "nvidia/cuda:13.2.0-devel-ubuntu24.04"),
        ("cuda", "12.4", "nvidia/cuda:12.4.1-devel-ubuntu22.04"),
        ("rocm", "7.2", "rocm/dev-ubuntu-24.04:7.2-complete"),
        ("rocm", "7.2.0", "rocm/dev-ubuntu-24.04:7.2-complete"),
        ("rocm", "7.1.1", "rocm/dev-ubuntu-24.04:7.1.1-complete"),
        ("rocm", "7.14", "rocm/dev-ubuntu-24.04:7.14.0-full"),
        ("rocm", "7.14.1", "rocm/dev-ubuntu-24.04:7.14.1-full"),
    ],
)
def test_the_base_is_named_as_its_vendor_names_it(dockerfile, toolkit, base):
    image, _ = planned(dockerfile, f'toolkit = "{toolkit}"')
    assert read_dockerfile(bundled_dockerfile(dockerfile).read_text(), image.args).final_base == base


@pytest.mark.parametrize("torch", ["2.12", "2.13.0", "nightly"])
def test_a_torch_that_the_toolkits_index_lacks_is_refused(torch):
    keys = f'toolkit = "12.8"\ntorch = "{torch}"'
    with pytest.raises(InputError, match=r"ends at torch 2\.11"):
        planned("cuda", keys)
    planned("cuda", f'{keys}\nargs.TORCH_INDEX_URL = "http://127.0.0.1/own"')
    planned("cuda", 'toolkit = "12.8"\ntorch = "2.11.0"')


def test_a_toolkit_that_names_no_release_is_refused():
    with pytest.raises(InputError, match=r"such as .13\.0"):
        planned("cuda", 'toolkit = "13"')


@pytest.mark.parametrize(("dockerfile", "expected"), [("cuda", "1"), ("rocm", "1"), ("cpu", None)])
def test_a_build_that_sees_no_gpu_is_told_to_compile_its_kernels(dockerfile, expected):
    assert planned(dockerfile)[1].env.get("FORCE_CUDA") == expected


@pytest.mark.parametrize(
    ("arch", "expected"),
    [
        ("sm_100a", "10.0a"),
        ("sm_103f", "10.3f"),
        ("sm_90a", "9.0a"),
        ("T4", "7.5"),
        ("V100", "7.0"),
        ("A10G", "8.6"),
        ("L4", "8.9"),
        ("L40S", "8.9"),
        ("A6000", "8.6"),
        ("RTX 3090", "8.6"),
        ("rtx-4090", "8.9"),
        ("rtx5090", "12.0"),
        ("MI355", "gfx950"),
        ("RX 7900 XTX", "gfx1100"),
        ("rx9070xt", "gfx1201"),
    ],
)
def test_the_compiler_gets_the_architectures_target(arch, expected):
    amd = expected.startswith("gfx")
    _, build = planned("rocm" if amd else "cuda", "" if amd else 'toolkit = "12.9"', arch)
    assert build.env["PYTORCH_ROCM_ARCH" if amd else "TORCH_CUDA_ARCH_LIST"] == expected


@pytest.mark.parametrize(
    ("arch", "table"),
    [
        ("gfx1250", '[arch.gfx1250] with vendor = "amd"'),
        ("sm_87", '[arch.sm_87] with vendor = "nvidia" and compiler_target = "8.7"'),
        ("Z 9", '[arch."Z 9"] with vendor = "nvidia" and compiler_target = '),
    ],
)
def test_an_unknown_architecture_is_shown_the_table_to_write(arch, table):
    with pytest.raises(InputError) as refusal:
        planned("cuda", arch=arch)
    assert table in str(refusal.value)
