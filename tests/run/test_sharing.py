"""The rules of sharing a machine, with no process."""

from unittest import mock

import pytest

from gpulane.gpus import sampling
from gpulane.gpus.survey import usable_gpus
from gpulane.model.attempts import Failure, GpuUse, Result, Span
from gpulane.model.plan import Item
from gpulane.model.timeline import AttemptTimes
from gpulane.model.usage import Footprint, Usage
from gpulane.report.usage import usage_of
from gpulane.run.protocol import Used
from gpulane.run.resources import Need, Resources, Room, allocate
from gpulane.run.sharing import limits
from gpulane.run.sharing.contention import sign_of_contention
from gpulane.run.sharing.footprints import never_shares
from gpulane.run.sharing.processes import (
    CONTEXT_BYTES,
    FIRST_MEMORY_GUESS,
    RunningProcess,
    attribute,
    guess_need,
)
from gpulane.run.suites.pytest_room import RoomMeter
from gpulane.util.errors import InputError
from support.fake_executor import CRASH, FAIL, PASS, FakeExecutor, Skip
from support.fake_jobs import run_job
from support.gpus import AmdHost, Host

GIB = 1 << 30
OOM = Failure(type="OutOfMemoryError", message="CUDA out of memory. Tried to allocate 2 GiB")


