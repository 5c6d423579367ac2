"""The traps that come from importing torch before the fork. These use the real torch."""

import pytest

from support.runs import plain_pytest_outcomes, run


def isolations(result):
    return {record["file"]: record["isolation"] for record in result.records("collection")}


def test_1_and_13_and_15_files_see_the_torch_of_a_fresh_process(tmp_path):
    draws = """
        import numpy, pathlib, random
        import torch
        def test_draws_{name}():
            numbers = torch.rand(1).item(), numpy.random.rand(), random.random(), torch.initial_seed()
            pathlib.Path("{name}.drawn").write_text(" ".join(map(str, numbers)))
    """
    files = {
        "gpulane.toml": """
            version = 1
            [target.cpu]
            [suite.all]
            paths = ["tests"]
            retries = 0
            override = [{ paths = ["tests/test_lazy.py"], isolation = "fresh" }]
        """,
        "tests/test_a.py": draws.format(name="a")
        + "    "
        + "#" * 2000,  # longest, so torch is loaded for the rest
        "tests/test_b.py": draws.format(name="b"),
        "tests/test_native.py": """
            import os
            os.environ["OMP_NUM_THREADS"] = "1"
            import torch
            def test_threads(): assert torch.get_num_threads() == 1
        """,
        "tests/undone/conftest.py": """
            import os, unittest.mock
            with unittest.mock.patch.dict(os.environ, TORCHDYNAMO_VERBOSE="1"):
                import torch._dynamo
        """,
        "tests/undone/test_read.py": "import torch\ndef test_verbose(): assert torch._dynamo.config.verbose",
        "tests/test_unrelated.py": """
            import os, sys
            os.environ["MY_OWN_SETTING"] = "1"
            def test_preloaded_and_out_of_sight():
                assert "libtorch" in open("/proc/self/maps").read() and "torch" not in sys.modules
                import torch
                assert not hasattr(torch.distributed, "tensor") and "torch._dynamo" not in sys.modules
                assert torch.compile(lambda x: x + 1, backend="aot_eager")(torch.ones(1)) == 2
                import torch.distributed.tensor
                assert torch.distributed.tensor.Shard(0)
        """,
        "tests/test_lazy.py": "import sys\ndef test_not_loaded(): assert 'torch' not in sys.modules",
    }
    result = run(tmp_path, files)
    assert (result.verdict, result.done.json["counts"]["passed"]) == ("passed", 6)
    assert {file for file, isolation in isolations(result).items() if isolation == "fresh"} == {
        "tests/test_native.py",
        "tests/undone/test_read.py",
        "tests/test_lazy.py",
    }
    first, second = ((tmp_path / f"{name}.drawn").read_text().split() for name in "ab")
    assert all(one != other for one, other in zip(first, second, strict=True))
    seeds = {record["file"]: record.get("seed") for record in result.records("collection")}
    assert seeds["tests/test_a.py"] == int(first[-1])


def test_inductor_is_loaded_for_later_files_once_one_has_used_it(tmp_path):
    files = {
        "test_first.py": "import torch._inductor.compile_fx\ndef test_first(): pass\n" + "#" * 1000,
        "test_later.py": """
            import sys
            opened = []
            sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
            import torch._inductor.compile_fx
            def test_later(): assert not any("compile_fx" in path for path in opened)
        """,
    }
    result = run(tmp_path, files, ".", "--retries", "0")
    assert (result.outcomes, result.notes) == ({"test_first": "passed", "test_later": "passed"}, "")


def run_with_preload(root, module, test):
    config = 'version = 1\n[target.cpu]\n[suite.all]\npaths = ["tests"]\npreload = ["early"]\nretries = 0'
    return run(root, {"gpulane.toml": config, "early.py": module, "tests/test_it.py": test})


def test_2_a_preload_that_breaks_the_gpu_for_forks_is_given_up(tmp_path):
    """Without a GPU, torch's own answers are the stand-in: a CUDA build whose forks cannot initialise."""
    module = """
        import os, torch
        first = os.getpid()
        torch.version.cuda = "13.0"
        def is_available():
            if os.getpid() != first:
                raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
            return False
        torch.cuda.is_available = is_available
    """
    result = run_with_preload(
        tmp_path, module, "import early, torch\ndef test_it(): torch.cuda.is_available()"
    )
    assert result.outcomes == {"test_it": "passed"}
    assert isolations(result) == {"tests/test_it.py": "fresh"}
    assert "touched the GPU" in result.notes


def test_3_a_preload_that_deadlocks_openmp_in_forks_is_given_up(tmp_path):
    module = "import torch\ntorch.set_num_threads(2)\ntorch.ones(2**22).exp()"
    test = "import early, torch\ndef test_it(): assert torch.ones(2**22).exp().sum() > 0"
    result = run_with_preload(tmp_path, module, test)
    assert result.outcomes == {"test_it": "passed"}
    assert "hangs in a forked process" in result.notes


@pytest.mark.parametrize("strict", ["pytest.ini", "mark"])
def test_a_warning_on_import_still_fails_where_warnings_are_errors(tmp_path, strict):
    test = "def test_it(): import early"
    if strict == "mark":
        test = f"import pytest\n@pytest.mark.filterwarnings('error')\n{test}"
    else:
        (tmp_path / "pytest.ini").write_text("[pytest]\nfilterwarnings = error")
    result = run_with_preload(tmp_path, "import warnings\nwarnings.warn('old', DeprecationWarning)", test)
    assert result.outcomes == plain_pytest_outcomes(tmp_path, "tests/test_it.py") == {"test_it": "failure"}


def test_a_preload_that_kills_the_worker_is_given_up(tmp_path):
    result = run_with_preload(tmp_path, "import os\nos.abort()", "def test_it(): pass")
    assert result.outcomes == {"test_it": "passed"}
    assert "died while preloading" in result.notes


def test_a_project_without_torch_never_loads_it(tmp_path):
    files = {
        f"test_{name}.py": f"import sys\ndef test_{name}(): assert 'torch' not in sys.modules"
        for name in "ab"
    }
    assert run(tmp_path, files, ".").outcomes == {"test_a": "passed", "test_b": "passed"}
