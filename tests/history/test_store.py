import json
import os
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulane.history import commands
from gpulane.history.analysis.baseline import Base, Lineage
from gpulane.history.sources import UnreachableError, shown
from gpulane.history.store import archive
from gpulane.history.store.backends import Folder, open_store
from gpulane.history.store.names import newest, parse_names
from gpulane.history.store.records import add_record, read_history
from gpulane.model.attempts import Failure
from gpulane.model.history import (
    DAY,
    Metric,
    Origin,
    ResultRow,
    RunRecord,
    RunSummary,
    SuiteDetails,
    SuiteSummary,
)
from gpulane.results.plans import read_plan
from gpulane.util.errors import InputError
from support.cli import gpulane
from support.clock import LIMIT
from support.history import A, B, Fails, labels, told
from support.results import Results
from support.s3 import s3_server
from support.waiting import wait_until

GROUP = ("gfx942", "unit")

# Eight processes start together. Each adds runs of its own, and all add one that they share.
WRITERS = """
import multiprocessing, sys
from pathlib import Path
from gpulane.history import adding, recording

def write(writer, start):
    start.wait()
    for name in ["shared", *(f"{writer}-{run}" for run in range(4))]:
        paths = [Path(f"{name}.xml")]
        request = adding.AddRequest(paths=paths, history=sys.argv[1], commit="abcdef1", branch="main")
        adding.add(request, as_json=False)

if sys.argv[1].startswith("s3"):
    import s3fs  # once, for all the writers
context = multiprocessing.get_context("fork")
start = context.Barrier(8)
writers = [context.Process(target=write, args=(writer, start)) for writer in range(8)]
[writer.start() for writer in writers]
[writer.join() for writer in writers]
sys.exit(any(writer.exitcode for writer in writers))
"""


def record(number=0, rows=None, *, branch="main", days_ago=0, metrics=()):
    rows = {A: ResultRow("passed", 1.0)} if rows is None else rows
    sheet = SuiteSummary(target=GROUP[0], suite=GROUP[1], complete=True, green=True, tests=len(rows))
    origin = Origin(commit=f"{number:040x}", branch=branch)
    summary = RunSummary(
        id=f"{number:016x}", time=time.time() - days_ago * DAY, origin=origin, sheets=(sheet,)
    )
    return RunRecord(summary=summary, rows={GROUP: rows}, details={GROUP: SuiteDetails()}, metrics=metrics)


def files(life):
    return {path.name: path.read_bytes() for path in Path(life.history).iterdir()}


def write_concurrently(folder, location, env):
    names = ["shared", *(f"{writer}-{run}" for writer in range(8) for run in range(4))]
    for name in names:
        (folder / f"{name}.xml").write_text(f'<testsuite><testcase classname="c" name="{name}"/></testsuite>')
    subprocess.run(
        [sys.executable, "-c", WRITERS, location], cwd=folder, env={**os.environ, **env}, check=True
    )
    fetched = gpulane("history", "fetch", "--history", location, "--out", "copy", cwd=folder, env=env)
    assert fetched.stderr == ""
    history = read_history(Folder(folder / "copy"))
    assert sorted(test for run in history.runs for test, _ in run.rows(("", ""))) == sorted(
        f"c::{n}" for n in names
    )


def test_eight_writers_lose_nothing_in_a_folder(tmp_path):
    write_concurrently(tmp_path, "history", {})
    assert all(path.name.endswith(".history.zip") for path in (tmp_path / "history").iterdir())


def test_eight_writers_lose_nothing_on_s3(tmp_path):
    with s3_server(tmp_path / "server") as env:
        make_bucket = "import s3fs; s3fs.S3FileSystem().mkdir('records')"
        subprocess.run([sys.executable, "-c", make_bucket], env={**os.environ, **env}, check=True)
        write_concurrently(tmp_path, "s3://records/ops", env)
        refused = {**env, "AWS_SECRET_ACCESS_KEY": "wrong-secret"}
        done = gpulane("report", "shared.xml", "--history", "s3://records/ops", cwd=tmp_path, env=refused)
        assert (done.code, "cannot be read" in done.stdout, "wrong-secret" in done.stdout) == (0, True, False)


