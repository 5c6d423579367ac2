"""Acts on those of pytest's arguments that can be seen before any job starts."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Sequence

from gpulane.model.plan import Job
from gpulane.model.project import Suite
from gpulane.run.flags.unsupported import plain_command, refusal, unsupported_word
from gpulane.run.selection import RunSelection, with_settings
from gpulane.util.errors import InputError
from gpulane.util.pytest_words import options_in
from gpulane.util.secrets import mask


def _pytest_jobs(selection: RunSelection) -> Iterator[tuple[Job, Suite, list[str]]]:
    """Yields each pytest job with its suite, and all the arguments that it gets besides addopts."""
    plan = with_settings(selection.plan, selection.settings)
    for job in selection.jobs:
        suite, target = plan.suites[job.suite], plan.targets[job.target]
        if suite.traits.needs_pytest:
            env, words = {**({} if target.image else os.environ), **target.env, **suite.env}, []
            with contextlib.suppress(ValueError):  # pytest will say what is wrong with it
                words = shlex.split(env.get("PYTEST_ADDOPTS", ""))
            yield job, suite, [*words, *suite.args]


def check_arguments(selection: RunSelection, paths: Sequence[str]) -> None:
    """Raises InputError for arguments that no job can honour, before anything is written."""
    jobs = list(_pytest_jobs(selection))
    if selection.settings.args and selection.jobs and not jobs:
        raise InputError(
            f"{selection.settings.args[0]} is no option of gpulane's, and no chosen suite runs pytest"
        )
    for job, suite, words in jobs:
        if option := unsupported_word(words):
            python = selection.settings.python or selection.plan.targets[job.target].python
            command = mask(plain_command(python, paths or suite.paths, suite.args))
            in_image = selection.plan.targets[job.target].image
            where = f" in `gpulane shell --target {job.target}`" if in_image else ""
            raise InputError(f"{refusal(option)}. Run this{where} instead:\n  {command}")


def junit_paths(selection: RunSelection) -> dict[str, str]:
    """Returns each job's --junitxml, so that a job that fails before pytest starts still writes it."""
    return {
        job.id: os.path.abspath(selection.root / os.path.expanduser(option.value))
        for job, _, words in _pytest_jobs(selection)
        for option in options_in(words)
        if option.name in ("--junitxml", "--junit-xml") and option.value and "$" not in option.value
    }
