"""Finds what `${NAME}` in a target's or a suite's `env` stands for in an executor."""

from collections.abc import Collection

from gpulane.executors.base import Executor
from gpulane.model.project import Suite, Target
from gpulane.util.expansion import Table, expand, literal, names_in

_ASKING_SECONDS = 60


def env_table(owner: Target | Suite) -> Table:
    """Returns its `env` in the form to expand. In a plan of release 0.1.0, `${` is plain text."""
    return owner.env if owner.expands_env is True else literal(owner.env)


def inherited(executor: Executor, names: Collection[str]) -> dict[str, str]:
    """Returns those of these variables that a command finds set. Raises FindingError."""
    found = {name: executor.env[name] for name in names if name in executor.env}
    if executor.image and (others := sorted(set(names) - set(found))):
        # The image sets some, and the engine adds more, such as HOME.
        lines = [f'[ -z "${{{name}+set}}" ] || printf "{name}=%s\\0" "${name}"' for name in others]
        done = executor.run(["/bin/sh", "-c", "\n".join(lines)], {}, timeout=_ASKING_SECONDS)
        found |= dict(entry.split("=", 1) for entry in done.text.split("\0")[:-1] if "=" in entry)
    return found


def env_for_checks(executor: Executor, *owners: Target | Suite) -> dict[str, str]:
    """Returns the variables that can be known before a job starts. The job itself reports the others."""
    tables = list(map(env_table, owners))
    return expand(tables, inherited(executor, names_in(tables)), may_wait=lambda name: True)
