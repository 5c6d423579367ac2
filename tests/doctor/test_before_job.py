import os
import threading
from contextlib import ExitStack

import pytest

from gpulane.doctor.checks import Check, CheckResult, run_checks
from gpulane.doctor.gpu_state import judge_driver
from gpulane.doctor.preflight import before_build, before_job
from gpulane.gpus.survey import usable_gpus
from gpulane.model.gpus import Gpu
from gpulane.plan.command import plan_paths
from support.doctor import SUITE, plan_of, project, torch_that
from support.gpus import B200, GFX942, H100, NvidiaHost

NO_IMAGE = "CUDA error: no kernel image is available for execution on the device"
ILLEGAL = "CUDA error: an illegal memory access was encountered"


@pytest.fixture
def host(tmp_path, monkeypatch):
    return NvidiaHost(tmp_path / "host", 3).install(monkeypatch)


@pytest.fixture
def check(host, tmp_path, monkeypatch):
    def run(script=None, *, gpus=None, suites=SUITE, config="[target.h100]"):
        root = project(tmp_path / "project", config or "", suites)
        plan = plan_of(root) if config else plan_paths(["tests"], root=root)
        for name, value in torch_that(**script or {}).items():
            monkeypatch.setenv(name, value)
        gpus = usable_gpus(None) if gpus is None else gpus
        return before_job(plan, plan.jobs[0], root=root, out=root / "out", gpus=gpus, image=None)

    return run


def kinds(findings):
    return [(finding.verdict, finding.cause, finding.blocking) for finding in findings]


def test_sound_gpus_give_no_finding(check):
    assert check() == []


def test_a_cpu_job_starts_no_process(check, host):
    host.hang()
    assert check({"import": "must not be reached"}, gpus=[], config="[target.cpu]") == []


@pytest.mark.parametrize(
    ("script", "verdict", "cause"),
    [
        ({"cuda": None}, "build", "configure"),
        ({"kernel": {"0": NO_IMAGE}}, "build", "configure"),
        ({"import": "libtorch.so: undefined symbol: f"}, "test", "import"),
        (
            {"init": "The NVIDIA driver on your system is too old (found version 12020)"},
            "infra",
            "gpu-unavailable",
        ),
        ({"init": "No CUDA GPUs are available"}, "infra", "gpu-unavailable"),
        ({"count": 2}, "infra", "gpu-unavailable"),
        ({"kernel": {"1": "CUDA error: out of memory"}}, "infra", "gpu-unavailable"),
        ({"init": "Unrecognized CachingAllocator option: x"}, "unknown", None),
        ({"kernel": dict.fromkeys("012", ILLEGAL)}, "unknown", None),
        ({"kernel": dict.fromkeys("012", "abort")}, "unknown", None),
    ],
)
def test_a_failure_that_is_not_one_gpus_sets_none_aside(check, host, script, verdict, cause):
    assert kinds(check(script)) == [(verdict, cause, True)]
    assert len(usable_gpus(H100)) == 3


@pytest.mark.parametrize(("index", "fault"), [(0, ILLEGAL), (1, "wrong"), (2, "abort"), (0, "hang")])
def test_a_gpu_that_alone_fails_the_kernel_is_set_aside(check, host, index, fault):
    gpus = usable_gpus(H100)
    findings = check({"kernel": {str(index): fault}})
    assert kinds(findings) == [("infra", "gpu-hardware", True)]
    assert host.ids[index] in findings[0].summary
    assert usable_gpus(H100) == gpus[:index] + gpus[index + 1 :]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("wrong", ("unknown", None)),
        ("CUDA error: uncorrectable ECC error encountered", ("infra", "gpu-hardware")),
    ],
)
def test_a_single_gpu_is_blamed_only_on_evidence(check, fault, expected):
    assert kinds(check({"kernel": {"1": fault}}, gpus=usable_gpus(H100)[1:2])) == [(*expected, True)]


def test_an_interpreter_that_is_not_there_is_the_projects_fault(check, host):
    host.tool("shim", "exec no-such-python")
    assert kinds(check(config='[target.h100]\npython = "shim"')) == [("test", "import", True)]


