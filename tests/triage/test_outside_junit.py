"""Failures in a command's output, beside those of its JUnit."""

import pytest

from gpulane.model.attempts import Failure, Result
from gpulane.triage.outside_junit import failures_outside_junit

PYTEST = """\
============================= test session starts ==============================
=================================== FAILURES ===================================
__________________________________ test_add[1] _________________________________
>       assert 1 == 2
E       assert 1 == 2
test_a.py:2: AssertionError
=========================== short test summary info ============================
FAILED test_a.py::test_add[1] - assert 1 == 2
========================= 1 failed, 1 passed in 0.02s ==========================
"""
GTEST = "[ RUN      ] Gemm.Small\ngemm.cc:10: Failure\nExpected: 1\n[  FAILED  ] Gemm.Small (0 ms)\n"
CTEST = """\
1/2 Test #1: add ..............................***Exception: SegFault  0.00 sec
50% tests passed, 1 tests failed out of 2
The following tests FAILED:
\t  1 - add (SEGFAULT)
Errors while running CTest
make: *** [Makefile:71: test] Error 8
"""
TRACEBACK = 'Traceback (most recent call last):\n  File "/x/check.py", line 1, in <module>\n    check()\n'
SECOND = {
    "head_dim": f"{TRACEBACK}KeyError: 'head_dim'\n",
    "max diff": f"{TRACEBACK}AssertionError: max diff of test_add\n",
    "Segmentation fault": "all.sh: line 3: 123 Segmentation fault      (core dumped) ./bench\n",
    "undefined": 'k.cu(12): error: identifier "x" is undefined\n',
    "assert 3": PYTEST.replace("test_add", "test_sub").replace("assert 1", "assert 3"),
}


def outside(output, test, printed=""):
    command = Failure(kind="exit", message="The command exited with status 1", output=output)
    failed = Result(test=test, classname="a", outcome="failed", failure=Failure(message="no", output=printed))
    return [finding.summary for finding in failures_outside_junit(command, [failed], ())]


@pytest.mark.parametrize(
    ("output", "test"),
    [(PYTEST, "test_add[1]"), (GTEST, "Small"), (CTEST, "add"), ("FAILED (failures=1)\n", "x"), ("", "x")],
)
def test_a_runners_own_account_of_the_failed_test_is_no_second_failure(output, test):
    assert outside(output, test) == []


def test_what_the_failed_test_printed_is_no_second_failure():
    assert outside(SECOND["head_dim"] + CTEST, "add", printed=SECOND["head_dim"]) == []


@pytest.mark.parametrize("words", SECOND)
@pytest.mark.parametrize("order", [1, -1])
def test_a_second_failure_is_found_before_or_after(words, order):
    (summary,) = outside("".join([PYTEST, SECOND[words]][::order]), "test_add[1]")
    assert words in summary
