"""Settles which code is under test, and which branch it is compared with."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpulane.config.project import has_config, load_project
from gpulane.engines.detect import detect_engine
from gpulane.history.analysis.baseline import Base, Lineage, nearest_branch, trusted_runs
from gpulane.model.history import HistoryPolicy, Origin, PastRun
from gpulane.util import git

MOST_ANCESTORS = 20_000


@dataclass(frozen=True)
class Checkout:
    root: Path
    policy: HistoryPolicy


def load_checkout(config: Path | None) -> Checkout:
    if not has_config(config):
        return Checkout(Path.cwd(), HistoryPolicy())
    project, root = load_project(config)
    return Checkout(root, project.history)


def branch_name(text: str) -> str:
    return re.sub(r"^(refs/heads/|(refs/)?remotes/origin/|origin/)", "", text.strip())


def wanted_branch(policy: HistoryPolicy, given: str | None) -> str | None:
    """Returns the base branch, where it is known without looking at history."""
    engine = detect_engine().context().origin or Origin()
    own = engine.branch if policy.trusts(engine.branch) else ""
    return branch_name(given or "") or engine.base or own or None


def find_origin(root: Path, commit: str | None, branch: str | None = None) -> Origin:
    """Finds which code was tested, by default HEAD. A pull request's build is never a branch's."""
    head = git.head_commit(root)
    commit = commit or head or ""
    engine = detect_engine().context().origin
    if engine and engine.pull_request:
        return replace(engine, commit=commit)
    if branch is not None:
        return Origin(commit=commit, branch=branch_name(branch))
    if engine:
        # A job may check out other code than that of the branch which started it.
        vouches = not engine.commit or not commit or engine.commit == commit
        return Origin(commit=commit or engine.commit, branch=engine.branch if vouches else "")
    if commit != head:
        return Origin(commit=commit)
    return Origin(commit=commit, branch=git.current_branch(root) or "", modified=git.is_modified(root))


def tested_other_code(root: Path, results: Iterable[Path], test_files: Collection[str]) -> bool:
    """Whether results may be of work that is not in HEAD, though no tracked file differs from it now."""
    if not set(git.changed_paths(root, ["HEAD"]) or ()).isdisjoint(test_files):
        return True
    # Reverting, stashing and switching branches all write the files again.
    written = min(_write_times(results), default=float("inf"))
    return any(time > written for time in _write_times(root / file for file in git.tracked_files(root)))


def _write_times(paths: Iterable[Path]) -> Iterator[int]:
    for path in paths:
        with contextlib.suppress(OSError):
            yield path.lstat().st_mtime_ns


def find_base(checkout: Checkout, runs: Sequence[PastRun], origin: Origin, wanted: str | None) -> Base | None:
    """Picks the base: `wanted`, or a pull request's, or the branch under test, or the nearest on record."""
    branches = trusted_runs(runs, checkout.policy)
    commits, whole = (
        git.ancestors(checkout.root, origin.commit, MOST_ANCESTORS) if origin.commit else ([], False)
    )
    lineage = Lineage({commit: distance for distance, commit in enumerate(commits)}, whole)
    own = origin.branch if checkout.policy.trusts(origin.branch) else ""
    branch = branch_name(wanted or "") or origin.base or own or nearest_branch(branches, lineage)
    if branch is None:
        return None
    # A commit of the branch itself is compared with those before it, on a rerun too.
    is_own = branch == own and not origin.modified
    return Base(
        branch,
        branches.get(branch, []),
        lineage,
        merge_base=git.merge_base(checkout.root, branch, origin.commit) if commits else None,
        without=origin.commit if is_own else None,
    )


def is_on(base: Base | None, origin: Origin) -> bool:
    """Whether the code under test is the branch's own, and no change to it."""
    if base is None or origin.modified:
        return False
    return origin.branch == base.branch or origin.commit == base.merge_base


def changed_paths(root: Path, base: Base, origin: Origin) -> frozenset[str]:
    """Lists the files that differ from the merge-base or, on the branch itself, from its last run."""
    if git.head_commit(root) != origin.commit:
        return frozenset()
    last_run = [run.summary.origin.commit for run in base.line[:1]]
    starts = last_run if is_on(base, origin) or not base.merge_base else [base.merge_base]
    return frozenset(git.changed_paths(root, starts) or ())
