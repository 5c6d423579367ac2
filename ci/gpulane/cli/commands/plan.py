import sys
from pathlib import Path
from typing import Annotated

from gpulane.cli.options import Base, Branch, Config, History, Json, Labels, Suites, Targets, Timings, option


def plan(
    config: Config = None,
    target: Targets = None,
    suite: Suites = None,
    timings: Timings = None,
    branch: Branch = None,
    label: Labels = None,
    base: Base = None,
    history: History = None,
    out: Annotated[Path | None, option("DIR", "Also write plan.json into this folder.")] = None,
    matrix: Annotated[Path | None, option("FILE", "With --out: write the jobs for a CI engine here.")] = None,
    json: Json = False,
) -> None:
    """Show the jobs that gpulane.toml calls for. Needs no GPU or torch."""
    from gpulane.model.planning import PlanRequest
    from gpulane.plan.command import plan_file_in, run_plan
    from gpulane.plan.matrix_command import writing_matrix

    request = PlanRequest(
        config=config,
        targets=target or (),
        suites=suite or (),
        timings=timings or (),
        branch=branch,
        labels=label,
        base=base,
        history=history,
    )
    plan_file = plan_file_in(out) if out else None
    with writing_matrix(matrix, plan_file):
        output, warnings = run_plan(request, out=plan_file, as_json=json)
    sys.stdout.write(output)
    sys.stderr.write(warnings)
