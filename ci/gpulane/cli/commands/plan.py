import sys
from pathlib import Path
from typing import Annotated

from gpulane.cli.options import Base, Branch, Config, History, Json, Labels, Suites, Targets, Timings, option


def plan(
    config: Config = None,
    target: Targets = None,
    suite: Suites = None,
    also: Annotated[
        list[str] | None, option("NAME", "Run this suite besides the triggered ones. May be repeated.")
    ] = None,
    timings: Timings = None,
    event: Annotated[
        str | None,
        option("NAME", "The event, for triggers: pull_request, draft, merge_group, push or schedule:CRON."),
    ] = None,
    branch: Branch = None,
    label: Labels = None,
    base: Base = None,
    history: History = None,
    out: Annotated[Path | None, option("DIR", "Also write plan.json into this folder.")] = None,
    matrix: Annotated[
        Path | None, option("FILE", "With --out, also write the jobs for a CI engine here.")
    ] = None,
    json: Json = False,
) -> None:
    """Show the jobs that gpulane.toml calls for.

    It needs no GPU or torch. Here --target, --suite and --also take comma-separated lists.
    """
    from gpulane.init.record import stale_warnings
    from gpulane.model.planning import PlanRequest
    from gpulane.plan.command import plan_file_in, run_plan
    from gpulane.plan.matrix_command import writing_matrix

    request = PlanRequest(
        config=config,
        targets=_names(target),
        suites=_names(suite),
        also=_names(also),
        event=event,
        timings=timings or (),
        branch=branch,
        labels=label,
        base=base,
        history=history,
    )
    plan_file = plan_file_in(out) if out else None
    with writing_matrix(matrix, plan_file):
        output, warnings = run_plan(request, out=plan_file, as_json=json, warnings=stale_warnings(config))
    sys.stdout.write(output)
    sys.stderr.write(warnings)


def _names(values: list[str] | None) -> list[str]:
    """Splits lists as people type them into a CI engine's form. An empty one names nothing."""
    return " ".join(values or ()).replace(",", " ").split()
