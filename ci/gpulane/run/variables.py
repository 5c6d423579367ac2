"""Works out a job's variables: the target's and suite's `env`, then set-up's, then an override's."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from gpulane.executors.base import Executor
from gpulane.executors.variables import env_table, inherited
from gpulane.model.findings import FindingError
from gpulane.model.plan import Job
from gpulane.model.project import Suite, Target
from gpulane.model.root_causes import make_finding
from gpulane.plan.items import override_envs
from gpulane.util import limits
from gpulane.util.errors import InputError
from gpulane.util.expansion import ExpansionError, Table, expand, literal, names_in
from gpulane.util.files import read_text
from gpulane.util.processes import Variables
from gpulane.util.secrets import learn_secrets, redactor, reference

HANDOVER = "GPULANE_ENV"  # names the file to which set-up adds variables

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII)


def command_variables(suite: Suite, job: Job) -> dict[str, str]:
    """Returns the variables that tell a `command` which tests to run."""
    own = {"TEST_CONFIG": suite.name, "SHARD_NUMBER": str(job.shard), "NUM_TEST_SHARDS": str(job.shards)}
    return own if suite.command else {}


def read_handover(path: Path) -> dict[str, str]:
    """Reads the NAME=VALUE lines that set-up has written. Raises FindingError."""
    action = f'Write one variable a line, as in `echo "NAME=VALUE" >> "${HANDOVER}"`.'
    try:
        lines = read_text(path, limit=limits.CONFIG).split("\n")
    except InputError as error:
        problem = str(error).replace(str(path), f"Set-up's ${HANDOVER}")
        raise FindingError(make_finding("unknown", None, problem, action=action)) from None
    handed = {}
    for number, line in enumerate(lines, 1):
        if found := _ASSIGNMENT.fullmatch(line):
            handed[found[1]] = found[2]
        elif line:  # not shown, since it may be part of a secret
            problem = f"Line {number} that set-up wrote to ${HANDOVER} is not NAME=VALUE"
            raise FindingError(make_finding("unknown", None, problem, action=action))
    return handed


class JobVariables:
    """Every method raises FindingError if `env` uses a variable that is not set."""

    def __init__(
        self, executor: Executor, target: Target, suite: Suite, given: Variables, files: Iterable[str] = ()
    ) -> None:
        """`given` holds what gpulane itself sets for all of the job's processes."""
        self._suite, self._files = suite, list(files)
        self._tables = [env_table(target), env_table(suite)]
        self._overrides = [override.env for override in suite.overrides if override.env]
        names = names_in([*self._tables, *self._overrides])
        self._outer = _changed(inherited(executor, names), {n: given[n] for n in names if n in given})
        self._in_container = executor.image is not None
        self._handed: dict[str, str] = {}
        self._is_set_up = False
        self.env: dict[str, str] = {}  # it changes in place
        self.values: list[str] = []  # of all files, for the workers to mask
        self._update()

    def hand_over(self, handed: Table) -> bool:
        """Takes all that set-up has written so far, and says whether any of it is new."""
        if handed == self._handed:
            return False
        self._handed = dict(handed)
        self._update()
        return True

    def end_setup(self) -> None:
        self._is_set_up = True
        self._update()

    def of_process(self, file: str | None, given: Variables) -> dict[str, str]:
        """Returns what differs from `env` for a process that runs this file, and is `given` its own GPUs."""
        own = self._expand(self._own(file), self._handed, _changed(self._outer, given), self._may_wait)
        return {name: value for name, value in own.items() if self.env.get(name) != value}

    def for_repro(self, file: str | None = None) -> dict[str, str]:
        """Returns a command's variables, with references to those that it must read where it is run.

        Those are secrets, and in a container all that set-up hands over, since `gpulane shell` runs it again.
        """
        known = redactor()
        outer = {name: reference(name) if known.text(v) != v else v for name, v in self._outer.items()}
        handed = {
            name: reference(name) if self._in_container or known.text(value) != value else value
            for name, value in self._handed.items()
        }
        own = self._expand(self._own(file), handed, outer, self._may_wait)
        return {name: value for name, value in own.items() if value != reference(name)}

    def awaiting_setup(self) -> dict[str, str]:
        """Returns the variables that use what set-up has yet to hand over, with references to that."""
        awaited = {name: reference(name) for name in names_in(self._tables) if self._may_wait(name)}
        own = self._expand([], self._handed, awaited | self._outer, self._may_wait)
        return {name: value for name, value in own.items() if name not in self.env}

    def _own(self, file: str | None) -> Sequence[Table]:
        return override_envs(self._suite, [file])[file] if file else ()

    def _may_wait(self, name: str) -> bool:
        """Whether set-up is seen to set it. Otherwise it must not run at all with a variable missing."""
        return not self._is_set_up and any(re.search(rf"\b{name}=", step) for step in self._suite.setup)

    def _update(self) -> None:
        self.env.update(self._expand([], self._handed, self._outer, self._may_wait))
        by_file = override_envs(self._suite, self._files).values()
        for own in {tuple(map(id, own)): own for own in by_file if own}.values():
            self._expand(own, self._handed, self._outer, lambda name: not self._is_set_up)
        self.values = []
        for count in range(len(self._overrides) + 1):
            variables = self._expand(self._overrides[:count], self._handed, self._outer, lambda name: True)
            learn_secrets(variables)
            self.values += variables.values()

    def _expand(
        self, own: Sequence[Table], handed: Table, outer: Table, may_wait: Callable[[str], bool]
    ) -> dict[str, str]:
        try:
            return expand([*self._tables, literal(handed), *own], outer, may_wait)
        except ExpansionError as error:
            action = "Let one of them spell out its value." if error.circular else self._remedy(error.wanted)
            raise FindingError(make_finding("unknown", None, str(error), action=action)) from None

    def _remedy(self, name: str) -> str:
        where = "in the image or its `pass_env`" if self._in_container else "on the runner"
        return (
            f"Set it {where}, list it in the suite's `secrets`, or write `${{{name}:-default}}`. "
            "Tests get no CI token, and a fork's get no secret. For a literal `${`, write `$${`."
        )


def _changed(variables: Mapping[str, str], changes: Variables) -> dict[str, str]:
    return {name: value for name, value in {**variables, **changes}.items() if value is not None}
