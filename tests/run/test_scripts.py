"""Real torchrun, real gloo."""

import textwrap

import pytest

from support.clock import LIMIT, clock_env
from support.runs import processes_in, run

SCRIPT = """
    import ctypes, os, sys, time
    import torch
    import torch.distributed as dist
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    print("hello from", rank, sys.argv[1])
    dist.barrier()
    def misbehave():
        {fault}
    try:
        if rank == 1:
            misbehave()
        dist.all_reduce(torch.ones(1))
    finally:
        dist.destroy_process_group()
        time.sleep(rank)  # so that the peer's complaint is printed first
"""


def run_script(root, fault, before=""):
    config = f"""
        version = 1
        [target.cpu]
        [suite.ranks]
        script = "work.py"
        args = ["an argument"]
        ranks = 2
        retries = 0
        timeout = {LIMIT}
        env = {{ GLOO_SOCKET_IFNAME = "lo" }}
    """
    script = textwrap.dedent(before) + textwrap.dedent(SCRIPT.format(fault=fault))
    return run(root, {"gpulane.toml": config, "work.py": script}, env=clock_env(root))


def test_a_script_passes_with_a_log_per_rank(tmp_path):
    result = run_script(tmp_path, "pass")
    assert (result.done.code, result.done.json["counts"]["passed"]) == (0, 1)
    logs = sorted(result.out.rglob("rank-*.log"))
    assert [f"hello from {rank} an argument" in log.read_text() for rank, log in enumerate(logs)] == [
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("fault", "cause", "said"),
    [
        ("raise ValueError('the real cause')", "exception", "the real cause"),
        ("ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("os._exit(0)", "crash", "Rank 1 left"),
    ],
)
def test_the_rank_that_failed_first_is_the_finding(tmp_path, fault, cause, said):
    result = run_script(tmp_path, fault)
    (finding,) = result.findings
    assert (finding["verdict"], finding["cause"]) == ("test", cause)
    assert said in finding["summary"]
    assert result.failure("work.py")["log"].endswith("rank-1.log")
    assert processes_in(tmp_path) == []


def test_a_hang_shows_the_stack_of_every_rank(tmp_path):
    once_both_hang = f"""
        import os, sys, time, torch.distributed
        def on_call(frame, event, argument):
            if frame.f_code.co_name == "all_reduce":
                sys.setprofile(None)
                while not os.path.exists("hangs"):
                    time.sleep(0.01)
                time.skip({LIMIT})
        sys.setprofile(on_call)
    """
    result = run_script(tmp_path, "open('hangs', 'w'); time.sleep(600)", once_both_hang)
    assert [finding["cause"] for finding in result.findings] == ["timeout"]
    stacks = result.failure("work.py")["details"]
    assert "in all_reduce" in stacks.partition("Rank 1:")[0]
    assert "in misbehave" in stacks.partition("Rank 1:")[2]
    assert processes_in(tmp_path) == []
