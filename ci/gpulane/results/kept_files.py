"""Says where a suite's `artifacts` lie in a results folder: beside their attempt's logs."""

import re
from os import PathLike, fspath

FOLDER = "artifacts"

_KEPT = re.compile(rf"(?:^|/)logs/[^/]+-[0-9a-f]{{12}}/{FOLDER}(?:/|$)")
_PLAIN_PATH = re.compile(rf"logs/[\w.+-]+-[0-9a-f]{{12}}/{FOLDER}(?:/[\w+=@,-][\w.+=@,-]*)+", re.ASCII)
_LONGEST_NAME = 200


def is_kept(path: str | PathLike[str]) -> bool:
    """Whether a path is among a suite's artifacts, which may look like results and logs, but are none."""
    return bool(_KEPT.search(fspath(path)))


def is_plain_path(path: str) -> bool:
    """Whether a record's or a report's path is one that a job could have given to an artifact."""
    return bool(_PLAIN_PATH.fullmatch(path))


def plain_name(name: str) -> str:
    """Respells a name so that CI engines carry it. They skip hidden files and CVS, and refuse a ":"."""
    return re.sub(r"[^\w.+=@,-]|^\.|^(?=(?:CVS|SCCS)$)", "_", name[-_LONGEST_NAME:], flags=re.ASCII)
