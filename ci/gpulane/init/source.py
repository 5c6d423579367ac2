"""Chooses where a pipeline gets gpulane. It is on no package index, so its bare name is a stranger's."""

import hashlib
import json
import re
import zipfile
from dataclasses import dataclass
from importlib import metadata
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gpulane.init.wheel import pack_installed
from gpulane.util.errors import InputError

WHEEL_FOLDER = ".gpulane"

_GIT_URL = re.compile(r"git\+(?:https?|ssh)://[^/]+/[^@#]+@[^@#]+(?:#.*)?")
_ARCHIVE_URL = re.compile(r"https?://[^/]+/[^#?]+\.(?:whl|tar\.gz|zip)(?:#.*)?")
_WHEEL_NAME = re.compile(r"gpulane-[A-Za-z0-9._+!]+(?:-[A-Za-z0-9._]+){3,4}\.whl")
_FORMS = "give git+https://HOST/PATH@COMMIT, a wheel's URL, or a wheel's path"


@dataclass(frozen=True)
class InstallSource:
    requirement: str  # for pip, at the top of the repository
    wheel: bytes = b""  # to be committed there, if `requirement` is a path

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.wheel).hexdigest() if self.wheel else ""


def choose_source(given: str | None, top: Path, *, renew: bool = False) -> InstallSource:
    """Chooses the source. Without `renew`, a wheel that is in the project already stays, and is pinned."""
    kept_in = None if renew else top / WHEEL_FOLDER
    if given is not None:
        return _url_source(given) if "://" in given else _wheel_source(*_read_wheel(Path(given)), kept_in)
    distribution = metadata.distribution("gpulane")
    if url := installed_from(distribution.read_text("direct_url.json")):
        return InstallSource(url)
    # A folder on this machine means nothing to a runner.
    return _wheel_source(*pack_installed(distribution), kept_in)


def installed_from(direct_url: str | None) -> str | None:
    """Returns exactly what pip installed, if another machine can fetch it too."""
    try:
        record: dict[str, Any] = json.loads(direct_url or "{}")
        url, options = record["url"], []
        if vcs := record.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        elif digest := record["archive_info"].get("hashes", {}).get("sha256"):
            options.append(f"sha256={digest}")
        if record.get("subdirectory"):
            options.append(f"subdirectory={record['subdirectory']}")
        return _url_source(f"{url}#{'&'.join(options)}" if options else url).requirement
    except (ValueError, LookupError, TypeError, AttributeError, InputError):
        return None


def _url_source(url: str) -> InstallSource:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise InputError(f"--source is not a URL; {_FORMS}") from None
    if parts.password or parts.query or (parts.username and parts.scheme != "git+ssh"):
        raise InputError(
            "--source may hold a credential, which would be committed; "
            "leave out the user and the query, and give the runners access some other way"
        )
    if not re.fullmatch(r"[!-~]+", url) or re.search(r"[$'\"\\`]", url):
        raise InputError("--source has characters that a URL must percent-encode")
    if not (_GIT_URL.fullmatch(url) or _ARCHIVE_URL.fullmatch(url)):
        raise InputError(f"--source {url} does not pin a version that runners can fetch; {_FORMS}")
    return InstallSource(url)


def _read_wheel(path: Path) -> tuple[str, bytes]:
    if not _WHEEL_NAME.fullmatch(path.name):
        raise InputError(f"--source {path} is no wheel of gpulane, which is on no package index; {_FORMS}")
    try:
        data = path.read_bytes()
        zipfile.ZipFile(BytesIO(data)).getinfo("gpulane/__init__.py")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except (zipfile.BadZipFile, KeyError):
        raise InputError(f"{path}: damaged, or not a wheel of gpulane; build it again") from None
    return path.name, data


def _wheel_source(name: str, data: bytes, kept_in: Path | None) -> InstallSource:
    if kept_in and (kept_in / name).exists():
        data = _read_wheel(kept_in / name)[1]
    return InstallSource(f"{WHEEL_FOLDER}/{name}", data)
