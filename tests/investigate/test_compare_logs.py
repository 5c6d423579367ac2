"""`gpulane compare` on TORCH_LOGS. Older wordings are written out here; today's comes from torch."""

import gzip
import itertools
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.investigate.compare.command import compare_paths
from gpulane.measures.compile_logs import read_compile_log
from gpulane.util.errors import InputError
from support.cli import gpulane, write_files


def logged(text, process=41, origin="symbolic_convert.py:400", rank=""):
    prefix = f"{rank}V0304 08:15:01.123000 {process} torch/_dynamo/{origin}] [0/0] "
    return [f"{prefix}{line}" for line in text.split("\n")]


def broke(line=12, code="print(x)", reason="call_function print", file="/ci/net.py"):
    return (
        f"Graph break in user code at {file}:{line}\nReason: Unsupported: {reason}\nUser code traceback:\n"
        f'  File "{file}", line {line}, in forward\n    {code}\n'
    )


def recompiled(function="forward", line=10):
    return (
        f"Recompiling function {function} in /ci/net.py:{line}\n"
        "    triggered by the following guard failure(s):\n    - 0/0: L['n'] == 1"
    )


START = logged("Step 1: torchdynamo start tracing forward /ci/net.py:10", origin="logging.py:50")
WORDINGS = {
    "2.6": logged(broke()),
    "2.4": logged(
        'Graph break: from user code at:\n  File "/ci/net.py", line 12, in forward\n    print(x)\n'
        'Traceback (most recent call last):\n  File "/v/torch/_dynamo/exc.py", line 200, in unimplemented\n'
        "    raise Unsupported(msg)\ntorch._dynamo.exc.Unsupported: call_function print"
    ),
    "2.1": [
        "[2023-10-05 08:15:01,123] [0/0] torch._dynamo.symbolic_convert.__graph_breaks: [DEBUG] " + line
        for line in (
            "Graph break: call_function print from user code at:",
            '  File "/ci/net.py", line 12, in <resume in forward>',
            "    print(x)",
        )
    ],
    "only as the end of a graph": logged(
        "COMPILING GRAPH due to GraphCompileReason(reason='call_function print', "
        "user_stack=[<FrameSummary file /ci/net.py, line 12 in forward>], graph_break=True)"
    ),
    "no prefix": broke().split("\n"),
    "basic format": f"DEBUG:torch._dynamo.symbolic_convert.__graph_breaks:{broke()}".split("\n"),
    "in a CI log": [f"2026-03-04T08:15:01.1234567Z \x1b[0m{line}" for line in logged(broke())],
    "two ranks at once": list(
        itertools.chain(*zip(*(logged(broke(), rank=f"[rank{rank}]:") for rank in (0, 1)), strict=True))
    ),
    "other output between": [part for line in logged(broke()) for part in (line, "step 3: loss 0.5")],
}


@pytest.fixture
def compare(tmp_path):
    def compare(old, new):
        for name, lines in (("old.log", old), ("new.log", new)):
            (tmp_path / name).write_text("\n".join([*START, *lines]))
        return compare_paths(tmp_path / "old.log", tmp_path / "new.log", None).report

    return compare


def summaries(report):
    return [finding.summary for finding in report.findings]


@pytest.mark.parametrize("wording", WORDINGS)
def test_each_wording_gives_one_regression_and_none_against_another_wording(compare, wording):
    report = compare([], WORDINGS[wording])
    assert summaries(report) == ["New graph break at /ci/net.py:12: call_function print"]
    assert (report.verdict, report.findings[0].cause) == ("test", "regression")
    assert compare(WORDINGS["2.6"], WORDINGS[wording]).verdict == "passed"


@pytest.mark.parametrize(
    "same",
    [broke(line=30), broke(reason="Failed to trace"), broke(file="/other/net.py"), broke(31, "print(x, 1)")],
    ids=["moved", "reworded", "another checkout", "edited"],
)
def test_an_old_break_is_not_new_for_having_changed_a_little(compare, same):
    assert compare(logged(broke()), logged(same)).verdict == "passed"


