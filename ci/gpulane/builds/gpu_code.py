"""Checks that a build's artifacts hold code for the GPUs of its targets."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpulane.builds.binaries import read_artifact
from gpulane.builds.code_objects import Contents
from gpulane.builds.inputs import uncommitted_files
from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.images import Build
from gpulane.model.plan import Plan
from gpulane.model.project import Architecture
from gpulane.model.root_causes import make_finding
from gpulane.util.git import tracked_files

_SOURCES = (".cu", ".hip", ".hip.cpp")
# A program picks among loose kernels as it runs, and CMake builds its probes for the compiler's default.
_NEVER_LOADED_WHOLE = re.compile(r"\.(?:co|hsaco|cubin|fatbin|ptx|o)$|(?:^|/)CMakeFiles/")
_ARCH_IN_NAME = re.compile(
    r"[-_.+]?(?<![a-z])(?:gfx[0-9a-f]+x?|(?:sm|compute|cc)_?[0-9x]+[af]?|mi[0-9]+[ax]?|[abhlv][0-9]{2,3}s?"
    r"|[cr]dna[0-9]|navi[0-9]+x?|volta|turing|ampere|ada|hopper|blackwell|cuda|rocm|hip)(?![a-z0-9])",
    re.IGNORECASE,
)
_LISTED = 5


def gpu_architectures(plan: Plan, build: Build) -> list[Architecture]:
    archs = (plan.targets[name].arch for name in build.targets)
    return list(dict.fromkeys(arch for arch in archs if arch and arch.vendor != "cpu"))


def first_gpu_source(root: Path) -> str | None:
    """One of the project's CUDA or HIP files, if it has any."""
    names = (name for name in {*tracked_files(root), *uncommitted_files(root)} if name.endswith(_SOURCES))
    return min((name for name in names if "site-packages/" not in name), default=None)


def check_gpu_code(
    build: Build, archs: Sequence[Architecture], root: Path, artifacts: Sequence[str], source: str | None
) -> list[str]:
    """Returns notes on what is doubtful. Raises FindingError if a binary is for other GPUs only."""
    binaries = {name: contents for artifact in artifacts for name, contents in read_artifact(root, artifact)}
    notes = []
    if source and not binaries:
        notes.append(
            f"The build {build.name} has no binary or wheel among its artifacts, so no GPU code was checked."
        )
    if unreadable := _unreadable(binaries):
        notes.append(
            f"The build {build.name} has files that were not checked for GPU code: {_some(unreadable)}."
        )
    # auditwheel copies other projects' libraries to NAME.libs, and these have code for every GPU.
    own = {name: held for name, held in binaries.items() if not re.search(r"\.whl/[^/]+\.libs/", name)}
    for arch in archs:
        serving = {name for name, held in own.items() if any(code.runs_on(arch) for code in held.code)}
        if not serving:
            if finding := _judge_lack(build, arch, own, source):
                raise FindingError(finding)
        elif others := _left_without(serving, own):
            if not build.spec.allow_no_gpu_code:
                raise FindingError(_partly_built(build, arch, {name: own[name] for name in others}))
            notes.append(
                f"The build {build.name} has binaries with no code for {arch.name}: {_some(others)}."
            )
    return notes


def _left_without(serving: set[str], binaries: Mapping[str, Contents]) -> list[str]:
    """Lists the binaries for other GPUs only, unless a namesake for another architecture serves."""
    served = {_ARCH_IN_NAME.sub("", name).replace("//", "/") for name in serving}
    return [
        name
        for name, held in binaries.items()
        if held.code
        and not (held.unreadable or _NEVER_LOADED_WHOLE.search(name))
        and _ARCH_IN_NAME.sub("", name).replace("//", "/") not in served
    ]


def _partly_built(build: Build, arch: Architecture, binaries: Mapping[str, Contents]) -> Finding:
    lines = [
        f"{name}: {', '.join(sorted(one.target for one in held.code))}" for name, held in binaries.items()
    ]
    return make_finding(
        "build",
        "configure",
        f"The build {build.name} has binaries that hold only other GPUs' code than {arch.name}'s: {lines[0]}",
        evidence=_evidence(lines),
        action=f"Author: compile them for {arch.compiler_target} too. If that GPU never uses them, "
        f"set build.{build.spec.name}.allow_no_gpu_code = true.",
    )


def _judge_lack(
    build: Build, arch: Architecture, binaries: Mapping[str, Contents], source: str | None
) -> Finding | None:
    """Judges binaries in which no code for `arch` was found."""
    subject, key = f"The build {build.name}", f"build.{build.spec.name}.allow_no_gpu_code = true"
    wanted = arch.name if arch.name == arch.compiler_target else f"{arch.name} ({arch.compiler_target})"
    targets = {
        name: sorted(code.target for code in held.code) for name, held in binaries.items() if held.code
    }
    unreadable = _unreadable(binaries)
    # What cannot be read may hold the code, unless nothing suggests that the project has any.
    if unreadable and (
        source or targets or any(_is_library(name) for name in binaries if binaries[name].unreadable)
    ):
        if build.spec.allow_no_gpu_code:
            return None
        summary = f"{subject} may hold no code for {wanted}: {unreadable[0]}"
        action = f"Author: check that the file is whole. If gpulane cannot read its format, set {key}."
        return make_finding("unknown", None, summary, evidence=_evidence(unreadable), action=action)
    if targets:
        found = ", ".join(sorted({target for held in targets.values() for target in held}))
        variable = "PYTORCH_ROCM_ARCH" if arch.vendor == "amd" else "TORCH_CUDA_ARCH_LIST"
        return make_finding(
            "build",
            "configure",
            f"{subject} holds no code that runs on {wanted}, only code for {found}",
            evidence=_evidence([f"{name}: {', '.join(held)}" for name, held in targets.items()]),
            action=f"Author: make the build compile for the architectures in ${variable}.",
        )
    if not (source and binaries) or build.spec.allow_no_gpu_code:
        return None
    return make_finding(
        "build",
        "configure",
        f"{subject} holds no GPU code, though the project has GPU sources such as {source}",
        evidence=_evidence([f"{name}: no GPU code" for name in binaries]),
        action=f"Author: make it compile the kernels though it sees no GPU. If that comes later, set {key}.",
    )


def _is_library(name: str) -> bool:
    return bool(re.search(r"\.so(\.[0-9]+)*$", name))


def _unreadable(binaries: Mapping[str, Contents]) -> list[str]:
    return [f"{name}: {min(held.unreadable)}" for name, held in binaries.items() if held.unreadable]


def _some(items: Sequence[str]) -> str:
    more = f"; and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return "; ".join(items[:_LISTED]) + more


def _evidence(lines: Sequence[str]) -> list[Evidence]:
    return [Evidence("artifacts", 0, line) for line in lines[:_LISTED]]
