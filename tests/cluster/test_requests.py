"""From the config to sbatch's options, and from Slurm's words to data."""

import pytest
from msgspec.structs import replace

from gpulane.clients.slurm import is_passing, parse_node_kinds, parse_queue
from gpulane.cluster.batch_script import withheld
from gpulane.cluster.findings import refused
from gpulane.cluster.work import job_work, sbatch_options
from gpulane.gpus.survey import usable_gpus
from gpulane.model.cluster import NodeKind
from gpulane.model.planning import PlanRequest
from gpulane.plan.command import plan_project
from gpulane.plan.matrix import make_matrix
from gpulane.util.errors import InputError
from support.cli import write_files
from support.gpus import GFX942, AmdHost

BIG = [NodeKind(cores=112, gpus=8, most_minutes=240)]
SCRIPT = 'script = "t.py"\n'


@pytest.fixture
def plan_of(tmp_path):
    def plan(suite=SCRIPT, slurm="", target=""):
        toml = f"version = 1\n[suite.s]\n{suite}\n[target.b200]\n{target}\n"
        toml += '[target.b200.slurm]\npartition = "p"\n'
        write_files(tmp_path, {"gpulane.toml": toml + slurm, "t.py": "", "test_a.py": ""})
        return plan_project(PlanRequest(config=tmp_path / "gpulane.toml"))[0]

    return plan


def options(plan, kinds=BIG, excluded=()):
    return sbatch_options(job_work(plan, plan.jobs[0]), kinds, excluded)


def test_gpus_cores_and_time_come_from_the_plan(plan_of):
    asked = options(plan_of(f'{SCRIPT}nodes = 2\nranks = 8\ntimeout = "10m"', 'account = "a"\nqos = "q"'))
    assert {"--nodes=2", "--gres=gpu:4", "--cpus-per-task=32", "--time=35", "--account=a", "--qos=q"} <= {
        *asked
    }
    assert "--time=240" in options(plan_of(f'{SCRIPT}job_timeout = "4h"'))
    untimed = plan_of('paths = "test_a.py"', target="gpus = 8")
    assert "--gres=gpu:8" in options(untimed)
    assert not any(option.startswith("--time") for option in options(untimed))
    timed = replace(untimed, jobs=(replace(untimed.jobs[0], seconds=600, timed=True),))
    assert "--time=75" in options(timed)
    assert "--cpus-per-task=4" in options(
        plan_of('paths = "test_a.py"\nworkers = 64'), [NodeKind(cores=4, gpus=2)]
    )


def test_the_users_options_win_or_are_merged(plan_of):
    asked = options(plan_of(slurm='args = ["--time=5", "--exclude=x", "--gres=nic:1"]'), excluded=["n1"])
    assert [option for option in asked if option.startswith("--time")][-1] == "--time=5"
    assert {"--exclude=x,n1", "--gres=gpu:1,nic:1"} <= {*asked}
    asked = options(plan_of(slurm='args = ["--gpus-per-node=h100:2", "--cpus-per-gpu=3"]'))
    assert not any(option.startswith(("--gres", "--cpus-per-task")) for option in asked)


def test_one_runner_submits_all_of_a_targets_jobs(plan_of):
    (lane,) = make_matrix(plan_of('command = "true"\nshards = 5', target='runner = "login"')).lanes
    assert [(len(slot.ids), slot.runner) for slot in lane.jobs] == [(5, ("login",))]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"slurm": 'args = "-N 2"'}, "one long option"),
        ({"slurm": 'args = "--wait"'}, "could not follow"),
        ({"slurm": 'args = "--nodes=2"'}, "set `nodes`"),
        ({"slurm": f'args = "--comment=ghp_{"aB3" * 12}"'}, "holds a secret"),
        ({"slurm": "[target.cpu]", "suite": f"{SCRIPT}nodes = 2"}, "target cpu has no `slurm`"),
        ({"suite": f"{SCRIPT}nodes = 2\nranks = 3"}, "3 ranks cannot be spread evenly"),
        ({"suite": 'command = "true"\nnodes = 2'}, "applies only to"),
        ({"slurm": '[image.i]\ndockerfile = "cuda"', "target": 'image = "i"'}, "give it a `repository`"),
    ],
)
def test_mistakes_in_the_config_are_named(plan_of, parts, message):
    with pytest.raises(InputError, match=message):
        plan_of(**parts)


