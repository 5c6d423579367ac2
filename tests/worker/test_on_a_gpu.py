"""The fork and the poisoned context on a real GPU. Without one, these skip."""

import os

import pytest

from support.runs import run

pytestmark = pytest.mark.skipif(
    not any(map(os.path.exists, ["/dev/nvidiactl", "/dev/kfd"])),
    reason="needs a GPU and a torch built for it",
)

USES_THE_GPU = "import torch\ndef test_{name}(): assert torch.ones(4, device='cuda').sum().item() == 4"


def isolations(result):
    return {record["isolation"] for record in result.records("collection")}


def test_forked_files_can_use_the_gpu(tmp_path):
    result = run(tmp_path, {f"test_{name}.py": USES_THE_GPU.format(name=name) for name in "ab"}, ".")
    assert (result.outcomes, result.notes) == ({"test_a": "passed", "test_b": "passed"}, "")
    assert isolations(result) == {"fork"}


def test_inductor_is_loaded_early_without_spoiling_the_fork(tmp_path):
    first = "import torch._inductor.compile_fx\ndef test_first(): pass\n" + "#" * 1000
    second = "import sys\nassert 'torch._inductor.compile_fx' in sys.modules\n" + USES_THE_GPU.format(
        name="b"
    )
    result = run(tmp_path, {"test_a.py": first, "test_b.py": second}, ".", "--retries", "0")
    assert (result.verdict, result.notes, isolations(result)) == ("passed", "", {"fork"})


@pytest.mark.parametrize("early", ["torch.cuda.is_available()", "torch.ones(1, device='cuda')"])
def test_a_preload_that_touches_the_gpu_is_given_up(tmp_path, early):
    files = {
        "gpulane.toml": 'version = 1\n[suite.all]\npaths = ["tests"]\npreload = ["early"]\nretries = 0',
        "early.py": f"import torch\n{early}",
        "tests/test_it.py": USES_THE_GPU.format(name="it"),
    }
    result = run(tmp_path, files)
    assert (result.outcomes, isolations(result)) == ({"test_it": "passed"}, {"fresh"})
    assert "fresh processes" in result.notes


def test_each_fault_costs_one_test_even_when_it_surfaces_late(tmp_path):
    source = """
        import pytest, torch, triton
        import triton.language as tl
        @triton.jit
        def store_far_away(pointer, offset):
            tl.store(pointer + offset, 1.0)
        def ones(): return torch.ones(4, device="cuda")
        def test_asserts(): ones()[torch.tensor([99], device="cuda")].item()
        def test_fine(): assert ones().sum().item() == 4
        def test_asserts_after_returning(): ones()[torch.tensor([99], device="cuda")]
        def test_also_fine(): assert ones().sum().item() == 4
        def test_writes_out_of_bounds(): store_far_away[(1,)](ones(), 2**40)
        @pytest.mark.parametrize("n", range(3))
        def test_after(n): assert ones().sum().item() == 4
    """
    result = run(tmp_path, {"test_it.py": source}, ".", "--retries", "0")
    failed = [name for name, outcome in result.outcomes.items() if outcome != "passed"]
    assert failed == ["test_asserts", "test_asserts_after_returning", "test_writes_out_of_bounds"]
    assert (len(result.outcomes), result.verdict) == (8, "test")
    assert "illegal memory access" in result.failure("test_writes_out_of_bounds")["message"]


def shared(tmp_path):
    return {"GPULANE_MAX_WORKERS": "", "GPULANE_CACHE_DIR": str(tmp_path / "cache")}


def test_files_share_the_gpu_and_their_memory_is_measured(tmp_path):
    source = """
        import pathlib, time, torch
        def test_{0}():
            held = torch.ones({1} << 28, dtype=torch.uint8, device="cuda")
            pathlib.Path("{0}.here").touch()
            while len(list(pathlib.Path().glob("*.here"))) < 4:
                time.sleep(0.05)
            end = time.monotonic() + 6
            while time.monotonic() < end:
                held.add_(1).max().item()
    """
    sizes = {"a": 1, "b": 1, "c": 2, "d": 8}
    files = {f"test_{name}.py": source.format(name, size) for name, size in sizes.items()}
    result = run(tmp_path, files, ".", "--timeout", "120", env=shared(tmp_path))
    assert (result.verdict, result.notes) == ("passed", "")
    used = {use["file"][5]: use["footprint"]["gpu_memory"] for use in result.records("file-use")}
    assert all(size << 28 <= used[name] <= (size << 28) + (3 << 30) for name, size in sizes.items()), used
    usage = result.done.json["usage"]
    assert usage["gpu_peak_memory"] >= sum(sizes.values()) << 28
    assert usage["gpu_utilisation"] > 0


def test_files_that_each_take_most_of_the_gpu_all_pass(tmp_path):
    source = """
        import pathlib, time, torch
        def test_{0}():
            try:
                size = int(torch.cuda.mem_get_info()[1] * 0.6)
                held = torch.empty(size, dtype=torch.uint8, device="cuda")
            finally:
                pathlib.Path("{0}.tried").touch()
            while len(list(pathlib.Path().glob("*.tried"))) < 2:
                time.sleep(0.05)
    """
    files = {f"test_{name}.py": source.format(name) for name in "ab"}
    for clashes in (True, False):
        result = run(tmp_path, files, ".", "--retries", "0", "--timeout", "120", env=shared(tmp_path))
        assert (result.outcomes, result.findings) == ({"test_a": "passed", "test_b": "passed"}, [])
        assert ("ran again alone" in result.notes) == clashes


def test_a_child_s_gpu_memory_counts_for_its_file(tmp_path):
    child = "import time, torch; x = torch.ones(2 << 30, dtype=torch.uint8, device='cuda'); time.sleep(12)"
    source = (
        f"import subprocess, sys\ndef test_it(): subprocess.check_call([sys.executable, '-c', {child!r}])"
    )
    result = run(tmp_path, {"test_it.py": source}, ".", env=shared(tmp_path))
    assert result.records("file-use")[0]["footprint"]["gpu_memory"] >= 2 << 30
