import subprocess
import sys

import pytest

from gpulane.results.junit.cases import parse_seconds
from gpulane.results.junit.names import pytest_repro
from gpulane.results.junit.reader import read_junit
from gpulane.util.errors import InputError
from support.cli import write_files


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "résultats 1.xml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_junit(path)

    return read


@pytest.mark.parametrize(
    ("attributes", "children", "outcome", "earlier"),
    [
        ("", "<system-out>error</system-out>", "passed", 0),
        ("", "<skipped/>", "skipped", 0),
        ("", "<results><FAILURE/></results>", "failed", 0),
        ("", "<skipped/><failure/>", "failed", 0),
        ("", "<failure/><error/>", "error", 0),
        ("", "<flakyFailure/><flakyError/>", "passed", 2),
        ("", "<rerun message='x'>trace</rerun>", "passed", 1),
        ("", "<rerun/><skipped/>", "failed", 0),
        ("", "<failure/><rerunFailure/>", "failed", 1),
        ("", "<rerunFailure/><rerunFailure/>", "failed", 1),
        ("status='FAILED'", "", "failed", 0),
        ("status='run'", "", "passed", 0),
        ("status='PASSED'", "", "passed", 0),
        ("status='timeout'", "", "error", 0),
        ("status='unheard-of'", "", "error", 0),
        ("status='untested'", "<skipped/>", "skipped", 0),
        ("status='disabled'", "", "skipped", 0),
        ("status='notrun'", "<skipped message='SKIP_RETURN_CODE=4'/>", "skipped", 0),
        ("status='notrun'", "<skipped message='Fixture dependency failed'/>", "error", 0),
    ],
)
def test_outcomes(read, attributes, children, outcome, earlier):
    [case] = read(
        f"<testsuite><testcase name='t' classname='t' {attributes}>{children}</testcase></testsuite>"
    )
    assert (case.outcome, len(case.earlier), case.failure is not None) == (outcome, earlier, case.failed)


def test_nested_suites_count_once_and_their_own_errors_are_cases(read):
    cases = read(
        """<testsuites errors="1"><testsuite name="outer" errors="1"><testcase name="a"/>
        <testsuite name="inner"><testcase name="b"/><error message="cannot load"/></testsuite>
        </testsuite></testsuites>"""
    )
    assert sorted((case.suite, case.test, case.outcome) for case in cases) == [
        ("inner", "(suite)", "error"),
        ("inner", "b", "passed"),
        ("outer", "a", "passed"),
    ]


def test_a_header_that_counts_a_failure_is_not_green(read):
    cases = read('<testsuite name="s" tests="2" failures="1"><testcase name="a"/></testsuite>')
    assert [case.outcome for case in cases] == ["passed", "error"]


@pytest.mark.parametrize(
    "header", ['name="gloo" tests="1"', 'name="pytest" tests="1"', 'name="pytest" tests="2"']
)
def test_a_pass_never_hides_a_failure_of_the_same_name(read, header):
    cases = read(
        f'<testsuite {header}><testcase name="a"><failure/></testcase><testcase name="a"/></testsuite>'
    )
    assert cases[0].outcome == "failed"


