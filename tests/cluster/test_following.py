"""Submitting and following, with a scripted controller and clock, and no process."""

import contextlib
import random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gpulane.clients.slurm import SlurmError
from gpulane.cluster import cancelling, following
from gpulane.cluster.batch_script import NO_CHECKOUT, Checkout
from gpulane.cluster.submissions import LOG, STARTED, Ending, Submissions
from gpulane.cluster.work import job_work, preparing_work
from gpulane.engines.detect import new_manifest
from gpulane.model.attempts import Failure, Fault, Result
from gpulane.model.cluster import QueueEntry, SlurmOptions
from gpulane.model.plan import Job, Plan
from gpulane.model.project import Suite, Target
from gpulane.model.root_causes import make_finding
from gpulane.model.runs import Settings
from gpulane.report.command import read_run
from gpulane.results.attempts import AttemptWriter

OPTIONS = SlurmOptions(partition="p", queue_timeout=3600)
AWAY = SlurmError("Unable to contact slurm controller", passing=True)


class Killed(BaseException):
    pass


class World:
    """Each job runs until its next listing, and then meets the next of `fates`. By default it passes."""

    def __init__(self, out, monkeypatch, fates=(), jobs=1, **suite):
        self.out, self.fates, self.now = out, list(fates), 0.0
        self.plan = Plan(
            id="p",
            targets={"t": Target(name="t", slurm=OPTIONS)},
            suites={"s": Suite(name="s", kind="command", **suite)},
            jobs=tuple(Job(id=f"j{n}", target="t", suite="s", shard=n + 1, shards=jobs) for n in range(jobs)),
        )
        self.files, self.entries, self.requests = Submissions(out), {}, []
        self.listings = self.most_at_once = 0
        self.before_submit = self.after_submit = self.before_listing = lambda: None
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=self._sleep)
        for module in (following, cancelling):
            monkeypatch.setattr(module, "time", clock)

    def _sleep(self, seconds):
        self.now += seconds

    def node_kinds(self, partition):
        return []

    def submit(self, options, script, env):
        self.before_submit()
        name = next(option for option in options if option.startswith("--job-name=")).partition("=")[2]
        self.requests.append(options)
        number = str(len(self.requests))
        self.entries[number] = QueueEntry(id=number, name=name, state="RUNNING", nodes=f"n{number}")
        self.most_at_once = max(self.most_at_once, len(self.live))
        self.after_submit()
        return number

    def queue(self):
        self.before_listing()
        self.listings += 1
        for entry in [entry for entry in self.entries.values() if entry.state == "RUNNING"]:
            self.end(entry, **(self.fates.pop(0) if self.fates else {"ending": Ending()}))
        return [entry for entry in self.entries.values() if entry.state != "forgotten"]

    def end(self, entry, state="COMPLETED", ending=None, started=True, records=(), **fields):
        self.entries[entry.id] = replace(entry, state=state, **fields)
        submission = self.files.read(entry.name)
        if not started or state == "PENDING":
            return
        self.files.path(entry.name, STARTED).touch(exist_ok=False)
        if not submission.prepares:
            writer = AttemptWriter(self.out, new_manifest("run", "p", submission.work, None))
            for record in records or ([Result(test=submission.work, outcome="passed")] if ending else []):
                writer.append(record)
            writer.end("finished" if ending else "cancelled")
        if ending:
            self.files.end(entry.name, ending)

    def cancel(self, ids):
        self.entries |= {number: replace(self.entries[number], state="CANCELLED") for number in ids}

    @property
    def live(self):
        return [entry for entry in self.entries.values() if entry.state in ("RUNNING", "PENDING")]

    def follow(self, works=None, **options):
        follower = following.Follower(
            plan=self.plan,
            checkout=Checkout(root=self.out, out=self.out, python="python"),
            settings=Settings(),
            slurm=self,
            interruptible=contextlib.nullcontext,
            **options,
        )
        return follower.run(works or [job_work(self.plan, job) for job in self.plan.jobs])

    def causes(self):
        self.report = read_run(self.plan, [job.id for job in self.plan.jobs], self.out, (), ())
        return [(finding.verdict, finding.cause) for finding in self.report.findings if finding.blocking]


