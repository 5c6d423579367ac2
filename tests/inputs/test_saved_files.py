"""Files as people save them give the result of clean ones, or a message that names the cause."""

import codecs
import os
import subprocess
import sys

import pytest

from gpulane.config.project import load_project
from gpulane.history.quarantine import load_quarantine
from gpulane.plan.command import plan_paths
from gpulane.plan.shard_command import shard_files
from gpulane.results.junit.reader import read_junit
from gpulane.results.junit.stream import NotJUnitError
from gpulane.results.metrics import read_metrics
from gpulane.results.plans import read_plan
from gpulane.results.timings import read_timings
from gpulane.util.errors import InputError
from support.cli import gpulane, write_files

JUNIT = """\
<?xml version="1.0" encoding="utf-8"?>
<testsuite>
<testcase classname="größe" name="a" time="1.5"><failure message="ü"/></testcase>
</testsuite>
"""
PLAN = """\
{"schema_version": 1, "id": "a", "targets": {}, "jobs": [],
"suites": {"a": {"name": "a", "paths": ["größe b"]}}}
"""


def suite_of(path):
    suite = load_project(path)[0].suites["a"]
    return suite.paths, suite.setup


def quarantined(path):
    return [entry.test for entry in load_quarantine(path.with_name("gpulane.toml")).entries]


def listed(path):
    return sorted(item.file for item in shard_files(path, [], 1).shards[0].items)


def timed(path):
    return {file: timing.seconds for file, timing in read_timings(path).tables[0].files.items()}


def measured(path):
    return [
        (metric.name, metric.value, metric.unit, metric.better) for metric in read_metrics(path, str(path))
    ]


def outcomes(path):
    return [(case.id, case.outcome, case.failure.message) for case in read_junit(path)]


# By file name: the clean text, how it is read, and the right value.
FILES = {
    "gpulane.toml": (
        'version = 1\n[suite.a]\npaths = "größe b"\nsetup = """make \\\\\nall"""\n',
        suite_of,
        (("größe b",), ("make \\\nall",)),
    ),
    "gpulane-quarantine.toml": (
        'version = 1\n[[quarantine]]\ntest = "größe b.py"\nreason = "r"\nexpires = 2030-01-31\n',
        quarantined,
        ["größe b.py"],
    ),
    "files.txt": ("a.py\ngröße b.py\n", listed, ["a.py", "größe b.py"]),
    "times.json": ('{\n"größe b.py": 1.5\n}\n', timed, {"größe b.py": 1.5}),
    "times.XML": (JUNIT, timed, {"größe": 1.5}),
    "times-in-junit": (JUNIT, timed, {"größe": 1.5}),
    "junit.xml": (JUNIT, outcomes, [("größe::a", "failed", "ü")]),
    "metrics.csv": ("name,value,unit\ngröße b,500,ms\n", measured, [("größe b", 0.5, "s", "lower")]),
    "metrics.txt": ("größe b 500 ms\n", measured, [("größe b", 0.5, "s", "lower")]),
    "metrics.json": ('{\n"größe b": 2\n}\n', measured, [("größe b", 2, "", "lower")]),
    "plan.json": (PLAN, lambda path: read_plan(path).suites["a"].paths, ("größe b",)),
}
SAVED = {
    "clean": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "blank lines": lambda text: f"\n \n{text}\n\t\n".encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mein Prüfstand").mkdir()
    return tmp_path / "mein Prüfstand"


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_however_it_is_saved_it_reads_the_same(folder, name, saved):
    text, read, value = FILES[name]
    (folder / name).write_bytes(SAVED[saved](text))
    assert read(folder / name) == value


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
@pytest.mark.parametrize("name", FILES)
def test_an_encoding_that_cannot_be_told_is_refused(folder, name, encoding):
    text, read, _ = FILES[name]
    (folder / name).write_bytes(text.encode(encoding))
    with pytest.raises(InputError, match=rf"{name}: .*(UTF-8|encoding)"):
        read(folder / name)


def test_a_list_from_find_print0_is_not_taken_for_one_file(folder):
    (folder / "files").write_bytes(b"a.py\0b.py\0")
    with pytest.raises(InputError, match="NUL bytes"):
        listed(folder / "files")


@pytest.mark.parametrize(
    "case",
    [
        '<testcase name="a"><Failure Message="ü"/></testcase>',
        '<TestCase Name="a"><FAILURE message="ü"/></TestCase>',
    ],
)
def test_a_failure_in_other_letter_case_is_still_one(folder, case):
    write_files(folder, {"j.xml": f"<testsuite>{case}</testsuite>"})
    assert outcomes(folder / "j.xml") == [("a", "failed", "ü")]


def test_a_root_in_other_letter_case_is_neither_trusted_nor_passed_over(folder):
    write_files(folder, {"j.xml": '<TestSuite><TestCase name="a" result="failed"/></TestSuite>'})
    with pytest.raises(InputError, match="write <testsuite>") as caught:
        read_junit(folder / "j.xml")
    assert not isinstance(caught.value, NotJUnitError)


@pytest.mark.parametrize(
    "text",
    [
        "Name;Value;Unit;Better\na;500;MS;Higher",
        "a 500000 \N{GREEK SMALL LETTER MU}s HIGHER",
        '{"a": {"value": 500000, "unit": "\N{MICRO SIGN}s", "better": "Higher"}}',
    ],
)
def test_metrics_in_other_letter_case(folder, text):
    write_files(folder, {"m": text})
    assert measured(folder / "m") == [("a", 0.5, "s", "higher")]


def test_a_folder_of_timings_may_hold_other_files(folder):
    write_files(folder, {"a/JUNIT.XML": JUNIT, "coverage.xml": "<coverage/>", "._junit.xml": "\0\5"})
    assert timed(folder) == {"größe": 1.5}


def test_a_config_that_an_editor_named_otherwise_is_pointed_out(folder, monkeypatch):
    write_files(folder, {"GPULane.toml.txt": "version = 1"})
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match=r"rename GPULane\.toml\.txt"):
        load_project(None)


