"""Runs the jobs of Slurm targets: resolves their images here, and leaves all the rest to the nodes."""

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import psutil

from gpulane.clients.slurm import Slurm
from gpulane.cluster.batch_script import Checkout
from gpulane.cluster.following import Follower
from gpulane.cluster.submissions import Submissions
from gpulane.cluster.work import Work, job_work, preparing_work
from gpulane.model.images import FinishedBuild, ResolvedImage
from gpulane.model.plan import Job, Plan
from gpulane.model.runs import Settings
from gpulane.plan.images import build_of, image_of
from gpulane.results.handoffs import forget_handoff, read_handoff
from gpulane.util.console import say

_LOCAL_TYPES = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")


def this_checkout(root: Path, out: Path, config: Path | None) -> Checkout:
    return Checkout(root=root.absolute(), out=out, python=sys.executable, config=config and config.absolute())


def unsettled_jobs(out: Path, plan: str) -> set[str]:
    """Returns the jobs that an earlier gpulane submitted, and never accounted for."""
    return {job for one in Submissions(out).unsettled() if one.plan == plan for job in one.jobs}


def run_on_cluster(
    plan: Plan,
    jobs: Sequence[Job],
    checkout: Checkout,
    settings: Settings,
    interruptible: Callable[[], AbstractContextManager[None]],
    *,
    recheck: bool,
    with_tests: bool = True,
) -> set[str]:
    """Submits and follows the jobs, or only their builds. Returns the ids of those that did not end."""
    is_local = _warn_of_local_folders([checkout.root, checkout.out, Path(checkout.python).parent])
    blocked: set[str] = set()
    preparing: list[Work] = []
    if plan.images or plan.builds:
        from gpulane.images.stage import ensure_images

        with contextlib.suppress(KeyboardInterrupt), interruptible():  # the follower meets the signal again
            where = {"root": checkout.root, "out": checkout.out}
            blocked = ensure_images(plan, jobs, recheck=recheck, for_tests=with_tests, **where)
            ready = [job for job in jobs if job.id not in blocked]
            preparing = _preparing(plan, ready, checkout, recheck=recheck, with_tests=with_tests)
    after = {job.id: work.name for work in preparing for job in work.jobs}
    tests = [job_work(plan, job, after.get(job.id)) for job in jobs if with_tests and job.id not in blocked]
    follower = Follower(
        plan=plan,
        checkout=checkout,
        settings=settings,
        slurm=Slurm(),
        interruptible=interruptible,
        doubts_paths=is_local,
    )
    return blocked | follower.run([*preparing, *tests])


def _preparing(
    plan: Plan, jobs: Sequence[Job], checkout: Checkout, *, recheck: bool, with_tests: bool
) -> list[Work]:
    """Lists a job without GPUs for each build that has not run, and each image that is not converted."""
    from gpulane.builds.stage import is_built
    from gpulane.executors.converted import is_converted

    builds = [build for build in plan.builds.values() if any(job.target in build.targets for job in jobs)]
    unbuilt = {b.name for b in builds if not is_built(plan, b, checkout.root, checkout.out, recheck)}
    works, served = [], defaultdict(list)
    for job in jobs:
        build, image = build_of(plan.builds, job.target), image_of(plan.images, job.target)
        if build and build.name in unbuilt:
            served[f"build.{build.name}"].append(job)
        elif image and with_tests:
            served[f"image.{image.name}"].append(job)
    for name, own in served.items():
        build, image = build_of(plan.builds, own[0].target), image_of(plan.images, own[0].target)
        options = plan.targets[own[0].target].slurm
        assert options
        if build and build.name in unbuilt:
            if name not in {one.work for one in Submissions(checkout.out).unsettled()}:
                forget_handoff(checkout.out, FinishedBuild, build.name)
            works.append(preparing_work(name, own, options, build))
            continue
        record = image and read_handoff(checkout.out, ResolvedImage, image.name, plan.id)
        if record and not is_converted(record.reference, options.container):
            works.append(preparing_work(name, own, options, None))
    return works


def _warn_of_local_folders(folders: Collection[Path]) -> bool:
    """Says whether any is on a local disk. Only a node can be sure, since this machine may serve the disk."""
    types = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    for folder in map(Path, map(os.path.realpath, folders)):
        kind = next((types[str(path)] for path in (folder, *folder.parents) if str(path) in types), "")
        if kind in _LOCAL_TYPES:
            say(f"{folder} is on this machine's own disk ({kind}); a node will check that it is shared")
            return True
    return False
