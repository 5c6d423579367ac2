"""Tells ROCm and CUDA about architectures, and refuses pairs that cannot work."""

import re
from collections.abc import Mapping, Sequence

from gpulane.model.images import ImageSpec
from gpulane.model.project import Architecture, Vendor
from gpulane.util.errors import InputError

_ARCH_VARIABLES: dict[Vendor, str] = {"amd": "PYTORCH_ROCM_ARCH", "nvidia": "TORCH_CUDA_ARCH_LIST"}
_TOOLKITS: dict[Vendor, str] = {"amd": "ROCm", "nvidia": "CUDA"}
_BUNDLED_VENDORS: dict[str | None, Vendor] = {"rocm": "amd", "cuda": "nvidia", "cpu": "cpu"}
_DEFAULT_TOOLKITS: dict[str | None, str] = {"rocm": "7.2", "cuda": "13.0.2"}

# NVIDIA's tags need a patch number. These are the last ones; every release has a ".0".
_CUDA_PATCHES = {
    "12.1": 1,
    "12.2": 2,
    "12.3": 2,
    "12.4": 1,
    "12.5": 1,
    "12.6": 3,
    "12.8": 1,
    "12.9": 1,
    "13.0": 2,
}
_FIRST_CUDA_ON_UBUNTU_24 = "12.5.1"
_FIRST_ROCM_CALLED_FULL = "7.14"
# The CUDA releases for which PyTorch has stopped making wheels, with the last torch that has them.
_LAST_TORCH = {"12.8": "2.11"}

# How the vendors' own images, and most others, spell their toolkit's version.
_VERSION = r"([0-9]{1,2}\.[0-9]+(?:\.[0-9]+)?)"
_VERSION_IN_NAME: dict[Vendor, str] = {
    "amd": rf"(?:rocm/dev-[\w.-]+:|rocm[-_]?){_VERSION}",
    "nvidia": rf"(?:nvidia/cuda:|cuda[-_]?){_VERSION}",
}


def architecture_variables(archs: Sequence[Architecture]) -> dict[str, str]:
    variables = {"GPULANE_ARCHS": ";".join(arch.name for arch in archs)}
    for vendor, name in _ARCH_VARIABLES.items():
        if targets := dict.fromkeys(arch.compiler_target for arch in archs if arch.vendor == vendor):
            variables[name] = ";".join(targets)
    return variables


def build_variables(archs: Sequence[Architecture]) -> dict[str, str]:
    """A build sees no GPU, and many a setup.py then needs FORCE_CUDA to compile its kernels, on ROCm too."""
    forced = {"FORCE_CUDA": "1"} if any(arch.vendor != "cpu" for arch in archs) else {}
    return architecture_variables(archs) | forced


def toolkit_arguments(dockerfile: str | None, args: Mapping[str, str]) -> dict[str, str]:
    """Chooses a bundled Dockerfile's toolkit from its base image, or its base image from its toolkit."""
    if dockerfile not in _DEFAULT_TOOLKITS:
        return {}
    named = _version_in(args.get("BASE_IMAGE", ""), _BUNDLED_VENDORS[dockerfile])
    chosen = {"TOOLKIT_VERSION": named or _DEFAULT_TOOLKITS[dockerfile]}
    release = re.fullmatch(r"([0-9]+\.[0-9]+)(?:\.([0-9]+))?", args.get("TOOLKIT_VERSION", ""))
    if release:
        chosen["BASE_IMAGE"] = (_rocm_base if dockerfile == "rocm" else _cuda_base)(*release.groups())
    return chosen


def _cuda_base(release: str, patch: str | None) -> str:
    version = f"{release}.{patch or _CUDA_PATCHES.get(release, 0)}"
    ubuntu = "22.04" if _older(version, _FIRST_CUDA_ON_UBUNTU_24) else "24.04"
    return f"nvidia/cuda:{version}-devel-ubuntu{ubuntu}"


def _rocm_base(release: str, patch: str | None) -> str:
    if not _older(release, _FIRST_ROCM_CALLED_FULL):
        return f"rocm/dev-ubuntu-24.04:{release}.{patch or 0}-full"
    return f"rocm/dev-ubuntu-24.04:{release if patch in (None, '0') else f'{release}.{patch}'}-complete"


def check_toolkit(image: ImageSpec, archs: Sequence[Architecture]) -> None:
    """Raises InputError if the image cannot serve one of the architectures."""
    for arch in archs:
        if arch.vendor == "cpu":
            continue
        toolkit = _TOOLKITS[arch.vendor]
        if _BUNDLED_VENDORS.get(image.dockerfile, arch.vendor) != arch.vendor:
            raise InputError(
                f'image.{image.name}: the "{image.dockerfile}" Dockerfile cannot serve {arch.name}; '
                f'give it an image with dockerfile = "{toolkit.lower()}"'
            )
        base = image.ref or image.args.get("BASE_IMAGE", "")
        for version in (image.args.get("TOOLKIT_VERSION"), _version_in(base, arch.vendor)):
            if version and arch.min_toolkit and _older(version, arch.min_toolkit):
                raise InputError(
                    f"image.{image.name}: {arch.name} needs {toolkit} {arch.min_toolkit} or newer, "
                    f"but the image has {version}; raise its toolkit"
                )
    if image.dockerfile in _DEFAULT_TOOLKITS:
        _check_downloads(image)


def _check_downloads(image: ImageSpec) -> None:
    """Refuses a bundled Dockerfile's settings if they name a base image or a wheel that does not exist."""
    toolkit, torch = image.args["TOOLKIT_VERSION"], image.args.get("TORCH_VERSION", "")
    if toolkit.isdecimal() and "BASE_IMAGE" not in image.args:
        example = _DEFAULT_TOOLKITS[image.dockerfile]
        raise InputError(
            f'image.{image.name}: toolkit "{toolkit}" names no release; give one such as "{example}"'
        )
    last = _LAST_TORCH.get(".".join(toolkit.split(".")[:2])) if image.dockerfile == "cuda" else None
    newer = last and (torch == "nightly" or (torch[:1].isdecimal() and _older(last, torch.partition("+")[0])))
    if newer and not image.args.get("TORCH_INDEX_URL"):
        raise InputError(
            f"image.{image.name}: PyTorch's index for CUDA {toolkit} ends at torch {last}, "
            f"so it has no {torch}; choose another toolkit, or name an index in args.TORCH_INDEX_URL"
        )


def _version_in(image_name: str, vendor: Vendor) -> str | None:
    match = re.search(_VERSION_IN_NAME[vendor], image_name)
    return match[1] if match else None


def _older(version: str, minimum: str) -> bool:
    """Compares only the parts that both have, since "12" may well mean 12.9."""
    match = re.match(r"[0-9]+(?:\.[0-9]+)*", version)
    if not match:
        return False
    have, need = ([int(part) for part in text.split(".")] for text in (match[0], minimum))
    return have[: len(need)] < need[: len(have)]
