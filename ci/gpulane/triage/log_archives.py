"""Reads untrusted ZIPs and tar archives. No name in one is ever used as a path."""

import io
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Self

from gpulane.util.errors import InputError
from gpulane.util.limits import MEBIBYTE, shown

MOST_MEMBERS = 50_000
LARGEST_INDEX = 16 * MEBIBYTE


class _BoundedReader(io.BufferedReader):
    """Refuses a huge list of members, which zipfile reads and parses whole before it can be counted."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > LARGEST_INDEX:
            raise zipfile.LargeZipFile
        return super().read(size)


@contextmanager
def open_zip(path: Path, source: str) -> Iterator[zipfile.ZipFile]:
    try:
        with _BoundedReader(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
            if len(archive.infolist()) > MOST_MEMBERS:
                raise zipfile.LargeZipFile
            yield archive
    except zipfile.LargeZipFile:
        raise InputError(
            f"{source}: lists more than the limit of {MOST_MEMBERS:,} files, or {shown(LARGEST_INDEX)} of "
            "names; unpack it, and name the logs"
        ) from None
    except (zipfile.BadZipFile, RuntimeError, ValueError, OSError, zlib.error, EOFError) as error:
        raise InputError(f"{source}: the ZIP cannot be read ({error}); download it again") from None


def check_member(member: zipfile.ZipInfo, source: str) -> None:
    if member.flag_bits & 1:
        raise InputError(f"{source}: is encrypted; unpack it first")
    # zipfile unpacks the other methods with no bound on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{source}: is packed by another method than deflate; unpack it first")


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._chunks), b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


class _StrictHeader(tarfile.TarInfo):
    """Refuses a damaged or missing header, which tarfile takes for the archive's end, and a huge one."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        try:
            member = super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError:
            if buf == bytes(tarfile.BLOCKSIZE):
                raise
            raise tarfile.ReadError("a file's header is damaged or missing") from None
        if not member.isreg() and member.size > LARGEST_INDEX:
            raise tarfile.ReadError("a file's header is too large")
        return member


def tar_members(chunks: Iterator[bytes], source: str) -> Iterator[tuple[str, Iterator[bytes] | None]]:
    """Yields each file's name and content, in one pass. A link has no content."""
    with (
        _tar_errors(source),
        tarfile.open(fileobj=_ChunkReader(chunks), mode="r|", tarinfo=_StrictHeader) as tar,
    ):
        for count, member in enumerate(tar):
            if count >= MOST_MEMBERS:
                raise InputError(f"{source}: holds more than the limit of {MOST_MEMBERS:,} files; unpack it")
            if not member.isdir():
                file = tar.extractfile(member) if member.isreg() and not member.issparse() else None
                yield member.name.removeprefix("./"), _tar_content(file, source) if file else None


def _tar_content(file: IO[bytes], source: str) -> Iterator[bytes]:
    with _tar_errors(source):
        yield from content(file)


@contextmanager
def _tar_errors(source: str) -> Iterator[None]:
    try:
        yield
    except tarfile.TarError as error:
        raise InputError(f"{source}: the tar archive cannot be read ({error}); download it again") from None


def content(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(MEBIBYTE), b"")


@contextmanager
def temporary_copy(chunks: Iterable[bytes], name: str) -> Iterator[Path]:
    """Copies a member to a temporary file called `name`, whatever the member's own name."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        with path.open("wb") as copy:
            copy.writelines(chunks)
        yield path
