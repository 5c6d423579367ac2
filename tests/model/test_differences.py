"""The messages come from the libraries themselves. GoogleTest's were printed by a compiled test."""

import math
import unittest

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulane.model.attempts import Failure
from gpulane.model.differences import difference_of, shown_difference, what_differed
from gpulane.model.report import Case
from gpulane.triage.explain import findings_for_cases
from gpulane.triage.failures import explain_failure
from gpulane.triage.logs import triage_log

CHECK = unittest.TestCase()
SCALARS = "AssertionError: Scalars are not close!\n\nExpected {} but got 0.5.\nAbsolute difference: 0.25"


def differed(check, *args, **options):
    """What is read from the message, which must be the same in pytest's traceback."""
    with pytest.raises(AssertionError) as raised:
        check(*args, **options)
    message = f"AssertionError: {raised.value}"
    assert what_differed("\n".join(f"E   {line}" for line in message.split("\n"))) == what_differed(message)
    return what_differed(message)


def equal(left, right):
    assert left == right, "at step 3"


def below(value, limit):
    assert value < limit


def finding_of(failure):
    (finding,) = findings_for_cases([Case(test="t.py::t", outcome="failed", failure=failure)])
    return finding


def test_torch():
    import torch

    close, of = torch.testing.assert_close, torch.tensor
    assert differed(close, of([1.0, 2, 3]), of([1.0, 2.5, 3])) == (
        "largest difference 0.5 at [1] (1e-05 allowed); "
        "relative 0.2 (1.3e-06 allowed); 1 of 3 elements differs"
    )
    assert (
        differed(close, of([[1, 2]]), of([[0, 5]]))
        == "largest difference 3 at [0, 1]; 2 of 2 elements differ"
    )
    assert differed(close, 0.5, 0.75).startswith("expected 0.75, got 0.5; difference 0.25 (1e-07 allowed)")
    assert differed(close, of([1]), of([1, 2])) == "expected shape torch.Size([2]), got torch.Size([1])"
    nested = differed(close, {"w": of([math.nan])}, {"w": of([1.0])}, msg="step 3\n{}".format)
    assert nested.startswith("largest difference nan at [0]")
    assert nested.endswith("in item ['w']")


@pytest.mark.parametrize(
    ("check", "args", "parts"),
    [
        (np.testing.assert_allclose, ([1.0, 2], [1.0, 2.5], 1e-3), ["0.5 (tolerance rtol=0.001, atol=0)"]),
        (np.testing.assert_allclose, ([1.0, 2], [1.0, 2.5]), ["expected 2.5, got 2.0 at [1]", "1 of 2"]),
        (np.testing.assert_allclose, (np.ones(2), np.ones(3)), ["expected shape (3,), got (2,)"]),
        (np.testing.assert_allclose, ([math.nan], [1.0]), ["got array([nan])", "nan in different places"]),
        (
            np.testing.assert_array_equal,
            (np.arange(60.0), np.ones(60)),
            ["largest difference 58;", "59 of 60"],
        ),
        (np.testing.assert_almost_equal, (1.0, 1.1, 3), ["expected 1.1, got 1.0; tolerance 3 decimals"]),
        (np.testing.assert_equal, (1, 2), ["expected 2, got 1"]),
        (equal, (3, 4), ["3 != 4"]),
        (equal, (list(range(50)), [*range(49), 7]), ["49 != 7 at [49]"]),
        (equal, ({"a": 1, "b": 2}, {"a": 1, "b": 3}), ["{'b': 2} != {'b': 3}"]),
        (equal, ([1, 2], [1]), ["left contains one more item: 2"]),
        (equal, ({"a": 1}, {"a": 1, "b": 2}), ["right contains 1 more item: {'b': 2}"]),
        (equal, (0.5, pytest.approx(0.75)), ["expected 0.75 ± 7.5e-07, got 0.5"]),
        (equal, (pytest.approx(0.75), 0.5), ["expected 0.75 ± 7.5e-07, got 0.5"]),
        (equal, ([1, 2], pytest.approx([1, 4], abs=0.1)), ["expected 4 ± 0.1, got 2 at [1]", "difference 2"]),
        (below, (0.5, 0.001), ["0.5 < 0.001"]),
        (CHECK.assertEqual, (1, 2, "at step 3"), ["1 != 2"]),
        (CHECK.assertEqual, (list(range(50)), [*range(49), 7]), ["49 != 7 at [49]"]),
        (CHECK.assertEqual, ({1}, {2}), ["only in the first set: 1; only in the second set: 2"]),
        (CHECK.assertAlmostEqual, (0.5, 0.75, 3), ["0.5 != 0.75; difference 0.25 (tolerance 3 places)"]),
        (CHECK.assertAlmostEqual, (0.5, 0.75, None, "step 3", 0.1), ["difference 0.25 (0.1 allowed)"]),
    ],
)
def test_numpy_pytest_and_unittest(check, args, parts):
    found = differed(check, *args)
    assert all(part in found for part in parts), found


