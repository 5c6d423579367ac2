"""Walks through a build's artifacts, wheels and other archives included, and reads each binary's GPU code."""

import gzip
import lzma
import mmap
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gpulane.builds.code_objects import (
    BUNDLE,
    COMPRESSED_BUNDLE,
    ELF,
    FAT_BINARY,
    Contents,
    read_binary,
    read_ptx,
)
from gpulane.util.limits import MEBIBYTE

_BINARIES = (ELF, FAT_BINARY, BUNDLE, COMPRESSED_BUNDLE, b"!<arch>\n")
_ZIP_FILES = (".whl", ".egg", ".zip")
_TAR_FILES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_CLOSED_FILES = (".deb", ".rpm", ".conda", ".7z", ".zst", ".kpack")  # may hold binaries, but are not opened
_DEEPEST = 3
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    gzip.BadGzipFile,
    RuntimeError,  # an encrypted member, or an unknown compression
)


def read_artifact(root: Path, name: str) -> Iterator[tuple[str, Contents]]:
    """Each binary in an artifact, by name. A wheel also counts as one itself, with no code."""
    if not (root / name).is_file():  # a link to nothing, or to a folder
        return
    with (root / name).open("rb") as file:
        yield from _read(name, file, 0)


def _read(name: str, file: IO[bytes], depth: int) -> Iterator[tuple[str, Contents]]:
    head = file.read(len(BUNDLE))
    is_archive = name.endswith(_ZIP_FILES + _TAR_FILES)
    if head and (name.endswith(_CLOSED_FILES) or (is_archive and depth == _DEEPEST)):
        yield name, Contents(unreadable={"such an archive is not opened"})
    elif name.endswith(".ptx"):
        yield name, read_ptx(head + file.read(MEBIBYTE))
    elif head.startswith(_BINARIES) or (is_archive and head):
        if depth == 0:
            yield from _read_whole(name, file, depth)
            return
        # A member can be gigabytes long, so it is unpacked to disk.
        with tempfile.TemporaryFile() as copy:
            copy.write(head)
            shutil.copyfileobj(file, copy, MEBIBYTE)
            copy.flush()
            yield from _read_whole(name, copy, depth)


def _read_whole(name: str, file: IO[bytes], depth: int) -> Iterator[tuple[str, Contents]]:
    file.seek(0)
    try:
        if name.endswith(_ZIP_FILES):
            if name.endswith(".whl"):
                yield name, Contents()
            with zipfile.ZipFile(file) as archive:
                for entry in archive.infolist():
                    with archive.open(entry) as member:
                        yield from _read(f"{name}/{entry.filename}", member, depth + 1)
        elif name.endswith(_TAR_FILES):
            with tarfile.open(fileobj=file, mode="r:*") as tar:
                for item in tar:
                    if item.isfile() and (content := tar.extractfile(item)):
                        yield from _read(f"{name}/{item.name}", content, depth + 1)
        else:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                yield name, read_binary(data)
    except _DAMAGE as error:
        yield name, Contents(unreadable={f"it cannot be unpacked ({error})"})
