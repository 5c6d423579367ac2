"""`launch.py toolchain`: prints digests of the compilers and packages that tests would use. Imports none."""

import contextlib
import hashlib
import importlib.util
import json
import os
import platform
import re
import shutil
import sys
import sysconfig
from pathlib import Path
from urllib.parse import unquote, urlparse

from .packages import DISTRIBUTION

COMPILERS = ("torch", "triton")
COMPILER_PACKAGE = re.compile(
    r"torch|(pytorch_)?triton(_\w+)?|(nvidia|cuda|rocm)(_\w+)?|ninja", re.IGNORECASE
)
PROGRAMS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "as", "ld", "nvcc", "ptxas", "hipcc", "ld.lld")
VARIABLES = re.compile(
    r"CC|CXX|(C|CXX|CPP|LD)FLAGS|CPATH|\w*INCLUDE_PATH|LIBRARY_PATH|LD_PRELOAD|(CUDA|ROCM|HIP)_(HOME|PATH)"
    r"|(TRITON|LLVM|NVCC|HIPCC|PYTORCH_NVCC)(_\w+)?"
)
LARGE = 16 << 20


class Digest:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self.changed = 0  # when the last of its files was written

    def add(self, *facts: object) -> None:
        self._hash.update(ascii(facts).encode())

    def add_file(self, name: str, path: str, installed: int = 0) -> None:
        """Adds a file's content; or only its size, if it is no newer than the record of its checksum."""
        with contextlib.suppress(OSError):
            status = os.stat(path)
            self.changed = max(self.changed, status.st_ctime_ns)
            self.add(name, status.st_size)
            if status.st_mtime_ns > installed and os.path.isfile(path):
                large = status.st_size > LARGE
                self._hash.update(b"%d" % status.st_mtime_ns if large else Path(path).read_bytes())

    def add_tree(self, top: str, installed: int = 0, suffix: str | tuple[str, ...] = "") -> None:
        for folder, folders, files in os.walk(top):
            folders[:] = sorted(
                n for n in folders if n not in ("__pycache__", "site-packages") and n[0] != "."
            )
            inside, names = folder[len(top) :], sorted(name for name in files if name.endswith(suffix))
            if suffix and not names and inside.count("/") > 1:  # PYTHONPATH may name a whole home folder
                folders.clear()
            for name in names:
                self.add_file(f"{inside}/{name}", f"{folder}/{name}", installed)

    def result(self) -> dict[str, object]:
        return {"digest": self._hash.hexdigest(), "changed": self.changed}


def main(arguments: list[str]) -> None:
    compilers, packages = Digest(), Digest()
    compilers.add(sys.version, sysconfig.get_config_var("SOABI"), platform.machine(), _processor())
    _add_programs(compilers)
    installed: dict[str, int] = {}  # by folder of a compiler, when its installer ended
    sources = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    for info, name in _distributions():
        is_compiler = COMPILER_PACKAGE.fullmatch(name)
        rows = [
            row for row in _text(info / "RECORD").splitlines() if not re.search(r"^\.\.|\.pyc,|-info/", row)
        ]
        (compilers if is_compiler else packages).add(info.name, sorted(rows))
        for top in COMPILERS if is_compiler else ():
            if any(row.startswith(f"{top}/__init__.py,") for row in rows):
                installed[str(info.parent / top)] = (info / "RECORD").stat().st_mtime_ns
        packages.changed = max(packages.changed, info.stat().st_ctime_ns)
        sources.append(_editable_source(info))
    for folder in _compiler_folders():
        compilers.add_tree(folder, installed.get(folder, 0))
    for folder in map(os.path.abspath, filter(None, sources)):
        if not Path(folder).is_relative_to(os.getcwd()):  # gpulane reads the checkout itself
            packages.add_tree(folder, suffix=(".py", ".so", ".h", ".hpp", ".cuh"))
    print(json.dumps({"compilers": compilers.result(), "packages": packages.result(), "old_triton": _old()}))


def _processor() -> str:
    """Returns the processor's features, since Inductor compiles with -march=native."""
    found = re.search(r"^(flags|Features)\s*:(.*)", _text(Path("/proc/cpuinfo")), re.MULTILINE)
    return found[2] if found else ""


def _add_programs(digest: Digest) -> None:
    variables = {name: value for name, value in sorted(os.environ.items()) if VARIABLES.fullmatch(name)}
    digest.add(variables)
    homes = [*variables.values(), "/usr/local/cuda", "/opt/rocm"]
    toolkits = [f"{home}/bin/{name}" for home in homes for name in ("nvcc", "hipcc")]
    for program in (*PROGRAMS, *" ".join(variables.values()).split(), *toolkits):
        # Every one on PATH, since the first may be ccache.
        found = (shutil.which(program, path=folder) for folder in os.get_exec_path())
        for path in dict.fromkeys(map(os.path.realpath, filter(None, found))):
            digest.add_file(program, path)


def _distributions() -> list[tuple[Path, str]]:
    found = []
    for folder in dict.fromkeys(sys.path):
        with contextlib.suppress(OSError):
            matches = filter(None, map(DISTRIBUTION.fullmatch, sorted(os.listdir(folder))))
            found += [(Path(folder, match[0]), match[1]) for match in matches]
    return found


def _editable_source(info: Path) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        origin = json.loads(_text(info / "direct_url.json"))
        if origin["dir_info"]["editable"]:
            return unquote(urlparse(str(origin["url"])).path)
    return ""


def _compiler_folders() -> list[str]:
    """Returns every torch and Triton within reach, since a suite may change which comes first."""
    folders = [os.path.join(folder, name) for folder in sys.path for name in COMPILERS]
    for spec in filter(None, map(importlib.util.find_spec, COMPILERS)):
        folders += spec.submodule_search_locations or ()
    return [folder for folder in dict.fromkeys(folders) if os.path.isfile(f"{folder}/__init__.py")]


def _old() -> bool:
    """Whether Triton is older than 3.5, whose cache first noticed a change to a global `constexpr`."""
    texts = (
        _text(Path(folder, "__init__.py")) for folder in _compiler_folders() if folder.endswith("triton")
    )
    versions = (re.search(r"__version__ = .(\d+)\.(\d+)", text) for text in texts)
    return any(not found or (int(found[1]), int(found[2])) < (3, 5) for found in versions)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
