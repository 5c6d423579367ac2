"""`gpulane history`, and its `fetch` and `prune`."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from gpulane.history.analysis.baseline import trusted_runs
from gpulane.history.analysis.overview import make_overview
from gpulane.history.context import branch_name, load_checkout, wanted_branch
from gpulane.history.sources import (
    load_history,
    read_or_fail,
    shown,
    warn,
    warnings_of,
    writable_store,
    writing_to,
)
from gpulane.history.store.backends import Folder, HistoryStoreError
from gpulane.history.store.names import RecordName, parse_names, slug
from gpulane.history.tables import overview_tables
from gpulane.model.history import DAY, HistoryPolicy
from gpulane.model.phrases import plural
from gpulane.util.documents import json_text
from gpulane.util.errors import InputError
from gpulane.util.escape import one_line
from gpulane.util.files import write_bytes


def overview(
    location: str,
    config: Path | None,
    branch: str | None,
    top: int,
    *,
    as_json: bool,
    page: Path | None = None,
) -> str:
    policy = load_checkout(config).policy
    branch = branch_name(branch) if branch else None
    history = read_or_fail(location, policy, branch)
    branches = trusted_runs(history.runs, HistoryPolicy(branches=(branch,)) if branch else policy)
    branch = branch or max(sorted(branches), key=lambda name: len(branches[name]), default=None)
    on_branch = branches.get(branch or "", [])
    made = make_overview(history.runs, branch, on_branch, top)
    warnings = warnings_of(history, location)
    if not branches:
        warnings.append(shown(f"{location} holds no run of {branch or 'a trusted branch'}"))
    warn(warnings)
    made = replace(made, warnings=tuple(warnings))
    if page:
        from gpulane.history.page.render import render_history_page  # late: Jinja2 is slow to import

        try:
            write_bytes(page, render_history_page(made, history.runs, on_branch).encode())
        except OSError as error:
            raise InputError(f"{page}: cannot be written: {error.strerror}; --html takes a file") from None
    if as_json:
        return json_text(made)
    return f"Wrote {one_line(str(page), 4096)}.\n" if page else overview_tables(made)


def fetch(location: str, out: Path, config: Path | None, base: str | None) -> str:
    """Copies history to a folder. It warns and does not fail, since it is a step of a pipeline."""
    policy = load_checkout(config).policy
    branch = wanted_branch(policy, base)
    history = load_history(location, policy, branch)
    warn(warnings_of(history, location))
    folder, copied = Folder(out), 0
    try:
        out.mkdir(parents=True, exist_ok=True)
        for run in history.runs:
            folder.put(run.path.name, run.path.read_bytes())
            copied += 1
    except (OSError, HistoryStoreError) as error:
        warn([f"{out}: cannot be written: {error}"])
    return f"Fetched {plural(copied, 'run')} into {one_line(str(out))}.\n"


def prune(location: str, config: Path | None, *, days: float, keep: int, dry_run: bool) -> str:
    policy, store = load_checkout(config).policy, writable_store(location)
    with writing_to(location):
        names = parse_names(store.files())
        old = list(_expendable(names, policy, time.time() - days * DAY, keep))
        for name in () if dry_run else old:
            store.remove(name.file)
    return f"{'Would remove' if dry_run else 'Removed'} {len(old)} of {plural(len(names), 'record')}.\n"


def _expendable(
    names: Sequence[RecordName], policy: HistoryPolicy, before: float, keep: int
) -> Iterator[RecordName]:
    """Yields the old records, but not the newest of a trusted branch, so a quiet one keeps its baseline."""
    patterns = [
        "*".join(slug(part) if part else "" for part in re.split(r"\*|\?|\[.*?\]", one))
        for one in policy.branches
    ]
    seen: Counter[str] = Counter()
    for name in names:
        seen[name.branch] += 1
        is_trusted = any(fnmatchcase(name.branch, pattern) for pattern in patterns)
        if name.time < before and not (is_trusted and seen[name.branch] <= keep):
            yield name
