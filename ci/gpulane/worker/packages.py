"""Reads the versions of installed packages from folder names, since reading their metadata is slow."""

import contextlib
import os
import re
import sys

DISTRIBUTION = re.compile(r"([^-]+)-([^-]+)(?:-py[\d.]+)?\.(?:dist|egg)-info")


def installed_packages() -> dict[str, str]:
    versions: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(folder)):
                if match := DISTRIBUTION.fullmatch(name):
                    versions.setdefault(re.sub(r"[._]+", "-", match[1]).lower(), match[2])
    return versions
