"""A command's known failure does not stand for the others in its output."""

import pytest

from gpulane.model.attempts import Failure, Result
from gpulane.model.project import Suite
from gpulane.publish.comment.headline import answer
from support.results import Results, job, plan_of

OLD = 'Traceback (most recent call last):\n  File "b.py", line 1, in f\n    assert a\nAssertionError: far\n'
NEW = 'Traceback (most recent call last):\n  File "c.py", line 1, in f\n    d[k]\nKeyError: head_dim\n'


def command_run(life, output):
    suite = Suite(name="unit", kind="command", command="all.sh")
    plan = plan_of(job("j", target="gfx942"), suites=[suite], commit=life.commit())
    results = Results(life.folder / plan.commit, plan)
    failure = Failure(kind="exit", message="The command exited with status 1", output=output)
    results.attempt("j", Result(test="unit 1/1", outcome="failed", failure=failure))
    return results.out


@pytest.mark.parametrize(
    ("more", "claim"),
    [
        ("Running c.py\n", "Probably not your change"),
        (NEW, "Probably your change"),
        ("c.py did not work, it failed\n", "Possibly your change"),
        ("[gpulane left out 900 bytes]\n", "Possibly your change"),
    ],
)
def test_every_failure_must_be_known(life, more, claim):
    life.add(command_run(life, OLD))
    life.branch("topic")
    assert answer(life.report(command_run(life, OLD + more))).line.startswith(claim)
