"""Makes a test import something other than what is installed, and leaves the installation as it is."""

import json
import os
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from gpulane.executors.base import WORKER_FOLDER
from gpulane.investigate.subject import Subject
from gpulane.model.images import Mount
from gpulane.util.expansion import has_expansion


def with_install(subject: Subject, pip_arguments: Sequence[str], scratch: Path) -> Subject:
    folder = scratch / "installed"
    pip = [_python(subject), "-m", "pip", "install", "--disable-pip-version-check", "--target", str(folder)]
    # A step's repeats install nothing again. pip makes the folder only once it has succeeded.
    command = f"test -d {shlex.quote(str(folder))} || {shlex.join([*pip, *pip_arguments])}"
    suite = replace(subject.suite, setup=(command, *subject.suite.setup))
    return with_import_paths(replace(subject, suite=suite), [folder])


def with_overlay(subject: Subject, package: Path, changed_files: Sequence[str], scratch: Path) -> Subject:
    """Lays a package's sources over the installed one, after the set-up, which may install it."""
    order = {
        "package": package.name,
        "source": str(package),
        "folder": str(scratch),
        "changed": changed_files,
    }
    (scratch / "overlay.json").write_text(json.dumps(order))
    shutil.copy(WORKER_FOLDER / "overlay.py", scratch)
    command = shlex.join([_python(subject), str(scratch / "overlay.py"), str(scratch / "overlay.json")])
    suite = replace(subject.suite, setup=(*subject.suite.setup, command))
    return with_import_paths(replace(subject, suite=suite), [scratch / "path"])


def with_import_paths(subject: Subject, folders: Sequence[Path]) -> Subject:
    if not folders:
        return subject

    def in_front(env: Mapping[str, str]) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), env.get("PYTHONPATH")]))

    overrides = tuple(
        replace(it, env={**it.env, "PYTHONPATH": in_front(it.env)})
        if it.env and "PYTHONPATH" in it.env
        else it
        for it in subject.suite.overrides
    )
    inherited = {} if subject.target.image else os.environ
    value = in_front({**inherited, **subject.target.env, **subject.suite.env})
    return _with_variable(
        replace(subject, suite=replace(subject.suite, overrides=overrides)), "PYTHONPATH", value
    )


def with_own_caches(subject: Subject, scratch: Path) -> Subject:
    """Gives a step its own Inductor cache, or it would run code that another step compiled."""
    subject = _with_variable(subject, "TORCHINDUCTOR_CACHE_DIR", str(scratch / "inductor"))
    return with_mounts(subject, writable=[scratch])


def with_mounts(subject: Subject, *, writable: Iterable[Path], read_only: Iterable[Path] = ()) -> Subject:
    folders = {**dict.fromkeys(sorted(read_only), True), **dict.fromkeys(writable, False)}
    mounts = [
        Mount(source=str(folder), target=str(folder), read_only=locked)
        for folder, locked in folders.items()
        if not folder.is_relative_to(subject.root)
    ]
    images = {
        name: replace(spec, container=replace(spec.container, mounts=(*spec.container.mounts, *mounts)))
        for name, spec in subject.project.images.items()
    }
    return replace(subject, project=replace(subject.project, images=images))


def _with_variable(subject: Subject, name: str, value: str) -> Subject:
    env = {**subject.suite.env, name: value}  # the value may come from the target's `env`
    return replace(subject, suite=replace(subject.suite, env=env, expands_env=has_expansion([env]) or UNSET))


def _python(subject: Subject) -> str:
    return subject.target.python or "python3"
