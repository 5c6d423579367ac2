"""Asks an interpreter where it imports from."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

from gpulane.util.processes import run_process

# Imports none of the packages. Its own library may lie in the checkout too, as a .venv.
_ASK = """
import importlib.util, json, os, sys
folders = [folder for folder in sys.path if folder]
for name in sys.argv[1:]:
    try:
        folders += map(os.path.dirname, importlib.util.find_spec(name).submodule_search_locations)
    except Exception:
        pass
own = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
print("\\n" + json.dumps([os.path.realpath(folder) for folder in folders if not folder.startswith(own)]))
"""


def folders_imported_from(checkout: Path, python: str, packages: Iterable[str]) -> list[Path]:
    """Lists the folders of `checkout`, relative to it, that an editable install or PYTHONPATH leads to."""
    try:
        with tempfile.TemporaryDirectory() as nowhere:
            done = run_process([python, "-c", _ASK, *packages], cwd=Path(nowhere), timeout=120)
        folders = dict.fromkeys(map(Path, json.loads(done.stdout.splitlines()[-1])))
    except (OSError, ValueError, IndexError):
        return []  # the first step will say what is wrong with it
    return [folder.relative_to(checkout) for folder in folders if folder.is_relative_to(checkout)]
