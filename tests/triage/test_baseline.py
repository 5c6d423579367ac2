"""`--baseline`: what a passing run also printed is not the cause."""

import pytest

from gpulane.cli.commands.triage import triage_paths
from gpulane.util.errors import InputError

GREEN = "Finished: SUCCESS\n"
RED = "script returned exit code 1\nFinished: FAILURE\n"
PROBE = "10:00:{0} upload 4{0}17 failed after 0.{0} s: HTTP Error 503 from https://stats.example\n"
CAUGHT = 'Traceback (most recent call last):\n  File "a.py", line 9, in go\n    go()\nKeyError: 3\n'
NO_HOST = "curl: (6) Could not resolve host: files.example\n"


@pytest.fixture
def triage(tmp_path):
    def run(red, green):
        (tmp_path / "red.log").write_text(red)
        (tmp_path / "green.log").write_text(green)
        baseline = str(tmp_path / "green.log")
        return triage_paths(
            [str(tmp_path / "red.log")], config=None, junit=None, explain=True, baseline=baseline
        )

    return run


@pytest.mark.parametrize(
    ("red", "green", "verdict"),
    [
        (PROBE.format(11) + "top-1 is 71.2\n", PROBE.format(42), "unknown"),
        (PROBE.format(11), PROBE.format(42).replace("503", "200"), "infra"),
        (CAUGHT + NO_HOST, CAUGHT, "infra"),
        (CAUGHT + NO_HOST, "all is well\n", "test"),
        ("error: the download stalled\ngiving up\n", "error: the download stalled\n", "unknown"),
        (f"____ test_a ____\n{CAUGHT}=== 1 failed in 1s ===\n{NO_HOST}", CAUGHT, "test"),
    ],
)
def test_only_news_counts(triage, red, green, verdict):
    assert triage(red + RED, green + GREEN).verdict == verdict


def test_it_is_explained_and_never_makes_a_failure_green(triage):
    report = triage(NO_HOST, NO_HOST)
    assert report.verdict == "unknown"
    assert any("the passing run printed it too" in note for note in report.notes)


@pytest.mark.parametrize(("green", "complaint"), [(NO_HOST + RED, "a job that failed"), ("", "holds no log")])
def test_a_baseline_must_have_passed(triage, green, complaint):
    with pytest.raises(InputError, match=complaint):
        triage(NO_HOST + RED, green)