@pytest.mark.parametrize(
    ("files", "env", "cores"),
    [
        ({}, {}, 64),
        ({"cpu.max": "max 100000"}, {}, 64),
        ({"cpu.max": "250000 100000"}, {}, 2.5),
        ({"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "max 100000"}, {}, 4),
        ({"cpu/old/cpu.cfs_quota_us": "300000", "cpu/old/cpu.cfs_period_us": "100000"}, {}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, 64),
        ({"cpu.max": "10000 100000"}, {}, 1),
        ({}, {"SLURM_CPUS_PER_TASK": "6", "SLURM_CPUS_ON_NODE": "12"}, 6),
    ],
)
def test_the_cores_are_the_tightest_limit(tmp_path, monkeypatch, files, env, cores):
    host = Host(tmp_path).install(monkeypatch)
    host.write("proc/self/cgroup", "3:cpu,cpuacct:/old\n0::/pod/job\n")
    for name, text in files.items():
        host.write(f"sys/fs/cgroup/{name}", text)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.setenv(name, env.get(name, ""))
    assert limits.cores() == cores


def test_free_memory_is_the_limit_less_what_cannot_be_reclaimed(tmp_path, monkeypatch):
    host = Host(tmp_path).install(monkeypatch)
    for name, text in {"max": "1000", "current": "900", "stat": "anon 600\ninactive_file 300"}.items():
        host.write(f"sys/fs/cgroup/memory.{name}", text)
    assert limits.free_memory() == 400


def test_a_bad_limit_on_workers_is_named(monkeypatch):
    monkeypatch.setenv("GPULANE_MAX_WORKERS", "many")
    with pytest.raises(InputError, match="GPULANE_MAX_WORKERS is 'many'"):
        limits.max_workers()


def test_nvidia_samples_bear_missing_figures():
    devices = "GPU-a, 512 MiB, 37 %, Exclusive_Process\nGPU-b, [N/A], [Not Supported], Default"
    readings = sampling.parse_nvidia(devices, "GPU-a, 7, 500 MiB\nGPU-a, 8, [N/A]\nNo running processes")
    assert readings == {
        "GPU-a": sampling.Reading(used=512 << 20, busy=0.37, one_process=True, by_pid={7: 500 << 20}),
        "GPU-b": sampling.Reading(),
    }


def test_amd_is_sampled_from_sysfs(tmp_path, monkeypatch):
    host = AmdHost(tmp_path, 2).install(monkeypatch)
    host.use_memory(1, 1024)
    host.write(host.device_file(1, "gpu_busy_percent"), "80\n")
    readings = sampling.read(usable_gpus(None))
    assert readings[host.ids[1]] == sampling.Reading(used=GIB, busy=0.8, by_pid={4242: GIB})
    assert readings[host.ids[0]] == sampling.Reading(used=0)


def test_gpu_memory_goes_by_pid_then_by_torch_then_by_what_is_left():
    listed, told, silent = (RunningProcess(job="") for _ in range(3))
    listed.saw(Used(pids=(1, 2)))
    told.saw(Used(torch_memory=4 * GIB - CONTEXT_BYTES))
    reading = sampling.Reading(used=20 * GIB, by_pid={1: GIB, 2: 2 * GIB, 99: 5 * GIB})
    attribute(reading, GIB, [listed, told, silent], same_pids=True)
    assert [one.peak_gpu_memory / GIB for one in (listed, told, silent)] == [3, 4, 12]
    attribute(reading, GIB, [told], same_pids=False)  # alone, it also answers for its children
    assert told.peak_gpu_memory == 19 * GIB


def test_the_guess_starts_high_and_falls_with_evidence():
    small = Footprint(gpu_memory=GIB)
    guesses = [guess_need([small] * count, 80 * GIB).gpu_memory / GIB for count in (0, 1, 3, 50)]
    assert guesses == [20, 10, 5, 2.5]


@pytest.mark.parametrize("gpus", [[0], None])
@pytest.mark.parametrize(
    ("core", "need", "fits"),
    [(True, (1, 1), True), (False, (1, 1), False), (True, (3, 1), False), (True, (1, 3), False)],
)
def test_a_file_needs_a_core_and_both_memories_unless_the_machine_is_idle(gpus, core, need, fits):
    room = Room(has_a_core=core, memory=2, gpu_memory=[2], need=lambda item: Need(*need))
    resources = Resources(workers=8, gpus=gpus, room=room)
    first = allocate(Item(file="a"), [], resources)
    assert first
    assert bool(allocate(Item(file="b"), [first], resources)) == fits


def crash(signal, output):
    return Failure(kind="crash", type=signal, output=f"{output}\nFatal Python error\n  File x.py in test_oom")


@pytest.mark.parametrize(
    ("failure", "fatal", "sign"),
    [
        (OOM, False, "GPU memory"),
        (Failure(message="torch.OutOfMemoryError: HIP out of memory."), False, "GPU memory"),
        (Failure(message="assert 1 == 0", output="[Errno 98] Address already in use"), False, "a port"),
        (Failure(message="sqlite3.OperationalError: database is locked"), False, "a lock"),
        (Failure(kind="timeout"), False, "a time-out"),
        (Failure(kind="oom"), False, "memory"),
        (crash("SIGABRT", "what(): std::bad_alloc"), True, "memory"),
        (crash("SIGABRT", "terminate called after throwing\nHIP out of memory\nframe 0"), True, "GPU memory"),
        (crash("SIGABRT", "Free memory: 3 GB\ndouble free or corruption (out)"), True, None),
        (crash("SIGSEGV", "Free memory: 3 GB"), True, None),
        (crash("SIGSEGV", "caught CUDA out of memory, halving the batch"), True, None),
        (Failure(kind="crash", output="timed out"), True, None),
        (Failure(message="CUDA error: an illegal memory access was encountered", poisoned=True), True, None),
        (Failure(message="CUDA error: unspecified launch failure", poisoned=True), True, None),
        (Failure(message="assert 1 == 2", details="    # out of memory\nE   assert 1 == 2"), False, None),
    ],
)
def test_signs_count_only_beside_a_neighbour(failure, fatal, sign):
    result, process = Result(test="t", outcome="failed", failure=failure), RunningProcess(job="")
    assert sign_of_contention(result, process, fatal=fatal) is None
    process.neighbours.append(RunningProcess(job=""))
    assert sign_of_contention(result, process, fatal=fatal) == sign


@pytest.mark.parametrize(
    ("name", "source", "alone"),
    [
        ("test_a.py", "def test_a(x, benchmark): pass", True),
        ("test_a.py", "triton.testing.do_bench(f)", True),
        ("test_perf.py", "", True),
        ("test_a.py", "dist.init_process_group('nccl')", True),
        ("test_perfect.py", "torch.backends.cudnn.benchmark = False", False),
    ],
)
def test_benchmarks_and_files_for_several_gpus_never_share(tmp_path, name, source, alone):
    (tmp_path / name).write_text(source)
    assert never_shares(tmp_path, name, sees_several_gpus=True) == alone


def crowded(task, earlier):
    return OOM if task.shares else PASS


def test_a_pass_alone_costs_no_retry_and_hides_no_other_failure(tmp_path):
    executor = FakeExecutor({"a.py": {"a1": FAIL, "a2": crowded, "a3": FAIL}, "b.py": {"b": PASS}})
    run = run_job(tmp_path, executor, workers=2, retries=0)
    assert run.outcomes == {"a1": "failure", "a2": "passed", "a3": "failure", "b": "passed"}
    assert ([task.file for task in executor.tasks], executor.beside[-1]) == (["a.py", "b.py", "a.py"], [])


def test_a_failure_alone_is_real_and_its_retry_runs_alone_too(tmp_path):
    executor = FakeExecutor({"a.py": {"a": OOM}, "b.py": {"b": FAIL}})
    run = run_job(tmp_path, executor, workers=2)
    assert (run.outcomes, run.report.notes) == ({"a": "failure", "b": "failure"}, ())
    assert executor.beside[2:] == [[], [], []]


def test_results_that_were_set_aside_count_if_the_job_stops_before_their_run_alone(tmp_path):
    def stops(task, earlier):
        if not task.shares:
            raise KeyboardInterrupt
        return PASS

    executor = FakeExecutor({"a.py": {"a1": stops, "a2": OOM, "a3": PASS}, "b.py": {"b": PASS}})
    run = run_job(tmp_path, executor, workers=2)
    assert [run.outcomes[test] for test in ("a1", "a2", "a3")] == ["passed", "failure", "passed"]
    assert any("never got to run alone" in note for note in run.report.notes)
    executor = FakeExecutor({"a.py": dict.fromkeys(["a1", "a2", "a3"], PASS), "b.py": {"b": PASS}})
    assert run_job(tmp_path, executor, workers=2, resume=True).report.verdict == "passed"


def unseen_clash(task, earlier):
    return FAIL if task.shares else PASS


@pytest.mark.parametrize("budget", [1, 2, 6, 7])
def test_a_spent_budget_does_not_let_neighbours_make_a_job_red(tmp_path, budget):
    executor = FakeExecutor({f"{n}.py": {f"t{n}": unseen_clash} for n in range(6)})
    run = run_job(tmp_path, executor, workers=2, retry_budget=budget)
    assert (run.report.verdict, set(run.outcomes.values())) == ("passed", {"flakyFailure"})
    assert not any("no replay" in note for note in run.report.notes)


def test_a_job_that_is_red_anyway_keeps_to_its_budget(tmp_path):
    executor = FakeExecutor({f"{n}.py": {f"t{n}": FAIL} for n in range(6)})
    run = run_job(tmp_path, executor, workers=2, retry_budget=2)
    assert (set(run.outcomes.values()), len(executor.tasks)) == ({"failure"}, 6 + 2)


@pytest.mark.parametrize(
    ("action", "settings"),
    [
        (unseen_clash, {"retries": 0}),
        (unseen_clash, {"retry_budget": 0}),
        ([CRASH, PASS], {"retry_budget": 1}),
    ],
)
def test_a_last_replay_overrules_no_setting_and_no_crash(tmp_path, action, settings):
    executor = FakeExecutor({f"{n}.py": {f"t{n}": action} for n in range(2)})
    assert run_job(tmp_path, executor, workers=2, **settings).report.verdict == "test"
    assert not any(len(task.repeat) and executor.tries[task.repeat[0]] > 2 for task in executor.tasks)


def test_a_skip_that_stays_alone_is_trusted_until_its_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULANE_CACHE_DIR", str(tmp_path / "cache"))

    def shares_of_each_try():
        executor = FakeExecutor({"a.py": {"a": Skip("needs 80 GB")}, "b.py": {"b": PASS}}, seconds_a_test=1)
        assert run_job(tmp_path, executor, workers=2).outcomes == {"a": "skipped", "b": "passed"}
        return [task.shares for task in executor.tasks if task.file == "a.py"]

    assert [shares_of_each_try() for _ in range(3)] == [[True, False], [True], [True]]
    (tmp_path / "a.py").write_text("# edited")
    assert shares_of_each_try() == [True, False]


def test_footprints_of_the_plan_pack_the_job(tmp_path):
    executor = FakeExecutor({f"{name}.py": {name: PASS} for name in "abc"})
    run_job(tmp_path, executor, workers=2, footprints={"b.py": Footprint(runs_alone=3)})
    assert {task.file: task.shares for task in executor.tasks} == {"a.py": True, "b.py": False, "c.py": True}


@pytest.mark.parametrize(
    ("env", "container", "gib"),
    [
        ({}, None, 64),
        ({}, 8 * GIB, 8),
        ({"SLURM_MEM_PER_NODE": "4096"}, 8 * GIB, 4),
        ({"SLURM_MEM_PER_CPU": "1024", "SLURM_CPUS_PER_TASK": "6"}, None, 6),
        ({"SLURM_MEM_PER_NODE": "0"}, 128 * GIB, 64),  # --mem=0 asks for all
    ],
)
def test_the_memory_left_is_within_the_container_and_the_allocation(monkeypatch, env, container, gib):
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.setenv(name, env.get(name, ""))
    image = mock.Mock(**{"spec.container.memory": container})
    monkeypatch.setattr("gpulane.run.suites.pytest_room.image_of", lambda images, target: image)
    monkeypatch.setattr(limits, "free_memory", lambda: 64 * GIB)
    context = mock.Mock(**{"host.processes": [RunningProcess(job="")], "sampler.gpus": []})
    assert RoomMeter(context, {}).room().memory == gib * GIB - FIRST_MEMORY_GUESS


def test_many_clashes_end_the_sharing(tmp_path):
    executor = FakeExecutor({f"{n}.py": {f"t{n}": [OOM, PASS] if n < 4 else PASS} for n in range(12)})
    run = run_job(tmp_path, executor, workers=2)
    assert set(run.outcomes.values()) == {"passed"}
    assert any("one at a time" in note for note in run.report.notes)
    assert not any(executor.beside[6:])


def test_the_times_add_up_to_the_attempt():
    spans = (
        Span(kind="tests", subject="a", started=20, seconds=40, worker=1, startup=10),
        Span(kind="tests", subject="b", started=20, seconds=20, worker=2),
        Span(kind="retry", subject="a", started=62, seconds=8, worker=1),
    )
    use = GpuUse(gpus=2, utilisation=0.5, peak_memory=7)
    times = AttemptTimes(
        stage="run",
        job="",
        node="",
        gpus=("0", "1"),
        started=0,
        leased=10,
        ended=70,
        spans=spans,
        gpu_use=use,
    )
    assert usage_of([times]) == Usage(
        gpu_minutes=2,
        gpu_utilisation=0.5,
        gpu_peak_memory=7,
        startup_seconds=15,
        test_seconds=35,
        retry_seconds=8,
        waiting_seconds=12,
    )
