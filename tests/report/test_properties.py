"""Whatever happens to attempt files, the report is never falsely green and counts no test twice."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulane.model.plan import Item
from gpulane.report.command import report_paths
from support.results import Results, collected, ended, failed, job, passed, plan_of

FILE = "test_a.py"
TESTS = [f"{FILE}::test_{number}" for number in range(6)]
SHARDS = 3
SHARE = st.integers(0, 1000).map(lambda number: number / 1000)


def cut_to(share, content):
    return content[: round(share * len(content))]


def run_all_shards(out, failing=()):
    """The first shard is killed after one test, and resumed. Returns the contents of the attempt files."""
    jobs = [job(f"j{n}", Item(file=FILE, piece=n, pieces=SHARDS), shard=n, shards=SHARDS) for n in (1, 2, 3)]
    results = Results(out, plan_of(*jobs))
    attempts = []
    for piece in (1, 2, 3):
        tests = TESTS[piece - 1 :: SHARDS]
        collection = collected(FILE, *(test.split("::")[1] for test in tests), piece=piece, total=len(TESTS))
        tries = [failed(test) if test in failing else passed(test) for test in tests]
        follows = None
        if piece == 1:
            follows = results.attempt("j1", collection, tries.pop(0), end=None)
            attempts.append(follows)
        attempts.append(results.attempt(f"j{piece}", collection, *tries, ended(FILE, piece), follows=follows))
    return [results.path(attempt).read_bytes() for attempt in attempts]


def surviving_results(contents):
    tests = set()
    for line in b"\n".join(contents).splitlines():
        try:
            tests.add(json.loads(line).get("test"))
        except ValueError:
            continue
    return tests - {None}


def report_on(root, contents):
    download = root / "download"
    download.mkdir()
    (download / "plan.json").write_bytes((root / "run/plan.json").read_bytes())
    for number, content in enumerate(contents):
        (download / f"{number}.attempt.jsonl").write_bytes(content)
    return report_paths([download], root / "out")


def check(report, contents, failing=()):
    assert max(Counter(case.id for case in report.cases).values()) == 1
    survivors = surviving_results(contents)
    assert {case.id for case in report.cases if case.outcome in ("passed", "failed")} == survivors
    if report.verdict == "passed":
        assert survivors == set(TESTS)
        assert not failing


@settings(max_examples=150)
@given(st.data(), st.sets(st.sampled_from(TESTS), max_size=1))
def test_dropped_copied_reordered_and_cut_files(data, failing):
    with tempfile.TemporaryDirectory() as folder:
        originals = run_all_shards(Path(folder, "run"), failing)
        contents = []
        for original in originals:
            shares = data.draw(st.lists(st.one_of(st.just(1.0), SHARE), max_size=3))
            contents += [cut_to(share, original) for share in shares]
        report = report_on(Path(folder), data.draw(st.permutations(contents)))
    check(report, contents, failing)


@settings(max_examples=50)
@given(st.data())
def test_cut_copies_beside_the_whole_files_change_nothing(data):
    with tempfile.TemporaryDirectory() as folder:
        originals = run_all_shards(Path(folder, "run"))
        copies = [cut_to(data.draw(SHARE), original) for original in originals]
        report = report_on(Path(folder), data.draw(st.permutations(originals + copies)))
    assert (report.verdict, report.counts.passed, len(report.cases)) == ("passed", 6, 6)


@pytest.mark.parametrize("victim", [0, 3], ids=["resumed", "finished"])
def test_a_cut_at_every_byte(tmp_path, victim):
    contents = run_all_shards(tmp_path / "run")
    whole = contents[victim]
    report_on(tmp_path, contents)
    for cut in range(len(whole) + 1):
        contents[victim] = whole[:cut]
        (tmp_path / f"download/{victim}.attempt.jsonl").write_bytes(whole[:cut])
        report = report_paths([tmp_path / "download"], tmp_path / "out")
        check(report, contents)
        assert (report.verdict == "passed") == (cut >= len(whole) - 1)
