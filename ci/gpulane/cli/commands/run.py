import itertools
import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from gpulane.cli import options
from gpulane.cli.options import DEFAULT_OUT, argument, option, time_option
from gpulane.util.errors import InputError


class Isolation(StrEnum):
    fork = "fork"
    fresh = "fresh"
    none = "none"


class Command(TyperCommand):
    """Takes pytest's arguments anywhere among gpulane's own."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        from gpulane.cli.pytest_arguments import sort_arguments

        own = [param for param in self.get_params(ctx) if isinstance(param, TyperOption)]
        takes_value = {name: not param.is_flag for param in own for name in param.opts}
        return super().parse_args(ctx, sort_arguments(args, takes_value))


def run(
    arguments: Annotated[
        list[str] | None,
        argument(
            "PATH",
            "Folders, files or node ids to run on this machine, and any arguments for pytest. "
            " [default: the jobs of gpulane.toml]",
        ),
    ] = None,
    target: options.Targets = None,
    suite: options.Suites = None,
    shard: Annotated[str | None, option("I/N", "Only shard I of N, counted from 1.")] = None,
    job: Annotated[list[str] | None, option("ID", "Only this job. May be repeated.")] = None,
    workers: Annotated[
        str | None, option("N", "How many files run at once, or auto for as many as fit.  [default: auto]")
    ] = None,
    timeout: options.Timeout = None,
    job_timeout: Annotated[float | None, time_option("--job-timeout", "The time limit for each job.")] = None,
    silence_timeout: Annotated[
        float | None, time_option("--silence-timeout", "The longest time without output.")
    ] = None,
    retries: Annotated[
        int | None, option("N", "How often a failed test is retried.  [default: 1]", min=0)
    ] = None,
    isolation: Annotated[
        Isolation | None,
        typer.Option(
            help="Fork a process per file, start a fresh one, or share one session.  [default: fork]"
        ),
    ] = None,
    allow_all_skipped: options.AllowAllSkipped = False,
    python: options.Python = None,
    out: Annotated[Path | None, option("DIR", f"The results folder.  [default: {DEFAULT_OUT}]")] = None,
    resume: Annotated[
        Path | None, option("DIR", "Run only what has no result in this results folder.")
    ] = None,
    config: options.Config = None,
    plan: options.PlanFile = None,
    timings: options.Timings = None,
    branch: options.Branch = None,
    label: options.Labels = None,
    base: options.Base = None,
    history: options.History = None,
    json: options.Json = False,
) -> None:
    """Run tests, and say what happened to each.

    Options win over the suite's keys, and those win over the defaults.
    """
    from gpulane.cli.pytest_arguments import asks_for_a_list, without_processes
    from gpulane.model.planning import PlanRequest
    from gpulane.model.runs import RunRequest, Settings
    from gpulane.report.actions import show_in_step
    from gpulane.report.printing import name_page, print_report
    from gpulane.run.command import run as run_jobs
    from gpulane.util.console import print_text

    paths = tuple(itertools.takewhile(lambda argument: not argument.startswith("-"), arguments or ()))
    pytest_args, processes = without_processes((arguments or ())[len(paths) :])
    list_only = asks_for_a_list(pytest_args)
    if list_only and (json or resume):
        raise InputError("--collect-only runs nothing and prints a list, so leave out --json and --resume")
    if paths and (plan or target or suite):
        raise InputError("PATHs make a suite of their own, so leave out --plan, --target and --suite")
    if resume and out and resume.resolve() != out.resolve():
        raise InputError("--resume DIR adds to DIR itself; leave out --out")
    request = RunRequest(
        out=resume or out or DEFAULT_OUT,
        resume=resume is not None,
        paths=paths,
        pytest_args=pytest_args if paths else (),
        list_only=list_only,
        planning=PlanRequest(
            config=config,
            targets=target or (),
            suites=suite or (),
            timings=timings or (),
            branch=branch,
            labels=label,
            base=base,
            history=history,
        ),
        plan_file=plan,
        jobs=tuple(job or ()),
        shard=_parse_shard(shard) if shard is not None else None,
        settings=Settings(
            workers=processes if workers is None else _parse_workers(workers),
            timeout=timeout,
            job_timeout=job_timeout,
            silence_timeout=silence_timeout,
            retries=retries,
            isolation=isolation.value if isolation else None,
            python=python,
            args=None if paths else pytest_args or None,
            allow_all_skipped=allow_all_skipped or None,
        ),
    )
    report, exit_code, text, root = run_jobs(request)
    print_text(text, sys.stderr if json else None)
    if exit_code or not list_only:
        print_report(report, "json" if json else "text", results=request.out, root=root)
    if not plan and not list_only:  # a pipeline's jobs leave that to its `report`
        show_in_step(report)
    if not list_only:
        name_page(request.out, as_json=json)
    raise typer.Exit(exit_code)


def _parse_workers(text: str) -> int:
    if text != "auto" and not (text.isdecimal() and int(text)):
        raise InputError(f"--workers takes a number from 1, or auto, not {text!r}")
    return 0 if text == "auto" else int(text)


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {text}: write I/N with I from 1 to N, such as 2/3")
    return int(match[1]), int(match[2])
