"""Gives the oldest driver that an architecture or a toolkit can run on."""

import re

from gpulane.model.project import Architecture, Vendor

# The driver that came with each release that brought a new architecture.
_RELEASED_WITH: dict[Vendor, dict[str, str]] = {
    "nvidia": {"11.0": "450", "11.8": "520", "12.0": "525", "12.8": "570", "12.9": "575", "13.0": "580"},
    "amd": {"6.0": "6.3.6", "7.0": "6.14.14"},
}


def driver_for_architecture(arch: Architecture) -> str | None:
    releases = _RELEASED_WITH.get(arch.vendor, {})
    earlier = [release for release in releases if _parts(release) <= _parts(arch.min_toolkit or "")]
    return releases[max(earlier, key=_parts)] if earlier else None


def driver_for_cuda(toolkit: str) -> str | None:
    """The oldest driver for a CUDA release, which is that of its major version's first release."""
    return _RELEASED_WITH["nvidia"].get(f"{toolkit.partition('.')[0]}.0")


def is_older(driver: str | None, oldest: str | None) -> bool:
    """Whether `driver` is older than `oldest`. False where either is unknown."""
    return bool(_parts(driver or "")) and _parts(driver or "") < _parts(oldest or "")


def _parts(version: str) -> tuple[int, ...]:
    match = re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", version)
    return tuple(map(int, match[0].split("."))) if match else ()
