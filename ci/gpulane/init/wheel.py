"""Packs the running gpulane as a wheel. Needs no build tool, network or source tree."""

import base64
import csv
import hashlib
import io
import re
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

from gpulane.init.templates import PACKAGE, bundled_folder

_WHEEL = "Wheel-Version: 1.0\nGenerator: gpulane init\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def pack_installed(distribution: metadata.Distribution) -> tuple[str, bytes]:
    """Returns the wheel's name and bytes. The same files always give the same bytes."""
    stem = f"gpulane-{distribution.version}"
    files = _files(PACKAGE, "gpulane")
    for name in ("dockerfiles", "pipelines"):
        files |= _files(bundled_folder(name), f"gpulane/{name}")
    files = dict(sorted(files.items()))
    for name in ("entry_points.txt", "licenses/LICENSE"):
        if text := distribution.read_text(name):
            files[f"{stem}.dist-info/{name}"] = text.encode()
    files[f"{stem}.dist-info/METADATA"] = _metadata(distribution).encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    files[record] = _record(files, record)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", packed.getvalue()


def _metadata(distribution: metadata.Distribution) -> str:
    """Returns the wheel's metadata. An editable install's may be older than the checkout's needs."""
    text = distribution.read_text("METADATA") or ""
    if bundled_folder("pipelines").parent == PACKAGE:
        return text
    project = tomllib.loads((PACKAGE.parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    head, _, description = text.partition("\n\n")
    kept = [line for line in head.splitlines() if not re.match(r"Requires-Dist:(?!.*extra ==)", line)]
    required = [f"Requires-Dist: {requirement}" for requirement in project["dependencies"]]
    return "\n".join([*kept, *required, "", description])


def _files(folder: Path, prefix: str) -> dict[str, bytes]:
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {
        f"{prefix}/{name.as_posix()}": (folder / name).read_bytes()
        for name in names
        if not any(part == "__pycache__" or part.startswith(".") for part in name.parts)
    }


def _record(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()
