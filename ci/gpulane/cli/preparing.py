"""Makes `gpulane image` and `gpulane build`, which differ only in how far they go."""

from collections.abc import Callable

import typer

from gpulane.cli import options


def preparing_command(summary: str, *, with_builds: bool) -> Callable[..., None]:
    def command(
        target: options.Targets = None,
        config: options.Config = None,
        plan: options.PlanFile = None,
        out: options.Out = options.DEFAULT_OUT,
        json: options.Json = False,
    ) -> None:
        from gpulane.model.planning import PlanRequest
        from gpulane.model.runs import RunRequest
        from gpulane.report.printing import print_report
        from gpulane.run.prepare import prepare

        request = RunRequest(
            out=out, planning=PlanRequest(config=config, targets=target or ()), plan_file=plan
        )
        report, exit_code = prepare(request, with_builds=with_builds)
        print_report(report, "json" if json else "text")
        raise typer.Exit(exit_code)

    command.__doc__ = summary
    return command
