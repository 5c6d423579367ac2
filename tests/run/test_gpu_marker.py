"""GPUs for each test, from the marker that `gpus_marker` names."""

from support.gpus import NvidiaHost
from support.runs import run

TESTS = """
    import os, pytest
    GPUS = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    def test_plain(): assert GPUS == 1
    @pytest.mark.skipif(GPUS < 3, reason="not here")
    @pytest.mark.distributed(num_gpus=3)
    def test_keyword(): assert GPUS == 3
    @pytest.mark.multi_gpu
    def test_bare(): assert GPUS == 2
    class TestClass:
        world_size = [1, 2]
        def test_attribute(self): assert GPUS == 2
        @pytest.mark.world_size(1)
        def test_nearer(self): assert GPUS == 1
        @pytest.mark.parametrize("world_size", [3])
        def test_parameter(self, world_size): assert GPUS == world_size
    @pytest.mark.world_size(2)
    def test_fails(): assert GPUS != 2
    @pytest.mark.skip
    @pytest.mark.world_size(16)
    def test_off(): pass
    @pytest.mark.world_size(8)
    def test_eight(): pass
    @pytest.mark.distributed
    def test_no_number(): pass
"""
# For the stand-in torch. tests/run/test_torchrun.py has the real one.
TORCHRUN = """
import os, subprocess, sys
at = sys.argv.index("--no-python")
options = dict(word.split("=") for word in sys.argv[1:at])
env = {**os.environ, "WORLD_SIZE": options["--nproc-per-node"], "MASTER_PORT": options["--master-port"]}
ranks = range(int(env["WORLD_SIZE"]))
for process in [subprocess.Popen(sys.argv[at + 1 :], env={**env, "RANK": str(rank)}) for rank in ranks]:
    process.wait()
"""


def test_each_test_gets_its_gpus_and_one_that_cannot_blocks(tmp_path):
    suite = (
        "paths = 'tests'\ngpus = 1\nretries = 0\ngpus_marker = ['world_size', 'distributed', 'multi_gpu=2']"
    )
    files = {"gpulane.toml": f"version = 1\n[target.h100]\n[suite.u]\n{suite}", "tests/test_a.py": TESTS}
    result = run(tmp_path, files, env=NvidiaHost(tmp_path / "host", 3).env)

    outcomes = {name: outcome for name, outcome in result.outcomes.items() if name.startswith("test_")}
    passed = ["plain", "keyword", "bare", "attribute", "nearer", "parameter[3]"]
    others = {"fails": "failure", "off": "skipped", "eight": "skipped", "no_number": "error"}
    assert outcomes == {f"test_{name}": it for name, it in (dict.fromkeys(passed, "passed") | others).items()}
    (unrun,) = (finding for finding in result.findings if "up to 8 GPUs" in finding["summary"])
    assert (unrun["verdict"], unrun["blocking"]) == ("unknown", True)
    assert unrun["tests"] == ["tests/test_a.py::test_eight"]
    assert "gives no number of GPUs" in result.failure("test_no_number")["message"]


def test_ranks_get_the_gpus_that_a_marker_asks_for(tmp_path):
    tests = """
        import os, pytest
        SEEN = (len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")), os.environ.get("WORLD_SIZE"))
        @pytest.mark.gpus(2)
        def test_two(): assert SEEN == (2, "2")
        @pytest.mark.gpus(4)
        def test_four(): assert SEEN == (4, "2")
        @pytest.mark.gpus(8)
        def test_eight(): pass
    """
    suite = "paths = 'tests'\ngpus_marker = 'gpus'\noverride = [{ paths = 'tests', ranks = 2 }]"
    files = {"gpulane.toml": f"version = 1\n[target.h100]\n[suite.u]\n{suite}", "tests/test_a.py": tests}
    host = NvidiaHost(tmp_path / "host", 4)
    host.write("python/torch/distributed/run.py", TORCHRUN)
    result = run(tmp_path, files, env=host.env)
    outcomes = [result.outcomes[f"test_{name}"] for name in ("two", "four", "eight")]
    assert outcomes == ["passed", "passed", "skipped"]
    assert [one["tests"] for one in result.findings if one["blocking"]] == [["tests/test_a.py::test_eight"]]
