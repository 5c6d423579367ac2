"""`python overlay.py ORDER.json`: lays a checkout's sources over an installed package, which is only read.

The result is FOLDER/site/PACKAGE, and FOLDER/path goes on PYTHONPATH. It runs as a script, under the
tests' interpreter, since only that can say where the package is installed.
"""

import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path


def lay_over(package: str, source: Path, folder: Path, changed: set[str]) -> None:
    """Merges `source` with the installed package, but never takes a file in `changed` from the latter."""
    merged, entry = folder / "site" / package, folder / "path" / package
    if not entry.exists():
        installed = _location(package)
        merged.parent.mkdir(parents=True)
        shutil.move(source, merged)
        source.symlink_to(merged)  # the checkout may come first on the path
        _fill_in(merged, installed, changed)
        # Native libraries find others through paths such as $ORIGIN/../../nvidia.
        for sibling in installed.parent.iterdir():
            if sibling.name != package:
                (merged.parent / sibling.name).symlink_to(sibling)
        entry.parent.mkdir(exist_ok=True)
        entry.symlink_to(merged)
    sys.path_importer_cache.clear()
    if (found := _location(package)).resolve() != merged.resolve():
        sys.exit(f"{package} is still imported from {found}; install it without an import hook")


def _location(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.origin or not spec.submodule_search_locations:
        sys.exit(f"{sys.executable} has no package {package} to lay sources over; install it first")
    return Path(spec.origin).parent


def _fill_in(merged: Path, installed: Path, changed: set[str]) -> None:
    """Links in the built files. Folders are real, or Python would write bytecode into the installation."""
    for parent, folders, files in os.walk(installed, followlinks=True):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in files:
            original = Path(parent, name)
            relative = original.relative_to(installed)
            if relative.as_posix() not in changed and not os.path.lexists(merged / relative):
                (merged / relative).parent.mkdir(parents=True, exist_ok=True)
                (merged / relative).symlink_to(original)


if __name__ == "__main__":
    order = json.loads(Path(sys.argv[1]).read_bytes())
    lay_over(order["package"], Path(order["source"]), Path(order["folder"]), set(order["changed"]))
