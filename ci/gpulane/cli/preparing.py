"""Runs `gpulane image` and `gpulane build`, and prints their report."""

from collections.abc import Sequence
from pathlib import Path

import typer


def run_preparation(
    *,
    targets: Sequence[str],
    config: Path | None,
    plan: Path | None,
    out: Path,
    json: bool,
    with_builds: bool,
) -> None:
    from gpulane.model.planning import PlanRequest
    from gpulane.model.runs import RunRequest
    from gpulane.report.printing import print_report
    from gpulane.run.prepare import prepare

    request = RunRequest(out=out, planning=PlanRequest(config=config, targets=targets), plan_file=plan)
    report, exit_code = prepare(request, with_builds=with_builds)
    print_report(report, "json" if json else "text")
    raise typer.Exit(exit_code)
