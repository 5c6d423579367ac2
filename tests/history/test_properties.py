"""Random pasts, held against the definitions of the labels."""

import random
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from gpulane.history.analysis.baseline import Base, Lineage, trusted_runs
from gpulane.history.analysis.flakes import Flakes
from gpulane.history.analysis.labels import FailingTest, label_test
from gpulane.history.analysis.suspects import find_suspects
from gpulane.model.history import (
    ABSENT,
    HistoryPolicy,
    MachineTime,
    Origin,
    ResultRow,
    RunSummary,
    SuiteSummary,
    TestFailure,
)

GROUP = ("gfx942", "unit")


class Run:
    """Every test passed, but for those of `troubles`."""

    def __init__(self, number, origin, troubles=(), *, absent=False, **fields):
        fields = {"complete": True, "green": not troubles, "tests": 1, **fields}
        self.sheets = {
            GROUP: SuiteSummary(target=GROUP[0], suite=GROUP[1], troubles=tuple(troubles), **fields)
        }
        self.summary = RunSummary(id=str(number), time=number, origin=origin, sheets=(self.sheets[GROUP],))
        self._absent = absent

    def row(self, group, test):
        for trouble in self.sheets[group].troubles:
            if trouble.test == test:
                return ResultRow("flaky" if trouble.passed else "failed", 1.0, (trouble.fingerprint,))
        return ABSENT if self._absent else ResultRow("passed")

    def is_sound(self):
        return True


@dataclass
class Past:
    commit: int
    kind: str
    outcome: str  # "passed", "absent", or a fingerprint, with "+" where the retry passed
    complete: bool
    environment: str

    def run(self, number):
        origins = {
            "main": {"branch": "main"},
            "release": {"branch": "release/2.9"},
            "pull": {"pull_request": "7", "base": "main"},
            "modified": {"branch": "main", "modified": True},
        }
        failed = self.outcome[0] in "xy"
        trouble = TestFailure(
            test="t", fingerprint=self.outcome[0], kind="test/assertion", passed="+" in self.outcome
        )
        return Run(
            number,
            Origin(commit=f"{self.commit:040}", **origins[self.kind]),
            [trouble] if failed else [],
            absent=self.outcome == "absent",
            complete=self.complete,
            environment=self.environment,
        )


pasts = st.builds(
    Past,
    st.integers(0, 3),
    st.sampled_from(["main", "main", "main", "release", "pull", "modified"]),
    st.sampled_from(["passed", "absent", "x", "x", "x+", "y", "y+"]),
    st.sampled_from([True, True, False]),
    st.sampled_from("aab"),
)


@settings(max_examples=500)
@given(st.lists(pasts, max_size=8), st.integers(0, 3))
def test_a_failure_is_excused_only_on_evidence_from_its_base(history, merge_base):
    runs = [past.run(number) for number, past in enumerate(history)][::-1]
    on_main = trusted_runs(runs, HistoryPolicy()).get("main", [])
    lineage = Lineage({f"{commit:040}": merge_base - commit for commit in range(merge_base + 1)}, whole=True)
    failing = FailingTest(GROUP, "t", "x")
    label = label_test(failing, Base("main", on_main, lineage), Flakes(on_main, [])).label
    assert label != "flaky"

    main = [past for past in history if past.kind == "main"]
    before = [past for past in main if past.complete and past.commit <= merge_base]
    baseline = [past.outcome for past in before if past.commit == max(one.commit for one in before)]
    passes = {(past.commit, past.environment) for past in main if past.outcome in ("passed", "x+", "y+")}
    is_flaky = any(past.outcome[0] == "x" and (past.commit, past.environment) in passes for past in main)
    since = range(max((past.commit for past in before), default=0) + 1, merge_base + 1)
    partial = [past.outcome for past in sorted(main, key=lambda past: past.commit) if past.commit in since]
    was_over = [outcome for outcome in partial if outcome != "absent"][-1:] not in ([], ["x"])
    if label == "on-base":
        assert not was_over
        assert [outcome for outcome in baseline if outcome != "absent"][-1] == "x"
    elif not is_flaky and "x" not in baseline:
        assert label == ("new" if baseline else None)
    if set(baseline) == {"x"} and not was_over:
        assert label == "on-base"


def fleet(seed, bad_rate):
    """60 runs on 4 nodes with 4 GPUs each, of which one run in five has a flaky failure."""
    chance, runs = random.Random(seed), []
    for number in range(60):
        node = f"n{chance.randrange(4)}"
        gpus = [chance.choice("0123")] if chance.random() < 0.2 else []
        gpus += ["2"] if node == "n1" and chance.random() < bad_rate else []
        troubles = [
            TestFailure(
                test=f"{chance.random()}",
                fingerprint="x",
                kind="test/assertion",
                passed=True,
                node=node,
                gpus=(gpu,),
            )
            for gpu in gpus
        ]
        booking = MachineTime(attempt=str(number), node=node, gpus=tuple("0123"))
        runs.append(Run(number, Origin(commit=str(number), branch="main"), troubles, bookings=(booking,)))
    return [(suspect.node, suspect.gpu) for suspect in find_suspects(runs[::-1])]


def test_machines_that_are_alike_are_seldom_suspect_and_a_bad_gpu_nearly_always_is():
    assert sum(bool(fleet(seed, 0.0)) for seed in range(100)) <= 10
    assert sum(("n1", "2") in fleet(seed, 0.7) for seed in range(100)) >= 90
