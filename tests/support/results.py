"""Builds results folders as the runner writes them, without running anything."""

import itertools

from msgspec.structs import replace

from gpulane.engines.detect import new_manifest
from gpulane.model.attempts import Collection, Failure, PieceEnd, Result
from gpulane.model.plan import Item, Job, Plan
from gpulane.model.project import Suite, Target
from gpulane.results.attempts import AttemptWriter
from gpulane.results.plans import write_plan

ASSERTION = Failure(
    type="AssertionError",
    message="assert 1 == 2",
    details="    def test_x():\n>       assert 1 == 2\nE       assert 1 == 2\n\ntest_a.py:2: AssertionError",
)
DISK_FULL = Failure(
    type="OSError",
    message="[Errno 28] No space left on device",
    details="Traceback (most recent call last):\n"
    '  File "test_a.py", line 9, in test_x\n'
    "OSError: [Errno 28] No space left on device",
)

_clock = itertools.count(1_700_000_000)


def job(name="unit-1", *items, target="cpu", suite="unit", shard=1, shards=1):
    items = tuple(Item(file=item) if isinstance(item, str) else item for item in items)
    return Job(id=name, target=target, suite=suite, shard=shard, shards=shards, items=items)


def plan_of(*jobs, id="plan-1", suites=(), **fields):
    return Plan(
        id=id,
        targets={job.target: Target(name=job.target) for job in jobs},
        suites={**{job.suite: Suite(name=job.suite) for job in jobs}, **{s.name: s for s in suites}},
        jobs=jobs,
        **fields,
    )


def collected(file, *names, piece=1, total=None, digest="same", **fields):
    tests = tuple(f"{file}::{name}" for name in names)
    total = len(tests) if total is None else total
    return Collection(
        file=file, piece=piece, tests=tests, total=total, digest=digest, isolation="fork", **fields
    )


def passed(test, **fields):
    return Result(test=test, outcome="passed", seconds=0.25, **fields)


def failed(test, failure=ASSERTION, outcome="failed", **fields):
    return Result(test=test, outcome=outcome, failure=failure, repro=f"pytest {test}", **fields)


def skipped(test):
    return Result(test=test, outcome="skipped", reason="needs 2 GPUs")


def ended(file, piece=1):
    return PieceEnd(file=file, piece=piece, seconds=1.0)


def all_pass(file, *names, piece=1, **fields):
    collection = collected(file, *names, piece=piece, **fields)
    return [collection, *map(passed, collection.tests), ended(file, piece)]


class Results:
    def __init__(self, out, plan):
        self.out, self.plan = out, plan
        write_plan(out / "plan.json", plan)

    def attempt(self, job, *records, end="finished", stage="run", **manifest):
        """Returns the attempt's id. With `end=None` it is left as a kill would leave it."""
        fresh = new_manifest(stage, self.plan.id, job, self.plan.commit)
        writer = AttemptWriter(self.out, replace(fresh, **{"started": next(_clock), **manifest}))
        for record in records:
            writer.append(record)
        writer.end(end or "finished")
        if end is None:
            path = self.path(fresh.id)
            path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
        return fresh.id

    def path(self, attempt):
        return self.out / "attempts" / f"{attempt}.attempt.jsonl"