@pytest.mark.parametrize(
    ("message", "line"),
    [
        ("Expected equality of these values:\n  got\n    Which is: 3\n  4", "3 (got) != 4"),
        (
            "The difference between a and b is 0.25, which exceeds 1e-3, where\n"
            "a evaluates to 0.5,\nb evaluates to 0.75, and\n1e-3 evaluates to 0.001.",
            "0.5 != 0.75; difference 0.25 (0.001 allowed)",
        ),
        ("Value of: 1>2\n  Actual: false\nExpected: true", "1>2: expected true, got false"),
        ("Expected: (a) < (2), actual: 3 vs 2", "expected (a) < (2), got 3 vs 2"),
    ],
)
def test_googletest(message, line):
    text = f"g.cc:2\n{message}"
    assert finding_of(Failure(message=text, details=text)).difference == line


def test_the_values_are_no_part_of_the_fingerprint():
    failures = [Failure(type="AssertionError", message=SCALARS.format(value)) for value in (0.75, 0.25)]
    first, second = map(finding_of, failures)
    assert first.difference != second.difference
    assert first.fingerprint == second.fingerprint == explain_failure(failures[0], source="").fingerprint


@pytest.mark.parametrize(
    ("joint", "shown"),
    [
        ("The above exception was the direct cause of the following exception:", True),
        ("During handling of the above exception, another exception occurred:", False),
    ],
)
def test_a_comparison_counts_only_if_it_caused_the_error(joint, shown):
    inner = "\n".join(f"E   {line}" for line in SCALARS.format(0.75).split("\n"))
    details = f"{inner}\n\nt.py:3: AssertionError\n\n{joint}\n\nE   Exception: sample 3\n\nt.py:4: Exception"
    failure = Failure(type="Exception", message="Exception: sample 3", details=details)
    outer = finding_of(Failure(type="Exception", message=failure.message))
    assert ("expected 0.75, got 0.5" in difference_of(failure, outer)) == shown


def test_a_command_s_failure_does_not_borrow_the_next_one_s_values():
    def failed(name, message):
        frame = f'Traceback (most recent call last):\n  File "t.py", line 3, in {name}\n    check()'
        return f"{'=' * 70}\nFAIL: {name} (t.T.{name})\n{'-' * 70}\n{frame}\n{message}\n\n"

    bare, valued = failed("test_a", "AssertionError: no"), failed("test_b", SCALARS.format(0.75))
    assert finding_of(Failure(kind="exit", output=bare + valued)).difference == ""
    assert "expected 0.75" in finding_of(Failure(kind="exit", output=valued + bare)).difference


def test_it_is_not_repeated_and_holds_no_secret(monkeypatch):
    assert shown_difference(finding_of(Failure(type="AssertionError", message="assert 3 == 4"))) == ""
    monkeypatch.setenv("HF_TOKEN", "s3cr3t-value-of-a-token")
    found = finding_of(Failure(type="AssertionError", message=SCALARS.format("s3cr3t-value-of-a-token")))
    assert "got 0.5" in found.difference
    assert "s3cr3t" not in found.difference


@settings(max_examples=100)
@given(st.lists(st.sampled_from([*SCALARS.split(" "), "\n", "assert ", " == ", "comparison failed", "E "])))
def test_any_text_gives_one_line(pieces):
    assert "\n" not in what_differed(" ".join(pieces))


@pytest.mark.parametrize("margin", ["E   ", "[rank1]: ", "2026-01-02T03:04:05.0000000Z "])
def test_a_log_s_finding_says_what_differed(margin):
    frame = ["Traceback (most recent call last):", '  File "t.py", line 3, in f', "    check()"]
    log = "".join(f"{margin}{line}\n" for line in (*frame, *SCALARS.format(0.75).split("\n")))
    found = triage_log([log.encode()], source="job.log", failed=True)
    assert found[0].difference == "expected 0.75, got 0.5; difference 0.25"


def test_each_failure_in_a_googletest_log_has_its_own_values():
    log = "".join(
        f"[ RUN      ] A.{name}\ng.cc:{n}: Failure\n{message}\n[  FAILED  ] A.{name} (0 ms)\n"
        for n, name, message in [(1, "Bare", "Failed"), (2, "Lt", "Expected: (a) < (2), actual: 3 vs 2")]
    )
    found = triage_log([log.encode()], source="job.log", failed=True)
    assert [one.difference for one in found] == ["", "expected (a) < (2), got 3 vs 2"]
