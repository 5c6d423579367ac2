"""The ways in which a new failure could be excused, or a baseline be set by the wrong run."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpulane.model.attempts import Failure, Fault, Result, Span
from gpulane.model.project import Suite
from gpulane.results.junit.writer import write_junit
from support.history import SUITE, A, B, C, D, Fails, error, labels, told
from support.results import DISK_FULL, Results, all_pass, ended, job, plan_of

NEW, ON_BASE, UNLABELLED = {"new", "blocks"}, {"on-base", "blocks"}, {"blocks"}
LENIENT = {"gpulane.toml": "version = 1\n[history]\non_base_blocks = false\n"}
MANY = {f"tests/test_many.py::test_op[{number}]": 1.0 for number in range(12)}


def actions(monkeypatch, folder, name, event, **variables):
    (folder / "event.json").write_text(json.dumps(event))
    usual = {
        "ACTIONS": "true",
        "EVENT_NAME": name,
        "EVENT_PATH": folder / "event.json",
        "REF": "refs/heads/main",
    }
    for key, value in {**usual, **variables}.items():
        monkeypatch.setenv(f"GITHUB_{key}", str(value))


def pull(head="acme/ops", base="main"):
    repos = {"head": {"repo": {"full_name": head}}, "base": {"ref": base, "repo": {"full_name": "acme/ops"}}}
    return {"pull_request": {"number": 7, **repos}}


def upstream(event, sha):
    repos = dict.fromkeys(("repository", "head_repository"), {"full_name": "acme/ops"})  # noqa: RUF024
    return {"workflow_run": {"id": 1, "event": event, "head_branch": "main", "head_sha": sha, **repos}}


def junit(path, **outcomes):
    bodies = {"pass": "", "skip": "<skipped/>"}
    cases = "".join(
        f'<testcase classname="tests.test_x" name="{name}">'
        + bodies.get(outcome, f'<failure message="{outcome}"/>')
        + "</testcase>"
        for name, outcome in outcomes.items()
    )
    path.write_text(f'<testsuite name="{path.stem}">{cases}</testsuite>')
    return path


@pytest.mark.parametrize(
    ("name", "event", "variables", "options"),
    [
        ("pull_request", pull(), {"REF": "refs/pull/7/merge"}, {"branch": "main"}),
        ("pull_request_target", pull(), {}, {}),
        ("pull_request", {"pull_request": "damaged"}, {}, {}),
        ("workflow_run", upstream("pull_request", ""), {}, {}),
        ("workflow_run", upstream("push", "f" * 40), {}, {}),
        ("issue_comment", {}, {}, {}),
        ("merge_group", {"merge_group": {"base_ref": "refs/heads/main"}}, {}, {}),
        ("workflow_dispatch", {}, {"SHA": "f" * 40}, {}),
        ("push", {}, {"REF": "refs/tags/main"}, {}),
        ("push", {}, {"REF": "refs/heads/topic"}, {}),
    ],
)
def test_only_a_branchs_own_run_is_a_baseline(life, monkeypatch, name, event, variables, options):
    life.land()
    with monkeypatch.context() as patch:
        actions(patch, life.folder, name, event, **variables)
        assert life.add(life.run({A: Fails()}), **options)["baseline"] is False
    assert labels(life.propose({A: Fails()})) == {A: NEW}


def test_pushes_are_baselines_and_pull_requests_find_their_base(life, monkeypatch):
    commit = life.commit()
    life.git("checkout", "-q", "--detach")
    actions(monkeypatch, life.folder, "push", {}, REF="refs/heads/release/2.9", SHA=commit)
    assert life.add(life.run({A: Fails()}))["baseline"]
    actions(monkeypatch, life.folder, "workflow_run", upstream("push", commit))
    assert life.add(life.run())["baseline"]
    life.commit()
    for base, expected in (("release/2.9", ON_BASE), ("main", NEW), ("topic", UNLABELLED)):
        actions(monkeypatch, life.folder, "pull_request", pull(base=base))
        assert labels(life.report(life.run({A: Fails()}))) == {A: expected}


def test_jenkins_pull_requests_and_forks_set_no_baseline(life, monkeypatch):
    life.commit()
    monkeypatch.setenv("BRANCH_NAME", "main")
    assert life.add(life.run())["baseline"]
    monkeypatch.setenv("CHANGE_ID", "7")
    assert life.add(life.run({A: Fails()}))["baseline"] is False
    monkeypatch.setenv("CHANGE_FORK", "someone")
    assert life.add(life.run({B: Fails()}))["added"] is False
    assert len(list(Path(life.history).iterdir())) == 2


def test_uncommitted_work_is_neither_baseline_nor_evidence(life):
    life.commit({"lib.py": "1"})
    life.add(life.run())
    (life.root / "lib.py").write_text("2")
    assert life.add(life.run({A: Fails()}))["baseline"] is False
    assert labels(life.report(life.run({A: Fails()}))) == {A: NEW}


def earlier(path):
    """File times are too coarse to tell one line of a test from the next."""
    for file in (path, *path.rglob("*")):
        os.utime(file, (file.stat().st_mtime - 1,) * 2)
    return path


def test_work_that_was_reverted_before_its_run_was_added_is_no_evidence(life):
    life.commit({"lib.py": "1"})
    life.add(life.run())
    (life.root / "lib.py").write_text("2")
    results = earlier(life.run({A: Fails()}))
    life.git("stash", "-q")
    assert life.add(results)["baseline"] is False
    assert labels(life.propose({A: Fails()})) == {A: NEW}


def test_another_branchs_junit_and_an_untracked_test_are_no_baseline(life):
    life.commit({"lib.py": "1"})
    life.branch("topic")
    life.commit({"lib.py": "2"})
    theirs = earlier(junit(life.folder / "j.xml", a="x is wrong"))
    life.switch("main")
    assert life.add(theirs)["baseline"] is False
    (life.root / "notes.txt").touch()
    assert life.add(life.run())["baseline"]
    (life.root / "tests").mkdir()
    (life.root / "tests/test_a.py").touch()
    assert life.add(life.run({A: Fails()}))["baseline"] is False


def test_adding_a_run_again_after_moving_on_changes_nothing(life):
    life.commit()
    results = life.run()
    first = life.add(results)
    life.commit()
    assert life.add(results) == {**first, "added": False}


def test_a_pull_request_cannot_make_a_test_flaky(life):
    life.land()
    life.branch("topic")
    life.land({A: Fails(then_passes=True)})
    assert labels(life.report(life.run({A: Fails()}))) == {A: NEW}


@pytest.mark.parametrize("broken", [{"end": None}, {"end": "cancelled"}, {"changes": {B: "unfinished"}}])
def test_a_partial_run_is_no_baseline(life, broken):
    life.land()
    life.commit()
    changes = {A: Fails(), **broken.get("changes", {})}
    assert life.add(life.run(changes, end=broken.get("end", "finished")))["baseline"] is False
    assert labels(life.propose({A: Fails()})) == {A: NEW}


@pytest.mark.parametrize(
    ("since", "expected"), [(1.0, NEW), (Fails("otherwise"), NEW), ("unfinished", ON_BASE)]
)
def test_a_nearer_partial_run_takes_an_old_failures_excuse_away(life, since, expected):
    life.land({A: Fails()})
    life.land({A: since, B: "unfinished"})
    assert labels(life.propose({A: Fails()})) == {A: expected}


def test_one_shard_is_no_baseline_and_loses_no_test(life):
    life.land(MANY)
    jobs = [
        job(f"j{n}", f"tests/test_{n}.py", target="gfx942", shard=s, shards=2) for s, n in enumerate("ab", 1)
    ]
    shard = Results(life.folder / "shard", plan_of(*jobs, suites=[SUITE], commit=life.commit()))
    shard.attempt("ja", *all_pass("tests/test_a.py", "test_a"))
    assert life.report(shard.out).history.lost_tests == ()
    assert life.add(shard.out)["baseline"] is False


def test_some_paths_of_an_unnamed_suite_are_no_baseline_and_lose_no_test(life):
    unnamed = Suite(name="tests")
    life.commit({"tests/test_many.py": ""})
    life.add(life.run(MANY, suite=unnamed))
    assert life.propose(suite=unnamed).history.lost_tests == ()
    assert (
        life.propose(
            dict(list(MANY.items())[:1]), suite=replace(unnamed, args=("-k", "0"))
        ).history.lost_tests
        == ()
    )
    life.land(suite=unnamed)
    assert life.propose(dict.fromkeys(MANY, "skipped"), suite=unnamed).verdict == "test"


def test_on_base_stops_blocking_only_a_change_when_asked(life):
    life.commit(LENIENT)
    life.land({A: Fails()})
    assert labels(life.propose({A: Fails(), B: Fails()})) == {A: {"on-base"}, B: NEW}
    assert life.propose({A: Fails()}).verdict == "passed"
    life.commit()
    assert labels(life.report(life.run({A: Fails()}))) == {A: ON_BASE}


def test_a_broken_job_blocks_even_when_it_is_broken_on_base(life):
    life.commit(LENIENT)
    good = life.land()
    setup = {"extra": [Fault(step="setup", failure=error("setup"))]}
    assert [set(f.labels) for f in life.propose(**setup).findings] == [{"new"}]
    life.land(**setup)
    report = life.propose(**setup)
    assert ([f.labels for f in report.findings], report.verdict) == ([("on-base",)], "test")
    assert f"last good: {good[:10]}" in told(report)


def test_the_machines_failures_get_no_label_and_give_none(life):
    life.land({A: Fails(DISK_FULL), B: Fails(DISK_FULL, then_passes=True)})
    report = life.propose({A: Fails(), C: Fails(DISK_FULL), B: Fails()})
    assert labels(report) == {A: UNLABELLED, C: UNLABELLED, B: NEW}
    assert life.overview()["flaky"] == []


def test_an_unexplained_failure_is_never_excused(life):
    life.commit(LENIENT)
    silent = Fails(Failure(kind="exit", message="exit status 1"))
    life.land({A: silent})
    report = life.propose({A: silent})
    assert (report.verdict, labels(report)) == ("unknown", {A: UNLABELLED})


def test_one_commit_in_two_environments_is_not_flaky(life):
    life.land()
    life.add(life.run({A: Fails()}, torch="nightly"))
    assert labels(life.propose({A: Fails()}, torch="nightly")) == {A: ON_BASE}
    assert life.overview()["flaky"] == []


def test_a_flaky_test_that_breaks_for_good_turns_main_red(life):
    life.land({A: Fails(then_passes=True)})
    life.land({A: Fails(tries=2)})
    life.commit()
    assert labels(life.report(life.run({A: Fails(tries=2)}))) == {A: ON_BASE}


def test_a_known_flaky_test_blocks_unless_it_passed_in_this_run(life):
    life.land({A: Fails(then_passes=True)})
    life.land()
    assert labels(life.propose({A: Fails()})) == {A: NEW}
    assert labels(life.propose({A: Fails(then_passes=True)})) == {A: {"flaky"}}


def test_flaky_blocks_where_the_suite_says_so(life):
    life.land({A: Fails(then_passes=True)})
    report = life.propose({A: Fails(then_passes=True)}, suite=replace(SUITE, flaky_blocks=True))
    assert labels(report) == {A: {"flaky", "blocks"}}


def test_a_rerun_of_an_old_commit_is_not_the_baseline(life):
    old = life.land({A: Fails()})
    life.land()
    life.git("checkout", "-q", old)
    life.add(life.run({A: Fails()}), branch="main")
    life.switch("main")
    assert labels(life.propose({A: Fails()})) == {A: NEW}


def test_a_shallow_clone_of_a_merge_commit_finds_its_base(life, monkeypatch):
    life.commit(LENIENT)
    life.land({A: Fails()})
    life.branch("topic")
    life.commit()
    life.branch("merge", "main")
    life.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
    results = life.run({A: Fails(), B: Fails()})
    life.branch("deeper")
    life.commit()
    deeper = life.commit() and life.run({B: Fails()})
    life.switch("main")
    life.land({B: Fails()})
    for branch, paths, expected in (
        ("merge", results, {A: {"on-base"}, B: NEW}),
        ("deeper", deeper, {B: ON_BASE}),
    ):
        clone = life.folder / branch
        subprocess.run(
            ["git", "clone", "-q", "--depth=1", "-b", branch, life.root.as_uri(), clone], check=True
        )
        monkeypatch.chdir(clone)
        report = life.report(paths, base="main")
        assert labels(report) == expected
        assert ("git cannot show the merge-base" in told(report)) == (branch == "deeper")


def test_runs_after_the_merge_base_are_no_baseline(life):
    start = life.commit()
    life.land({A: Fails()})
    report = life.propose({A: Fails()}, onto=start)
    assert labels(report) == {A: UNLABELLED}
    assert "at or before the merge-base" in told(report)


def test_moved_and_renamed_tests_are_no_regression_but_deleted_ones_are(life):
    life.land(MANY)
    moved = {test.replace("test_many", "test_moved"): 1.0 for test in MANY}
    renamed = {test.replace("test_op", "test_renamed"): 1.0 for test in MANY}
    unrelated = {test.replace("test_op", "test_other").replace("many", "more"): 1.0 for test in MANY}
    assert [life.propose(tests).verdict for tests in (moved, renamed, unrelated, {})] == ["passed"] * 2 + [
        "test"
    ] * 2


def test_tests_that_the_base_itself_dropped_are_not_blamed_on_the_change(life):
    life.land(MANY)
    dropped = life.commit()
    life.land()
    assert life.propose(onto=dropped).history.lost_tests == ()


@pytest.mark.parametrize(("outcome", "lost"), [("skipped", 12), ("error", 0)])
def test_a_file_that_is_skipped_whole_loses_its_tests(life, outcome, lost):
    life.land({**MANY, **dict.fromkeys((A, B, C, D))})
    file = "tests/test_many.py"
    results = Results(
        life.folder / "r", plan_of(job("j", file, target="gfx942"), suites=[SUITE], commit=life.commit())
    )
    results.attempt("j", Result(test=file, outcome=outcome, failure=error("imports")), ended(file))
    report = life.report(results.out)
    assert sum(len(one.skipped) for one in report.history.lost_tests) == lost
    assert (report.verdict, len(report.findings)) == ("test", 1)


def test_any_junit_is_compared_by_target_whatever_its_files_and_suites_are_called(life):
    life.commit()
    life.add(junit(life.folder / "monday.xml", a="x is wrong", b="x is wrong", c="pass"), target="gfx942")
    life.add(junit(life.folder / "other.xml", a="pass", b="pass", c="pass"), target="sm90")
    life.branch("topic")
    life.commit()
    now = junit(life.folder / "tuesday.xml", a="x is wrong", b="y is missing", c="x is wrong")
    by_target = [labels(life.report(now, target=target)) for target in ("gfx942", "sm90", None)]
    assert [[found[f"tests.test_x::{name}"] for name in "abc"] for found in by_target] == [
        [ON_BASE, NEW, NEW],
        [NEW] * 3,
        [UNLABELLED] * 3,
    ]


def test_a_mass_failure_on_base_is_recognised_test_by_test(life):
    mass = {f"tests/test_many.py::test_op[{number}]": Fails() for number in range(1500)}
    life.land(mass)
    report = life.propose({**mass, A: Fails()})
    assert labels(report) == {**dict.fromkeys(mass, ON_BASE), A: NEW}
    assert len(report.history.tests) <= 200


def test_a_bad_node_is_named_and_a_red_spell_names_none(life):
    for node, changes in [("n1", {}), ("n2", {A: Fails()}), ("n2", {A: Fails()}), ("n2", {A: Fails()})]:
        life.land(changes, node=node)
    for node in ("n2", "n1", "n1", "n1", "n1", "n1"):
        life.land(node=node)
    assert life.overview()["suspects"] == []
    for test in (B, C, B, D, C):
        life.land({test: Fails("garbage")}, node="n3")
        life.land(node="n1")
    assert [(one["node"], one["gpu"], one["runs"]) for one in life.overview()["suspects"]] == [
        ("n3", None, 5)
    ]


def test_a_gpu_is_not_suspect_for_being_the_only_one_in_use(life):
    only_first = Span(kind="tests", subject="f", started=0.0, worker=1, gpus=("g0",))
    for test in (A, B, C, D):
        life.land(
            {test: Fails(then_passes=True, gpu="g0")}, gpus=("g0", "g1", "g2", "g3"), extra=[only_first]
        )
    assert life.overview()["suspects"] == []


def test_new_skips_on_main_still_block_on_a_rerun(life):
    life.land(MANY)
    life.land(dict.fromkeys(MANY, "skipped"))
    for base in (None, "main"):
        assert life.report(life.run(dict.fromkeys(MANY, "skipped")), base=base).verdict == "test"


def command_run(life, ending, **outcomes):
    suite = Suite(name="unit", kind="command", command="./test.sh", junit=("*.xml",))
    plan = plan_of(job("j", target="gfx942"), suites=[suite], commit=life.commit())
    results = Results(life.folder / plan.commit, plan)
    tests = (
        Result(test=name, classname="t", outcome=outcome, failure=error("x") if outcome == "failed" else None)
        for name, outcome in outcomes.items()
    )
    results.attempt("j", Span(kind="tests", subject="unit", started=0.0, worker=1, ending=ending), *tests)
    return results.out


@pytest.mark.parametrize("excuse", ["on-base", "quarantined"])
def test_a_command_that_may_have_stopped_at_an_excused_failure_blocks(life, excuse):
    entry = 'version = 1\n[[quarantine]]\ntest = "t::a"\nreason = "r"\nexpires = 2999-01-01'
    life.commit(LENIENT if excuse == "on-base" else {"gpulane-quarantine.toml": entry})

    def propose(ending, **outcomes):
        life.branch("topic")
        report = life.report(command_run(life, ending, a="failed", **outcomes))
        life.switch("main")
        assert excuse in labels(report)["t::a"]
        assert ("may have stopped" in told(report)) == (report.verdict == "test")
        return report.verdict

    life.add(command_run(life, "failed", a="failed"))
    assert [propose("failed"), propose("failed", b="passed")] == ["test", "test"]
    assert propose("passed", b="passed") == "passed"
    life.add(command_run(life, "passed", a="passed", b="passed"))
    life.add(command_run(life, "failed", a="failed"))
    assert [propose("failed"), propose("failed", b="passed")] == ["test", "passed"]


def test_a_file_that_cannot_be_imported_blocks_even_when_it_is_broken_on_base(life):
    life.commit(LENIENT)
    broken = [Result(test="tests/test_a.py", outcome="error", failure=error("imports"))]
    life.land(extra=broken)
    assert labels(life.propose(extra=broken)) == {"tests/test_a.py": ON_BASE}


def test_gpulanes_own_junit_is_as_good_a_baseline_as_what_it_was_made_from(life):
    life.commit()
    bare = Fails(Failure(type="AssertionError", message="off by one", details="x != y", log="logs/a.log"))
    changes = {A: Fails(), B: bare}
    foreign = junit(life.folder / "j.xml", a="x is wrong")
    write_junit(life.folder / "own.xml", life.report(life.run(changes), foreign))
    life.add(life.folder / "own.xml")
    life.branch("topic")
    life.commit()
    report = life.report(life.run(changes), foreign)
    assert labels(report) == dict.fromkeys((A, B, "tests.test_x::a"), ON_BASE)


def test_a_red_main_stays_red_in_a_detached_checkout(life):
    life.commit(LENIENT)
    life.land({A: Fails()})
    life.git("checkout", "-q", life.commit())
    assert labels(life.report(life.run({A: Fails()}))) == {A: ON_BASE}
