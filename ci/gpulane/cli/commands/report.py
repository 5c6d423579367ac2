from pathlib import Path
from typing import Annotated

import typer

from gpulane.cli import options
from gpulane.cli.options import argument


def report(
    paths: Annotated[list[Path], argument("PATH", "Results folders, or any tool's JUnit files.")],
    out: options.Out = options.DEFAULT_OUT,
    config: options.Config = None,
    history: options.History = None,
    base: options.Base = None,
    target: options.JUnitTarget = None,
    allow_all_skipped: options.AllowAllSkipped = False,
    json: options.Json = False,
) -> None:
    """Merge results into one verdict.

    It writes junit.xml, report.json, summary.md and report.html.
    """
    from gpulane.config.project import load_rules
    from gpulane.history.hooks import make_hooks
    from gpulane.model.findings import EXIT_CODES
    from gpulane.report.actions import show_in_step
    from gpulane.report.command import report_paths
    from gpulane.report.printing import name_page, print_report

    rules = load_rules(config)
    hooks = make_hooks(config, rules, history=history, base=base, target=target)
    result = report_paths(paths, out, rules, hooks, allow_all_skipped=allow_all_skipped)
    print_report(result, "json" if json else "text", results=out)
    show_in_step(result)
    name_page(out, as_json=json)
    raise typer.Exit(EXIT_CODES[result.verdict])
