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


def toolkit_arguments(dockerfile: str | None, args: Mapping[str, str]) -> dict[str, str]:
    """Chooses the toolkit of a bundled Dockerfile that is given none: its base image's, or the default."""
    if dockerfile not in _DEFAULT_TOOLKITS:
        return {}
    named = _version_in(args.get("BASE_IMAGE", ""), _BUNDLED_VENDORS[dockerfile])
    return {"TOOLKIT_VERSION": named or _DEFAULT_TOOLKITS[dockerfile]}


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
