import json
import re
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gpulane.config.quarantine import HEADER, parse_quarantine, to_toml
from gpulane.history.analysis.quarantine import Matcher, spellings
from gpulane.history.disabled_tests import import_disabled
from gpulane.history.quarantine import load_quarantine
from gpulane.model.attempts import Failure
from gpulane.model.project import Architecture, Target
from gpulane.model.quarantine import QUARANTINE_FILE, Entry
from gpulane.results.plans import read_plan, write_plan
from gpulane.util.errors import InputError
from support.history import SUITE, A, B, C, Fails, labels, told

LATER, EARLIER = date(2999, 1, 1), date(2001, 1, 1)
EXCUSED = {"quarantined"}


def entry(test, **fields):
    return Entry(**{"test": test, "reason": "Hangs in RCCL", "expires": LATER, **fields})


def quarantine(life, *entries, more=""):
    life.history = None
    life.commit({QUARANTINE_FILE: "\n".join([HEADER, *map(to_toml, entries), more])})


@pytest.mark.parametrize(
    ("pattern", "test", "matches"),
    [
        ("t/a.py::test_x", "t/a.py::test_x", True),
        ("t/a.py::test_x", "t/a.py::test_x[1-a/b::c]", True),
        ("t/a.py::test_x", "t/a.py::test_x_more", False),
        ("t/a.py::test_x[1]", "t/a.py::test_x[12]", False),
        ("t/a.py::test_x[1]", "t/a.py::test_x1", False),
        ("t/a.py::test_x[*-fp8]", "t/a.py::test_x[1-fp8]", True),
        ("t/a.py::test_x[*-fp8]", "t/a.py::test_x[1-fp16]", False),
        ("t/a.py::Test", "t/a.py::Test::test_x", True),
        ("t/a.py::Test", "t/a.py::TestMore::test_x", False),
        ("t/a.py", "t/a.py::test_x", True),
        ("t/", "t/a.py::test_x", True),
        ("t", "tests/a.py::test_x", False),
        ("a.py", "t/a.py::test_x", False),
        ("*::TestB*::test_x", "t/a.py::TestBCUDA::test_x", True),
        ("*::TestB*::test_x", "t/a.py::TestBCUDA::test_xy", False),
        ("ab*ba", "aba", False),
    ],
)
def test_what_an_entry_covers(pattern, test, matches):
    assert bool(Matcher([entry(pattern)]).entries(test, ())) == matches


@given(st.text("ab*[.", min_size=1, max_size=6), st.text("ab.", max_size=6))
def test_a_star_is_any_text_and_nothing_else_is_special(pattern, test):
    expression = ".*".join(map(re.escape, pattern.split("*")))
    assert bool(Matcher([entry(pattern)]).entries(test, ())) == bool(re.fullmatch(expression, test))


def test_other_tools_junit_goes_by_node_ids_too():
    assert spellings("test_x", "t.test_a.TestB") == ["t.test_a.TestB::test_x", "t/test_a.py::TestB::test_x"]


def test_a_quarantined_test_runs_and_does_not_block_but_its_neighbour_does(life):
    quarantine(life, entry(A, link="https://example.org/7"))
    report = life.report(life.run({A: Fails()}, suite=replace(SUITE, flaky_blocks=True)))
    assert (report.verdict, report.jobs[0].verdict, report.counts.failed) == ("passed", "passed", 1)
    assert (
        report.findings[0].action == "Quarantined until 2999-01-01: Hangs in RCCL (`https://example.org/7`)."
    )
    assert labels(life.report(life.run({A: Fails(), B: Fails()}))) == {A: EXCUSED, B: {"blocks"}}


def test_quarantine_excuses_no_test_that_did_not_run(life):
    quarantine(life, entry(A))
    assert life.report(life.run({A: "unfinished"})).verdict == "unknown"


@pytest.mark.parametrize(
    ("name", "holds"), [("mi300", True), ("gfx942", True), ("amd", True), ("sm90", False)]
)
def test_targets_go_by_name_architecture_or_vendor(life, name, holds):
    quarantine(life, entry(A, targets=(name,)))
    results = life.run({A: Fails()}, target="mi300")
    target = Target(name="mi300", arch=Architecture(name="gfx942", vendor="amd"))
    write_plan(results / "plan.json", replace(read_plan(results / "plan.json"), targets={"mi300": target}))
    assert (life.report(results).verdict == "passed") == holds


def test_expired_and_recovered_entries_are_reported(life):
    quarantine(life, entry(A, expires=EARLIER), entry(B), entry(C))
    report = life.report(life.run({A: Fails(), C: "skipped"}))
    assert labels(report) == {A: {"blocks"}}
    assert report.notes == (
        "1 skipped: extension not built",
        f"Expired in {QUARANTINE_FILE}, so failures block again: `{A}`.",
        f"Recovered, and may leave {QUARANTINE_FILE}: `{B}`.",
    )


def test_with_history_one_pass_is_no_recovery(life):
    life.commit({QUARANTINE_FILE: HEADER + to_toml(entry(A))})
    life.land({A: Fails()})
    assert "Recovered" not in told(life.propose())


def test_a_fingerprint_narrows_an_entry_and_links_a_known_failure(life):
    quarantine(life)
    fingerprint = life.report(life.run({A: Fails()})).findings[0].fingerprint
    known = f'[[known_failure]]\nfingerprint = "{fingerprint}"\nlink = "https://example.org/9"'
    quarantine(life, entry(A, fingerprint=fingerprint), more=known)
    report = life.report(life.run({A: Fails(), B: Fails()}))
    assert labels(report) == {A: {"known", "quarantined"}, B: {"known", "blocks"}}
    assert "https://example.org/9" in report.findings[0].action
    assert labels(life.report(life.run({A: Fails("otherwise")}))) == {A: {"blocks"}}