rows = st.dictionaries(
    st.text(max_size=6),
    st.builds(
        ResultRow,
        st.sampled_from(["passed", "flaky", "failed", "skipped"]),
        st.integers(0, 999).map(lambda milliseconds: milliseconds / 1000),
        st.lists(st.text("0af", max_size=4), max_size=2).map(tuple),
    ),
)


@settings(max_examples=60)
@given(rows=rows, other=st.text(max_size=6))
def test_every_result_is_found_again_in_whichever_block(tmp_path_factory, rows, other):
    path = tmp_path_factory.getbasetemp() / "blocks.zip"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(archive, "BLOCK_TESTS", 3)
        path.write_bytes(archive.encode_record(record(rows=rows)))
    run = archive.StoredRun(path)
    assert dict(run.rows(GROUP)) == rows == {test: run.row(GROUP, test) for test in rows}
    assert run.row(GROUP, other) == rows.get(other, ResultRow("absent"))
    assert run.row(("sm90", "unit"), other).status == "absent"


def test_adding_a_run_twice_changes_nothing(life):
    life.commit()
    (life.folder / "j.xml").write_text('<testsuite><testcase name="a"/></testsuite>')
    for results in (life.run(), life.folder / "j.xml"):
        assert life.add(results)["added"]
        before = files(life)
        assert not life.add(results)["added"]
        assert files(life) == before


def test_a_run_that_was_resumed_and_added_again_counts_once(life):
    life.commit()
    results = life.run({B: "unfinished"}, end=None)
    life.add(results)
    Results(results, read_plan(results / "plan.json")).attempt("gfx942-unit", *Fails().results(B))
    life.add(results)
    assert (len(files(life)), life.overview()["runs"]) == (2, 1)


def _with_member(name, content):
    def change(path):
        with zipfile.ZipFile(path) as old:
            members = {member: old.read(member) for member in old.namelist()} | {name: content}
        with zipfile.ZipFile(path, "w") as new:
            for member, data in members.items():
                new.writestr(member, data)

    return change


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: path.write_bytes(b""), "skipped"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "skipped"),
        (_with_member("run.json", "[]"), "skipped"),
        (_with_member("run.json", '{"schema_version": 99}'), "upgrade gpulane"),
        (_with_member("0/0.json", '{"tests": ["a"], "statuses": "", "milliseconds": []}'), "skipped"),
        (_with_member("0/index.json", "{"), "skipped"),
    ],
)
def test_a_damaged_record_is_skipped_with_a_warning_and_adding_it_again_mends_it(life, damage, said):
    good = life.land()
    life.commit()
    results = life.run()
    name = life.add(results)["record"]
    damage(Path(life.history, name))
    report = life.propose({A: Fails()})
    assert (labels(report), report.history.baselines[0].commit) == ({A: {"new", "blocks"}}, good)
    assert [note for note in report.notes if name in note and said in note]
    assert life.add(results) == {"schema_version": 1, "added": True, "record": name, "baseline": True}
    assert name not in told(life.propose())


@pytest.mark.parametrize(
    "location", ["missing", "a-file", "nosuchscheme://user:hunter2@bucket/x?sig=hunter2"]
)
def test_missing_or_unreachable_history_fails_no_run(life, location):
    life.commit({"a-file": ""})
    life.history = location
    report = life.report(life.run())
    assert (report.verdict, "No baseline" in told(report), "hunter2" in told(report)) == (
        "passed",
        True,
        False,
    )
    assert commands.fetch(location, life.folder / "copy", None, None).startswith("Fetched 0 runs")


def test_a_shelf_that_stops_answering_is_given_up(tmp_path, monkeypatch):
    released, stalled = threading.Event(), threading.Event()

    class UntilStalled(threading.Thread):
        """Its time limit ends once the store has stalled, and no sooner."""

        def join(self, timeout):
            assert timeout <= LIMIT
            wait_until(lambda: stalled.is_set() or not self.is_alive(), "an answer or a stall")

    class Stalled(Folder):
        def fetch(self, file):
            if "0000000000000002" in file:
                stalled.set()
                released.wait()
            return super().fetch(file)

    class Silent(Folder):
        def files(self):
            return released.wait() and []

    for number in (1, 2):
        add_record(Folder(tmp_path), record(number))
    try:
        with monkeypatch.context() as patch:
            patch.setattr("gpulane.history.store.records.threading", SimpleNamespace(Thread=UntilStalled))
            assert "did not arrive in time" in read_history(Stalled(tmp_path), deadline=LIMIT).problems[0]
        assert read_history(Silent(tmp_path), deadline=0.01).unreachable
    finally:
        released.set()


