"""Removes an installed package that has the version of a built wheel, but other files.

pip would keep it and install nothing, and the tests would then pass on an earlier commit's code.
"""

import csv
import importlib.util
import subprocess
import sys
from importlib import metadata


def main(wheels: list[str]) -> None:
    if not importlib.util.find_spec("pip"):
        return
    built = list(metadata.distributions(path=wheels))
    for name in dict.fromkeys(wheel.name for wheel in built):
        own = [wheel for wheel in built if wheel.name == name]
        if _is_stale(name, own):
            subprocess.run([sys.executable, "-m", "pip", "uninstall", "--yes", name], check=False)
        if _is_stale(name, own):
            sys.exit(
                f"error: another build of {name} with the same version is installed, and cannot be removed"
            )


def _is_stale(name: str, wheels: list[metadata.Distribution]) -> bool:
    # A checkout's own egg-info has no RECORD.
    installed = next(
        (found for found in metadata.distributions(name=name) if found.read_text("RECORD")), None
    )
    if installed is None:
        return False
    same_version = [_contents(wheel) for wheel in wheels if wheel.version == installed.version]
    return bool(same_version) and _contents(installed) not in same_version


def _contents(distribution: metadata.Distribution) -> dict[str, str]:
    """Returns each file's checksum, except for the files that an installer adds, moves or rewrites."""
    rows = filter(None, csv.reader((distribution.read_text("RECORD") or "").splitlines()))
    return {
        path: checksum
        for path, checksum, *_ in rows
        if checksum and not path.partition("/")[0].endswith(("..", ".dist-info", ".data"))
    }
