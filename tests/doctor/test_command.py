import json
import os
import signal
import subprocess
import sys

import msgspec
import psutil
import pytest

from gpulane.doctor.command import DoctorRequest, examine
from gpulane.gpus import discovery
from gpulane.gpus.faults import set_aside
from gpulane.gpus.leasing import lease
from gpulane.gpus.survey import usable_gpus
from gpulane.model.findings import EXIT_CODES
from gpulane.util.processes import run_process
from support.cli import GPULANE, gpulane
from support.doctor import SUITE, causes, doctor, notes, project
from support.gpus import AmdHost, Host, NvidiaHost
from support.waiting import wait_until

NO_GPU = ("infra", "gpu-unavailable")


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "my projé"
    folder.mkdir()
    return folder


def test_without_a_config_it_checks_this_machine_with_the_real_torch(root, tmp_path):
    code, document = doctor(root, env=Host(tmp_path / "host", torch=False).env)
    assert (code, document["verdict"], document["schema_version"]) == (0, "passed", 1)
    for fact in ("GPUs: none", f"pytest {pytest.__version__}", "ran a kernel on the CPU"):
        assert fact in notes(document)
    assert not list(root.iterdir())


@pytest.mark.parametrize(("kind", "arch"), [(NvidiaHost, "h100"), (AmdHost, "mi300x")])
def test_a_sound_host_passes_and_says_what_was_checked(root, tmp_path, kind, arch):
    code, document = doctor(root, "--target", arch, env=kind(tmp_path / "host", 3).env)
    assert (code, document["findings"]) == (0, [])
    for fact in ("GPUs: 3 x", "driver: ", "ECC: no uncorrected", "GPU memory: ", "kernel on GPU 0, 1, 2"):
        assert fact in notes(document)


def test_a_missing_gpu_explains_the_jobs_that_never_started(root, tmp_path):
    project(root, "[target.gfx942]")
    env = AmdHost(tmp_path / "host", 2, "gfx90a").env
    code, document = doctor(root, "--out", "out", env=env)
    assert (code, causes(document)) == (3, [NO_GPU])
    assert "2 x AMD GPU (gfx90a)" in document["findings"][0]["summary"]
    report = gpulane("report", "out", "--out", "report", "--json", cwd=root)
    assert (report.code, causes(report.json), report.json["counts"]["error"]) == (3, [NO_GPU], 1)
    assert "<error" in (root / "report/junit.xml").read_text()
    assert doctor(root, "--no-gpus", env=env)[0] == 0


def test_too_few_gpus_stop_only_the_jobs_that_need_more(root, tmp_path):
    project(root, "[target.h100]", SUITE + '[suite.wide]\npaths = ["tests"]\ngpus = 4')
    code, document = doctor(root, env=NvidiaHost(tmp_path / "host", 2).env)
    assert (code, causes(document)) == (3, [NO_GPU])
    [job] = document["findings"][0]["jobs"]
    assert "wide" in job


def test_targets_for_other_gpus_are_left_out_unless_named(root, tmp_path):
    project(root, '[target.h100]\n[target.twin]\narch = "h100"\n[target.gfx942]')
    env = NvidiaHost(tmp_path / "host", 1).env
    code, document = doctor(root, env=env)
    assert code == 0
    assert "gfx942: left out" in notes(document)
    assert "not tried" not in notes(document)
    assert gpulane("plan", "--out", ".", cwd=root).code == 0
    assert doctor(root, "--plan", "plan.json", "--target", "gfx942", env=env)[0] == 3


@pytest.mark.parametrize("suites", ["", SUITE + 'on = ["label:rarely"]'])
def test_a_target_with_nothing_to_run_is_still_checked(root, tmp_path, suites):
    project(root, "[target.gfx942]", suites)
    code, document = doctor(root, "--target", "gfx942", env=Host(tmp_path / "host").env)
    assert (code, causes(document)) == (3, [NO_GPU])


