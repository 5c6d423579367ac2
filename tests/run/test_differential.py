"""A short differential run against pytest. scripts/bench/differential.py makes a long one."""

import pytest

from support.differential.compare import compare_seeds, result_differences, verdict_differences
from support.differential.judge import Results

TEST = ("tests/s0/test_a.py", "", "test_a")
FAILED = Results({TEST: "failed"}, {TEST: "KeyError: 1"})


def test_gpulane_agrees_with_pytest():
    comparisons = list(compare_seeds(range(3)))
    assert [(one.seed, difference) for one in comparisons for difference in one.differences] == []
    assert {outcome for one in comparisons for outcome in one.outcomes} == {"passed", "failed", "skipped"}


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (FAILED, Results({TEST: "passed"})),
        (FAILED, Results()),
        (FAILED, Results({TEST: "failed"}, {TEST: "another error"})),
        (Results(), FAILED),
        (Results(broken={TEST[0]}), Results()),
        (Results(), Results(broken={TEST[0]})),
    ],
)
def test_the_comparison_sees_a_difference(expected, actual):
    assert len(list(result_differences(expected, actual, red=set()))) == 1
    assert not list(result_differences(expected, expected, red=expected.broken))


def test_another_suites_failure_does_not_stand_for_one_that_is_excused():
    findings = [{"blocking": True, "verdict": "test", "tests": ["tests/s1/test_b.py::test_b"]}]
    (difference,) = verdict_differences(["tests/s0"], FAILED, 1, {"verdict": "test", "findings": findings})
    assert difference.startswith("tests/s0: fails under pytest")
