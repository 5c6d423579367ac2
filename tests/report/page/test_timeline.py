import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.model.attempts import Span
from gpulane.model.timeline import AttemptTimes, attempt_times
from gpulane.report.formats.page.axis import Axis
from gpulane.report.formats.page.timeline import MAX_ROWS, build_timeline
from gpulane.results.attempts import read_attempt
from support.gpus import NvidiaHost
from support.runs import records, run, started
from support.waiting import wait_until


def span(start, end, *gpus, worker=1, **fields):
    return Span(
        kind="tests", subject="a.py", started=start, seconds=end - start, worker=worker, gpus=gpus, **fields
    )


def booking(start, end, *spans, **fields):
    defaults = {"stage": "run", "job": "job", "node": "node", "leased": start}
    return AttemptTimes(started=start, ended=end, spans=spans, **{**defaults, **fields})


def idle_of(*bookings):
    return {(row.place, row.name): row.idle for row in build_timeline(bookings, ()).devices}


def test_idle_is_time_held_with_no_process():
    spans = span(10, 50, "a"), span(30, 60, "a", worker=2), span(60, 70, "a", "b")
    assert idle_of(booking(0, 100, *spans, gpus=("a", "b", "c"))) == {
        ("node", "a"): 40,
        ("node", "b"): 90,
        ("node", "c"): 100,
    }


def test_waiting_for_a_gpu_and_the_time_between_jobs_are_not_idle():
    first = booking(0, 100, span(80, 100, "a"), gpus=("a",), leased=70)
    second = booking(150, 200, span(150, 200, "a"), gpus=("a",), job="other")
    timeline = build_timeline([first, second], ())
    assert (timeline.gpu_seconds, timeline.idle_gpu_seconds) == (80, 10)
    wait = timeline.jobs[0].bars[0]
    assert (wait.look, wait.width) == ("waiting", 0.35)


def test_what_a_kill_left_unrecorded_is_not_idle():
    killed = booking(0, 90, span(5, 10, "a"), span(0, 90, "b"), gpus=("a", "b"), status="incomplete")
    assert idle_of(killed) == {("node", "a"): 5, ("node", "b"): 0}


def test_nodes_keep_their_own_lanes_and_workers_are_not_gpu_time():
    bookings = [booking(0, 10, span(0, 4), node="x"), booking(0, 10, span(0, 9), node="y", job="other")]
    assert idle_of(*bookings) == {("x", "worker 1 of job"): 6, ("y", "worker 1 of other"): 1}
    assert build_timeline(bookings, ()).gpu_seconds == 0


def test_a_rerun_on_the_next_day_does_not_squash_the_rest():
    timeline = build_timeline([booking(0, 600), booking(86_400, 87_000)], ())
    (row,) = timeline.jobs
    assert [bar.width for bar in row.bars] == pytest.approx([0.485, 0.485], abs=0.001)
    assert (len(timeline.pauses), row.remark) == (1, "2 attempts")
    assert "24h 5m" in [label for _, label in timeline.ticks]


def test_thousands_of_processes_join_but_failures_and_gaps_stay():
    spans = [span(n, n + 1, "a", ending="failed" if n == 7 else "passed") for n in range(9000)]
    del spans[4000:5000]
    (row,) = build_timeline([booking(0, 9000, *spans, gpus=("a",))], ()).devices
    assert [bar.look for bar in row.bars] == ["idle", "tests", "tests", "failed"]
    assert row.idle == 1000


def test_of_too_many_jobs_the_longest_are_drawn():
    timeline = build_timeline([booking(0, n, job=str(n)) for n in range(MAX_ROWS + 5)], ())
    assert (timeline.jobs[0].name, timeline.left_out) == ("5", 5)


moments = st.floats(0, 2e9)


@given(st.lists(st.tuples(moments, moments).map(sorted).map(tuple), min_size=1), st.lists(moments))
def test_the_axis_keeps_order_and_stays_in_bounds(active, asked):
    axis = Axis(active)
    positions = [axis.position(moment) for moment in sorted(asked)]
    assert positions == sorted(positions)
    assert all(0 <= position <= 1 for position in positions)
    assert 1 <= len(axis.ticks()) <= 17


def test_a_run_records_each_process_with_its_gpus(tmp_path):
    host = NvidiaHost(tmp_path / "host", 2)
    files = {
        "tests/test_bad.py": "def test_bad(): assert False",
        "tests/test_good.py": "def test_good(): pass",
        "gpulane.toml": 'version = 1\n[target.h100]\ngpus = 2\n[suite.all]\npaths = ["tests"]\n'
        'setup = ["true"]\nteardown = ["true"]',
    }
    result = run(tmp_path, files, env=host.env)
    attempts = map(read_attempt, result.out.glob("attempts/*"))
    (attempt,) = (attempt for attempt in attempts if attempt.manifest.stage == "run")
    spans = attempt_times(attempt).spans
    assert sorted((span.kind, span.subject, len(span.gpus), span.ending) for span in spans) == [
        ("retry", "tests/test_bad.py::test_bad", 1, "failed"),
        ("setup", "setup", 2, "passed"),
        ("teardown", "teardown", 2, "passed"),
        ("tests", "tests/test_bad.py", 1, "failed"),
        ("tests", "tests/test_good.py", 1, "passed"),
    ]
    side_by_side = {(span.worker, *span.gpus) for span in spans if span.kind == "tests"}
    assert side_by_side == {(1, host.ids[0]), (2, host.ids[1])}
    assert attempt.manifest.started <= attempt.manifest.leased <= min(span.started for span in spans)
    assert host.ids[1] in (result.out / "report.html").read_text(encoding="utf-8")


def test_an_interrupted_run_records_what_was_running_and_writes_the_page(tmp_path):
    (tmp_path / "test_it.py").write_text("import time\ndef test_it(): open('up', 'w'); time.sleep(600)")
    with started(tmp_path, "test_it.py") as process:
        wait_until((tmp_path / "up").exists, "the test to start")
        process.terminate()
        process.communicate(timeout=60)
    out = tmp_path / "gpulane-results"
    assert [(span["subject"], span["ending"]) for span in records(out, "span")] == [("test_it.py", "stopped")]
    assert "<title>Cancelled" in (out / "report.html").read_text(encoding="utf-8")
