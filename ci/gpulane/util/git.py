"""Runs git, and asks it about a checkout. A question that git cannot answer gives None, or nothing."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpulane.util.processes import Variables, run_process

_DEADLINE_SECONDS = 60


class GitError(Exception):
    pass


def run_git(folder: Path, *args: str, env: Variables | None = None, timeout: float | None = None) -> bytes:
    """Runs git without hooks, prompts or optional locks, and returns its output. Raises GitError."""
    argv = ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", *args]
    quiet = {**(env or {}), "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
    try:
        done = run_process(argv, quiet, cwd=folder, timeout=timeout)
    except OSError as error:
        raise GitError(f"{error.filename}: {error.strerror}") from None
    if done.status != 0:
        raise GitError(" ".join(done.stderr.decode(errors="replace").split()) or f"git {args[0]} failed")
    return done.stdout


def head_commit(folder: Path) -> str | None:
    return resolve_commit(folder, "HEAD") or _recorded_head(folder)


def top_folder(folder: Path) -> Path:
    """The top of the repository that holds `folder`, or else `folder` itself."""
    return next((above for above in (folder, *folder.parents) if os.path.lexists(above / ".git")), folder)


def current_branch(folder: Path) -> str | None:
    answer = _git(folder, "symbolic-ref", "--quiet", "HEAD")
    return answer.strip().removeprefix("refs/heads/") if answer else None


def commit_parents(folder: Path, commit: str) -> tuple[str, ...]:
    """The parents, read from the commit itself so that a shallow clone will do. Empty if git lacks it."""
    header = (_git(folder, "cat-file", "commit", "--end-of-options", commit) or "").partition("\n\n")[0]
    return tuple(line.removeprefix("parent ") for line in header.split("\n") if line.startswith("parent "))


def changed_paths(folder: Path, bases: Sequence[str]) -> tuple[str, ...] | None:
    """The paths under `folder` changed since the first usable base, uncommitted work included."""
    revisions = [revision for base in bases for revision in (f"refs/remotes/origin/{base}", base)]
    for revision in revisions:
        if fork_point := _git(folder, "merge-base", "--end-of-options", revision, "HEAD"):
            # Without renames, a file that moved counts under both its names.
            tracked = _git(
                folder, "diff", "--name-only", "--no-renames", "--relative", "-z", fork_point.strip(), "--"
            )
            untracked = _git(folder, "ls-files", "--others", "--exclude-standard", "-z")
            if tracked is not None and untracked is not None:
                return tuple(sorted(set((tracked + untracked).split("\0")) - {""}))
    return None


def default_branch(folder: Path) -> str | None:
    if remote := _git(folder, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
        return remote.strip().removeprefix("refs/remotes/origin/")
    for name in ("main", "master"):
        if _git(folder, "for-each-ref", f"refs/heads/{name}", f"refs/remotes/origin/{name}"):
            return name
    return current_branch(folder)


def origin_url(folder: Path) -> str | None:
    return (_git(folder, "config", "remote.origin.url") or "").strip() or None


def is_ignored(folder: Path, path: str) -> bool:
    return bool(_git(folder, "check-ignore", "--", path))


def tracked_files(folder: Path) -> set[str]:
    return set((_git(folder, "ls-files", "--recurse-submodules", "-z") or "").split("\0")) - {""}


def resolve_commit(folder: Path, revision: str) -> str | None:
    answer = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return answer.strip() if answer else None


def is_modified(folder: Path) -> bool:
    """Whether a tracked file differs from HEAD."""
    return bool(_git(folder, "status", "--porcelain", "--untracked-files=no"))


def merge_base(folder: Path, branch: str, commit: str) -> str | None:
    for revision in (f"refs/remotes/origin/{branch}", f"refs/heads/{branch}"):
        if answer := _git(folder, "merge-base", "--end-of-options", revision, commit):
            return answer.strip()
    return None


def ancestors(folder: Path, commit: str, most: int) -> tuple[list[str], bool]:
    """The commit, then its ancestors, none before its children; and whether the clone has them all."""
    listed = _git(folder, "rev-list", "--date-order", f"--max-count={most}", "--end-of-options", commit, "--")
    if listed is None:
        return [], False
    if (_git(folder, "rev-parse", "--is-shallow-repository") or "").strip() != "true":
        return listed.split(), True
    # A clone of depth 1 still knows the parents' names, and a pull request's merge commit has its base there.
    return list(dict.fromkeys([*listed.split(), *commit_parents(folder, commit)])), False


def _git(folder: Path, *args: str) -> str | None:
    try:
        return run_git(folder, *args, timeout=_DEADLINE_SECONDS).decode(errors="replace")
    except (GitError, ValueError):  # ValueError: an argument holds a null byte
        return None


def _recorded_head(folder: Path) -> str | None:
    """Reads HEAD without git, which an image may lack: all hosts must agree on the plan's commit."""
    folder = folder.absolute()
    try:
        store = next(above / ".git" for above in (folder, *folder.parents) if (above / ".git").exists())
        head = (store / "HEAD").read_text().strip()
        if head.startswith("ref: "):
            ref = head.removeprefix("ref: ")
            if (store / ref).is_file():
                head = (store / ref).read_text().strip()
            else:
                packed = (store / "packed-refs").read_text().splitlines()
                head = next(line.split()[0] for line in packed if line.endswith(f" {ref}"))
    except (OSError, ValueError, StopIteration):
        return None
    return head if re.fullmatch(r"[0-9a-f]{40,64}", head) else None
