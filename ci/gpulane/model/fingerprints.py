"""Names for a root cause that survive changes of time, path, address and process id."""

import hashlib
import re
from functools import lru_cache

_VOLATILE = re.compile(
    r"(?=[-/\\\d]|[A-Za-z]:|\b[a-z])(?:"  # only for speed: how each of the choices starts
    r"(?:[A-Za-z]:)?(?:[/\\][\w.+@~-]*)+[/\\]"  # folders; the file's name stays
    r"|\b0x[0-9a-fA-F]+|\b(?=[a-f]*\d)[0-9a-f]{7,}\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\btmp\w{6,}|\b[a-z0-9]{32,}\b"
    r"|-?\d+(?:\.\d+)*(?:e[+-]?\d+)?)"
)
_VOLATILE_IN_ASCII = re.compile(_VOLATILE.pattern, re.ASCII)  # the same there, and quicker
_RUNS = re.compile(r"#(?:[\s,:.-]*#)+")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_LONGEST = 400


@lru_cache(maxsize=16)  # ranks and reruns repeat their lines
def normalise(text: str) -> str:
    volatile = _VOLATILE_IN_ASCII if text.isascii() else _VOLATILE
    return " ".join(_RUNS.sub("#", volatile.sub("#", text[: 4 * _LONGEST])).split())[:_LONGEST]


def without_quoted(text: str) -> str:
    return _QUOTED.sub("''", text)


def fingerprint(*parts: str | None) -> str:
    joined = "\0".join(part or "" for part in parts)
    return hashlib.sha256(joined.encode(errors="replace")).hexdigest()[:16]
