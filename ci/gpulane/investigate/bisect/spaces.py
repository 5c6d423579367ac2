"""The search spaces of a bisection: commits, a package's versions, or images."""

import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from gpulane.investigate.bisect import swapping
from gpulane.investigate.bisect.bisection import Range
from gpulane.investigate.bisect.import_paths import folders_imported_from
from gpulane.investigate.options import BisectRequest
from gpulane.investigate.subject import Subject
from gpulane.model.findings import FindingError
from gpulane.model.images import ImageSpec
from gpulane.model.references import parse_reference
from gpulane.model.root_causes import make_finding
from gpulane.util.errors import InputError
from gpulane.util.git import GitError
from gpulane.util.worktree import Repository, Worktree


class SearchSpace(Protocol):
    noun: str
    range: Range

    def describe(self, candidate: str) -> str: ...

    def prepare(self, candidate: str, scratch: Path) -> Subject:
        """Sets the test up as it is at `candidate`. `scratch` is empty. Raises FindingError."""


def open_space(request: BisectRequest, subject: Subject, folder: Path) -> SearchSpace:
    if request.versions:
        return Versions(request, subject)
    if request.images:
        return Images(request, subject)
    return Commits(request, subject, folder)


class Commits:
    noun = "commit"

    def __init__(self, request: BisectRequest, subject: Subject, folder: Path) -> None:
        self._request, self._subject = request, subject
        self._source = Repository(Path(request.checkout or subject.root))
        self.range = _commit_range(self._source, request)
        self._worktree = Worktree(self._source, folder / self._source.top.name)
        self._is_own = request.checkout is None or _top_of(subject.root) == self._source.top
        self._kept = [self._in_checkout(Path(request.sought.folder, path)) for path in request.keep]
        self._import_paths = self._own_import_paths() if self._is_own and not subject.target.image else []
        self._changed = self._source.files_changed(self.range.good, self.range.bad) if request.overlay else []

    def describe(self, candidate: str) -> str:
        return f"{candidate[:12]} {self._source.title(candidate)}"

    def prepare(self, candidate: str, scratch: Path) -> Subject:
        try:
            self._worktree.check_out(candidate)
        except GitError as error:
            raise FindingError(make_finding("infra", "workspace", f"git: {error}", retryable=False)) from None
        checkout = self._worktree.folder
        subject = self._in_worktree() if self._is_own else self._subject
        subject = swapping.with_mounts(subject, writable=[checkout], read_only=self._worktree.borrowed)
        if self._request.overlay:
            package = self._package_folder(candidate, self._request.overlay)
            inside = [path.removeprefix(package) for path in self._changed if path.startswith(package)]
            return swapping.with_overlay(subject, checkout / package, inside, scratch)
        return (
            subject if self._is_own else swapping.with_install(subject, ["--no-deps", str(checkout)], scratch)
        )

    def _in_worktree(self) -> Subject:
        checkout, subject = self._worktree.folder, self._subject
        for path in self._kept:
            source, copy = self._source.top / path, checkout / path
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy, ignore=_not_kept, dirs_exist_ok=True)
            else:
                copy.unlink(missing_ok=True)  # it may be a link to somewhere else
                shutil.copy(source, copy)
        subject = replace(subject, root=checkout / self._in_checkout(subject.root))
        if not (subject.root / subject.file).is_file():
            name = shlex.quote(
                os.path.relpath(self._subject.root / subject.file, self._request.sought.folder)
            )
            action = f"Add `--keep {name}` to run today's test at every commit."
            raise FindingError(make_finding("unknown", None, f"There is no {subject.file}", action=action))
        return swapping.with_import_paths(subject, [checkout / path for path in self._import_paths])

    def _in_checkout(self, path: Path) -> Path:
        if not path.exists() or not path.resolve().is_relative_to(self._source.top):
            raise InputError(f"{path}: is no file or folder of the checkout {self._source.top}")
        return path.resolve().relative_to(self._source.top)

    def _own_import_paths(self) -> list[Path]:
        """Finds the folders that `pip install -e` leads to, which would hide each commit's code."""
        inits = {Path(name) for name in self._source.files(self.range.bad) if name.endswith("/__init__.py")}
        tops = {init.parent.name for init in inits if init.parent.with_name(init.name) not in inits}
        return folders_imported_from(self._source.top, self._subject.target.python or "python", sorted(tops))

    def _package_folder(self, commit: str, package: str) -> str:
        inits = [
            name for name in self._source.files(commit) if f"/{name}".endswith(f"/{package}/__init__.py")
        ]
        if not inits:
            action = "Give --overlay the name by which the package is imported."
            raise FindingError(make_finding("unknown", None, f"There is no package {package}", action=action))
        return min(inits, key=lambda name: (name.count("/"), len(name))).removesuffix("__init__.py")


