"""The rules for several tries also hold for JUnit that other tools wrote."""

import pytest

from gpulane.results.junit.reader import read_junit
from gpulane.triage.explain import findings_for_cases

KEY, VALUE = 'type="KeyError" message="KeyError: 1"', 'type="ValueError" message="ValueError: 2"'


def finding_for(tmp_path, tries):
    path = tmp_path / "junit.xml"
    path.write_text(f'<testsuite><testcase classname="a" name="b">{tries}</testcase></testsuite>')
    (finding,) = findings_for_cases(read_junit(path))
    return finding


@pytest.mark.parametrize(
    "tries",
    [
        f"<failure {KEY}/><rerunFailure {VALUE}/>",
        f"<rerun {KEY}/><failure {VALUE}/>",
        f"<rerunFailure {KEY}/><rerunFailure {VALUE}/>",
    ],
)
def test_the_first_try_is_the_finding(tmp_path, tries):
    finding = finding_for(tmp_path, tries)
    assert ("KeyError" in finding.summary, "ValueError" in finding.action) == (True, True)


@pytest.mark.parametrize(
    ("message", "blocks"),
    [
        ("RuntimeError: CUDA error: an illegal memory access was encountered", True),
        ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Segmentation fault.", True),
        ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.", False),
        ("AssertionError: assert 0.0011 == 0.001", False),
    ],
)
def test_a_later_pass_does_not_excuse_a_fatal_error(tmp_path, message, blocks):
    assert finding_for(tmp_path, f'<flakyFailure message="{message}"/>').blocking == blocks
