"""Looks inside a built wheel."""

import zipfile
from pathlib import Path


def is_wheel(path: Path) -> bool:
    return path.suffix == ".whl" and zipfile.is_zipfile(path)


def compiled_packages(wheel: Path) -> set[str]:
    """The top-level folders that hold a shared library. A damaged wheel is left for pip to refuse."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            return {name.partition("/")[0] for name in archive.namelist() if name.endswith(".so")}
    except (OSError, zipfile.BadZipFile):
        return set()