def test_every_check_reports_though_one_hangs(root, tmp_path, monkeypatch):
    project(root, '[image.x]\nref = "localhost/x:1"\n[target.h100]\n[target.cpu]\nimage = "x"')
    NvidiaHost(tmp_path / "host", 1).install(monkeypatch).hang()
    # Only the tool that never answers gets a short limit.
    monkeypatch.setattr(
        discovery, "run_process", lambda argv, timeout: run_process(argv, timeout=timeout / 1000)
    )
    report = examine(DoctorRequest(config=root / "gpulane.toml"))
    document = json.loads(msgspec.json.encode(report))
    assert (EXIT_CODES[report.verdict], sorted(causes(document))) == (
        3,
        [("infra", "container-runtime"), ("infra", "gpu-hardware")],
    )
    assert "disk: " in notes(document)


def test_an_interrupt_ends_the_tool_that_hangs(root, tmp_path):
    host = NvidiaHost(tmp_path / "host", 1)
    host.hang()
    pids = host.root / "smi.json.pids"
    with subprocess.Popen([*GPULANE, "doctor"], cwd=root, env={**os.environ, **host.env}) as process:
        tool = int(wait_until(lambda: pids.exists() and pids.read_text(), "the tool"))
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    assert not psutil.pid_exists(tool)


def test_warnings_do_not_block(root, tmp_path, monkeypatch):
    host = NvidiaHost(tmp_path / "host", 5).install(monkeypatch)
    host.use_memory(0, 40960)
    host.set_ecc_errors(1, 3)
    set_aside(usable_gpus(None)[2], "wrong sums")
    host.lose(3)
    code, document = doctor(root)
    assert (code, document["verdict"], len(document["findings"])) == (0, "passed", 4)
    text = str(document["findings"])
    for fact in ("40.0 GiB of the 80.0 GiB", "trainer (pid 4242)", "was loaded: 3", "device handle"):
        assert fact in text
    assert "hunter2" not in text

    [aside] = [finding for finding in document["findings"] if "wrong sums" in finding["summary"]]
    subprocess.run(aside["evidence"][0]["text"].partition("to use it now: ")[2], shell=True, check=True)
    assert host.ids[2] in [gpu.id for gpu in usable_gpus(None)]


def test_gpus_that_a_job_holds_are_left_alone(root, tmp_path, monkeypatch):
    host = AmdHost(tmp_path / "host", 3).install(monkeypatch)
    with lease(None, least=2, most=2, wait=0):
        host.use_memory(0, 70000)
        code, document = doctor(root)
    assert (code, document["findings"]) == (0, [])
    assert "kernel on GPU 2" in notes(document)
    assert f"GPU 0, 1: not tried, as leased to pid {os.getpid()} " in notes(document)


def test_the_sources_of_torch_are_not_taken_for_the_installed_one(root, tmp_path):
    (root / "torch").mkdir()
    (root / "torch/__init__.py").write_text("import torch._C")
    code, document = doctor(root, "--target", "gfx942", env=AmdHost(tmp_path / "host", 1).env)
    assert (code, document["findings"]) == (0, [])
    assert "kernel on GPU 0" in notes(document)


def test_a_python_without_pytest_is_the_projects_fault(root, tmp_path):
    host = Host(tmp_path / "host")
    host.tool("bare-python", f'exec {sys.executable} -I -S "$@"')
    project(root, '[target.cpu]\npython = "bare-python"')
    code, document = doctor(root, env=host.env)
    assert (code, causes(document)) == (1, [("test", "import")])
    assert "pytest cannot be imported" in document["findings"][0]["summary"]
    assert "has no torch" in document["findings"][1]["summary"]


@pytest.mark.parametrize(
    ("config", "args", "message"),
    [
        (None, ["--target", "gfx1"], "must name an architecture"),
        (None, ["--config", "absent.toml"], "absent.toml"),
        (None, ["--plan", "absent.json"], "absent.json"),
        ("[target.cpu]", ["--target", "cpo"], "cpo"),
        ("[target.cpu]", ["--out", "gpulane.toml"], "choose another --out"),
        ('[target.cpu]\npython = "venv/bin/python"', [], "there is no Python"),
    ],
)
def test_wrong_usage_is_named(root, tmp_path, config, args, message):
    if config:
        project(root, config)
    done = gpulane("doctor", *args, cwd=root, env=Host(tmp_path / "host").env)
    assert (done.code, done.stdout) == (2, "")
    assert message in done.stderr
