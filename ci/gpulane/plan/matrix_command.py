"""Writes the file of `gpulane plan --matrix`, the first step of a pipeline."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from gpulane.engines.detect import detect_engine, new_manifest
from gpulane.model.attempts import Fault
from gpulane.model.findings import Evidence
from gpulane.model.matrix import Matrix
from gpulane.model.plan import Plan
from gpulane.model.root_causes import make_finding
from gpulane.plan.matrix import make_matrix
from gpulane.plan.plans import with_id
from gpulane.results.attempts import AttemptWriter
from gpulane.results.locks import idle_folder
from gpulane.results.plans import read_plan, write_output, write_plan
from gpulane.util import git
from gpulane.util.errors import InputError


@contextmanager
def writing_matrix(path: Path | None, plan_file: Path | None) -> Iterator[None]:
    """Writes the matrix once `plan_file` is made. If that fails, it records why for `gpulane report`."""
    if path is None:
        yield
        return
    if plan_file is None or plan_file.resolve() == path.resolve():
        raise InputError("--matrix needs --out DIR, and a file other than DIR/plan.json, which the jobs read")
    try:
        yield
        _require_work(plan := read_plan(plan_file))
        matrix = make_matrix(plan)
    except InputError as error:
        with suppress(OSError, InputError), idle_folder(plan_file.parent):
            _record(error, plan_file)
        raise
    write_matrix(path, matrix)


def _require_work(plan: Plan) -> None:
    """A change may need no test. A run that a person or a schedule started must not pass with none."""
    change = detect_engine().context().change
    if plan.jobs or not (change.by_hand or change.event == "schedule"):
        return
    problem = "no suite has this schedule; correct `on`, and run `gpulane init --upgrade`"
    if change.by_hand:
        problem = f"this manual run has no job; name one of the suites {', '.join(plan.untriggered)}"
    raise InputError("\n  ".join([problem, *(f"{suite} {why}" for suite, why in plan.untriggered.items())]))


def write_matrix(path: Path, matrix: Matrix) -> None:
    # On one line, as an output of a step.
    write_output(
        path, json.dumps(msgspec.to_builtins(matrix), separators=(",", ":")) + "\n", "matrix", "--matrix"
    )


def _record(error: InputError, plan_file: Path) -> None:
    plan = with_id(Plan(id="", commit=git.head_commit(Path.cwd()), targets={}, suites={}, jobs=()))
    lines = [line.strip() for line in str(error).splitlines()]
    finding = make_finding(
        "build",
        "configure",
        f"No plan could be made: {' '.join(lines[:2])}",
        evidence=[Evidence("gpulane plan", 0, line) for line in lines],
        action="Author: correct this. `gpulane plan` shows it on any machine.",
    )
    # The fault comes first: alone, a plan with no jobs would pass.
    writer = AttemptWriter(plan_file.parent, new_manifest("doctor", plan.id, "plan", plan.commit))
    writer.append(Fault(step="plan", finding=finding))
    writer.end()
    write_plan(plan_file, plan)