def planned(folder, name, settings):
    write_files(folder, dict.fromkeys(("test_a.py", "prüf_b.py"), "def test(): pass"))
    (folder / name).write_bytes(settings)
    return [item.file for job in plan_paths(["."], root=folder).jobs for item in job.items]


@pytest.mark.parametrize(
    ("name", "settings", "file"),
    [
        ("pytest.ini", "\ufeff\r\n[pytest]\r\npython_files =\r\n\r\n  prüf_*.py\r\n", "prüf_b.py"),
        ("pyproject.toml", '[tool.pytest.ini_options]\r\npython_files = "prüf_*.py"\r\n', "prüf_b.py"),
        ("tox.ini", "[pytest]\nPython_Files = prüf_*.py\n", "test_a.py"),
    ],
)
def test_pytests_settings_are_read_as_pytest_reads_them(folder, name, settings, file):
    assert planned(folder, name, settings.encode()) == [file]
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q"]
    assert subprocess.check_output(command, cwd=folder).startswith(f"{file}::test\n\n".encode())


@pytest.mark.parametrize(("name", "encoding"), [("pytest.ini", "utf-16"), ("pyproject.toml", "utf-8-sig")])
def test_settings_that_pytest_cannot_read_stop_the_plan(folder, name, encoding):
    with pytest.raises(InputError, match=rf"{name}: .*without a byte order mark"):
        planned(folder, name, "[pytest]\n".encode(encoding))


def test_a_folder_whose_name_is_not_utf8_can_be_read_but_takes_no_results(tmp_path):
    name = os.fsdecode(b"pr\xfcf")
    write_files(tmp_path / name, {"junit.xml": JUNIT, "test_a.py": "def test(): pass"})
    assert gpulane("report", name, "--json", cwd=tmp_path).json["counts"]["failed"] == 1
    done = gpulane("run", ".", cwd=tmp_path / name)
    assert (done.code, "not UTF-8; rename it" in done.stderr) == (2, True)
