"""Describes what the doctor checks: the targets, jobs, images and builds of a plan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpulane.images.in_image import needs_engine
from gpulane.images.on_cluster import is_for_cluster
from gpulane.model.images import Build, FinishedBuild, Image, ResolvedImage
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Suite, Target
from gpulane.results.handoffs import read_handoff

# No timings of builds are kept, so one without a `timeout` is taken to last this long.
USUAL_BUILD_SECONDS = 3600.0


@dataclass(frozen=True, kw_only=True)
class Scope:
    plan: Plan
    targets: Sequence[Target]
    jobs: Sequence[Job]
    root: Path
    out: Path | None

    @classmethod
    def of_jobs(cls, plan: Plan, jobs: Sequence[Job], root: Path, out: Path) -> "Scope":
        targets = [plan.targets[name] for name in dict.fromkeys(job.target for job in jobs)]
        return cls(plan=plan, targets=targets, jobs=jobs, root=root, out=out)

    def job_ids(self, targets: Collection[str] | None = None) -> tuple[str, ...]:
        return tuple(job.id for job in self.jobs if targets is None or job.target in targets)

    def suites_on(self, target: Target) -> list[Suite]:
        names = dict.fromkeys(job.suite for job in self.jobs if job.target == target.name)
        return [self.plan.suites[name] for name in names]

    def images(self) -> list[tuple[Image, set[str]]]:
        """Each image that this machine needs, with the targets that test or build in it."""
        needed = []
        for image in self.plan.images.values():
            builds = [build for build in self._builds_to_come() if build.image == image.name]
            users = set(image.targets).union(*(build.targets for build in builds))
            users &= {target.name for target in self.targets}
            is_resolved = self.out and read_handoff(self.out, ResolvedImage, image.name, self.plan.id)
            if (
                users
                and needs_engine(self.plan, image)
                and not (is_resolved and is_for_cluster(self.plan, users))
            ):
                needed.append((image, users))
        return needed

    def expected_seconds(self, targets: Collection[str]) -> float:
        """Estimates the time on one host: the longest build, then the busiest target's jobs in turn."""
        builds = [build.spec for build in self._builds_to_come() if set(build.targets) & set(targets)]
        building = max((build.timeout or USUAL_BUILD_SECONDS for build in builds), default=0.0)
        testing = [sum(job.seconds for job in self.jobs if job.target == target) for target in targets]
        return building + max(testing, default=0.0)

    def _builds_to_come(self) -> list[Build]:
        out, builds = self.out, self.plan.builds.values()
        return [
            build
            for build in builds
            if not (out and read_handoff(out, FinishedBuild, build.name, self.plan.id))
        ]
