"""Runs the checks that come before an image, a build or a job takes time."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from gpulane.doctor import records
from gpulane.doctor.checks import Check, CheckResult, merged, run_checks
from gpulane.doctor.disk import disk_check
from gpulane.doctor.runtime import RuntimeCheck, runtime_seconds
from gpulane.doctor.scope import Scope
from gpulane.gpus.faults import fault_since, find_again, set_aside
from gpulane.gpus.survey import discover
from gpulane.model.findings import Finding
from gpulane.model.gpus import Gpu
from gpulane.model.plan import Job, Plan
from gpulane.model.root_causes import fold
from gpulane.util.console import say


def host_checks(scope: Scope, *, before_work: bool) -> list[Check]:
    """The checks that need no GPU."""
    checks = [disk_check(scope.root, scope.out, scope.job_ids())]
    if scope.images():
        # Imported late, since a run on the host should not pay for loading the docker package.
        from gpulane.doctor.services import service_checks

        checks += service_checks(scope, before_work=before_work)
    return checks


def before_build(plan: Plan, jobs: Sequence[Job], *, root: Path, out: Path) -> set[str]:
    """Checks the host, records the findings in `out`, and returns the ids of the jobs that cannot start."""
    results = run_checks(host_checks(Scope.of_jobs(plan, jobs, root, out), before_work=True))
    for finding in fold(finding for _, outcome in results for finding in outcome.findings):
        say(finding.summary if finding.blocking else f"warning: {finding.summary}")
    records.record(records.worth_recording(results, out), plan, out)
    return {job for check, outcome in results if outcome.blocks for job in check.serves}


def before_job(
    plan: Plan, job: Job, *, root: Path, out: Path, gpus: Sequence[Gpu], image: str | None
) -> list[Finding]:
    """Checks the disk and the leased GPUs, and blocklists a faulty one. Blocking findings come first."""
    scope = Scope.of_jobs(plan, [job], root, out)
    checks = [disk_check(root, out, (job.id,))]
    if gpus:
        runtime = RuntimeCheck(scope, plan.targets[job.target], ExitStack(), image)
        run = partial(_check_leased, runtime, gpus)
        checks.append(Check(name="the GPUs", run=run, seconds=runtime_seconds(), held=runtime.held))
    outcome = merged(outcome for _, outcome in run_checks(checks))
    for gpu, reason in outcome.faulty.items():
        set_aside(gpu, reason)
    return list(fold(outcome.findings))


def _check_leased(runtime: RuntimeCheck, leased: Sequence[Gpu]) -> CheckResult:
    """Checks the leased GPUs. Asks the driver again, since the job may have waited long for its lease."""
    present, _ = discover(leased[0].vendor)
    outcome, fresh = CheckResult(), []
    for gpu in leased:
        if finding := fault_since(gpu, present):
            outcome.findings.append(finding)
            outcome.faulty[gpu] = finding.summary
        else:
            fresh.append(find_again(gpu, present) or gpu)
    return outcome if outcome.blocks else runtime.run(fresh, with_pytest=False)
