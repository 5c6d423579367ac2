import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpulane.cli import options
from gpulane.cli.options import argument, option
from gpulane.util.errors import InputError

if TYPE_CHECKING:
    from gpulane.model.report import Report


def triage(
    paths: Annotated[
        list[str] | None,
        argument(
            "PATH|URL",
            "Logs, JUnit files, folders, archives, or the URL of a Jenkins build or of a run, job or "
            "pull request on GitHub.  [default: -, standard input]",
        ),
    ] = None,
    as_json: options.Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    junit: Annotated[Path | None, option("FILE", "Also write the findings as JUnit.")] = None,
    out: Annotated[Path | None, option("DIR", "Also write the report there, for `publish`.")] = None,
    baseline: Annotated[
        str | None,
        option("LOG", "A log of the same job when it passed. Lines found there are not the cause."),
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say how the verdict was reached.")] = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with the verdict's code, rather than 0.")
    ] = False,
    config: options.Config = None,
) -> None:
    """Say why a CI job failed, and whose fault it is."""
    from gpulane.model.findings import EXIT_CODES
    from gpulane.report.actions import show_in_step
    from gpulane.report.printing import print_report

    if as_json and markdown:
        raise InputError("--json and --markdown cannot be combined; choose one")
    report = triage_paths(paths or [], config=config, junit=junit, explain=explain, baseline=baseline)
    if junit or out:
        from gpulane.report.triage_outputs import write_triage_folder, write_triage_junit

        if junit:
            write_triage_junit(report, junit)
        if out:
            write_triage_folder(report, out)
    print_report(report, "json" if as_json else "markdown" if markdown else "text")
    show_in_step(report)
    if exit_code:
        raise typer.Exit(EXIT_CODES[report.verdict])


def start_early(args: Sequence[str]) -> None:
    """Prepares for a large log while the arguments are yet to be parsed. A wrong guess changes no result."""
    from gpulane.triage.scan.head_start import compile_ahead

    def work() -> object:
        from gpulane.triage.scan.hyperscan_filter import compile_rules
        from gpulane.triage.scan.rulebook import rulebook

        return rulebook().wanted, compile_rules(rulebook().wanted)

    compile_ahead(work, args)


def triage_paths(
    paths: Sequence[str],
    *,
    config: Path | None,
    junit: Path | None,
    explain: bool,
    baseline: str | None = None,
) -> "Report":
    """Triages each argument as a URL or as a local path, and joins the reports."""
    from gpulane.config.project import load_rules
    from gpulane.triage.inputs import load_baseline, triage_files

    if not paths and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("name a log, a JUnit file or a folder, or pipe a log in")
    if junit and any(Path(path).resolve() == junit.resolve() for path in paths):
        raise InputError(f"{junit}: is also an input; give --junit another file")
    rules = load_rules(config)
    if baseline == "-" and (not paths or "-" in paths):
        raise InputError("the log and its --baseline cannot both come from standard input")
    green = load_baseline(baseline) if baseline is not None else None
    urls = [path for path in paths if path.lower().startswith(("http://", "https://"))]
    if not urls:
        return triage_files(paths or ["-"], rules, junit, explain, green)
    from gpulane.remote.urls import combine, triage_urls

    files = [path for path in paths if path not in urls]
    local = [triage_files(files, rules, junit, explain, green)] if files else []
    return combine([triage_urls(urls, rules, explain=explain, baseline=green), *local])
