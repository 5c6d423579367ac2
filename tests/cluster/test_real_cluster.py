"""Jobs and their faults, on a real Slurm."""

import contextlib
import json
import signal
import subprocess
from pathlib import Path

import pytest

from support.cli import GPULANE, Done, write_files
from support.cli import gpulane as command_line
from support.gpus import AmdHost, NvidiaHost
from support.runs import Run, run
from support.waiting import wait_until

# The second file's test waits until the file "go" exists.
FILES = {
    "tests/test_a.py": """
        # This comment makes the file the larger one, so that it runs first.
        # ............................................................................................
        # ............................................................................................
        # ............................................................................................
        import os
        def test_first():
            print(os.environ["SLURMD_NODENAME"], file=open("first", "a"))
    """,
    "tests/test_b.py": """
        import os, time
        def test_second():
            print(os.environ["SLURMD_NODENAME"], file=open("second", "a"), flush=True)
            while not os.path.exists("go"):
                time.sleep(0.1)
    """,
}
SUITE = '[suite.unit]\npaths = ["tests"]\nretries = 0\n'
BOTH_PASSED = {"test_first": "passed", "test_second": "passed"}


def config(slurm='partition = "gpu"', suite=SUITE, top=""):
    return {"gpulane.toml": f"version = 1\n{top}\n[target.cpu.slurm]\n{slurm}\n{suite}"}


class Following:
    """A `gpulane run` that goes on while the test acts on its jobs."""

    def __init__(self, root, process):
        self.root, self.process = root, process

    def wait_for(self, condition, what):
        return wait_until(lambda: self.process.poll() is not None or condition(), what, 240)

    def wait_for_second(self, times=1):
        """Returns the node on which the second test is now running."""
        self.wait_for(lambda: len(lines(self.root / "second")) >= times, "the second test")
        assert self.process.poll() is None, self.progress
        return lines(self.root / "second")[-1]

    @property
    def progress(self):
        return (self.root / "progress").read_text()

    def result(self):
        stdout, _ = self.process.communicate(timeout=300)
        assert stdout, self.progress
        return Run(Done(self.process.returncode, stdout, self.progress), self.root / "gpulane-results")