def test_a_gpu_that_was_lost_during_the_wait_is_found(check, host):
    gpus = usable_gpus(H100)
    host.lose(1)
    assert kinds(check(gpus=gpus)) == [("infra", "gpu-hardware", True)]


def test_memory_is_judged_as_it_is_now(check, host):
    host.use_memory(0, 70000)
    gpus = usable_gpus(H100)
    assert kinds(check(gpus=gpus)) == [("infra", "gpu-unavailable", False)]
    host.use_memory(0, 0)
    assert check(gpus=gpus) == []


@pytest.mark.parametrize(
    "options",
    [
        {"suites": SUITE + 'setup = ["pip install torch"]'},
        {"suites": '[suite.own]\ncommand = "true"'},
        {"config": '[build.wheel]\nrun = "true"\n[target.h100]\nbuild = "wheel"'},
        {"config": None},
    ],
)
def test_a_torch_that_the_tests_may_not_depend_on_only_warns(check, options):
    assert kinds(check({"cuda": None}, **options)) == [("build", "configure", False)]


def test_the_kernel_gets_the_targets_variables_and_no_ci_token(check, host, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    host.write(
        "python/torch/__init__.py",
        "import os\nraise ImportError(os.getenv('GITHUB_TOKEN', os.environ['MINE']))",
    )
    [finding] = check(config='[target.h100]\nenv = {MINE = "from the config"}')
    assert finding.summary.endswith("ImportError: from the config")


@pytest.mark.parametrize(
    ("arch", "driver", "toolkit", "blocking"),
    [
        (B200, "550.54.15", None, [True]),
        (B200, "570.133.20", "12.9.1", []),
        (H100, "570.133.20", "13.0.2", [False]),
        (H100, "1000.1", "13.0", []),
        (H100, None, "13.0", []),
        (GFX942, "6.2.4", "7.2", [False]),
        (GFX942, "6.14.14", "7.2", []),
    ],
)
def test_the_driver_is_held_against_architecture_and_toolkit(arch, driver, toolkit, blocking):
    gpu = Gpu(id="GPU-1", vendor=arch.vendor, compiler_target=arch.compiler_target, index=0, driver=driver)
    assert [finding.blocking for finding in judge_driver(gpu, arch, toolkit).findings] == blocking


@pytest.mark.parametrize(
    ("free_mebibytes", "free_inodes", "expected"),
    [(1, 9999, [True]), (9999, 3, [True]), (500, 9999, [False]), (9999, 9999, [])],
)
def test_a_full_disk_blocks_and_a_low_one_warns(
    check, tmp_path, monkeypatch, free_mebibytes, free_inodes, expected
):
    disk = os.statvfs_result((4096, 1 << 20, 10**6, 10**5, free_mebibytes, 10**6, 0, free_inodes, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda path: disk)
    assert kinds(check(gpus=[], config="[target.cpu]")) == [
        ("infra", "disk-full", blocks) for blocks in expected
    ]
    root = tmp_path / "project"
    plan = plan_of(root)
    assert bool(before_build(plan, plan.jobs, root=root, out=root / "out")) == any(expected)
    assert len(list(root.glob("out/attempts/*"))) == len(expected)


def test_checks_run_side_by_side_and_all_report():
    meeting, never, released = threading.Barrier(2), threading.Event(), []
    held = ExitStack()
    held.callback(released.append, True)

    def meet():
        meeting.wait()
        return CheckResult(notes=["met"])

    checks = [
        Check(name="stuck", run=never.wait, seconds=0.1, hang_cause="workspace", held=held),
        Check(name="broken", run=lambda: 1 / 0, seconds=60),
        *(Check(name=name, run=meet, seconds=60) for name in "ab"),
    ]
    outcomes = [outcome for _, outcome in run_checks(checks)]
    never.set()
    assert [kinds(outcome.findings) for outcome in outcomes[:2]] == [
        [("infra", "workspace", True)],
        [("unknown", None, True)],
    ]
    assert [outcome.notes for outcome in outcomes[2:]] == [["met"], ["met"]]
    assert released