def test_a_change_that_quarantines_its_own_failure_says_so_and_may_excuse_new_skips(life):
    many = [f"tests/test_many.py::test_op[{number}]" for number in range(12)]
    life.land(dict.fromkeys(many, 1.0))
    files = {QUARANTINE_FILE: HEADER + to_toml(entry(A)) + to_toml(entry("tests/test_many.py"))}
    report = life.propose({A: Fails(), **dict.fromkeys(many, "skipped")}, files=files)
    assert labels(report) == {A: {"new", "quarantined"}}
    assert f"This change edits {QUARANTINE_FILE}" in told(report)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ('test = "a"\nreason = "r"', r"quarantine\[1\].expires: is missing; add it: the last day"),
        ('test = "a"\nreason = "r"\nexpires = "01/02/2030"', "must be a date"),
        ('test = "a"\nreason = "r"\nexpiry = 2030-01-01', 'did you mean "expires"'),
        ('test = "*::test_*"\nreason = "r"\nexpires = 2030-01-01', "matches every test"),
        ('test = "a"\nreason = " "\nexpires = 2030-01-01', "must not be empty"),
        ('test = "a"\nreason = "r"\nexpires = 2030-01-01\nlink = "javascript:x"', "must be a URL"),
        ("test = ", "not valid TOML"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place(lines, said):
    with pytest.raises(InputError, match=said):
        parse_quarantine(f"{HEADER}[[quarantine]]\n{lines}", "q.toml")


@given(st.text(min_size=1).filter(lambda text: text.strip() and "\0" not in text))
def test_any_reason_survives_being_written(reason):
    written = entry("a", reason=reason, targets=("amd",))
    assert parse_quarantine(HEADER + to_toml(written), "q.toml").entries == (written,)


def test_pytorchs_disabled_tests_are_appended_once(life):
    disabled = {
        "test_a (__main__.TestB)": ["1", "https://example.org/1", ["rocm"]],
        "test_c (__main__.TestD)": ["https://example.org/2", []],
        "test_e (__main__.TestF)": ["3", "https://example.org/3", ["mac", "inductor"]],
    }
    Path("disabled.json").write_text(json.dumps(disabled), encoding="utf-8-sig")
    Path(QUARANTINE_FILE).write_text(f"# Ours\n{HEADER}{to_toml(entry(A))}")
    assert "Added 2 tests" in import_disabled(Path("disabled.json"), None, (), 30)
    assert "Added 1 test to" in import_disabled(Path("disabled.json"), None, ("inductor",), 30)
    assert Path(QUARANTINE_FILE).read_text().startswith("# Ours\n")
    assert [(one.test, one.targets, one.link[-1:]) for one in load_quarantine(None).entries] == [
        (A, (), ""),
        ("*::TestB*::test_a", ("amd",), "1"),
        ("*::TestD*::test_c", (), "2"),
        ("*::TestF*::test_e", (), "3"),
    ]
    Path("slow.json").write_text('{"test_a (__main__.TestB)": 75.2}')
    with pytest.raises(InputError, match="cannot read the entry"):
        import_disabled(Path("slow.json"), None, (), 30)


@pytest.mark.parametrize(
    ("suffix", "matches"),
    [
        ("", True),
        ("_float32", True),
        ("_cuda_bfloat16", True),
        ("_cuda", False),
        ("_large_cuda_float32", False),
        ("_cuda_float32_int8", False),
    ],
)
def test_a_disabled_test_covers_the_dtypes_that_it_does_in_pytorch(life, suffix, matches):
    Path("disabled.json").write_text('{"test_a (__main__.TestB)": ["https://example.org/1", []]}')
    import_disabled(Path("disabled.json"), None, (), 30)
    imported, test = load_quarantine(None).entries[0], f"t/a.py::TestBCUDA::test_a{suffix}"
    found = Matcher([imported, entry(imported.test)]).entries(test, ())
    assert (imported in found, entry(imported.test) in found) == (matches, not suffix)


@pytest.mark.parametrize(("target", "verdict"), [("gfx942", "passed"), ("sm90", "test"), (None, "test")])
def test_other_tools_junit_is_quarantined_by_the_target_that_it_is_given(life, target, verdict):
    quarantine(life, entry("t/test_a.py::TestB", targets=("amd",)))
    case = '<testcase classname="t.test_a.TestB" name="test_x"><failure message="wrong"/></testcase>'
    Path("j.xml").write_text(f"<testsuite>{case}</testsuite>")
    assert life.report(Path("j.xml"), target=target).verdict == verdict


@pytest.mark.parametrize(
    ("failure", "plain", "with_fingerprint"),
    [
        (Failure(kind="timeout", type="Timeout", message="The test timed out after 9 s"), True, True),
        (
            Failure(kind="crash", type="SIGSEGV", message="The test's process was killed by SIGSEGV"),
            False,
            True,
        ),
        (Failure(type="RuntimeError", message="CUDA error: device-side assert triggered"), False, True),
        (Failure(kind="exit", output="line 1: 7 Segmentation fault (core dumped) ./test"), False, True),
        (Failure(type="OSError", message="OSError: no server", shared_fixture=True), False, False),
        (Failure(kind="collection", type="SyntaxError", message="SyntaxError: invalid syntax"), False, False),
    ],
)
def test_which_failures_an_entry_excuses(life, failure, plain, with_fingerprint):
    quarantine(life, entry(A))
    (finding,) = life.report(life.run({A: Fails(failure)})).findings
    assert finding.blocking != plain
    quarantine(life, entry(A, fingerprint=finding.fingerprint))
    assert (life.report(life.run({A: Fails(failure)})).verdict == "passed") == with_fingerprint