class Versions:
    noun = "version"

    def __init__(self, request: BisectRequest, subject: Subject) -> None:
        self._package, self._subject = request.package, subject
        self.range = _listed_range(request.versions, request)

    def describe(self, candidate: str) -> str:
        return f"{self._package} {candidate}"

    def prepare(self, candidate: str, scratch: Path) -> Subject:
        return swapping.with_install(self._subject, [f"{self._package}=={candidate}"], scratch)


class Images:
    noun = "image"

    def __init__(self, request: BisectRequest, subject: Subject) -> None:
        if not subject.target.image:
            raise InputError(
                f"target {subject.target.name} has no image for --images to replace; name another --target"
            )
        for image in request.images:
            try:
                parse_reference(image)
            except ValueError as error:
                raise InputError(f'--images: "{image}" {error}') from None
        self._subject = subject
        self.range = _listed_range(request.images, request)

    def describe(self, candidate: str) -> str:
        return candidate

    def prepare(self, candidate: str, scratch: Path) -> Subject:
        project, target = self._subject.project, self._subject.target
        assert target.image
        own = project.images[target.image]
        # A password goes only to the registry that it is for.
        home = (own.ref or own.repository or "").partition("/")[0]
        login = own.login if home and candidate.startswith(f"{home}/") else None
        spec = ImageSpec(name=own.name, ref=candidate, login=login, container=own.container)
        project = replace(project, images={**project.images, own.name: spec})
        return replace(self._subject, project=project, target=replace(target, image_args={}))


def _not_kept(folder: str, names: list[str]) -> list[str]:
    """Lists what not to copy: caches, editors' broken links, and .git, which could lead to the checkout."""
    return [name for name in names if name in ("__pycache__", ".git") or not Path(folder, name).exists()]


def _top_of(folder: Path) -> Path | None:
    try:
        return Repository(folder).top
    except InputError:
        return None


def _commit_range(source: Repository, request: BisectRequest) -> Range:
    if request.good is None:
        raise InputError("name a commit at which the test passed, with --good")
    good, bad = source.resolve(request.good), source.resolve(request.bad or "HEAD")
    parents = source.parents_between(good, bad)
    if not parents:
        raise InputError("--good must be older than --bad, and it is the same commit or a later one")
    if not any(good in own for own in parents.values()):
        fork = f"$(git merge-base {good[:12]} {bad[:12]})"
        raise InputError(f"--good is on another branch than --bad; try where they parted: --good {fork}")
    return Range(good, parents)


def _listed_range(entries: Sequence[str], request: BisectRequest) -> Range:
    if len(set(entries)) < len(entries):
        raise InputError(f"{max(entries, key=entries.count)} is listed twice; list it once")
    for end in (request.good, request.bad):
        if end is not None and end not in entries:
            raise InputError(f"{end} is not among {', '.join(entries)}")
    first, last = entries.index(request.good or entries[0]), entries.index(request.bad or entries[-1])
    if first >= last:
        raise InputError("list two or more, oldest first, so that the good one comes before the bad one")
    return Range.of_list(entries[first : last + 1])
