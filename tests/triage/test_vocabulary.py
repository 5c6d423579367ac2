"""Every family of words against its own examples."""

import pytest

from gpulane.model.findings import CAUSES
from gpulane.triage.decide.activity import latest_activity
from gpulane.triage.rules.vocabulary import families, family_of, outage_in

each_family = pytest.mark.parametrize("family", families(), ids=lambda family: family.name)


@each_family
def test_examples_and_counterexamples(family):
    assert family.cause in CAUSES[family.verdict]
    assert family.examples
    assert family.counterexamples
    assert [line for line in family.examples if family_of(line) != family] == []
    assert [line for line in family.counterexamples if family.fits(line)] == []


def test_every_outage_has_a_family():
    assert {family.cause for family in families() if family.verdict == "infra"} == set(CAUSES["infra"]) - {
        "no-runner"
    }


@each_family
@pytest.mark.parametrize("frame", ["expected: {}", "test_upload says {}", "{} on localhost", "mock: {}"])
def test_no_outage_in_a_line_about_the_code(family, frame):
    assert [line for line in family.examples if outage_in(frame.format(line))] == []


@pytest.mark.parametrize(
    "line",
    [
        "> git fetch https://git.example/a.git # timeout=10",
        "git describe --always --dirty",
        "ca-certificates 2030.1 https://packages.example/main",
    ],
)
def test_a_setting_is_no_condition(line):
    assert outage_in(line) is None


@pytest.mark.parametrize(
    ("output", "activity"),
    [
        ("[3/9] Building CXX object test_gemm.cc.o", "compiling"),
        ("[9/9] Linking CXX executable gemm\n[ RUN      ] Gemm.Small", "testing"),
        ("test_a.py::test_b PASSED\npip install einops", "installing"),
        ("hello", None),
    ],
)
def test_the_latest_activity(output, activity):
    assert latest_activity(output.encode()) == activity
