"""Carries a build's files through the results folder, and back into a checkout.

Copies are named by their checksums, since CI engines flatten folders, skip dotfiles and lose modes and links.
"""

import contextlib
import glob
import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from gpulane.model.images import Artifact
from gpulane.results.handoffs import find_under, finished_builds
from gpulane.util.cache import cache_folder
from gpulane.util.files import replacing, write_bytes
from gpulane.util.limits import MEBIBYTE

_SUFFIX = ".artifact"


class ArtifactError(Exception):
    """An artifact is lost or altered, or has a name that cannot be used."""


def matching_files(root: Path, pattern: str, out: Path) -> list[str]:
    """The files that `pattern` matches, outside `out`. A folder stands for all that it holds."""
    found = set()
    for match in glob.glob(pattern, root_dir=root, recursive=True):
        path = root / match
        inside = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
        found |= {file for file in inside if file.is_symlink() or file.is_file()}
    return sorted(file.relative_to(root).as_posix() for file in found if not file.is_relative_to(out))


def stamps(root: Path, names: Iterable[str]) -> dict[str, list[int]]:
    """The size and times of each file, which change whenever it is written."""
    found = {}
    for name in names:
        with contextlib.suppress(OSError):
            status = (root / name).lstat()
            found[name] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return found


def store(root: Path, names: Sequence[str], out: Path) -> tuple[Artifact, ...]:
    artifacts = []
    for name in names:
        path = root / name
        if re.search("[\ud800-\udfff]", name):
            raise ArtifactError(f"the name {name!a} is not valid text; rename the file")
        if path.is_symlink():
            artifacts.append(Artifact(path=name, link=os.readlink(path)))
            continue
        artifact = Artifact(path=name, sha256=_checksum(path), executable=bool(path.stat().st_mode & 0o100))
        with replacing(out / "builds" / _stored_name(artifact)) as copy:
            _copy(path, copy, artifact)
        artifacts.append(artifact)
    return tuple(artifacts)


def are_stored(artifacts: Sequence[Artifact], out: Path) -> bool:
    copies = {path.name for path in find_under(out, f"*{_SUFFIX}")}
    return all(artifact.link is not None or _stored_name(artifact) in copies for artifact in artifacts)


def discard_unrecorded(out: Path) -> None:
    """Deletes the stored artifacts of builds that have been replaced."""
    recorded = {_stored_name(artifact) for build in finished_builds(out) for artifact in build.artifacts}
    for path in (out / "builds").glob(f"*{_SUFFIX}"):
        if path.name not in recorded:
            path.unlink(missing_ok=True)


def restore(artifacts: Sequence[Artifact], root: Path, out: Path) -> list[str]:
    """Verifies every artifact, and puts back those that are missing or differ. Returns their names."""
    copies = {path.name: path for path in find_under(out, f"*{_SUFFIX}")}
    written = []
    for artifact in artifacts:
        path = _destination(root, artifact)
        if _is_restored(artifact, path):
            continue
        if artifact.link is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(artifact.link)
        elif copy := copies.get(_stored_name(artifact)):
            with replacing(path) as file:
                _copy(copy, file, artifact)
                if artifact.executable:
                    mode = os.fstat(file.fileno()).st_mode
                    os.fchmod(file.fileno(), mode | (mode & 0o444) >> 2)
        else:
            raise ArtifactError(f"{artifact.path} is not in the results folder")
        written.append(artifact.path)
    return written


class BuildOutputs:
    """Tracks the files that builds put into one checkout, so that no other build's wheel matches a glob."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._path = cache_folder() / "placed" / f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}.json"
        self._stamps: dict[str, list[int]] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._stamps = dict(json.loads(self._path.read_bytes()))

    def add(self, names: Iterable[str]) -> None:
        self._stamps |= stamps(self._root, names)
        with contextlib.suppress(OSError):
            write_bytes(self._path, json.dumps(self._stamps).encode())

    def names(self) -> set[str]:
        return set(self._stamps)

    def untouched(self) -> set[str]:
        return {
            name for name, stamp in stamps(self._root, self._stamps).items() if self._stamps[name] == stamp
        }

    def remove(self, candidates: Iterable[str]) -> None:
        """Deletes those of `candidates` that a build left and nobody has touched since."""
        for name in self.untouched().intersection(candidates):
            (self._root / name).unlink(missing_ok=True)


def _stored_name(artifact: Artifact) -> str:
    return (
        f"{artifact.sha256[:32]}-{re.sub(r'[^A-Za-z0-9._+-]', '_', Path(artifact.path).name)[-120:]}{_SUFFIX}"
    )


def _destination(root: Path, artifact: Artifact) -> Path:
    path = root / artifact.path
    if path.name == ".." or not path.parent.resolve().is_relative_to(root.resolve()):
        raise ArtifactError(f"{artifact.path} lies outside the project")
    return path


def _is_restored(artifact: Artifact, path: Path) -> bool:
    if path.is_symlink():
        return os.readlink(path) == artifact.link
    if not path.is_file() or bool(path.stat().st_mode & 0o100) != artifact.executable:
        return False
    return _checksum(path) == artifact.sha256


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _copy(source: Path, target: BinaryIO, artifact: Artifact) -> None:
    digest = hashlib.sha256()
    with source.open("rb") as file:
        while block := file.read(MEBIBYTE):
            digest.update(block)
            target.write(block)
    if digest.hexdigest() != artifact.sha256:
        raise ArtifactError(f"{artifact.path} does not have the checksum that the build recorded")
