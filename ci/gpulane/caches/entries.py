"""Knows which files of the compilers' cache folders are kept, and which belong together."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

TRITON, INDUCTOR, EXTENSIONS, HEADERS = "triton", "inductor", "extensions", "headers"
FOLDERS = {
    "TRITON_CACHE_DIR": TRITON,
    "TORCHINDUCTOR_CACHE_DIR": INDUCTOR,
    "TORCH_EXTENSIONS_DIR": EXTENSIONS,
}

# Each kind has a key of its own. Its group matches an entry: what is kept whole or not at all.
# The rest of Inductor's folder is state that would steer later runs, such as its bisector's.
_KINDS = re.compile(
    r"(?P<triton>triton/[^/]+)/[^/]+"
    r"|(?P<extensions>extensions/[^/]+)/.+"
    r"|(?P<kernels>inductor/[^/]{2}/[^/]+)"
    r"|(?P<graphs>inductor/(?:fxgraph|aotautograd|cache)/.+)"
    r"|(?P<headers>headers/(?:[^/]{2}/)?[^/]+)"
)
_UNFINISHED = re.compile(r"\.(tmp|lock)$|/lock$")


@dataclass
class Entry:
    kind: str
    files: dict[str, os.stat_result] = field(default_factory=dict)  # by their paths in the cache

    @property
    def size(self) -> int:
        return sum(status.st_size for status in self.files.values())

    @property
    def written(self) -> list[int]:
        return [status.st_ctime_ns for status in self.files.values()]

    @property
    def stamp(self) -> str:
        """Changes with any write to the entry, since no program can set a file's ctime."""
        state = sorted((name, status.st_size, status.st_ctime_ns) for name, status in self.files.items())
        return hashlib.blake2b(repr(state).encode(), digest_size=12).hexdigest()


def entry_of(file: str) -> tuple[str, str] | None:
    """Returns the kind and name of the entry that a file belongs to, or None if it is not kept."""
    match = _KINDS.fullmatch(file)
    if not match or _UNFINISHED.search(file) or not file.isprintable():
        return None
    assert match.lastgroup
    return (match.lastgroup, match[match.lastgroup]) if {"", ".", ".."}.isdisjoint(file.split("/")) else None


def scan(folder: Path) -> tuple[dict[str, Entry], list[str]]:
    """Returns the entries in a folder, and the paths of its other files. It follows no link."""
    entries: dict[str, Entry] = {}
    others = []
    for file, status in _walk(str(folder), ""):
        if stat.S_ISREG(status.st_mode) and (found := entry_of(file)):
            entries.setdefault(found[1], Entry(found[0])).files[file] = status
        else:
            others.append(file)
    return entries, others


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as children:
        for child in children:
            with contextlib.suppress(FileNotFoundError):  # a running compiler has renamed it
                if child.is_dir(follow_symlinks=False):
                    yield from _walk(child.path, f"{prefix}{child.name}/")
                else:
                    yield prefix + child.name, child.stat(follow_symlinks=False)
