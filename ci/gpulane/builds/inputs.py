"""Hashes what a build depends on, so that it runs again when any of that changes."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import to_builtins

from gpulane.builds import artifacts
from gpulane.model.images import Build, ResolvedImage
from gpulane.model.plan import Plan
from gpulane.results.handoffs import read_handoff
from gpulane.util.git import changed_paths, tracked_files

Stamps = dict[str, list[int]]

# A build on the host inherits every variable. These steer compilers and torch's extensions.
_BUILD_VARIABLES = re.compile(
    r"CC|CXX|DEBUG|VIRTUAL_ENV|CONDA_PREFIX|\w*FLAGS|(CMAKE|USE)_\w+|(CUDA|ROCM|HIP)_(HOME|PATH)"
)
_WRITTEN_BY_TOOLS = ("__pycache__", ".pytest_cache", ".git", ".venv")


def image_reference(plan: Plan, build: Build, out: Path) -> str | None:
    record = read_handoff(out, ResolvedImage, build.image, plan.id) if build.image else None
    return record.reference if record else None


def inputs_hash(plan: Plan, build: Build, root: Path, out: Path) -> str:
    sources = source_stamps(root, out)
    state = [
        plan.commit,
        to_builtins(build.spec),
        image_reference(plan, build, out),
        to_builtins(plan.images[build.image].spec.container) if build.image else None,
        plan.targets[build.targets[0]].python,
        _variables(plan, build),
        sources,
    ]
    return hashlib.sha256(json.dumps(state).encode()).hexdigest()


def _variables(plan: Plan, build: Build) -> dict[str, str]:
    if build.image:
        names = set(plan.images[build.image].spec.container.pass_env)
    else:
        names = set(re.findall(r"\$\{?(\w+)", " ".join(build.spec.run)))
        names |= set(filter(_BUILD_VARIABLES.fullmatch, os.environ))
    return {name: os.environ[name] for name in sorted(names) if name in os.environ}


def source_stamps(root: Path, out: Path) -> Stamps:
    """The stamps of the files that the commit does not account for. A deleted file's is empty."""
    products = artifacts.BuildOutputs(root).untouched()
    names = [
        name
        for name in uncommitted_files(root)
        if name not in products and not (root / name).is_relative_to(out)
    ]
    stamps = artifacts.stamps(root, names)
    return {name: stamps.get(name, []) for name in names}


def record_outputs(before: Stamps, root: Path, out: Path) -> list[str]:
    """Records the files that a finished build made, and returns the sources that changed while it ran."""
    after, outputs = source_stamps(root, out), artifacts.BuildOutputs(root)
    changed = {name for name in {*before, *after} if before.get(name) != after.get(name)}
    outputs.add(changed - before.keys() - tracked_files(root) - outputs.names())
    return sorted(changed - outputs.names())


def uncommitted_files(root: Path) -> list[str]:
    """The changed and untracked files: all files outside git, and all those of a changed submodule."""
    changed = changed_paths(root, ["HEAD"])
    names: list[str] = []
    for name in (".",) if changed is None else changed:
        names += _walk(root, name) if (root / name).is_dir() else [name]
    return sorted(name for name in names if set(Path(name).parts).isdisjoint(_WRITTEN_BY_TOOLS))


def _walk(root: Path, start: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root / start):
        folders[:] = [name for name in folders if name not in _WRITTEN_BY_TOOLS]
        yield from (os.path.relpath(os.path.join(folder, name), root) for name in files)
