"""`gpulane compare` on results folders, and graph breaks as the worker records them."""

from msgspec.structs import replace

from gpulane.investigate.compare.command import compare_paths
from gpulane.model.attempts import Measurements, Result
from gpulane.model.measures import CompileEvent, Measurement
from support.history import SUITE, A, B, C, D, Fails, labels
from support.runs import run

PRINT = CompileEvent(kind="graph-break", file="net.py", line=3, reason="print", code="print(x)")
ITEM = CompileEvent(kind="graph-break", file="net.py", line=9, reason="Tensor.item", code="x.item()")
RECORDING = replace(SUITE, graph_breaks=True)


def compiled(*events):
    return [Result(test=A, outcome="passed", compiles=events)]


def test_changed_outcomes_and_versions_are_listed_and_only_new_failures_block(life):
    life.commit()
    old = life.run({A: Fails("old"), D: Fails("fixed")}, torch="2.5.1")
    new = life.run({A: Fails("old"), B: Fails("new"), C: "skipped"}, torch="2.6.0", target="gfx950")
    answer = compare_paths(old, new, None)
    assert labels(answer.report) == {A: {"in-both"}, B: {"blocks"}, C: {"blocks"}}
    assert [(change.test, change.before, change.after) for change in answer.fields["outcomes"]] == [
        (B, "passed", "failed"),
        (C, "passed", "skipped"),
        (D, "failed", "passed"),
    ]
    assert "Versions on gfx950: torch 2.5.1 -> 2.6.0" in answer.report.notes
    assert compare_paths(old, old, None).report.verdict == "passed"


def test_a_test_that_fails_in_another_way_or_an_unfinished_run_is_not_excused(life):
    life.commit()
    assert compare_paths(life.run({A: Fails("x")}), life.run({A: Fails("y")}), None).report.verdict == "test"
    unfinished = life.run({A: "unfinished"})
    assert compare_paths(unfinished, unfinished, None).report.verdict == "unknown"


def test_another_tests_old_failure_excuses_nothing(life):
    life.commit()
    old, new = life.run({A: Fails("x"), B: Fails("y")}), life.run({A: Fails("y"), B: Fails("y")})
    assert compare_paths(old, new, None).report.verdict == "test"


def test_a_metric_that_went_or_changed_its_unit_is_named_and_not_compared(life):
    life.commit()
    size = Measurement(name="size", value=1, unit="MB", spread=0)
    old = life.run(extra=[Measurements(metrics=(size, Measurement(name="gone", value=1)))])
    new = life.run(extra=[Measurements(metrics=(replace(size, value=1000, unit="KB"),))])
    report = compare_paths(old, new, None).report
    assert report.findings == ()
    assert report.notes[-2:] == (
        "size changed its unit, so it was not compared.",
        "The new run lacks 1 metric: gone",
    )


def test_graph_breaks_and_metrics_of_two_folders(life):
    def results(seconds, *events):
        metrics = (
            Measurement(name="known", value=seconds, spread=0.01),
            Measurement(name="bare", value=seconds),
        )
        return life.run(extra=[*compiled(*events), Measurements(metrics=metrics)])

    life.commit()
    report = compare_paths(results(1.0, PRINT), results(1.5, PRINT, ITEM), None).report
    graph_break, slower = (finding.summary for finding in report.findings)
    assert graph_break == "New graph break at net.py:9: Tensor.item"
    assert slower.startswith("known is worse: 1.5, against 1 in ")
    assert "two runs do not show its noise" in report.notes[-1]


def test_more_graph_breaks_than_on_the_base_branch_are_a_regression(life):
    life.land(suite=RECORDING, extra=compiled(PRINT))
    assert life.propose(suite=RECORDING, extra=compiled(replace(PRINT, line=5))).findings == ()
    assert life.propose(suite=RECORDING, extra=compiled()).findings == ()
    (finding,) = life.propose(suite=RECORDING, extra=compiled(PRINT, ITEM)).findings
    assert (finding.summary, finding.tests) == ("New graph break at net.py:9: Tensor.item", (A,))
    assert (finding.cause, finding.blocking, finding.labels) == ("regression", True, ("new",))


def test_a_base_that_recorded_nothing_is_not_taken_for_one_without_breaks(life):
    life.land()
    assert life.propose(suite=RECORDING, extra=compiled(PRINT)).findings == ()


VARIANTS = {
    "gpulane.toml": """
        version = 1
        [target.cpu.variant.stable]
        [target.cpu.variant.nightly]
        env = { LOUD = "1" }
        [suite.unit]
        paths = "test_net.py"
        graph_breaks = true
        [history]
        on_base_blocks = false
    """,
    "test_net.py": """
        import os, torch

        LOUD = "LOUD" in os.environ

        @torch.compile(backend="eager")
        def step(x):
            if LOUD:
                print("step")
            return x + 1

        def test_first(): step(torch.ones(2))
        def test_second():
            for size in [(2,), (2, 2)]:
                step(torch.ones(size))
        def test_plain(capfd):
            test_first()
            assert capfd.readouterr().err == ""
        def test_eager(): pass
    """,
}


def test_the_worker_records_each_tests_breaks_and_a_worse_variant_is_a_finding(life):
    life.commit({".gitignore": "gpulane-results\n__pycache__\n.pytest_cache"})
    done = run(life.root, VARIANTS)
    counts = [[event["kind"] for event in result["compiles"]] for result in done.records("result")]
    in_stable = [[], ["recompile"], [], []]
    assert counts == [["graph-break"], ["graph-break", "recompile"], ["graph-break"], [], *in_stable]
    (finding,) = done.findings
    assert finding["summary"].endswith("test_net.py:8: Failed to trace builtin operator")
    assert (done.done.code, finding["jobs"], len(finding["tests"])) == (1, ["cpu-nightly-unit"], 3)

    # Once the base branch has the same difference, it is no fault of a later change.
    base = life.commit()
    for path in [done.out / "plan.json", *done.out.glob("attempts/*")]:
        path.write_text(path.read_text().replace(done.done.json["commit"], base))
    life.add(done.out)
    life.branch("change")
    change = life.commit()
    for path in [done.out / "plan.json", *done.out.glob("attempts/*")]:
        path.write_text(path.read_text().replace(base, change).replace('"id":"cpu-', '"id":"later-'))
    assert set(map(frozenset, labels(life.report(done.out)).values())) == {frozenset({"variant", "on-base"})}
