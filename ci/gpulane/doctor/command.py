"""`gpulane doctor`: checks this machine for a project's targets, and reports what it found."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpulane.config.project import DEFAULT_CONFIG, find_project, load_project
from gpulane.doctor import records
from gpulane.doctor.checks import Results, merged, run_checks
from gpulane.doctor.preflight import host_checks
from gpulane.doctor.scope import Scope
from gpulane.doctor.targets import TargetChecks
from gpulane.model.findings import overall_verdict
from gpulane.model.plan import Plan
from gpulane.model.planning import PlanRequest
from gpulane.model.project import LOCAL_TARGET, Target, matching_targets
from gpulane.model.report import Report
from gpulane.model.root_causes import fold
from gpulane.plan.command import plan_project
from gpulane.plan.images import plan_images
from gpulane.plan.selection import choose_targets
from gpulane.results.folder import readying
from gpulane.results.locks import idle_folder
from gpulane.results.plan_secrets import with_secrets
from gpulane.results.plans import read_plan
from gpulane.util.console import say
from gpulane.util.errors import InputError
from gpulane.util.secrets import mask


@dataclass(frozen=True, kw_only=True)
class DoctorRequest:
    targets: Sequence[str] = ()
    config: Path | None = None
    plan_file: Path | None = None
    out: Path | None = None
    gpus: bool = True  # False: only what images and builds need


def examine(request: DoctorRequest) -> Report:
    scope, plan = _scope(request)
    checks = host_checks(scope, before_work=False)
    if request.gpus:
        checks += TargetChecks(scope, named=bool(request.targets)).checks()
    results = run_checks(checks)
    findings = fold(
        replace(finding, jobs=check.serves if finding.blocking else ())
        for check, outcome in results
        for finding in outcome.findings
    )
    if request.out:
        _leave_results(results, plan, request.out)
    notes = dict.fromkeys(map(mask, merged(outcome for _, outcome in results).notes))
    return Report(
        verdict=overall_verdict(findings), findings=findings, notes=tuple(notes), commit=plan.commit
    )


def _scope(request: DoctorRequest) -> tuple[Scope, Plan]:
    """What to check, and the plan to record. The scope's plan also has the targets that have no job."""
    plan = Plan(id="doctor", targets={}, suites={}, jobs=())
    if request.plan_file:
        plan = wider = with_secrets(read_plan(request.plan_file), lambda: find_project(request.config))
        root = request.config.parent.resolve() if request.config else Path.cwd()
        targets = _targets_of_plan(plan, request.targets)
    elif request.config or os.path.lexists(DEFAULT_CONFIG):
        project, root = load_project(request.config)
        targets = choose_targets(project, request.targets)
        names = {target.name for target in targets}
        if any(not suite.targets or names & set(suite.targets) for suite in project.suites.values()):
            plan, _ = plan_project(PlanRequest(config=request.config, targets=request.targets))
        images, builds = plan_images(targets, project.images, project.builds)
        wider = replace(plan, images=images, builds=builds)
    else:
        wider, root, targets = plan, Path.cwd(), _bare_targets(request.targets)
    jobs = [job for job in plan.jobs if any(job.target == target.name for target in targets)]
    out = request.out.absolute() if request.out else None
    return Scope(plan=wider, targets=targets, jobs=jobs, root=root, out=out), plan


def _targets_of_plan(plan: Plan, wanted: Sequence[str]) -> list[Target]:
    chosen = {} if wanted else plan.targets
    for name in wanted:
        if not (matches := matching_targets(name, plan.targets.values())):
            raise InputError(f"--target: the plan has no target {name!r}; it has {', '.join(plan.targets)}")
        chosen |= {target.name: target for target in matches}
    return list(chosen.values())


def _bare_targets(architectures: Sequence[str]) -> list[Target]:
    """Makes a target of each named architecture, for use without a config."""
    if not architectures:
        return [LOCAL_TARGET]
    from gpulane.config.loading import parse_project

    tables = [f"[target.{json.dumps(name)}]" for name in dict.fromkeys(architectures)]
    source = f"--target (there is no {DEFAULT_CONFIG}, so it must name an architecture)"
    return list(parse_project("\n".join(["version = 1", *tables]), source).targets.values())


def _leave_results(results: Results, plan: Plan, out: Path) -> None:
    try:
        with readying(out), idle_folder(out):
            records.start_folder(out, plan)
            records.record(results, plan, out)
    except OSError as error:
        # A full disk is among the findings, which must still be printed.
        if not any(outcome.blocks for _, outcome in results):
            raise
        say(f"{out}: the findings were not recorded: {error.strerror}")
