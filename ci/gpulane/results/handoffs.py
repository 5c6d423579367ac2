"""Stores what the image and build stages leave in the results folder for the jobs that follow."""

from pathlib import Path
from typing import TypeVar

import msgspec

from gpulane.model.images import FinishedBuild, ResolvedImage
from gpulane.results.kept_files import is_kept
from gpulane.util.data import SCHEMA_VERSION
from gpulane.util.errors import InputError
from gpulane.util.files import read_text, write_bytes

Handoff = TypeVar("Handoff", ResolvedImage, FinishedBuild)

_LOCATIONS = {ResolvedImage: ("images", ".image.json"), FinishedBuild: ("builds", ".build.json")}


def write_handoff(out: Path, record: Handoff) -> None:
    folder, suffix = _LOCATIONS[type(record)]
    write_bytes(
        out / folder / f"{record.name}{suffix}", msgspec.json.format(msgspec.json.encode(record)) + b"\n"
    )


def read_handoff(out: Path, kind: type[Handoff], name: str, plan: str | None) -> Handoff | None:
    """Reads the newest record anywhere under `out`. With `plan` None, it may be of any plan."""
    records = [record for _, record in _stored(out, kind, name) if plan in (None, record.plan)]
    return max(records, key=lambda record: record.created, default=None)


def finished_builds(out: Path) -> list[FinishedBuild]:
    return [record for _, record in _stored(out, FinishedBuild, "*")]


def forget_handoff(out: Path, kind: type[Handoff], name: str) -> None:
    for path, _ in _stored(out, kind, name):
        path.unlink()


def find_under(out: Path, name: str) -> list[Path]:
    found = (path for path in out.rglob(name) if not is_kept(path))
    return [path for path in found if "previous" not in path.relative_to(out).parts]


def _stored(out: Path, kind: type[Handoff], name: str) -> list[tuple[Path, Handoff]]:
    found = []
    for path in find_under(out, f"{name}{_LOCATIONS[kind][1]}"):
        try:
            record = msgspec.json.decode(read_text(path), type=kind)
        except msgspec.DecodeError as error:
            raise InputError(f"{path}: damaged ({error}); delete it, and the stage will run again") from None
        if record.schema_version > SCHEMA_VERSION:
            raise InputError(f"{path}: written by a newer gpulane; upgrade to read it")
        found.append((path, record))
    return found