@pytest.mark.parametrize(
    ("message", "action"),
    [
        ("Invalid account or account/partition combination specified", "that account or QOS"),
        ("Invalid qos specification", "that account or QOS"),
        (
            "QOSMaxWallDurationPerJobLimit; Job violates accounting/QOS policy (job submit limit",
            "account or QOS",
        ),
        ("Requested node configuration is not available", "Lower the suite's"),
        ("sbatch cannot be run: No such file or directory", "login node"),
    ],
)
def test_a_refusal_lasts_and_says_who_must_act(plan_of, message, action):
    plan = plan_of()
    finding = refused(job_work(plan, plan.jobs[0]), message)
    assert (is_passing(message), finding.retryable) == (False, False)
    assert action in finding.action


def test_a_full_queue_or_a_silent_controller_passes():
    assert is_passing("QOSMaxSubmitJobPerUserLimit; Job violates accounting/QOS policy")
    assert is_passing("Batch job submission failed: Socket timed out on send/recv operation")


def test_the_queue_is_read_alike_from_old_and_new_releases():
    text = """7|a|FAILED|23040|N/A|n[1-2]|NonZeroExitCode|
        8|b|FAILED|90:0|None|n1|None|
        9|c|PREEMPTED|15|2030-01-02T03:04:05|n1|None|
        10|d|PENDING||N/A||ReqNodeNotAvail, UnavailableNodes:n[1,2]|
        11|a user's|own|job|RUNNING|0|N/A|n1|None|"""
    assert [(e.status, e.signal, e.preempted, e.reason) for e in parse_queue(text)] == [
        (90, 0, False, "NonZeroExitCode"),
        (90, 0, False, ""),
        (0, 15, True, ""),
        (0, 0, False, "ReqNodeNotAvail, UnavailableNodes:n[1,2]"),
    ]


def test_nodes_are_read_with_typed_gpus():
    text = "infinite|4|(null)\n1-02:00:00|96|gpu:h100:4(S:0-1),gpu:1g.10gb:2(S:0,1),nic:8\n30:00|8|gpu:2\n"
    kinds = [(kind.cores, kind.gpus, kind.most_minutes) for kind in parse_node_kinds(text)]
    assert kinds == [(4, 0, None), (96, 6, 1560), (8, 2, 30)]


def test_a_job_inherits_no_outer_allocation_and_no_unnamed_credential():
    kept = ("SLURM_CONF", "HF_TOKEN", "GH_TOKEN", "SBATCH_ACCOUNT")
    dropped = ["SLURM_CPUS_PER_TASK", "ROCR_VISIBLE_DEVICES", "GITHUB_TOKEN", "SBATCH_WAIT"]
    assert withheld(dict.fromkeys([*kept, *dropped], ""), '{"password_env":"GH_TOKEN"}') == dropped


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"ROCR_VISIBLE_DEVICES": "1,3", "CUDA_VISIBLE_DEVICES": "1,3"}, [1, 3]),
        ({"ROCR_VISIBLE_DEVICES": "1,3", "HIP_VISIBLE_DEVICES": "1"}, [3]),
        ({"SLURM_JOB_GPUS": "2"}, [2]),
        ({"SLURM_JOB_GPUS": "4,5,6,7"}, [0, 1, 2, 3]),  # a control group shows only those
    ],
)
def test_an_allocation_on_amd_is_kept_to(tmp_path, monkeypatch, env, expected):
    AmdHost(tmp_path, 4).install(monkeypatch)
    for name, value in {"SLURM_JOB_ID": "7", **env}.items():
        monkeypatch.setenv(name, value)
    assert [gpu.index for gpu in usable_gpus(GFX942)] == expected
