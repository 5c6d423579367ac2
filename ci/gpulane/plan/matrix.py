"""Sorts a plan's jobs into lanes, within the number of jobs that a CI engine takes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from gpulane.model.matrix import Lane, Matrix, Slot
from gpulane.model.plan import Job, Plan
from gpulane.plan.images import build_of, image_of
from gpulane.plan.triggers import DRAFT
from gpulane.util.errors import InputError

MOST_SLOTS = 256  # GitHub Actions' limit on a matrix

_Place = tuple[str, tuple[str, ...]]  # a target, and the labels of runners


def make_matrix(plan: Plan, most: int = MOST_SLOTS) -> Matrix:
    """Builds the matrix, with every job of the plan in exactly one slot."""
    jobs: dict[_Place, list[Job]] = defaultdict(list)
    for job in plan.jobs:
        suite, target = plan.suites.get(job.suite), plan.targets[job.target]
        jobs[job.target, suite.runner_on(target) if suite else target.runner].append(job)
    if len(jobs) > most:
        raise InputError(
            f"the plan has jobs on {len(jobs)} targets or runners, and a pipeline takes {most}; "
            "divide them among pipelines with --target"
        )
    # One runner submits all of a partition's jobs, or each would be held for as long as its job waits.
    on_slurm = {place: 1 for place in jobs if plan.targets[place[0]].slurm}
    others = {place: own for place, own in jobs.items() if place not in on_slurm}
    counts = on_slurm | _share_slots(others, most - len(on_slurm))
    groups = _by_preparation(plan, list(dict.fromkeys(target for target, _ in jobs)))
    lanes = []
    for targets in groups:
        slots = [_pack(plan, place, jobs[place], counts[place]) for place in jobs if place[0] in targets]
        build = build_of(plan.builds, targets[0])
        lanes.append(
            Lane(
                name=_name(targets),
                prepare=tuple(targets) if build or image_of(plan.images, targets[0]) else (),
                build=build is not None,
                build_image=(build.image or "") if build and all_in_image(plan, build.targets) else "",
                jobs=tuple(slot for own in slots for slot in own),
            )
        )
    return Matrix(
        plan=plan.id,
        images=_shared_images(plan, groups),
        lanes=tuple(lanes),
        draft=DRAFT in plan.untriggered.values(),
    )


def all_in_image(plan: Plan, targets: Iterable[str]) -> bool:
    return all(plan.targets[name].in_image for name in targets)


def _by_preparation(plan: Plan, targets: Sequence[str]) -> list[list[str]]:
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for target in targets:
        if build := build_of(plan.builds, target):
            groups["build", build.name].append(target)
        elif image := image_of(plan.images, target):
            groups["image", image.name].append(target)
        else:
            groups["host", target].append(target)
    return list(groups.values())


def _shared_images(plan: Plan, groups: Sequence[Sequence[str]]) -> tuple[Lane, ...]:
    pushed = {target: _pushed_images(plan, target) for group in groups for target in group}
    users = Counter(name for group in groups for name in {n for target in group for n in pushed[target]})
    # An image is asked for through a target, which may bring another image with it.
    makers: list[dict[str, str]] = []  # each: image -> target
    for target, names in pushed.items():
        shared = {name: target for name in names if users[name] > 1}
        if shared.keys() - {name for maker in makers for name in maker}:
            for maker in [maker for maker in makers if maker.keys() & shared.keys()]:
                makers.remove(maker)
                shared |= maker
            makers.append(shared)
    return tuple(
        Lane(name=f"image {_name(sorted(maker))}", prepare=tuple(sorted(set(maker.values()))))
        for maker in makers
    )


def _pushed_images(plan: Plan, target: str) -> list[str]:
    """Lists the target's images that go to a registry: only those save another machine work."""
    own, build = image_of(plan.images, target), build_of(plan.builds, target)
    images = (own, plan.images.get(build.image or "") if build else None)
    return [image.name for image in images if image and image.spec.dockerfile and image.spec.repository]


def _share_slots(jobs: Mapping[_Place, Sequence[Job]], most: int) -> dict[_Place, int]:
    """Gives each place one slot, and each further one to the place whose slots are longest."""
    counts = dict.fromkeys(jobs, 1)
    loads = {place: sum(map(_weight, own)) for place, own in jobs.items()}
    for _ in range(min(most, sum(map(len, jobs.values()))) - len(jobs)):
        crowded = (place for place in jobs if counts[place] < len(jobs[place]))
        counts[max(crowded, key=lambda place: loads[place] / counts[place])] += 1
    return counts


def _pack(plan: Plan, place: _Place, jobs: Sequence[Job], count: int) -> list[Slot]:
    """Packs jobs into slots, longest first, since engines start them in order as runners become free."""
    held: list[list[str]] = [[] for _ in range(count)]
    loads = [0.0] * count
    for job in sorted(jobs, key=_weight, reverse=True):
        lightest = loads.index(min(loads))
        held[lightest].append(job.id)
        loads[lightest] += _weight(job)
    target, runner = place
    image = image_of(plan.images, target) if plan.targets[target].in_image else None
    return [
        Slot(name=_name(ids), ids=tuple(ids), runner=runner, image=image.name if image else "")
        for ids in held
    ]


def _weight(job: Job) -> float:
    return max(job.seconds, 1.0)


def _name(members: Sequence[str]) -> str:
    return members[0] if len(members) == 1 else f"{members[0]} +{len(members) - 1}"
