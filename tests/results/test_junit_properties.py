import xml.etree.ElementTree as ET

import pytest

from gpulane.report.command import report_paths
from gpulane.results.junit.reader import read_junit

XML = """<testsuites><properties><property name="host" value="a"/></properties><testsuite name="s">
<testcase classname="c" name="t"><properties>
<property name="tflops" value="612"/><property name="note">two &lt; words</property>
</properties></testcase><testcase classname="c" name="u"/>
<properties><property name="rocm" value="7.1"/></properties></testsuite></testsuites>"""


def test_properties_survive_two_merges_in_a_place_that_the_schema_allows(tmp_path):
    source = tmp_path / "in.xml"
    source.write_text(XML)
    for out in (tmp_path / "first", tmp_path / "second"):
        report_paths([source], out)
        source = out / "junit.xml"
        root = ET.parse(source)
        found = {p.get("name"): p.get("value") for p in root.findall("testsuite/properties/property")}
        del found["gpulane.suite"]
        assert found == {"host": "a", "rocm": "7.1", "c::t::tflops": "612", "c::t::note": "two < words"}
        assert not root.findall(".//testcase/properties")


@pytest.mark.parametrize(
    ("attributes", "outcome"),
    [
        ('result="failed"', "failed"),
        ('status="run" result="Error"', "error"),
        ('status="fail" result="completed"', "failed"),
        ('status="run" result="completed"', "passed"),
        ('status="notrun" result="suppressed"', "skipped"),
    ],
)
def test_an_outcome_may_be_an_attribute(tmp_path, attributes, outcome):
    (tmp_path / "in.xml").write_text(f'<testsuite><testcase name="t" {attributes}/></testsuite>')
    assert [case.outcome for case in read_junit(tmp_path / "in.xml")] == [outcome]