def test_any_fsspec_url_is_a_shelf_whose_records_are_fetched_once(life):
    url = f"memory://{life.folder.name}/history"
    store = open_store(url)
    name, _ = add_record(store, record(1, days_ago=9))
    add_record(store, record(2))
    assert len(read_history(store).runs) == len(store.files()) == 2
    copy = store.fetch(name)
    fetched = copy.stat().st_ino
    assert open_store(url).fetch(name).stat().st_ino == fetched
    assert commands.prune(url, None, days=5, keep=0, dry_run=False) == "Removed 1 of 2 records.\n"
    assert (len(store.files()), copy.exists()) == (1, False)


def test_pruning_spares_each_trusted_branchs_newest_and_other_files(life):
    store = open_store(life.history)
    ages = [
        ("main", 1),
        ("main", 50),
        ("release/2.9", 90),
        ("release/2.9", 99),
        ("topic", 40),
        ("", 40),
        ("", 2),
    ]
    for number, (branch, days) in enumerate(ages):
        add_record(store, record(number, branch=branch, days_ago=days))
    store.put("notes.txt", b"")
    assert (
        commands.prune(life.history, None, days=30, keep=1, dry_run=True) == "Would remove 4 of 7 records.\n"
    )
    assert len(files(life)) == 8
    commands.prune(life.history, None, days=30, keep=1, dry_run=False)
    assert sorted(int(run.summary.id, 16) for run in read_history(store).runs) == [0, 2, 6]
    assert "notes.txt" in files(life)


def test_busy_branches_do_not_crowd_out_a_quiet_one():
    names = [
        f"2030{day:04}T000000Z-{branch}-abc-{day:016x}.history.zip" for day, branch in enumerate("rmmmm", 101)
    ]
    assert [name.branch for name in newest(parse_names(names), per_branch=3, most=3)] == ["m", "m", "r"]


def test_metrics_come_back_newest_first(tmp_path):
    for number in range(3):
        metric = Metric(target="gfx942", suite="unit", name="graph_breaks", test=A, value=number)
        add_record(Folder(tmp_path), record(number, days_ago=3 - number, metrics=(metric,)))
    base = Base("main", read_history(Folder(tmp_path)).runs, Lineage())
    assert base.recent_metrics(*GROUP, "graph_breaks", runs=2) == {A: [2, 1]}


def test_what_cannot_be_recorded_is_refused_with_the_reason(life):
    (life.folder / "empty").mkdir()
    (life.folder / "j.xml").write_text('<testsuite><testcase name="a"/></testsuite>')
    with pytest.raises(InputError, match="pass --commit"):
        life.add(life.folder / "j.xml")
    first = life.commit() and life.run()
    second = life.commit() and life.run(target="sm90")
    for paths, options, said in [
        ([life.folder / "empty"], {}, "nothing to record"),
        ([first, second], {}, "several commits"),
        ([first], {"commit": "HEAD"}, "the results are of commit"),
        ([life.folder / "j.xml"], {"commit": "../x"}, "is not a commit"),
    ]:
        with pytest.raises(InputError, match=said):
            life.add(*paths, **options)
    assert not os.path.exists(life.history)
    life.history = str(life.folder / "j.xml")
    with pytest.raises(UnreachableError, match="cannot be written"):
        life.add(second)


def test_a_record_holds_no_secret_and_can_be_read_with_any_zip_tool(life):
    token = "ghp_" + "a1B2" * 9
    life.land({A: Fails(Failure(type="ValueError", message=f"bad token {token}"))})
    with zipfile.ZipFile(next(Path(life.history).iterdir())) as opened:
        assert not any(token.encode() in opened.read(name) for name in opened.namelist())
        summary = json.loads(opened.read("run.json"))
    assert (summary["schema_version"], summary["origin"]) == (1, {"commit": life.head(), "branch": "main"})


@pytest.mark.parametrize("password", ["plain", "with/slash", "with@sign"])
def test_a_password_in_the_location_is_not_shown(password):
    assert shown(f"sftp://me:{password}@host:22/runs cannot be read") == "sftp://host:22/runs cannot be read"
