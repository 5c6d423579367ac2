"""Puts a build's artifacts back into the checkout, verified, for a job to install."""

import shlex
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpulane.builds import artifacts
from gpulane.images.attempt import file_finding
from gpulane.model.findings import FindingError
from gpulane.model.images import Build, FinishedBuild
from gpulane.model.plan import Job, Plan
from gpulane.model.root_causes import make_finding
from gpulane.plan.images import build_of
from gpulane.results.handoffs import read_handoff

_PASS_RESULTS_ACTION = (
    "CI owner: hand the whole results folder of `gpulane build` on to this job. A retry can pass."
)


@dataclass(frozen=True)
class Installation:
    commands: Sequence[str] = ()
    wheels: Sequence[str] = ()  # those that the commands may install
    shadowed: Sequence[str] = ()  # their compiled packages, which a folder in the project's root would hide

    def steps(self, python: str, worker_folder: str) -> tuple[str, ...]:
        clear = shlex.join([python, f"{worker_folder}/launch.py", "stale", *self.wheels])
        return (clear, *self.commands) if self.wheels else tuple(self.commands)


def installation_for(plan: Plan, job: Job, *, root: Path, out: Path) -> Installation:
    """Restores the artifacts of the job's build, and says how to install them. Raises FindingError."""
    build = build_of(plan.builds, job.target)
    if build is None:
        return Installation()
    record = read_handoff(out, FinishedBuild, build.name, plan.id)
    if record is None:
        summary = f"The results folder does not hold the build {build.name}"
        raise FindingError(make_finding("infra", "workspace", summary, action=_PASS_RESULTS_ACTION))
    return restore_build(build, record, root.absolute(), out.absolute())


def restore_build(build: Build, record: FinishedBuild, root: Path, out: Path) -> Installation:
    try:
        outputs = artifacts.BuildOutputs(root)
        own = {artifact.path for artifact in record.artifacts}
        outputs.remove(name for name in artifact_files(build, root, out) if name not in own)
        outputs.add(artifacts.restore(record.artifacts, root, out))
    except artifacts.ArtifactError as error:
        summary = f"The build {build.name} cannot be installed: {error}"
        raise FindingError(make_finding("infra", "workspace", summary, action=_PASS_RESULTS_ACTION)) from None
    except OSError as error:
        raise FindingError(file_finding(error)) from None
    with_pip = any("pip" in command for command in build.spec.install)
    wheels = [name for name in sorted(own) if with_pip and is_wheel(root / name)]
    compiled = {package for name in wheels for package in compiled_packages(root / name)}
    shadowed = [package for package in sorted(compiled) if (root / package / "__init__.py").is_file()]
    return Installation(build.spec.install, wheels, shadowed)


def artifact_files(build: Build, root: Path, out: Path) -> list[str]:
    return sorted(
        {name for glob in build.spec.artifacts for name in artifacts.matching_files(root, glob, out)}
    )


def is_wheel(path: Path) -> bool:
    return path.suffix == ".whl" and zipfile.is_zipfile(path)


def compiled_packages(wheel: Path) -> set[str]:
    """The top-level folders that hold a shared library. A damaged wheel is left for pip to refuse."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            return {name.partition("/")[0] for name in archive.namelist() if name.endswith(".so")}
    except (OSError, zipfile.BadZipFile):
        return set()
