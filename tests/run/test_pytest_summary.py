from pathlib import Path

import pytest

from gpulane.model.attempts import Failure
from gpulane.model.pytest_options import Given
from gpulane.model.report import Case
from gpulane.run.flags.cache import PytestCache
from gpulane.run.flags.summary import render_summary

FAILURE = Failure(message="assert 0\nmore", details="::error::traceback")
CASES = [
    Case(test="t.py::slow", outcome="passed", seconds=2),
    Case(test="t.py::bad", outcome="failed", seconds=1, failure=FAILURE),
    Case(test="t.py::one", outcome="skipped", reason="no GPU"),
    Case(test="t.py::two", outcome="skipped", reason="no GPU"),
    Case(test="t.py::known", outcome="skipped", reason="xfail: bug"),
    Case(test="t.py::mended", outcome="passed", reason="xpass: "),
    Case(test="t.py::unrun", outcome="error", failure=Failure(kind="not-run")),
]
SKIPS = "SKIPPED [2] t.py: no GPU"


@pytest.mark.parametrize(
    ("given", "lines"),
    [
        (Given(), []),
        (Given(reportchars="s"), [SKIPS]),
        (
            Given(reportchars="a"),
            [SKIPS, "XFAIL t.py::known - bug", "XPASS t.py::mended", "FAILED t.py::bad - assert 0"],
        ),
        (Given(reportchars="aNp"), ["PASSED t.py::slow"]),
        (Given(durations=2), ["2.00s t.py::slow", "1.00s t.py::bad"]),
        (Given(tbstyle="line"), ["t.py::bad: assert 0"]),
        (Given(tbstyle="short"), ["| ::error::traceback"]),
    ],
)
def test_sections(given, lines):
    assert [line for line in render_summary(given, CASES, "").splitlines() if line[:1] not in "=_"] == lines


def test_the_cache_keeps_what_a_run_did_not_settle(tmp_path):
    cache = PytestCache(tmp_path / "cache", rootdir=Path("/project/tests"), root=Path("/project"))
    names = ["t.py", "t.py::mended", "t.py::unrun", "t.py::bad", "other.py::x"]
    cache.update([Case(test=f"tests/{name}", outcome="failed") for name in names])
    cases = [Case(test=f"tests/{case.test}", outcome=case.outcome, failure=case.failure) for case in CASES]
    cache.update([*cases, Case(test="tests/t.py::bad", outcome="passed", target="another")])
    assert cache.failures_in("tests/t.py", cache.last_failed()) == ("t.py::unrun", "t.py::bad")
    assert "other.py::x" in cache.last_failed()
