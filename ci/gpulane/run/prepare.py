"""`gpulane image` and `gpulane build`: prepare images and builds in CI jobs of their own."""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from gpulane.builds.stage import ensure_builds
from gpulane.cluster.stage import run_on_cluster, this_checkout
from gpulane.config.project import load_rules
from gpulane.doctor.preflight import before_build
from gpulane.images.in_image import enter
from gpulane.images.on_cluster import is_for_cluster
from gpulane.images.stage import ensure_images
from gpulane.model.attempts import Note
from gpulane.model.findings import EXIT_CODES
from gpulane.model.images import FinishedBuild, ResolvedImage
from gpulane.model.plan import Job, Plan
from gpulane.model.report import Report
from gpulane.model.runs import RunRequest
from gpulane.plan.command import plan_project
from gpulane.plan.images import build_of, image_of
from gpulane.report.command import report_in_folder
from gpulane.results import folder as results_folder
from gpulane.results.attempts import read_attempt
from gpulane.results.handoffs import read_handoff
from gpulane.results.plans import read_plan, write_plan
from gpulane.run.cancellation import Cancellation
from gpulane.run.selection import checked_root, of_targets_and_suites, restore_secrets


def prepare(request: RunRequest, *, with_builds: bool) -> tuple[Report, int]:
    """Runs the stage, and returns the report and exit code. A failure writes JUnit for the jobs it stops."""
    cancellation = Cancellation()
    cancellation.listen()
    rules = load_rules(request.planning.config)
    plan, root, jobs = _choose(request)
    out = Path(os.path.abspath(request.out))
    recheck = request.plan_file is None
    blocked = {job.id for job in jobs}
    with results_folder.open_lock(out) as lock, cancellation.deferred():
        with lock.changing():
            earlier = _prepare_folder(out, plan, shared=lock.claim(plan.id, blocked))
        with contextlib.suppress(KeyboardInterrupt), cancellation.immediate(), lock.building():
            wanted = [job for job in jobs if not with_builds or build_of(plan.builds, job.target)]
            plan, failed = enter(plan, wanted, out, for_builds=True) if with_builds else (plan, set())
            failed |= before_build(_for_builds(plan) if with_builds else plan, wanted, root=root, out=out)
            wanted = [job for job in wanted if job.id not in failed]
            failed |= ensure_images(
                plan, wanted, root=root, out=out, recheck=recheck, for_tests=not with_builds
            )
            if with_builds:
                ready = [job for job in wanted if job.id not in failed]
                on_nodes = [job for job in ready if is_for_cluster(plan, [job.target])]
                if on_nodes:
                    checkout = this_checkout(root, out, request.planning.config)
                    with cancellation.deferred():
                        failed |= run_on_cluster(
                            plan,
                            on_nodes,
                            checkout,
                            request.settings,
                            cancellation.immediate,
                            recheck=recheck,
                            with_tests=False,
                        )
                here = [job for job in ready if job not in on_nodes]
                failed |= ensure_builds(plan, here, root=root, out=out, recheck=recheck)
            blocked = failed
        if blocked:
            report = report_in_folder(plan, blocked, out, lock, rules)
        else:
            notes = (*_new_notes(out, earlier), *_summary(plan, jobs, out, with_builds))
            report = Report(verdict="passed", findings=(), notes=notes, commit=plan.commit)
    return report, 128 + cancellation.signal if cancellation.signal else EXIT_CODES[report.verdict]


def _for_builds(plan: Plan) -> Plan:
    """Drops the images that only tests run in, since a machine that builds needs no access to them."""
    used = {build.image for build in plan.builds.values()}
    images = {name: replace(image, targets=()) for name, image in plan.images.items() if name in used}
    return replace(plan, images=images)


def _choose(request: RunRequest) -> tuple[Plan, Path, list[Job]]:
    if request.plan_file is None:
        plan, root = plan_project(request.planning)
        return plan, root, list(plan.jobs)
    plan = read_plan(request.plan_file)
    plan, jobs = restore_secrets(plan, of_targets_and_suites(plan, list(plan.jobs), request), request)
    return plan, checked_root(plan, jobs, request), jobs


def _prepare_folder(out: Path, plan: Plan, *, shared: bool) -> set[Path]:
    """Prepares the results folder, and returns the attempts that it already holds."""
    with results_folder.readying(out):
        attempts = dict(results_folder.attempt_files(out, live=shared))
        results_folder.set_aside(
            out, [path for path, manifest in attempts.items() if not manifest or manifest.plan != plan.id]
        )
        if not shared:
            results_folder.remove_reports(out)
        write_plan(out / results_folder.PLAN, plan)
    return set(attempts)


def _new_notes(out: Path, earlier: set[Path]) -> list[str]:
    attempts = [
        read_attempt(path)
        for path, manifest in results_folder.attempt_files(out)
        if manifest and manifest.stage != "run" and path not in earlier
    ]
    return [record.text for attempt in attempts for record in attempt.records if isinstance(record, Note)]


def _summary(plan: Plan, jobs: list[Job], out: Path, with_builds: bool) -> list[str]:
    lines = []
    for target in dict.fromkeys(job.target for job in jobs):
        image, build = image_of(plan.images, target), build_of(plan.builds, target)
        for name in (image.name if image and not with_builds else None, build.image if build else None):
            if name and (resolved := read_handoff(out, ResolvedImage, name, plan.id)):
                lines.append(f"Image {name}: {resolved.reference}")
        if with_builds and build and (finished := read_handoff(out, FinishedBuild, build.name, plan.id)):
            paths = [artifact.path for artifact in finished.artifacts]
            more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
            lines.append(f"Build {build.name}: {', '.join(paths[:3]) or 'no artifacts'}{more}")
    return list(dict.fromkeys(lines)) or [
        f"No job of the plan needs {'a build' if with_builds else 'an image'}."
    ]
