"""Writes and reads packs: archives of cache entries, which never change once they are written."""

import json
import os
import re
import shutil
import sys
import tarfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, NamedTuple

from gpulane.caches.entries import entry_of
from gpulane.util.limits import MEBIBYTE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_NAME = re.compile(r"([0-9a-f]{16})-([0-9a-f]{24})-([0-9]{19})-[0-9a-f]{8}\.tar\.zst")
_MTIME = "GPULANE.mtime_ns"  # ninja compares nanoseconds, which tar's own field rounds
_TRITON_GROUP = "__grp__"


class DamagedPackError(Exception):
    pass


class Pack(NamedTuple):
    """A pack's parsed name. It sorts by time."""

    created: int
    scope: str
    key: str
    name: str


def new_name(scope: str, key: str) -> str:
    return f"{scope}-{key}-{time.time_ns():019}-{os.urandom(4).hex()}.tar.zst"


def parse_name(name: str) -> Pack | None:
    match = _NAME.fullmatch(name)
    return Pack(int(match[3]), match[1], match[2], name) if match else None


def write_pack(target: IO[bytes], folder: Path, files: Iterable[str]) -> None:
    options: dict[int, int] = {
        zstd.CompressionParameter.compression_level: 1,
        zstd.CompressionParameter.checksum_flag: 1,
    }
    with zstd.ZstdFile(target, "w", options=options) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        for name in files:
            with open(os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
                status, member = os.fstat(file.fileno()), tarfile.TarInfo(name)
                member.size, member.mode = status.st_size, status.st_mode & 0o777
                member.pax_headers = {_MTIME: str(status.st_mtime_ns)}
                tar.addfile(member, file)


def unpack(source: IO[bytes], folder: Path, seen: str, wanted: Callable[[str], bool], limit: int) -> set[str]:
    """Writes the wanted entries into an empty folder, for tests that will find them under `seen`.

    Returns the names of all the pack's entries. It makes only plain files, and only where entries belong.
    """
    names = set()
    try:
        with zstd.ZstdFile(source) as packed, tarfile.open(fileobj=packed, mode="r|") as tar:
            for member in tar:
                found, content = entry_of(member.name), tar.extractfile(member) if member.isreg() else None
                if not found or not content:
                    raise DamagedPackError(f"it holds {member.name!a}, which is no file of a cache")
                if (limit := limit - member.size) < 0:
                    raise OSError("it is larger than GPULANE_COMPILE_CACHE_SIZE allows")
                names.add(found[1])
                if wanted(found[1]):
                    _extract(member, content, folder / member.name, f"{seen}/{found[1]}")
            while packed.read(MEBIBYTE):  # the checksum comes last
                pass
    except (zstd.ZstdError, tarfile.TarError, EOFError, ValueError, LookupError, TypeError) as error:
        raise DamagedPackError(str(error)) from None
    return names


def _extract(member: tarfile.TarInfo, content: IO[bytes], path: Path, entry: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, member.mode & 0o111 | 0o666), "wb") as file:
        if path.name.startswith(_TRITON_GROUP):  # it names the kernel's other files by absolute paths
            group = json.load(content)
            paths = {name: f"{entry}/{Path(old).name}" for name, old in dict(group["child_paths"]).items()}
            file.write(json.dumps({**group, "child_paths": paths}).encode())
        else:
            shutil.copyfileobj(content, file, MEBIBYTE)
    os.utime(path, ns=(int(member.pax_headers[_MTIME]),) * 2)
