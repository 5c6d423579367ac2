"""Runs each build once, and records its artifacts."""

import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpulane.builds import artifacts
from gpulane.builds.gpu_code import check_gpu_code, first_gpu_source, gpu_architectures
from gpulane.builds.inputs import image_reference, inputs_hash, record_outputs, source_stamps
from gpulane.builds.install import artifact_files
from gpulane.builds.running import run_build
from gpulane.engines.detect import detect_engine
from gpulane.images.attempt import attempt, manifest_for, note
from gpulane.model.findings import FindingError
from gpulane.model.images import Build, FinishedBuild
from gpulane.model.plan import Job, Plan
from gpulane.model.root_causes import make_finding
from gpulane.results.attempts import AttemptWriter
from gpulane.results.handoffs import forget_handoff, read_handoff, write_handoff
from gpulane.util.console import say
from gpulane.util.patterns import matching


def ensure_builds(
    plan: Plan, jobs: Iterable[Job], *, root: Path, out: Path, recheck: bool = False
) -> set[str]:
    """Runs the builds that `jobs` need, and returns the ids of the jobs that cannot start.

    Give it only jobs that `ensure_images` let through. A build that `out` records for this plan is reused;
    with `recheck`, only if nothing has changed since.
    """
    root, out, jobs = root.absolute(), out.absolute(), list(jobs)
    blocked: set[str] = set()
    for build in plan.builds.values():
        served = [job for job in jobs if job.target in build.targets]
        if not served or is_built(plan, build, root, out, recheck):
            continue
        forget_handoff(out, FinishedBuild, build.name)
        artifacts.discard_unrecorded(out)
        image = image_reference(plan, build, out)
        manifest = replace(manifest_for("build", build.name, plan, served), image=image)
        if not attempt(manifest, out, partial(_build, plan, build, root)):
            blocked |= {job.id for job in served}
    return blocked


def is_built(plan: Plan, build: Build, root: Path, out: Path, recheck: bool) -> bool:
    if not recheck:
        return read_handoff(out, FinishedBuild, build.name, plan.id) is not None
    # Choosing other suites or targets makes another plan, but not another build.
    record = read_handoff(out, FinishedBuild, build.name, None)
    if (
        record is None
        or record.inputs != inputs_hash(plan, build, root, out)
        or not artifacts.are_stored(record.artifacts, out)
    ):
        return False
    write_handoff(out, replace(record, plan=plan.id))
    say(f"build {build.name} is up to date")
    return True


def _build(plan: Plan, build: Build, root: Path, writer: AttemptWriter) -> None:
    out = writer.out
    say(f"running the build {build.name}")
    outputs = artifacts.BuildOutputs(root)
    outputs.remove(artifact_files(build, root, out))
    before = artifacts.stamps(root, artifact_files(build, root, out))
    sources = source_stamps(root, out)
    archs = gpu_architectures(plan, build)
    gpu_source = first_gpu_source(root) if archs else None
    try:
        run_build(plan, build, root, writer)
    finally:
        after = artifacts.stamps(root, artifact_files(build, root, out))
        outputs.add(name for name in after if name not in before)
        edited = [name for name in record_outputs(sources, root, out) if name not in after]
    for pattern in build.spec.artifacts:
        if not artifacts.matching_files(root, pattern, out):
            summary = f"The build {build.name} left no file that matches {pattern}"
            action = f"Author: make the build write it, or correct build.{build.spec.name}.artifacts."
            raise FindingError(make_finding("build", "configure", summary, action=action))
    if old := [name for name, stamp in after.items() if before.get(name) == stamp]:
        note(writer, f"The build {build.name} did not write {len(old)} of its artifacts, such as {old[0]}.")
    for doubt in check_gpu_code(build, archs, root, list(after), gpu_source) if archs else ():
        note(writer, doubt)
    try:
        kept = artifacts.store(root, list(after), out)
    except artifacts.ArtifactError as error:
        raise FindingError(
            make_finding("unknown", None, f"An artifact of {build.name} cannot be kept: {error}")
        ) from None
    # In CI nobody but the build can have edited them.
    edited = [] if detect_engine().in_ci else sorted(set(edited) - matching(build.spec.rewrites, edited))
    if edited:
        note(
            writer,
            f"{edited[0]} changed during the build {build.name}, so a new plan will build again. "
            f"If the build itself changes it, name it in build.{build.spec.name}.rewrites.",
        )
    inputs = "" if edited else inputs_hash(plan, build, root, out)
    write_handoff(
        out, FinishedBuild(plan=plan.id, name=build.name, artifacts=kept, inputs=inputs, created=time.time())
    )
    say(f"build {build.name} is done; artifacts: {len(kept)}")