def test_real_pytest_with_reruns_and_a_broken_tear_down(tmp_path):
    source = """
        import pytest
        tries = []
        @pytest.fixture
        def leaky():
            yield
            raise RuntimeError("in tear-down")
        @pytest.mark.flaky(reruns=2)
        def test_flaky():
            tries.append(1)
            assert len(tries) == 3
        class TestOps:
            @pytest.mark.parametrize("op", ["a b.c"])
            def test_twice(self, leaky, op):
                assert op == "in the body"
        def test_fine():
            pass
    """
    write_files(tmp_path, {"unit/test_real.py": source})
    command = [sys.executable, "-m", "pytest", "-p", "rerunfailures", "--junitxml=j.xml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True)
    flaky, twice, fine = read_junit(tmp_path / "j.xml")
    assert (flaky.outcome, len(flaky.earlier), fine.outcome, fine.earlier) == ("passed", 2, "passed", ())
    assert "in the body" in twice.failure.details
    assert "in tear-down" in twice.failure.details
    assert twice.repro == "python -m pytest 'unit/test_real.py::TestOps::test_twice[a b.c]'"


@pytest.mark.parametrize(
    ("file", "classname", "name", "expected"),
    [
        ("t/test_a.py", "t.test_a.TestB", "test_c", "python -m pytest t/test_a.py::TestB::test_c"),
        ("t/test_a.py", "", "t.test_a", "python -m pytest t/test_a.py"),
        ("t/base.py", "t.test_a.TestB", "test_c", None),
        ("", "t.test_a.TestB", "test_c", None),
    ],
)
def test_a_repro_only_where_the_node_id_can_be_told(file, classname, name, expected):
    assert pytest_repro(file, classname, name, "") == expected


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1.5", 1.5), ("1,234.5", 1234.5), ("0,125", 0.125), ("2,5", 2.5), ("-3", 0), ("nan", 0), ("", 0)],
)
def test_times(text, seconds):
    assert parse_seconds(text) == seconds


DECLARED = '<?xml version="1.0" encoding="{}"?>\r\n<testsuite>\r\n<testcase name="é"/></testsuite>\r\n'


@pytest.mark.parametrize(
    "content",
    [
        DECLARED.format("UTF-8").encode("utf-8-sig"),
        DECLARED.format("UTF-16").encode("utf-16"),
        DECLARED.format("UTF-8").encode("utf-16"),  # as PowerShell's ">" saves it
        DECLARED.format("windows-1252").encode("cp1252"),
        b"\n\n" + DECLARED.format("utf-8").encode(),
        '<j:testsuite xmlns:j="urn:x"><j:testcase name="é"/></j:testsuite>',
    ],
)
def test_files_as_people_save_them(read, content):
    assert [case.test for case in read(content)] == ["é"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "empty"),
        ('<testsuite><testcase name="a"/>', "cut short"),
        ("<testsuite>\n<testcase name='\x1b'/></testsuite>", "line 2"),
        ("<testsuite/><testsuite/>", "junk"),
        ("<coverage/>", "not JUnit"),
        ('<!DOCTYPE testsuite [<!ENTITY a "b">]><testsuite>&a;</testsuite>', "DOCTYPE"),
        ('<?xml version="1.0" encoding="klingon"?><testsuite/>', "encoding"),
        ("<testsuite>" * 500, "nested"),
    ],
)
def test_damage_names_the_file_and_the_problem(read, content, problem):
    with pytest.raises(InputError, match=rf"résultats 1\.xml: .*{problem}"):
        read(content)


def test_a_huge_text_keeps_its_head_and_tail(read):
    [case] = read(
        f"<testsuite><testcase><failure>first{'x' * 12_000_000}last</failure></testcase></testsuite>"
    )
    details = case.failure.details
    assert (details[:5], details[-4:]) == ("first", "last")
    assert len(details) < 100_000


def test_a_message_that_repeats_the_traceback_gives_way_to_its_error(read):
    text = "def test_a():\n&gt;   f()\nE   KeyError: 'b'\nE   more"
    [case] = read(f'<testsuite><testcase><failure message="{text}">{text}</failure></testcase></testsuite>')
    assert case.failure.message == "KeyError: 'b'"


def test_a_failure_keeps_the_text_of_its_markup_and_both_outputs(read):
    [case] = read(
        """<testsuite tests="n/a"><testcase><failure>a <b>bold</b> claim</failure>
        <system-out>out</system-out><system-err>err</system-err></testcase></testsuite>"""
    )
    assert (case.failure.details, case.failure.output) == ("a bold claim", "out\nerr")


@pytest.mark.parametrize("arguments", [["--help"], ["triage", "build.log", "--out", "out"]])
def test_junitparser_is_not_loaded_without_junit(tmp_path, arguments):
    write_files(tmp_path, {"build.log": "No space left on device\n"})
    command = [sys.executable, "-X", "importtime", "-m", "gpulane", *arguments]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert ("gpulane.cli" in imports, "junitparser" in imports, "Traceback" in imports) == (
        True,
        False,
        False,
    )
