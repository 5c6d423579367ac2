"""Turns a plan's jobs into Slurm's: what each asks for, and which may not run together. It is pure."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpulane.model.cluster import NodeKind, SlurmOptions
from gpulane.model.images import Build
from gpulane.model.plan import Job, Plan
from gpulane.plan.images import build_of

OVERHEAD_SECONDS = 900  # for checks, set-up and stacks, so that gpulane's own limit comes first
SLOWDOWN = 3  # how many times its expected time a job may take, where its suite states no limit
WARNING_SECONDS = 20  # before Slurm's limit, to fetch the tests' stacks
CORES_A_GPU = 8
CORES_WITHOUT_GPU = 4
BUILD_CORES = 16


@dataclass(frozen=True, kw_only=True)
class Work:
    """What one Slurm job does: a job of the plan, or the images and the build that some of them need."""

    name: str
    jobs: tuple[Job, ...]
    options: SlurmOptions
    prepares: bool = False
    after: str | None = None  # the work that must have succeeded
    nodes: int = 1
    gpus: int = 0  # on each node
    cores: int = 1
    seconds: float | None = None  # None: the partition's default
    # What it writes in the shared checkout. Two that would put different things there take turns.
    writes: Mapping[str, str] = field(default_factory=dict)

    def clashes(self, other: "Work") -> bool:
        return any(other.writes.get(place, what) != what for place, what in self.writes.items())


def job_work(plan: Plan, job: Job, after: str | None = None) -> Work:
    suite, target, build = plan.suites[job.suite], plan.targets[job.target], build_of(plan.builds, job.target)
    assert target.slurm
    nodes = suite.nodes or 1
    ranks = max([suite.ranks, *(item.ranks or 1 for item in job.items)]) // nodes
    is_fixed = suite.traits.fixed_gpus or nodes > 1 or not job.gpus
    writes = dict.fromkeys((*suite.junit, *filter(None, [suite.metrics])), job.id)
    if build:
        writes["artifacts"] = build.name
        if build.spec.install and not target.image:
            writes["packages"] = job.id
    return Work(
        name=job.id,
        jobs=(job,),
        options=target.slurm,
        after=after,
        nodes=nodes,
        gpus=job.gpus if is_fixed else max(job.gpus, target.gpus or 0),
        cores=max(ranks, suite.workers or min(len(job.items), CORES_WITHOUT_GPU), 1),
        seconds=_seconds(plan, job),
        writes=writes,
    )


def preparing_work(name: str, jobs: Sequence[Job], options: SlurmOptions, build: Build | None) -> Work:
    """Describes the job that converts images and runs a build. It holds no GPU."""
    limit = build.spec.timeout if build else None
    return Work(
        name=name,
        jobs=tuple(jobs),
        options=options,
        prepares=True,
        cores=BUILD_CORES if build else CORES_WITHOUT_GPU,
        seconds=limit and limit + 4 * OVERHEAD_SECONDS,
        writes={"artifacts": name} if build else {},
    )


def _seconds(plan: Plan, job: Job) -> float | None:
    suite = plan.suites[job.suite]
    hung = (1 + suite.retries) * max([suite.timeout, *(item.timeout for item in job.items)])
    if suite.job_timeout:
        return suite.job_timeout + OVERHEAD_SECONDS
    if job.timed or suite.script:
        return SLOWDOWN * job.seconds + hung + OVERHEAD_SECONDS
    return None


def sbatch_options(work: Work, kinds: Sequence[NodeKind], excluded: Iterable[str] = ()) -> list[str]:
    """Returns the request. `kinds` are the partition's nodes, as far as they are known."""
    slurm = work.options
    given = dict(argument.partition("=")[::2] for argument in slurm.args)
    named = {"account": slurm.account, "qos": slurm.qos, "constraint": slurm.constraint}
    options = [f"--partition={slurm.partition}", *(f"--{key}={text}" for key, text in named.items() if text)]
    options += [f"--nodes={work.nodes}", "--ntasks-per-node=1"]
    if work.gpus and not (_names_gpus(given) or "gpu" in given.get("--gres", "")):
        given["--gres"] = ",".join(filter(None, (f"gpu:{work.gpus}", given.get("--gres"))))
    if "--cpus-per-gpu" not in given:  # Slurm refuses the two together
        options.append(f"--cpus-per-task={_cores(work, kinds)}")
    if work.seconds:
        most = max((kind.most_minutes or math.inf for kind in kinds), default=math.inf)
        options.append(f"--time={min(math.ceil(work.seconds / 60), most)}")
    if avoided := ",".join(filter(None, (given.get("--exclude"), *excluded))):
        given["--exclude"] = avoided
    options += [f"{name}={value}" if value else name for name, value in given.items()]
    # gpulane submits again by itself, since a requeued job could not avoid a node, or be counted.
    return [*options, "--no-requeue", "--export=ALL", f"--signal=B:USR1@{WARNING_SECONDS}"]


def _names_gpus(given: Collection[str]) -> bool:
    return any(name.startswith("--gpus") for name in given)


def _cores(work: Work, kinds: Sequence[NodeKind]) -> int:
    """Returns the plan's cores, or the GPUs' share of a node if that is more, but no more than a node has."""
    able = [kind for kind in kinds if kind.gpus >= work.gpus]
    share = min((kind.cores * work.gpus // kind.gpus for kind in able if kind.gpus), default=0)
    wanted = max(work.cores, work.gpus, min(share, CORES_A_GPU * work.gpus))
    return min(wanted, max((kind.cores for kind in able), default=wanted))
