"""Records' names, which say enough to choose among them without opening any."""

import calendar
import re
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gpulane.model.history import RunSummary

SUFFIX = ".history.zip"

_STAMP = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(rf"(\d{{8}}T\d{{6}}Z)-([\w.]+)-[0-9a-f]+-([0-9a-f]{{16}}){re.escape(SUFFIX)}", re.ASCII)


class RecordName(NamedTuple):
    """A record's parsed name. It sorts by time."""

    time: int
    branch: str  # as `slug` spells it
    id: str
    file: str


def slug(branch: str) -> str:
    return re.sub(r"[^\w.]", "_", branch, flags=re.ASCII)[:80] or "_"


def name_of(summary: RunSummary) -> str:
    stamp = time.strftime(_STAMP, time.gmtime(summary.time))
    return f"{stamp}-{slug(summary.origin.branch)}-{summary.origin.commit[:12]}-{summary.id}{SUFFIX}"


def parse_names(files: Iterable[str]) -> list[RecordName]:
    """Parses records' names, newest first, and ignores other files."""
    names = []
    for file in files:
        if match := _NAME.fullmatch(file):
            try:
                seconds = calendar.timegm(time.strptime(match[1], _STAMP))
            except ValueError:
                continue
            names.append(RecordName(seconds, match[2], match[3], file))
    return sorted(names, reverse=True)


def newest(names: Iterable[RecordName], *, per_branch: int, most: int) -> list[RecordName]:
    """Picks the newest records. Branches take turns, so that a busy one does not crowd a quiet one out."""
    seen: Counter[str] = Counter()
    ranked = []
    for name in sorted(names, reverse=True):
        seen[name.branch] += 1
        if seen[name.branch] <= per_branch:
            ranked.append((seen[name.branch], name))
    ranked.sort(key=lambda pair: pair[0])
    return sorted((name for _, name in ranked[:most]), reverse=True)
