"""Ranks on two nodes, and images without Docker, on a real Slurm."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from gpulane.worker.ranks.launcher import LAUNCH
from support.cli import GPULANE, Done, write_files
from support.cluster_images import IMAGE, PASSWORD
from support.containers import LOGIN
from support.runs import Run, run
from support.services import HOST_PYTHON_MOUNTS

EXAMPLE = Path(__file__).parents[2] / "examples" / "tinyops"
EXAMPLE_PASSED = dict.fromkeys(("test_all_reduce", "test_the_ranks_are_on_all_nodes", "train_step"), "passed")
ON_LOOPBACK = 'env = { GLOO_SOCKET_IFNAME = "lo", '
MOUNTS = json.dumps(["/usr:ro", *HOST_PYTHON_MOUNTS])
CI_IMAGE = f'[image.ci]\nref = "{IMAGE}"\n{LOGIN}\ncontainer.mounts = {MOUNTS}\n'
IN_IMAGE = f'image = "ci"\npython = {json.dumps(sys.executable)}\n'


def copy_example(root):
    shutil.copytree(EXAMPLE, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("gpulane-results"))
    return (root / "slurm.toml").read_text().replace("env = { ", ON_LOOPBACK)


def inside(cluster, root, *args):
    """Runs gpulane where it reaches the cluster's registry."""
    command = [*cluster.enter, *GPULANE, *args, "--json"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600, check=False)
    assert done.stdout, done.stderr
    return Run(Done(done.returncode, done.stdout, done.stderr), root / "gpulane-results")


def told(result):
    logs = "".join(path.read_text() for path in result.out.glob("slurm/*.log"))
    return json.dumps(result.findings, indent=1) + result.done.stderr + logs


def test_the_example_runs_from_plan_to_junit_on_two_nodes(cluster, tmp_path):
    write_files(tmp_path, {"slurm.toml": copy_example(tmp_path)})
    plan = [*GPULANE, "plan", "--config", "slurm.toml", "--out", "planned"]
    subprocess.run(plan, cwd=tmp_path, check=True, capture_output=True)
    result = run(tmp_path, {}, "--config", "slurm.toml", "--plan", "planned/plan.json")
    assert (result.verdict, result.outcomes) == ("passed", EXAMPLE_PASSED), told(result)
    assert cluster.calls["sbatch"] == 2
    cluster.wait_until_empty()


def test_the_example_is_built_and_run_in_apptainer(cluster, tmp_path, monkeypatch):
    cluster.start_registry()
    monkeypatch.setenv("REGISTRY_PASSWORD", PASSWORD)
    monkeypatch.setenv("GPULANE_CACHE_DIR", str(tmp_path / "cache"))
    root = tmp_path / "project"
    # The package lies only in the image's site-packages, so every node must install it.
    build = """
        [build.package]
        run = "test $FROM_IMAGE = kept && mkdir -p dist && tar -C src -cf dist/tinyops.tar tinyops"
        artifacts = "dist/*.tar"
        install = "mkdir /installed && tar -C /installed -xf dist/tinyops.tar"
    """
    toml = copy_example(root).replace("[target.cpu]\n", f'[target.cpu]\n{IN_IMAGE}build = "package"\n')
    toml = toml.replace(ON_LOOPBACK, f'{ON_LOOPBACK}PYTHONPATH = "/installed", ')
    (root / "src").mkdir()
    (root / "tinyops").rename(root / "src/tinyops")
    write_files(root, {"gpulane.toml": toml + CI_IMAGE + build})
    result = inside(cluster, root, "run")
    assert (result.verdict, result.outcomes) == ("passed", EXAMPLE_PASSED), told(result)
    assert told(result).count("gpulane: converting") == 1
    images = {manifest["image"] for manifest in result.records("manifest") if manifest["stage"] != "image"}
    (converted,) = (tmp_path / "cache/images").glob("*.sif")
    assert images == {f"{IMAGE}@sha256:{converted.name.partition('-')[0]}"}
    assert not any(PASSWORD.encode() in path.read_bytes() for path in result.out.rglob("*") if path.is_file())
    cluster.wait_until_empty()