@pytest.fixture
def world(tmp_path, monkeypatch):
    return lambda *args, **options: World(tmp_path, monkeypatch, *args, **options)


@pytest.mark.parametrize(
    ("fate", "cause", "submissions"),
    [
        ({"state": "NODE_FAIL"}, ("infra", "agent-lost"), 3),
        ({"state": "BOOT_FAIL", "started": False}, ("infra", "agent-lost"), 3),
        ({"state": "PREEMPTED"}, ("infra", "scheduler"), 3),
        ({"state": "FAILED", "status": 143, "preempted": True}, ("infra", "scheduler"), 3),
        ({"state": "FAILED", "signal": 53, "started": False}, ("infra", "scheduler"), 3),
        ({"state": "PENDING", "reason": "launch failed requeued held"}, ("infra", "scheduler"), 3),
        ({"state": "PENDING", "reason": "QOSMaxGRESPerJob"}, ("infra", "scheduler"), 1),
        ({"state": "PENDING", "reason": "Priority"}, ("infra", "scheduler"), 1),
        ({"state": "FAILED", "status": NO_CHECKOUT, "started": False}, ("infra", "workspace"), 1),
        ({"state": "TIMEOUT"}, ("test", "timeout"), 1),
        ({"state": "COMPLETING", "reason": "TimeLimit"}, ("test", "timeout"), 1),
        ({"state": "OUT_OF_MEMORY"}, ("test", "oom"), 1),
        ({"state": "CANCELLED"}, ("cancelled", None), 1),
        ({"state": "FAILED", "signal": 9}, ("unknown", None), 1),
        ({"state": "FAILED", "status": NO_CHECKOUT}, ("unknown", None), 1),
        ({"state": "COMPLETED"}, ("unknown", None), 1),
        ({"state": "forgotten"}, ("unknown", None), 1),
    ],
)
def test_each_early_end_has_its_verdict_and_leaves_nothing(world, fate, cause, submissions):
    slurm = world([fate] * 5)
    assert slurm.follow() == {"j0"}
    assert (slurm.causes(), len(slurm.requests)) == ([cause], submissions)
    assert slurm.report.counts.error == 1
    assert slurm.live == slurm.files.unsettled() == []


@pytest.mark.parametrize("state", ["NODE_FAIL", "OUT_OF_MEMORY", "CANCELLED", "COMPLETING", "forgotten"])
def test_a_job_that_recorded_all_is_done_whatever_slurm_says(world, state):
    slurm = world([{"state": state, "ending": Ending()}])
    assert (slurm.follow(), slurm.causes(), len(slurm.requests)) == (set(), [], 1)


@pytest.mark.parametrize(("reason", "waits"), [("QOSNotAllowed", False), ("QOSMaxGRESPerUser", True)])
def test_only_a_wait_that_can_end_lasts_until_the_queues_limit(world, reason, waits):
    slurm = world([{"state": "PENDING", "reason": reason}])
    slurm.follow()
    assert (slurm.now > OPTIONS.queue_timeout) == waits
    assert slurm.listings < 160


def test_every_failed_node_is_avoided(world):
    fault = make_finding("infra", "gpu-hardware", "GPU 0 has fallen off the bus")
    slurm = world([{"state": "NODE_FAIL"}, {"ending": Ending(fault=fault, node="sick")}])
    assert slurm.follow() == set()
    assert "--exclude=n1,sick" in slurm.requests[2]


@pytest.mark.parametrize("step", ["setup", "command"])
def test_a_lost_node_hides_no_failure_that_was_seen(world, step):
    failure = Failure(kind="exit", message="exited with status 1", output="AssertionError: 1 != 2")
    slurm = world([{"state": "NODE_FAIL", "records": [Fault(step=step, failure=failure)]}] * 3)
    slurm.follow()
    assert {verdict for verdict, _ in slurm.causes()} > {"infra"}


def test_jobs_go_all_at_once_unless_they_write_the_same_file(world):
    for suite, at_once in (({}, 5), ({"junit": ("out.xml",)}, 1)):
        slurm = world(jobs=5, **suite)
        assert (slurm.follow(), slurm.most_at_once) == (set(), at_once)


