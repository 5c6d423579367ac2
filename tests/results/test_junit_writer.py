import re
import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from junitparser.xunit2 import JUnitXml

from gpulane.model.attempts import Failure
from gpulane.model.report import Case, Report
from gpulane.model.root_causes import make_finding
from gpulane.results.junit.reader import read_junit
from gpulane.results.junit.writer import write_junit
from gpulane.triage.explain import findings_for_cases
from support.results import ASSERTION


def written(folder, *cases, findings=(), **fields):
    path = Path(folder, "junit.xml")
    write_junit(path, Report(verdict="test", findings=findings, cases=cases, **fields))
    return path


def case(
    test="t/test_a.py::TestB::test_c[x::y/z.py]", outcome="passed", target="cpu", suite="unit", **fields
):
    return Case(test=test, outcome=outcome, target=target, suite=suite, **fields)


def names(path):
    return [(element.get("classname"), element.get("name")) for element in ET.parse(path).iter("testcase")]


def test_names_are_pytests(tmp_path):
    assert names(written(tmp_path, case())) == [("t.test_a.TestB", "test_c[x::y/z.py]")]


def test_one_test_on_two_targets_or_in_two_suites_has_two_names(tmp_path):
    cases = [case(target="gfx942"), case(target="b200-py3.12"), case(target="b200-py3.12", suite="slow")]
    path = written(tmp_path, *cases)
    assert [classname for classname, _ in names(path)] == [
        "gfx942.t.test_a.TestB",
        "b200-py3_12.unit.t.test_a.TestB",
        "b200-py3_12.slow.t.test_a.TestB",
    ]
    assert [(c.target, c.suite, c.test) for c in read_junit(path)] == [
        (c.target, c.suite, c.test) for c in cases
    ]


def test_one_jobs_file_names_its_target_when_the_plan_has_several(tmp_path):
    assert names(written(tmp_path, case(), targets=("cpu", "b200")))[0][0] == "cpu.t.test_a.TestB"


def test_another_reader_sees_the_retries(tmp_path):
    flaky = case("a.py::flaky", earlier=(ASSERTION,))
    broken = case("a.py::broken", "failed", failure=ASSERTION, earlier=(ASSERTION, ASSERTION))
    [suite] = JUnitXml.fromfile(str(written(tmp_path, flaky, broken, case("a.py::s", "skipped"))))
    assert (suite.name, suite.tests, suite.failures, suite.errors, suite.skipped) == ("cpu/unit", 3, 1, 0, 1)
    seen = [(test.is_passed, len(test.flaky_failures()), len(test.rerun_failures())) for test in suite]
    assert seen == [(True, 1, 0), (False, 0, 2), (False, 0, 0)]


def test_a_finding_without_tests_is_an_error_that_reads_back_as_itself(tmp_path):
    finding = make_finding("infra", "registry-auth", "The registry refused the token")
    cases = read_junit(written(tmp_path, findings=(finding,)))
    assert [case.outcome for case in cases] == ["error"]
    [restored] = findings_for_cases(cases)
    assert (restored.cause, restored.fingerprint) == (finding.cause, finding.fingerprint)


def test_a_tests_output_cannot_ask_jenkins_for_an_attachment(tmp_path):
    failure = Failure(output="[[ATTACHMENT|/srv/private]]")
    assert "[[ATTACHMENT|" not in written(tmp_path, case(outcome="failed", failure=failure)).read_text()


ANY_TEXT = st.text(st.one_of(st.characters(), st.sampled_from('\x1b\x00\ud800\uffff<&"]>\r')), max_size=20)
PARAMETERS = st.text(st.characters(exclude_categories=("Cc", "Cs", "Cn")), max_size=10)


@given(PARAMETERS, ANY_TEXT, st.sampled_from(["raised", "crash", "not-run"]))
def test_any_text_gives_xml_that_reads_back(parameters, text, kind):
    failure = Failure(kind=kind, type="SIGSEGV", message=text, details=text, output=text)
    cases = [
        case(f"dir.v2/test_[a].py::T::test[{parameters}]", "failed", failure=failure, earlier=(failure,)),
        case("dir.v2/test_b.py", "skipped", reason=text),
        case(f"x{parameters}", classname="Other"),
    ]
    with tempfile.TemporaryDirectory() as folder:
        read = read_junit(written(folder, *cases))
    assert [(c.id, c.outcome, len(c.earlier)) for c in read] == [
        (c.id, c.outcome, len(c.earlier)) for c in cases
    ]
    assert (read[0].failure.kind, read[0].failure.type) == (kind, "SIGSEGV")


TOTALS = {"name", "tests", "failures", "errors"}
TRIES = {"rerunFailure", "flakyFailure"}
# What Jenkins takes, for each tag: the attributes that it must have, those that it may, and its children.
JENKINS = {
    "testsuites": (set(), {*TOTALS, "time"}, {"testsuite"}),
    "testsuite": (TOTALS, {"time", "skipped"}, {"properties", "testcase"}),
    "properties": (set(), set(), {"property"}),
    "property": ({"name", "value"}, set(), set()),
    "testcase": (
        {"name"},
        {"classname", "time", "group"},
        {"failure", "error", "skipped", "system-out", *TRIES},
    ),
    **dict.fromkeys(("failure", "error", "skipped"), (set(), {"type", "message"}, set())),
    **dict.fromkeys(TRIES, ({"type"}, {"message"}, {"stackTrace", "system-out"})),
    **dict.fromkeys(("stackTrace", "system-out"), (set(), set(), set())),
}


@given(ANY_TEXT, st.floats(0, 1e9))
def test_the_file_has_the_shape_that_jenkins_accepts(text, seconds):
    failure = Failure(type=text, message=text, details=text, output=f"x{text}")
    cases = [
        case("a.py::passes", seconds=seconds),
        case("a.py::flaky", earlier=(failure,)),
        case("a.py::fails", "failed", failure=failure, earlier=(failure, Failure())),
        case("b.py", "error", failure=failure, target="b200"),
        case("skips", "skipped", classname="", reason=text, target="", suite=""),
    ]
    with tempfile.TemporaryDirectory() as folder:
        lost = make_finding("infra", "agent-lost", "The agent went away")
        root = ET.parse(written(folder, *cases, findings=(lost,))).getroot()
    assert {element.tag for element in root.iter()} == set(JENKINS)
    for element in root.iter():
        required, optional, children = JENKINS[element.tag]
        assert required <= set(element.attrib) <= required | optional
        assert {child.tag for child in element} <= children
        assert not (children and (element.text or "").strip())
        assert element.get("name") != ""
        assert re.fullmatch(r"\d+\.\d{3}", element.get("time", "0.000"))
        if element.tag in TRIES:
            assert [child.tag for child in element] in (["stackTrace"], ["stackTrace", "system-out"])
        if element.tag.startswith("testsuite"):
            listed = [str(len(list(element.iter(tag)))) for tag in ("testcase", "failure", "error")]
            assert [element.get(total) for total in ("tests", "failures", "errors")] == listed
    identities = [(test.get("classname"), test.get("name")) for test in root.iter("testcase")]
    assert len(set(identities)) == len(cases) + 1