def test_pyxis_runs_the_image_with_only_the_suites_variables(cluster, tmp_path, monkeypatch):
    cluster.start_registry()
    monkeypatch.setenv("REGISTRY_PASSWORD", PASSWORD)
    monkeypatch.setenv("PATH", cluster.with_pyxis(tmp_path / "pyxis"))
    target = f'[target.cpu]\n{IN_IMAGE}slurm = {{ partition = "gpu", container = "pyxis" }}\n'
    suite = '[suite.unit]\npaths = ["tests"]\nenv = { OVERRIDDEN = "a, $(b)" }\nretries = 0\n'
    test = """
        import os
        def test_variables():
            assert (os.environ["FROM_IMAGE"], os.environ["OVERRIDDEN"]) == ("kept", "a, $(b)")
            assert "REGISTRY_PASSWORD" not in os.environ
        def test_fails():
            assert 1 == 2
    """
    root = tmp_path / "project"
    write_files(root, {"gpulane.toml": f"version = 1\n{CI_IMAGE}{target}{suite}", "tests/test_it.py": test})
    assert inside(cluster, root, "doctor", "--no-gpus").done.code == 0  # with no Docker
    result = inside(cluster, root, "run")
    assert result.outcomes == {"test_variables": "passed", "test_fails": "failure"}, told(result)
    (finding,) = result.findings
    assert (finding["verdict"], finding["repro"][:23]) == ("test", "srun --container-image=")
    assert list((tmp_path / "pyxis/containers").iterdir()) == []
    cluster.wait_until_empty()


def two_nodes(suites):
    target = '[target.cpu]\nslurm.partition = "gpu"\nenv.GLOO_SOCKET_IFNAME = "lo"\n'
    return {"gpulane.toml": f"version = 1\n{target}{suites}"}


def test_a_rank_that_raises_on_the_second_node_is_the_one_finding(cluster, tmp_path):
    script = """
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank() == 1:
            raise ValueError("bad shard")
        dist.all_reduce(torch.ones(1))
    """
    test = """
        import os, time
        def test_it():
            assert os.environ["RANK"] != "3", "bad shard"
            time.sleep(3600)
    """
    suites = """
        [suite.script]
        script = "step.py"
        nodes = 2
        retries = 0
        [suite.unit]
        paths = ["tests"]
        nodes = 2
        ranks = 4
        retries = 0
        [suite.unready]
        script = "step.py"
        nodes = 2
        setup = "test $SLURMD_NODENAME = n1"
    """
    result = run(tmp_path, {**two_nodes(suites), "step.py": script, "tests/test_it.py": test})
    by_job = {finding["jobs"][0]: finding for finding in result.findings}
    assert len(result.findings) == len(by_job) == 3, told(result)
    for job, where in (("cpu-script", "(rank 1 on node n2)"), ("cpu-unit", "(rank 3 on node n2)")):
        assert by_job[job]["verdict"] == "test"
        assert "bad shard" in by_job[job]["summary"]
        assert by_job[job]["summary"].endswith(where)
    assert by_job["cpu-unready"]["summary"].endswith("(on node n2)")
    assert by_job["cpu-unready"]["verdict"] != "infra"
    assert {path.name for path in result.out.glob("logs/cpu-script-*/*/rank-*")} == {
        "rank-0.log",
        "rank-1.log",
    }
    cluster.wait_until_empty()


def test_a_rank_that_passed_fails_its_node_when_another_nodes_rank_fails_later(tmp_path):
    script = f"[ $RANK = 0 ] && exit; until [ -e {tmp_path}/rank-0.json ]; do sleep 0.05; done; exit 3"
    command = [sys.executable, LAUNCH, "rank", tmp_path, "sh", "-c", script]
    env = {"PATH": os.environ["PATH"], "WORLD_SIZE": "2", "GROUP_WORLD_SIZE": "2"}
    ranks = [subprocess.Popen(command, env=env | {"RANK": rank}) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [1, 3]
    assert [json.loads((tmp_path / f"rank-{n}.json").read_text())["status"] for n in (0, 1)] == [0, 3]


def test_a_hang_gives_the_stack_of_every_rank(cluster, tmp_path):
    hang = """
        import os, time, torch, torch.distributed as dist
        ARRIVED = "arrived-" + os.environ["SLURM_JOB_ID"]
        def stuck_in_a_collective():
            os.mkdir(ARRIVED)
            dist.all_reduce(torch.ones(1))
        def stuck_elsewhere():
            while not os.path.exists(ARRIVED):
                time.sleep(0.1)
            # Slurm's warning of the time limit, which a slow machine cannot bring on by itself.
            os.system("scancel --batch --signal=USR1 $SLURM_JOB_ID")
            time.sleep(3600)
        def test_hangs():
            dist.init_process_group("gloo")
            dist.barrier()
            stuck_elsewhere() if dist.get_rank() else stuck_in_a_collective()
        if __name__ == "__main__":
            test_hangs()
    """
    suites = (
        '[suite.script]\nscript = "test_hang.py"\nnodes = 2\n[suite.unit]\npaths = "test_hang.py"\nnodes = 2'
    )
    result = run(tmp_path, {**two_nodes(suites), "test_hang.py": hang})
    assert {(f["verdict"], f["cause"]) for f in result.findings} == {("test", "timeout")}, told(result)
    for test in ("test_hang.py", "test_hangs"):
        first, second = result.failure(test)["details"].split("Rank 1")
        assert "in stuck_in_a_collective" in first
        assert "in stuck_elsewhere" in second
    cluster.wait_until_empty()
