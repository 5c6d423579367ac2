"""Keeps the unpacked copies of the cache that tests work in. One job at a time holds each.

A copy stays for the next job, which need only check it. Its index lies outside the folder that tests see.
"""

import contextlib
import fcntl
import itertools
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

import msgspec

from gpulane.caches.entries import EXTENSIONS, FOLDERS, HEADERS, Entry, scan
from gpulane.caches.packs import unpack
from gpulane.util.files import write_bytes


class _Index(msgspec.Struct):
    seen: str = ""  # where tests found the files
    packs: dict[str, list[str]] = {}  # the entries of each pack that the copy holds
    stamps: dict[str, str] = {}  # of the entries that are as a pack has them


class WorkingCopy:
    def __init__(self, folder: Path) -> None:
        self._folder, self.files, self.scratch = folder, folder / "files", folder / "scratch"
        self._index = _Index()
        self._numbers = itertools.count(1)
        self.files.mkdir(parents=True, exist_ok=True)

    def now(self) -> int:
        """The time by the clock that stamps the files."""
        (self._folder / "used").touch()
        return (self._folder / "used").stat().st_ctime_ns

    def reset(self, packs: Collection[str], seen: str) -> None:
        """Removes all but the untouched entries of these packs."""
        old = _Index()
        with contextlib.suppress(OSError, msgspec.DecodeError):
            old = msgspec.json.decode((self._folder / "index.json").read_bytes(), type=_Index)
        held = {pack: names for pack, names in old.packs.items() if pack in packs and old.seen == seen}
        wanted = {name for names in held.values() for name in names}
        entries, others = scan(self.files)
        stamps = {n: e.stamp for n, e in entries.items() if n in wanted and e.stamp == old.stamps.get(n)}
        for name in (*others, *(entries.keys() - stamps.keys())):
            _remove(self.files / name)
        _remove(self.files / "tries")
        _remove(self.scratch)
        for folder in (*FOLDERS.values(), HEADERS):
            (self.files / folder).mkdir(exist_ok=True)
        self.scratch.mkdir()
        whole = {pack: names for pack, names in held.items() if all(name in stamps for name in names)}
        self._index = _Index(seen, whole, stamps)

    def holds(self, pack: str) -> bool:
        return pack in self._index.packs

    def add(self, pack: str, source: IO[bytes], limit: int) -> None:
        """Takes the entries that it lacks from a pack, once all of that has proved sound."""
        index, staging = self._index, self.scratch / pack
        staging.mkdir()
        try:
            names = unpack(source, staging, index.seen, lambda name: name not in index.stamps, limit)
            for name in names - index.stamps.keys():
                _remove(self.files / name)
                (self.files / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).rename(self.files / name)
                index.stamps[name] = ""
            index.packs[pack] = sorted(names)
        finally:
            _remove(staging)

    def seal(self) -> None:
        """Stamps what `add` has brought. Call it before any test runs."""
        stamps = self._index.stamps
        if "" in stamps.values():
            stamps |= {name: e.stamp for name, e in scan(self.files)[0].items() if stamps.get(name) == ""}
        self.write_index()

    def entries(self) -> tuple[dict[str, Entry], dict[str, Entry]]:
        """Returns the entries that came from packs, and those that tests have written."""
        entries = scan(self.files)[0]
        packed = {n: entry for n, entry in entries.items() if entry.stamp == self._index.stamps.get(n)}
        return packed, {name: entry for name, entry in entries.items() if name not in packed}

    def packed(self, pack: str, entries: dict[str, Entry]) -> None:
        self._index.packs[pack] = sorted(entries)
        self._index.stamps |= {name: entry.stamp for name, entry in entries.items()}

    def write_index(self) -> None:
        write_bytes(self._folder / "index.json", msgspec.json.encode(self._index))

    def write_size(self, size: int) -> None:
        write_bytes(self._folder / "size", b"%d" % size)

    def as_at(self, moment: int) -> str | None:
        """Makes a view of the entries as they were at a moment, and returns its path under `files`.

        Returns None if nothing has been compiled since.
        """
        packed, written = self.entries()
        earlier = {name: entry for name, entry in written.items() if max(entry.written) < moment}
        if len(earlier) == len(written):
            return None
        view = f"tries/{next(self._numbers)}"
        for folder in FOLDERS.values():
            (self.files / view / folder).mkdir(parents=True)
        for name, entry in (packed | earlier).items():
            path = self.files / view / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry.kind == EXTENSIONS:  # the only files that are changed in place
                shutil.copytree(self.files / name, path, symlinks=True, ignore=shutil.ignore_patterns("lock"))
            else:
                path.symlink_to(f"{self._index.seen}/{name}")
        return view

    def drop(self, view: str) -> None:
        shutil.rmtree(self.files / view, ignore_errors=True)


@contextlib.contextmanager
def held_copy(folder: Path, scope: str) -> Iterator[WorkingCopy]:
    """Yields the scope's first copy that no other job holds, or a new one."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        with _lock(folder / f"{scope}-{number}") as free:
            if free:
                yield WorkingCopy(folder / f"{scope}-{number}")
                return


def trim_copies(folder: Path, limit: int) -> None:
    """Removes the idle copies that were used longest ago, until the rest fit in the limit."""
    copies = []
    for path in filter(Path.is_dir, folder.iterdir()):
        try:
            copies.append(((path / "size").stat().st_mtime, int((path / "size").read_bytes()), path))
        except (OSError, ValueError):  # its first job was killed, or still runs
            copies.append((0, limit + 1, path))
    for _, size, path in sorted(copies, reverse=True):
        if size <= limit:
            limit -= size
            continue
        with _lock(path) as free:
            if free:
                shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def _lock(copy: Path) -> Iterator[bool]:
    with copy.with_suffix(".lock").open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            free = True
        except BlockingIOError:
            free = False
        yield free


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
