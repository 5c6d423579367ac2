"""Benchmarks: their files, and telling a slowdown from noise."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.history.adding import AddRequest, make_record
from gpulane.measures.slowdowns import against_runs
from gpulane.model.attempts import Measurements
from gpulane.model.measures import Measurement
from gpulane.results.metrics import read_metrics
from gpulane.util.errors import InputError
from support.cli import gpulane
from support.runs import run


@pytest.fixture
def read(tmp_path):
    def read(content):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "m").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        metrics = read_metrics(tmp_path / "m", "m")
        return {m.name: (pytest.approx(m.value), m.unit, m.better, m.spread is not None) for m in metrics}

    return read


def test_pytest_benchmarks_json(read):
    stats = {"median": 0.002, "mean": 0.009, "min": 0.0019, "rounds": 50}
    entry = {"name": "test_mm[8]", "fullname": "bench.py::test_mm[8]", "stats": stats}
    assert read({"benchmarks": [entry]}) == {"bench.py::test_mm[8]": (0.002, "s", "lower", True)}


def test_google_benchmarks_json(read):
    def entry(name, time, aggregate=None):
        more = {"aggregate_name": aggregate} if aggregate else {}
        return {"name": f"{name}_{aggregate}", "run_name": name, "real_time": time, "time_unit": "us", **more}

    entries = [
        entry("BM_once", 4),
        *(entry("BM_repeated", time) for time in (1, 2, 9)),
        *(entry("BM_repeated", 4, aggregate) for aggregate in ("mean", "stddev", "cv")),
        entry("BM_summed_up", 5, "median"),
        {"name": "BM_fit_BigO", "aggregate_name": "BigO", "real_coefficient": 1.0},
    ]
    assert read({"benchmarks": entries}) == {
        "BM_once": (4e-6, "s", "lower", False),
        "BM_repeated": (2e-6, "s", "lower", True),
        "BM_summed_up": (5e-6, "s", "lower", False),
    }


@pytest.mark.parametrize(
    "content",
    [
        "# results\n\nstep 2 12.5 ms\ndecode=900 tokens/s\nscore: 0.9 higher\n",
        '"step 2",12.5,ms\ndecode,900,tokens/s\nscore,0.9,,higher\n,,\n',
        "Unit;Value;Name;Better;By\nms;12.5;step 2;;me\ntokens/s;900;decode\n;0.9;score;higher\n",
        {
            "step 2": {"value": 12500, "unit": "us"},
            "decode": {"value": 900, "unit": "tokens/s"},
            "score": {"value": 0.9, "better": "higher"},
        },
    ],
)
def test_name_value_pairs(read, content):
    assert read(content) == {
        "step 2": (0.0125, "s", "lower", False),
        "decode": (900, "tokens/s", "higher", False),
        "score": (0.9, "", "higher", False),
    }


@pytest.mark.parametrize(
    ("line", "better"),
    [
        ("attention/s512 3", "lower"),
        ("throughput_test_ms 3", "lower"),
        ("tokens_per_s 3", "higher"),
        ("decode 3 tokens/ms", "higher"),
        ("all_reduce 3 GBps", "higher"),
        ("step 3 ms/batch", "lower"),
    ],
)
def test_a_time_is_not_taken_for_a_rate_nor_a_rate_for_a_time(read, line, better):
    assert [metric[2] for metric in read(line).values()] == [better]


def test_a_rate_is_known_by_its_name(read):
    names = {"tokens_per_second": 1, "gemm_tflops": 1, "ms_per_step": 1, "bytes/sample": 1, "loss": 1}
    assert [name for name, m in read(names).items() if m[2] == "higher"] == [
        "tokens_per_second",
        "gemm_tflops",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no metric"),
        ("\na 1\nb fast", "line 3 is not"),
        ("a 1,5 ms", "comma"),
        ("a;1,500", "comma"),
        ("a,1,500", "comma"),
        ("name,value\na,1,5", "line 2 needs"),
        ("a nan", "not a finite number"),
        ("a 1\na 2", "2 metrics are called a"),
        ('{"a": 1, "a": 2}', "a is given twice"),
        ('{"a": 1', "line 1"),
        ({"a": "1"}, "not a finite number"),
        ([1], "not in a known format"),
        ({"benchmarks": [{"name": "BM", "error_occurred": True, "error_message": "no GPU"}]}, "no GPU"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def worse(value, earlier, percent=5, **fields):
    return against_runs(Measurement(name="m", value=value, **fields), earlier).is_worse(percent)


def test_it_must_pass_both_the_noise_and_the_threshold_in_the_bad_direction():
    steady, noisy = [100] * 10, [100, 120, 85, 110, 90] * 2
    assert [worse(value, steady) for value in (50, 104, 106)] == [False, False, True]
    assert [worse(value, steady, better="higher") for value in (50, 96, 200)] == [True, False, False]
    assert [worse(value, noisy) for value in (130, 200)] == [False, True]
    assert not worse(106, steady, spread=10)
    two_levels = [100, 200, 100, 100, 200] * 4
    assert [worse(value, two_levels) for value in (220, 300)] == [False, True]


@given(st.integers(1, 17), st.floats(0.1, 10))
def test_a_step_on_the_base_branch_is_never_blamed_on_a_later_change(runs_since, factor):
    earlier = [factor] * runs_since + [1.0] * (20 - runs_since)
    assert not worse(factor, earlier)
    assert runs_since < 3 or worse(1.1 * factor, earlier)


@pytest.mark.parametrize("runs", [3, 5, 10, 20])
def test_normal_noise_raises_few_alarms_even_with_no_threshold(runs):
    chance = random.Random(runs)
    trials = ([chance.gauss(100, 10) for _ in range(runs + 1)] for _ in range(2000))
    assert sum(worse(value, earlier, percent=0) for value, *earlier in trials) <= 10


def test_twenty_noisy_runs_raise_no_alarm_and_a_slowdown_gives_both_figures(life):
    chance = random.Random(0)

    def measured(seconds):
        return [Measurements(metrics=(Measurement(name="step", value=seconds, unit="s"),))]

    life.land(extra=measured(0.010))
    assert "cannot be judged before 3 runs on main" in " ".join(life.propose(extra=measured(1.0)).notes)
    for _ in range(20):
        life.commit()
        results = life.run(extra=measured(chance.gauss(0.010, 0.0008)))
        assert life.report(results).findings == ()
        life.add(results)
    for _ in range(3):
        life.land(extra=measured(0.010))
    (finding,) = life.propose(extra=measured(0.020)).findings
    assert finding.summary == "step is worse: 20 ms, against 10 ms on main (+100.0%)"
    assert (finding.verdict, finding.cause, finding.blocking) == ("test", "regression", True)


def test_a_metric_that_a_change_drops_is_named(life):
    kept, dropped = (Measurement(name=name, value=1) for name in ("kept", "dropped"))
    life.land(extra=[Measurements(metrics=(kept, dropped))])
    notes = life.propose(extra=[Measurements(metrics=(kept,))]).notes
    assert any(note.endswith("lacks 1 metric measured on main: dropped") for note in notes)


def test_a_command_must_write_its_metrics_anew(tmp_path):
    config = """
        version = 1
        [target.cpu]
        [suite.fresh]
        command = "echo step 3 ms > 'out [1].txt'"
        metrics = "out [1].txt"
        [suite.stale]
        command = "true"
        metrics = "out [1].txt"
    """
    done = run(tmp_path, {"gpulane.toml": config})
    assert done.records("measurements")[0]["metrics"] == [{"name": "step", "value": 0.003, "unit": "s"}]
    (finding,) = done.findings
    assert (done.verdict, finding["jobs"]) == ("unknown", ["cpu-stale"])
    assert finding["summary"] == "The command did not write out [1].txt"


@pytest.mark.parametrize(
    ("tries", "used", "said"),
    [
        ([10, 99], 1, None),
        ([30, 10, 99], 2, None),
        ([30, 25, 27, 10], 3, "25 ms, against 10 ms"),
        ([30, "exit"], 2, "30 ms, against 10 ms"),
    ],
    ids=["no worse", "a busy moment", "a real slowdown", "the second try fails"],
)
def test_what_looks_worse_is_measured_again(life, tries, used, said):
    command = "n=$(head -1 ../tries); sed -i 1d ../tries; [ $n != exit ] && echo step $n ms > ../metrics"
    config = f"version = 1\n[target.cpu]\n[suite.unit]\ncommand = '{command}'\nmetrics = '../metrics'"
    life.commit({"gpulane.toml": config})
    for _ in range(3):
        life.land(
            target="cpu", extra=[Measurements(metrics=(Measurement(name="step", value=0.01, unit="s"),))]
        )
    life.commit()
    (life.folder / "tries").write_text("".join(f"{one}\n" for one in tries))

    done = gpulane("run", "--history", life.history, "--out", "../out", "--json", cwd=life.root)

    assert (life.folder / "tries").read_text().split() == [str(one) for one in tries[used:]]
    worse = [finding["summary"] for finding in done.json["findings"] if "worse" in finding["summary"]]
    assert [said in summary for summary in worse] == ([True] if said else [])
    assert any("Measured again" in note for note in done.json["notes"]) == (used > 1)
    if said:  # and --resume alone does not forget the history
        assert (
            gpulane("run", "--resume", "../out", "--json", cwd=life.root).json["findings"]
            == done.json["findings"]
        )
    (recorded,) = make_record(AddRequest(paths=[life.folder / "out"], history=life.history)).metrics
    assert recorded.value == pytest.approx(tries[0] / 1000)
