"""Reads untrusted ZIPs. No name in one is ever used as a path."""

import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


@contextmanager
def unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Iterator[Path]:
    """Copies a member to a temporary file called `name`, whatever the member's own name."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        with archive.open(member) as packed, path.open("wb") as copy:
            shutil.copyfileobj(packed, copy)
        yield path
