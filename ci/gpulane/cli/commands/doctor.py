import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli import options
from gpulane.cli.options import option


def doctor(
    target: Annotated[
        list[str] | None,
        option("NAME", "Check only this target or architecture, and require its GPUs. May be repeated."),
    ] = None,
    config: options.Config = None,
    plan: options.PlanFile = None,
    no_gpus: Annotated[
        bool,
        typer.Option("--no-gpus", help="Check only the container engine, the registries and the disk."),
    ] = False,
    out: Annotated[Path | None, option("DIR", "Write the findings here, for `gpulane report`.")] = None,
    bundle: Annotated[
        Path | None, option("DIR", "Write what GPU discovery saw here, with no secrets, for a bug report.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Check that this machine can run the jobs.

    It checks the container engine, the registry, the disk, the GPUs and torch.
    """
    from gpulane.doctor.command import DoctorRequest, examine
    from gpulane.model.findings import EXIT_CODES
    from gpulane.report.printing import print_report

    # An exception, so that the tools and containers of the checks are ended on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    request = DoctorRequest(targets=target or (), config=config, plan_file=plan, out=out, gpus=not no_gpus)
    if bundle:  # first, so that there is one even if the checks fail to run
        from gpulane.doctor.bundle import write_bundle

        write_bundle(bundle)
    report = examine(request)
    print_report(report, "json" if json else "text")
    raise typer.Exit(EXIT_CODES[report.verdict])