def test_a_second_break_alike_or_one_in_the_place_of_another_is_new(compare):
    assert "net.py:20" in summaries(compare(logged(broke()), logged(broke() + broke(20))))[0]
    swapped = compare(logged(broke()), logged(broke(code="x.item()", reason="Tensor.item")))
    assert summaries(swapped) == ["New graph break at /ci/net.py:12: Tensor.item"]
    assert "is gone: call_function print" in swapped.notes[-1]


def test_a_break_in_a_library_is_shown_at_the_users_line(compare):
    text = broke(file="/v/site-packages/lib/attention.py").replace(
        "traceback:\n", 'traceback:\n  File "/ci/net.py", line 7, in forward\n    return attend(x)\n'
    )
    assert "at /ci/net.py:7 (inside attention.py:12)" in summaries(compare([], logged(text)))[0]


def test_recompiles_count_once_for_all_ranks_and_all_parts_of_a_function(compare):
    once = logged(recompiled())
    resumed = logged(recompiled("torch_dynamo_resume_in_forward_at_12", 12))
    assert compare(once, [*once, *resumed, *logged(recompiled(), process=42)]).verdict == "passed"
    assert summaries(compare(once, once * 3)) == [
        "forward at /ci/net.py:10 recompiles 3 times (1 in old.log): L['n'] == 1"
    ]
    in_torch_2_1 = logged("('Recompiling function <resume in forward> in /ci/net.py:12', 'triggered by')")
    assert compare(in_torch_2_1, once).verdict == "passed"
    limit = "torch._dynamo hit config.cache_size_limit (8)\n   function: 'forward' (/ci/net.py:10)"
    assert "recompiles until Dynamo gives up" in summaries(compare(once, [*once, *logged(limit)]))[0]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_logs_as_people_save_them(tmp_path, save):
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_bytes(save(START[0]))
    new.write_bytes(save("\n".join(logged(broke(file="/ci/größe net.py")))))
    (finding,) = compare_paths(old, new, None).report.findings
    assert "/ci/größe net.py:12" in finding.summary
    assert finding.evidence[0].line == 2


def test_a_log_without_dynamo_is_not_green_and_kinds_must_agree(tmp_path):
    write_files(tmp_path, {"old": "\n".join(logged(broke())), "new": "ImportError: no torch"})
    assert compare_paths(tmp_path / "old", tmp_path / "new", None).report.verdict == "unknown"
    with pytest.raises(InputError, match="differ in kind"):
        compare_paths(tmp_path / "old", tmp_path, None)


@given(st.lists(st.sampled_from([line for lines in WORDINGS.values() for line in lines]) | st.text()))
def test_shuffled_and_cut_logs_are_read_without_error(lines):
    for evidence in read_compile_log(lines, "log").events.values():
        assert all(line.text in lines[line.line - 1] for line in evidence)


MODEL = """
    import sys, torch

    @torch.compile(backend="eager")
    def step(x, loud):
        if x.sum() > 0:
            x = x + 1
        if loud:
            print("step")
        return x * 2

    step(torch.ones(2), False)
    print("LATER", file=sys.stderr, flush=True)
    torch.compiler.reset()
    step(torch.ones(2), True)
    step(torch.ones(2, 2), True)
"""


def test_a_real_graph_break_under_the_installed_torch(tmp_path):
    write_files(tmp_path, {"model.py": MODEL})
    env = {**os.environ, "TORCH_LOGS": "+dynamo,graph_breaks,recompiles"}
    done = subprocess.run(
        [sys.executable, "model.py"], cwd=tmp_path, env=env, capture_output=True, check=True
    )
    old, new = done.stderr.split(b"\nLATER\n")
    (tmp_path / "old.log").write_bytes(old)
    (tmp_path / "new.log").write_bytes(new)

    compared = gpulane("compare", "old.log", "new.log", "--json", cwd=tmp_path)

    graph_break, recompile = (finding["summary"] for finding in compared.json["findings"])
    assert compared.code == 1
    assert graph_break == f"New graph break at {tmp_path}/model.py:8: Failed to trace builtin operator"
    assert recompile.startswith(f"step at {tmp_path}/model.py:3 recompiles 1 time (0 in old.log): tensor 'x'")
    assert compare_paths(tmp_path / "new.log", tmp_path / "new.log", None).report.verdict == "passed"
