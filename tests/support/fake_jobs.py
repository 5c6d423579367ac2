"""Runs one job in this process, on a `FakeExecutor` and made-up GPUs, as far as its report."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from msgspec import UNSET

from gpulane.model.gpus import Gpu
from gpulane.model.plan import Item, Job, Plan
from gpulane.model.project import Architecture, Suite, Target
from gpulane.model.report import Report
from gpulane.model.root_causes import make_finding
from gpulane.model.runs import Settings
from gpulane.report.command import report_run
from gpulane.run.cancellation import Cancellation
from gpulane.run.command import run_jobs
from gpulane.run.folder import prepare_folder
from gpulane.run.selection import RunSelection
from support.runs import junit_outcomes, records

H100 = Architecture(name="h100", vendor="nvidia")


@dataclass
class FakeRun:
    report: Report
    out: Path

    @property
    def outcomes(self):
        return junit_outcomes(self.out / "junit.xml")

    def records(self, kind):
        return records(self.out, kind)


def run_job(
    root, executor, *, items=None, leased=0, faulty=(), resume=False, flaky=(), footprints=UNSET, **suite
):
    """`suite` holds the suite's settings. Of the `leased` GPUs, those in `faulty` fail their health check."""
    suite = Suite(name="unit", **{"timeout": 60.0, **suite})
    if items is None:
        items = [Item(file=file, timeout=suite.timeout) for file in executor.script if file.endswith(".py")]
    items = tuple(items) if suite.traits.lists_tests else ()
    job = Job(
        id="job",
        target="fake",
        suite="unit",
        items=items,
        gpus=min(leased, 1),
        flaky_tests=flaky,
        footprints=footprints,
    )
    target = Target(name="fake", arch=H100 if leased else None, gpus=leased)
    plan = Plan(id="plan", targets={"fake": target}, suites={"unit": suite}, jobs=(job,))
    selection, out = RunSelection(plan, root, [job], Settings()), root / "results"
    with _machine(executor, leased, faulty):
        run_jobs(selection, out, prepare_folder(out, selection, resume=resume), (), Cancellation())
    return FakeRun(report_run(plan, [job.id], out), out)


@contextlib.contextmanager
def _machine(executor, leased, faulty):
    gpus = [Gpu(vendor="nvidia", id=f"GPU-{n}", index=n, compiler_target="9.0") for n in range(leased)]
    fault = make_finding("infra", "gpu-hardware", "The GPU is faulty")
    stand_ins = {
        "time.monotonic": lambda: executor.now,
        "gpulane.run.pool.LOST_EXIT_SECONDS": 0,
        "gpulane.run.command.before_build": lambda *args, **options: set(),
        "gpulane.run.job.before_job": lambda *args, **options: [],
        "gpulane.run.job.check_torch": lambda *args: [],
        "gpulane.run.job.open_executor": lambda *args: contextlib.nullcontext(executor),
        "gpulane.run.job.lease": lambda *args, **options: contextlib.nullcontext(gpus),
        "gpulane.run.job.usable_gpus": lambda arch: [],  # the host has none to spare
        "gpulane.gpus.sampling.read": lambda gpus: {},
        "gpulane.run.devices.find_fault": lambda gpu: fault if gpu.index in faulty else None,
        "gpulane.run.devices.set_aside": lambda gpu, reason: None,
    }
    with contextlib.ExitStack() as stack:
        stack.callback(executor.close)
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(name, stand_in))
        yield
