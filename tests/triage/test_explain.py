import pytest
from msgspec.structs import replace

from gpulane.model.attempts import Failure
from gpulane.model.report import Case
from gpulane.triage import explain
from gpulane.triage.explain import findings_for_cases
from support.results import ASSERTION, DISK_FULL


def failing(number, failure):
    return Case(test=f"test_a.py::test_{number}", outcome="failed", failure=failure)


def test_a_program_is_explained_by_its_output():
    output = "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\nKeyError: 'rank'"
    [finding] = findings_for_cases([failing(1, Failure(message="exit code 1", output=output))])
    assert (finding.cause, finding.summary) == ("exception", "KeyError: 'rank'")


def test_a_test_that_never_started_is_not_blamed():
    [finding] = findings_for_cases([failing(1, Failure(kind="not-run", message="Required Files Missing"))])
    assert finding.verdict == "unknown"


def test_a_real_failure_is_found_behind_many_infrastructure_failures_with_its_message():
    cases = [
        failing(number, replace(DISK_FULL, type="", message="failed", output=str(number)))
        for number in range(50)
    ]
    cases.append(failing(50, replace(ASSERTION, type="", message="failed")))
    assert [(finding.verdict, len(finding.tests)) for finding in findings_for_cases(cases)] == [
        ("test", 1),
        ("infra", 50),
    ]


def test_the_short_cut_for_masses_of_failures_keeps_causes_apart(monkeypatch):
    monkeypatch.setattr(explain, "_READ_IN_FULL", 1)
    details = 'Traceback (most recent call last):\n  File "{}", line 1, in f\nValueError: size {}'
    failures = [Failure(details=details.format(file, n)) for file in ("a.py", "b.py") for n in range(10, 15)]
    findings = findings_for_cases(failing(*numbered) for numbered in enumerate([*failures, DISK_FULL]))
    assert [(f.verdict, len(f.tests)) for f in findings] == [("test", 5), ("test", 5), ("infra", 1)]


@pytest.mark.parametrize(
    ("message", "output", "cause", "shown"),
    [
        ("SEGFAULT", "", "crash", "SEGFAULT"),
        ("Subprocess aborted", "free(): invalid pointer", "crash", "free(): invalid pointer"),
        ("Timeout", "", "timeout", "Timeout"),
        ("", "FAILED: gemm: Max diff: 0.5", "assertion", "Max diff"),
        ("Failed", "HIP error: no ROCm-capable device is detected", "gpu-unavailable", "no ROCm-capable"),
        ("Failed", "connect: Connection timed out", "assertion", "Failed"),
    ],
)
def test_ctest_s_results(message, output, cause, shown):
    found = explain.Explainer(()).explain_case(
        Case(test="gemm", outcome="failed", failure=Failure(message=message, output=output))
    )
    assert found.cause == cause
    assert any(shown in line.text for line in found.evidence)
