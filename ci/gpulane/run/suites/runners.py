"""Says how each kind of suite is run and resumed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from gpulane.model.project import SuiteKind
from gpulane.run.context import JobContext
from gpulane.run.flags.run import RunFlags
from gpulane.run.resuming import EarlierAttempts, RemainingWork, remaining_parts, remaining_whole
from gpulane.run.suites.command import run_command
from gpulane.run.suites.compiled import run_ctest, run_gtest
from gpulane.run.suites.pytest import run_pytest
from gpulane.run.suites.script import run_script
from gpulane.run.suites.scripts import run_scripts


@dataclass(frozen=True, kw_only=True)
class SuiteRunner:
    remaining: Callable[[EarlierAttempts], RemainingWork]  # asked first, before any GPU is leased
    run: Callable[[JobContext, RemainingWork], None]  # between set-up and tear-down


Runners = Mapping[SuiteKind, SuiteRunner]

RUNNERS: Runners = {
    "pytest": SuiteRunner(remaining=remaining_parts, run=run_pytest),
    "script": SuiteRunner(remaining=remaining_whole, run=run_script),
    "scripts": SuiteRunner(remaining=remaining_parts, run=run_scripts),
    "ctest": SuiteRunner(remaining=remaining_parts, run=run_ctest),
    "gtest": SuiteRunner(remaining=remaining_parts, run=run_gtest),
    "command": SuiteRunner(remaining=remaining_whole, run=run_command),
}


def with_flags(runners: Runners, flags: RunFlags) -> Runners:
    """Lets the pytest jobs of one run share what pytest's options need to know."""
    return {**runners, "pytest": replace(runners["pytest"], run=partial(run_pytest, flags=flags))}