def test_no_job_starts_after_a_failed_build(world):
    slurm = world([{"ending": Ending(blocked=True)}], jobs=2)
    build = preparing_work("build", slurm.plan.jobs, OPTIONS, None)
    assert slurm.follow([build, *(job_work(slurm.plan, job, "build") for job in slurm.plan.jobs)]) == {
        "j0",
        "j1",
    }
    assert len(slurm.requests) == 1


def test_one_node_without_the_shared_folder_stops_no_other_job(world):
    unmounted = {"state": "FAILED", "status": NO_CHECKOUT, "started": False}
    slurm = world([unmounted, {"ending": Ending()}], jobs=2)
    assert (slurm.follow(), slurm.causes()) == (set(), [])
    assert "--exclude=n1" in slurm.requests[2]


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ({"state": "FAILED", "status": NO_CHECKOUT}, "workspace"),
        ({"state": "COMPLETED"}, "scheduler"),
        ({"state": "CANCELLED"}, "scheduler"),
        ({"state": "PENDING"}, "scheduler"),
    ],
)
def test_a_small_job_checks_doubtful_paths_while_the_others_wait(world, check, cause):
    slurm = world([{"state": "PENDING"}] * 2 + [{**check, "started": False}], jobs=2)
    slurm.follow(doubts_paths=True)
    assert (slurm.causes(), slurm.live) == ([("infra", cause)], [])
    assert (slurm.now < 60) == (cause == "workspace")
    (request,) = slurm.requests[2:]
    assert {"--time=1", "--cpus-per-task=1"} <= set(request)


def test_an_ending_that_shows_later_than_the_log_is_awaited(world):
    slurm = world([{"records": [Result(test="j0", outcome="passed")]}])

    def write():
        name = slurm.entries["1"].name
        slurm.files.path(name, LOG).write_text("gpulane: j0: 1 passed")
        if slurm.listings == 3:
            slurm.files.end(name, Ending())

    slurm.before_listing = write
    assert slurm.follow() == set()


def test_a_brief_error_in_unknown_words_abandons_no_job(world):
    slurm = world()

    def fail_at_first():
        if slurm.now < 60:
            raise SlurmError("fatal: Could not establish a configuration source", passing=False)

    slurm.before_listing = fail_at_first
    assert (slurm.follow(), slurm.causes(), len(slurm.requests)) == (set(), [], 1)


def test_after_a_long_outage_resume_finds_the_job(world):
    slurm = world()

    def be_away():
        raise AWAY

    slurm.before_listing = be_away
    slurm.follow()
    assert slurm.causes() == [("infra", "scheduler")]
    assert len(slurm.files.unsettled()) == 1
    slurm.before_listing = lambda: None
    assert (slurm.follow(), slurm.causes(), slurm.files.unsettled()) == (set(), [], [])


@pytest.mark.parametrize("seed", range(25))
def test_no_kill_or_lost_answer_makes_a_job_run_twice(world, monkeypatch, seed):
    chance, slurm = random.Random(seed), world(jobs=6)

    def misfortune():
        if (roll := chance.random()) < 0.25:
            raise AWAY if roll < 0.17 else Killed

    slurm.before_submit = slurm.after_submit = slurm.before_listing = misfortune
    monkeypatch.setattr(following.Follower, "_cancel_the_rest", lambda self: None)  # as after SIGKILL
    jobs = slurm.plan.jobs
    while jobs:
        with contextlib.suppress(Killed):
            slurm.follow([job_work(slurm.plan, job) for job in jobs])
        unsettled = {one.work for one in slurm.files.unsettled()}
        jobs = [job for job in jobs if job.id in unsettled or not any(slurm.out.glob(f"attempts/{job.id}-*"))]
    assert (slurm.causes(), len(slurm.requests), slurm.live) == ([], 6, [])


def test_a_new_run_cancels_what_a_killed_one_left(world, monkeypatch):
    slurm = world([{"state": "PENDING"}] * 2, jobs=2)

    def die():
        raise Killed

    slurm.before_listing = die
    monkeypatch.setattr(following.Follower, "_cancel_the_rest", lambda self: None)
    with pytest.raises(Killed):
        slurm.follow()
    slurm.before_listing = lambda: None
    cancelling.cancel_leftovers(slurm, slurm.out, "p", ["j1"])
    assert [entry.id for entry in slurm.live] == ["1"]
    assert [one.work for one in slurm.files.unsettled()] == ["j0"]