@contextlib.contextmanager
def following(root, files, *args):
    write_files(root, files)
    command = [*GPULANE, "run", "--json", *args]
    with (
        (root / "progress").open("w") as errors,
        subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            yield Following(root, process)
        finally:
            process.kill()


def lines(path):
    return path.read_text().split() if path.exists() else []


def causes(result):
    return [(f["verdict"], f["cause"]) for f in result.findings if f["blocking"]]


def test_a_node_set_down_and_then_a_preemption_cost_only_what_was_left(cluster, tmp_path):
    with following(tmp_path, FILES | config()) as gpulane:
        failed = gpulane.wait_for_second()
        cluster.command("scontrol", "update", f"NodeName={failed}", "State=DOWN", "Reason=test")
        other = gpulane.wait_for_second(2)
        urgent = ["--partition=urgent", f"--nodelist={other}", "--exclusive", "--output=/dev/null"]
        cluster.command("sbatch", *urgent, "--wrap=true")
        assert gpulane.wait_for_second(3) == other != failed  # no third node is left to move to
        (tmp_path / "go").touch()
        result = gpulane.result()
    assert (result.verdict, result.outcomes) == ("passed", BOTH_PASSED)
    assert lines(tmp_path / "first") == [failed]
    assert f"away from {failed}: A node failed" in result.notes
    assert "pre-empted" in result.notes
    cluster.wait_until_empty()


def test_a_failed_node_with_no_other_to_go_to_is_infra(cluster, tmp_path):
    with following(tmp_path, FILES | config('partition = "gpu"\nargs = ["--exclude=n1"]')) as gpulane:
        assert gpulane.wait_for_second() == "n2"
        cluster.command("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
        result = gpulane.result()
    assert causes(result) == [("infra", "agent-lost")]
    assert result.outcomes == {"test_first": "passed", "test_second": "error"}
    cluster.wait_until_empty()


def test_the_loss_of_a_second_node_is_not_blamed_on_its_rank(cluster, tmp_path):
    script = "echo $SLURMD_NODENAME >>second; sleep 3600"
    suite = '[suite.both]\nscript = "wait.sh"\nnodes = 2'
    with following(tmp_path, {"wait.sh": script} | config(suite=suite)) as gpulane:
        gpulane.wait_for_second(2)
        cluster.command("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
        result = gpulane.result()
    assert causes(result) == [("infra", "agent-lost")]
    assert "away from n2:" in result.notes
    cluster.wait_until_empty()


def test_the_pipelines_steps_build_on_a_node_once(cluster, tmp_path):
    toml = """
        version = 1
        [build.it]
        run = "echo $SLURMD_NODENAME | tee -a built >made"
        artifacts = "made"
        [target.cpu]
        build = "it"
        slurm = { partition = "gpu", args = "--nodelist=n2" }
        [suite.use]
        command = 'test $(cat made) = n2 && test ${OMP_NUM_THREADS:-$(nproc)} = 1'
    """
    write_files(tmp_path, {"gpulane.toml": toml})
    planned = ["--plan", "gpulane-results/plan.json"]
    for step in (["plan", "--out", "gpulane-results"], ["build", *planned], ["run", *planned]):
        done = command_line(*step, cwd=tmp_path)
        assert done.code == 0, done.stdout + done.stderr
    assert (lines(tmp_path / "built"), cluster.calls["sbatch"]) == (["n2"], 2)


def test_scancel_from_outside_is_a_cancellation(cluster, tmp_path):
    with following(tmp_path, FILES | config()) as gpulane:
        gpulane.wait_for_second()
        cluster.command("scancel", *cluster.jobs())
        result = gpulane.result()
    assert (result.verdict, causes(result)) == ("cancelled", [("cancelled", None)])
    assert result.outcomes == {"test_first": "passed", "test_second": "error"}
    assert cluster.calls["sbatch"] == 1
    cluster.wait_until_empty()


def test_a_time_limit_is_the_tests_timeout_with_their_stacks(cluster, tmp_path):
    with following(tmp_path, FILES | config(suite=f'{SUITE}job_timeout = "1h"')) as gpulane:
        gpulane.wait_for_second()
        (job,) = cluster.jobs()
        assert cluster.jobs(fields="%l") == ["1:15:00"]
        # Slurm looks every 30 s, and warns a job that has less than 50 s left.
        cluster.command("scontrol", "update", f"JobId={job}", "EndTime=now+49")
        result = gpulane.result()
    assert set(causes(result)) == {("test", "timeout")}
    assert "in test_second" in result.failure("test_second")["details"]
    assert cluster.calls["sbatch"] == 1
    cluster.wait_until_empty()


def test_sigterm_cancels_running_and_waiting_jobs(cluster, tmp_path):
    waiting = '[target.other]\narch = "cpu"\nslurm.partition = "closed"\n'
    with following(tmp_path, FILES | config(suite=waiting + SUITE)) as gpulane:
        gpulane.wait_for_second()
        gpulane.wait_for(
            lambda: "other-unit: waiting: the partition is down" in gpulane.progress, "the reason"
        )
        gpulane.process.send_signal(signal.SIGTERM)
        result = gpulane.result()
    assert (result.done.code, result.verdict) == (128 + signal.SIGTERM, "cancelled")
    assert {job["verdict"] for job in result.done.json["jobs"]} == {"cancelled"}
    cluster.wait_until_empty()


def test_resume_after_sigkill_finds_the_job_and_outlasts_the_controller(cluster, tmp_path):
    with following(tmp_path, FILES | config()) as gpulane:
        gpulane.wait_for_second()
    cluster.stop_controller()
    with following(tmp_path, {}, "--resume", "gpulane-results") as gpulane:
        gpulane.wait_for(lambda: "does not answer" in gpulane.progress, "the outage")
        cluster.start_controller()
        gpulane.wait_for(lambda: "running on" in gpulane.progress, "the job")
        (tmp_path / "go").touch()
        result = gpulane.result()
    assert (result.verdict, result.outcomes) == ("passed", BOTH_PASSED)
    assert len(lines(tmp_path / "first")) == len(lines(tmp_path / "second")) == 1
    assert run(tmp_path, {}, "--resume", "gpulane-results").verdict == "passed"
    assert cluster.calls["sbatch"] == 1
    cluster.wait_until_empty()


def test_requests_that_cannot_be_met_fail_at_once_and_say_who_must_act(cluster, tmp_path):
    toml = """
        version = 1
        queue_timeout = 0.1
        [target.nowhere]
        arch = "cpu"
        slurm.partition = "no-such"
        [target.closed]
        arch = "cpu"
        slurm.partition = "closed"
        [target.h100.slurm]
        partition = "gpu"
        [suite.unit]
        paths = ["tests"]
        shards = 2
        gpus = 3
    """
    result = run(tmp_path, FILES | {"gpulane.toml": toml})
    by_target = {finding["jobs"][0].partition("-")[0]: finding for finding in result.findings}
    assert causes(result) == [("infra", "scheduler")] * 3
    assert "Invalid partition" in by_target["nowhere"]["summary"]
    assert "1 node(s) with 3 GPU(s)" in by_target["h100"]["action"]
    assert "`queue_timeout`" in by_target["closed"]["action"]
    assert {name for name, finding in by_target.items() if finding["retryable"]} == {"closed"}
    assert result.done.json["counts"]["error"] == 6
    assert cluster.calls["sbatch"] == 4  # a refused request is not made again
    cluster.wait_until_empty()


def test_a_folder_that_the_nodes_do_not_see_is_named(cluster, tmp_path):
    root = cluster.private / tmp_path.name
    result = run(root, FILES | config(suite=f"{SUITE}shards = 2"))
    assert causes(result) == [("infra", "workspace")]
    assert f"{root}/gpulane-results, which must be on a shared file system" in result.findings[0]["summary"]
    cluster.wait_until_empty()


@pytest.mark.parametrize(
    ("kind", "arch", "variable"), [(NvidiaHost, "h100", "CUDA"), (AmdHost, "gfx942", "ROCR")]
)
def test_jobs_keep_to_their_gpus_and_store_no_secret(cluster, tmp_path, kind, arch, variable):
    test = f"""
        import glob, os, time
        def test_it(request):
            assert os.environ["HF_TOKEN"].startswith("hf_") and "GITHUB_TOKEN" not in os.environ
            assert request.config.option.api_key.startswith("k3y-")
            print(os.environ["HF_TOKEN"], request.config.option.api_key)
            assert os.environ["SLURM_CPUS_PER_TASK"] == "2"
            assert os.environ["{variable}_VISIBLE_DEVICES"] == os.environ["SLURM_JOB_GPUS"]
            open("gpu-" + os.environ["SLURM_JOB_GPUS"], "w").close()
            while len(glob.glob("gpu-*")) < 2:
                time.sleep(0.1)
    """
    secret = "hf_" + "Zq8x" * 8
    toml = f'version = 1\n[target.{arch}.slurm]\npartition = "gpu"\nargs = "--nodelist=n2"\n{SUITE}shards = 2'
    files = {"gpulane.toml": toml, "tests/test_a.py": test, "tests/test_b.py": test}
    outer = {"HF_TOKEN": secret, "GITHUB_TOKEN": "x" * 20, "HIP_VISIBLE_DEVICES": "7", "RUNNER_NAME": "login"}
    env = kind(tmp_path / "host", 2).env | outer
    key = "k3y-" + "w7Qe" * 5  # in no variable
    files["conftest.py"] = "def pytest_addoption(parser): parser.addoption('--api-key')"
    result = run(tmp_path / "project", files, "-k", f"it or {secret}", f"--api-key={key}", env=env)
    assert result.verdict == "passed", json.dumps(result.findings) + result.done.stderr
    assert {manifest["node"] for manifest in result.records("manifest")} == {"n2"}
    stored = [*result.out.rglob("*"), *cluster.folder.glob("state/**/script")]
    for path in filter(Path.is_file, stored):
        assert secret.encode() not in path.read_bytes()
        assert key.encode() not in path.read_bytes()
    cluster.wait_until_empty()
