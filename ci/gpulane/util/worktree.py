"""Checks commits out away from the user's checkout, whose files and .git are only ever read.

`git worktree` would register itself there, and stay registered after a kill. This is a repository of its
own, which borrows the other's objects.
"""

import os
import shutil
from pathlib import Path

from gpulane.util.errors import InputError
from gpulane.util.git import GitError, run_git

# A git hook sets these, and they would turn every command on the user's repository.
REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
)
_SUBMODULE_MODE = "160000"


class Repository:
    def __init__(self, folder: Path) -> None:
        try:
            self.top = Path(_git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
        except GitError as error:
            raise InputError(f"{folder}: is not in a git checkout ({error}); run this in one") from None

    def git(self, *args: str) -> str:
        return _git(self.top, *args)

    def own_file(self, name: str) -> Path:
        return self.top / self.git("rev-parse", "--git-path", name).removesuffix("\n")

    def resolve(self, revision: str) -> str:
        try:
            return self.git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
        except GitError:
            hint = (
                "; the clone is shallow, so try `git fetch --unshallow`" * self.own_file("shallow").exists()
            )
            raise InputError(f"{self.top} has no commit {revision!r}{hint}") from None

    def parents_between(self, good: str, bad: str) -> dict[str, list[str]]:
        """The commits after `good` up to `bad`, each with its parents, which come before it."""
        lines = self.git("rev-list", "--topo-order", "--reverse", "--parents", bad, f"^{good}", "--")
        return {commit: parents for commit, *parents in map(str.split, lines.splitlines())}

    def title(self, commit: str) -> str:
        return self.git("log", "-1", "--no-show-signature", "--format=%s (%an)", commit, "--").strip()

    def files(self, commit: str) -> list[str]:
        return _entries(self.git("ls-tree", "-r", "-z", "--name-only", commit))

    def files_changed(self, good: str, bad: str) -> list[str]:
        options = ("--format=", "--no-show-signature", "--name-only", "--no-renames", "-z")
        return sorted(set(_entries(self.git("log", *options, bad, f"^{good}", "--"))))


class Worktree:
    def __init__(self, source: Repository, folder: Path) -> None:
        self.source, self.folder = source, folder
        self.borrowed = {source.own_file("objects").resolve()}  # git in a container needs these mounted
        folder.mkdir(parents=True, exist_ok=True)
        object_format = source.git("rev-parse", "--show-object-format").strip()
        _git(folder, "init", "--quiet", "--template=", f"--object-format={object_format}")
        (folder / ".git/objects/info/alternates").write_bytes(b"".join(map(os.fsencode, self.borrowed)))
        if (shallow := source.own_file("shallow")).exists():
            shutil.copy(shallow, folder / ".git")
        # Builds name their version after a tag.
        tags = source.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        (folder / ".git/packed-refs").write_bytes(os.fsencode(tags))
        self._share_promisors()

    def check_out(self, commit: str) -> None:
        """Checks out a commit, and removes all else, since stale bytecode or objects would mislead."""
        for module, _ in self._submodules():
            shutil.rmtree(self.folder / module, ignore_errors=True)
        _git(self.folder, "clean", "-ffdxq")
        _git(self.folder, "checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", commit)
        _git(self.folder, "clean", "-ffdxq")
        for module, pinned in self._submodules():
            if (self.source.top / module / ".git").exists():
                inner = Worktree(Repository(self.source.top / module), self.folder / module)
                inner.check_out(pinned)
                self.borrowed |= inner.borrowed

    def _submodules(self) -> list[tuple[str, str]]:
        entries = (
            entry.partition("\t") for entry in _entries(_git(self.folder, "ls-files", "--stage", "-z"))
        )
        return [(path, facts.split()[1]) for facts, _, path in entries if facts.startswith(_SUBMODULE_MODE)]

    def _share_promisors(self) -> None:
        """Copies a partial clone's remotes, so that old commits' contents can be fetched when needed."""
        settings = dict(entry.partition("\n")[::2] for entry in _entries(self.source.git("config", "-lz")))
        for remote in (key.removesuffix("promisor") for key in settings if key.endswith(".promisor")):
            for key in filter(settings.get, (f"{remote}{name}" for name in ("url", "promisor"))):
                _git(self.folder, "config", key, settings[key])


def visible_files(folder: Path) -> list[str] | None:
    """The files under `folder` that git tracks or would track, outside submodules. None without git."""
    try:
        return _entries(_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")) or None
    except GitError:
        return None


def _entries(output: str) -> list[str]:
    return output.split("\0")[:-1]


def _git(folder: Path, *args: str) -> str:
    return os.fsdecode(run_git(folder, *args, env=dict.fromkeys(REPOSITORY_VARIABLES)))
