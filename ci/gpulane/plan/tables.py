"""Renders plans and shards as plain tables."""

from collections.abc import Iterable

from gpulane.model.phrases import duration, plural
from gpulane.model.plan import Job, Plan
from gpulane.model.timings import Sharding
from gpulane.plan.images import image_of
from gpulane.util.escape import one_line
from gpulane.util.text import aligned


def plan_table(plan: Plan) -> str:
    commit = f" for commit {plan.commit[:12]}" if plan.commit else ""
    lines = [f"Plan {plan.id}{commit}: {plural(len(plan.jobs), 'job')}"]
    if plan.jobs:
        header = ("JOB", "ARCH", "RUNNER", "IMAGE", "GPUS", "EXPECTED", "RUNS")
        lines += ["", *aligned([header, *(_job_row(plan, job) for job in plan.jobs)])]
    if plan.untriggered:
        lines += ["", *(f"Not run: {suite} {one_line(why)}" for suite, why in plan.untriggered.items())]
    return "\n".join(lines) + "\n"


def shard_table(sharding: Sharding) -> str:
    lines = []
    for number, shard in enumerate(sharding.shards, 1):
        lines.append(f"Shard {number} of {len(sharding.shards)}: {duration(shard.seconds)}")
        for item in shard.items:
            piece = f"  (piece {item.piece} of {item.pieces})" if item.pieces > 1 else ""
            lines.append(f"  {duration(item.seconds):>8}  {one_line(item.file)}{piece}")
    return "\n".join(lines) + "\n"


def warning_lines(warnings: Iterable[str]) -> str:
    return "".join(f"gpulane: warning: {one_line(warning, 1000)}\n" for warning in warnings)


def _job_row(plan: Plan, job: Job) -> tuple[str, ...]:
    target = plan.targets[job.target]
    image = image_of(plan.images, job.target)
    return (
        job.id,
        target.arch.name if target.arch else "-",
        one_line(",".join(plan.suites[job.suite].runner_on(target))) or "-",
        image.name if image else "-",
        str(job.gpus or "-"),
        duration(job.seconds) if job.timed else "-",
        _work(plan, job) + (" (advisory)" if plan.suites[job.suite].advisory else ""),
    )


def _work(plan: Plan, job: Job) -> str:
    suite = plan.suites[job.suite]
    if suite.script:
        return f"{one_line(suite.script, 60)} on {plural(suite.ranks, 'rank')}"
    if suite.command:
        limit = f" (limit {duration(suite.job_timeout)})" if job.timed and suite.job_timeout else ""
        return one_line(suite.command, 60) + limit
    if suite.traits.lists_in_job:
        return one_line(f"{suite.kind} {' '.join(suite.paths)}", 60)
    files = {item.file for item in job.items}
    ranks = f" on {plural(suite.ranks, 'rank')}" if suite.torchrun else ""
    cut = {item.file for item in job.items if item.pieces > 1}
    return (
        plural(len(files), "script" if suite.traits.is_one_test else "file")
        + ranks
        + (f", {len(cut)} in pieces" if cut else "")
    )
