"""Brings the logs that a report names into its folder, so that their paths hold wherever the report goes."""

import contextlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gpulane.model.report import Report
from gpulane.util import limits
from gpulane.util.files import replacing
from gpulane.util.secrets import stream_redactor

_LOG = re.compile(r"logs/([\w+-][\w.+-]*)(?:/[\w+-][\w.+-]*)+\.log", re.ASCII)
_RANK_LOG = re.compile(r"(.+)/rank-\d+\.log")


def carry_logs(report: Report, out: Path) -> dict[str, list[str]]:
    """Returns each log that now lies in `out`, with the other logs of its torchrun launch that do."""
    room, launches = limits.CARRIED_LOGS, []
    carried: dict[str, bool] = {}
    for log in dict.fromkeys(_named_logs(report)):
        if log in carried or not (results := _folder_with(log, report, out)):
            continue
        launches.append(_launch(log, results))
        for name in launches[-1]:
            carried[name] = False
            with contextlib.suppress(OSError):
                size = 0 if results == out else (results / name).stat().st_size
                if size <= room and (results == out or _copy(results, name, out)):
                    carried[name], room = True, room - size
    kept = [[name for name in launch if carried[name]] for launch in launches]
    return {name: [other for other in launch if other != name] for launch in kept for name in launch}


def _named_logs(report: Report) -> Iterator[str]:
    """Yields the logs, the deciding finding's first. Evidence may also name what is no log."""
    yield from (line.source for finding in report.findings for line in finding.evidence)
    for case in report.cases:
        if case.failure or case.earlier or case.tries:
            failures = (case.failure, *case.earlier, *(one.failure for one in case.tries))
            yield from (failure.log for failure in failures if failure)


def _folder_with(log: str, report: Report, out: Path) -> Path | None:
    """Finds the results folder that holds a log. A download may have put the attempt's file beside `logs`."""
    if not (found := _LOG.fullmatch(log)):
        return None
    copies = [Path(copy).absolute() for copy in report.attempt_files.get(found[1], ())]
    folders = [folder for copy in copies for folder in copy.parents[:2]]
    holding = [folder for folder in (*folders, out) if _is_own_file(folder, log)]
    # A copy of a running job's folder may hold only the start of the log.
    fullest = max(holding, key=lambda folder: (folder / log).stat().st_size, default=None)
    return out if fullest and fullest.resolve() == out.resolve() else fullest


def _launch(log: str, results: Path) -> list[str]:
    """Lists a log with those of torchrun and of all its ranks, if it is one of them."""
    stem = found[1] if (found := _RANK_LOG.fullmatch(log)) else log.removesuffix(".log")
    ranks = sorted(f"{stem}/{path.name}" for path in (results / stem).glob("rank-*.log"))
    names = dict.fromkeys([log, *filter(_RANK_LOG.fullmatch, ranks), f"{stem}.log"])
    return [name for name in names if _is_own_file(results, name)]


def _is_own_file(folder: Path, name: str) -> bool:
    # The code under test could write in this folder, and a link in it could name any file of this machine.
    with contextlib.suppress(OSError):
        return (folder / name).is_file() and (folder / name).resolve() == folder.resolve() / name
    return False


def _copy(results: Path, name: str, out: Path) -> bool:
    if (out / name).parent.resolve() != (out.resolve() / name).parent:
        return False
    redactor = stream_redactor()  # the log may come from an earlier version, which masked less
    with (results / name).open("rb") as file, replacing(out / name) as copy:
        copy.writelines(map(redactor.feed, iter(partial(file.read, limits.MEBIBYTE), b"")))
        copy.write(redactor.flush())
    return True
