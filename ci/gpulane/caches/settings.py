"""Reads the runner's settings for the compile cache."""

import os
from dataclasses import dataclass

from gpulane.util.errors import InputError
from gpulane.util.sizes import to_bytes


@dataclass(frozen=True)
class Settings:
    enabled: bool
    shared: str | None  # a folder or URL
    size: int


def read_settings() -> Settings:
    location = os.environ.get("GPULANE_COMPILE_CACHE", "").strip()
    enabled = location.lower() not in ("off", "0", "false", "no")
    if enabled and location and not ("://" in location or os.path.isabs(os.path.expanduser(location))):
        raise InputError(
            f'GPULANE_COMPILE_CACHE must be an absolute folder, a URL or "off", not {location!r}'
        )
    try:
        size = to_bytes(os.environ.get("GPULANE_COMPILE_CACHE_SIZE", "").strip() or "10g")
    except ValueError as error:
        raise InputError(f"GPULANE_COMPILE_CACHE_SIZE {error}") from None
    return Settings(enabled, location if enabled and location else None, size)
