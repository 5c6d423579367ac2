import json
import time

import pytest

from gpulane.model.attempts import Failure, Fault
from gpulane.model.root_causes import make_finding
from gpulane.remote.jenkins.offline import take_nodes_offline
from gpulane.remote.urls import NoAnswerError
from gpulane.util.errors import InputError
from support.cli import gpulane
from support.jenkins import Answer
from support.results import Results, failed, job, passed, plan_of


@pytest.fixture
def lab(jenkins, tmp_path, capsys):
    for name in ("rack 1", "rack 2", "rack 3"):
        jenkins.add_node(name, "mi300")
    return Lab(jenkins, Results(tmp_path / "results", plan_of(job())), capsys)


class Lab:
    def __init__(self, jenkins, results, capsys):
        self.jenkins, self.results, self._capsys = jenkins, results, capsys
        self._clock = time.time() - 600

    def ran(self, node, *records, job="unit-1", **manifest):
        self._clock += 1
        return self.results.attempt(job, *records, **{"node": node, "started": self._clock, **manifest})

    def act(self, dry_run=False):
        take_nodes_offline([self.results.out], dry_run=dry_run, as_json=True)
        return json.loads(self._capsys.readouterr().out)["nodes"]

    def declines(self, why):
        decisions = self.act()
        assert not self.jenkins.asked("", "POST")
        assert not any(decision["offline"] for decision in decisions)
        assert why in decisions[0]["reason"]

    @property
    def offline(self):
        return [name for name, node in self.jenkins.nodes.items() if node["reason"]]


def fault(cause):
    return Fault(step="doctor", finding=make_finding("infra", cause, f"words about {cause}"))


def test_the_command_gives_the_reason(lab, tmp_path):
    lab.ran("rack 1", fault("gpu-hardware"))
    lab.ran("rack 2", passed("test_a.py::test_a"))
    done = gpulane("jenkins", "offline", "results", cwd=tmp_path, env={"BUILD_URL": "BUILD/7/"})
    reason = "gpulane found gpu-hardware in unit-1 of BUILD/7/: words about gpu-hardware"
    assert (done.code, done.stdout) == (0, f"Took offline rack 1: {reason}\n")
    assert lab.offline == ["rack 1"]
    assert lab.jenkins.nodes["rack 1"]["reason"] == reason


def test_a_fault_that_a_test_met(lab):
    error = Failure(type="RuntimeError", message="CUDA error: uncorrectable ECC error encountered")
    lab.ran("rack 2", failed("test_a.py::test_a", error))
    assert [(decision["node"], decision["cause"]) for decision in lab.act()] == [("rack 2", "gpu-hardware")]
    assert lab.offline == ["rack 2"]


def test_a_real_failure_is_no_fault_of_the_node(lab):
    lab.ran("rack 1", failed("test_a.py::test_a"))
    assert lab.act() == []


@pytest.mark.parametrize("cause", ["registry-auth", "credentials", "rate-limit", "network", "image-missing"])
def test_never_for_a_shared_cause(lab, cause):
    lab.ran("rack 1", fault(cause))
    lab.ran("rack 2", passed("test_a.py::test_a"))
    lab.declines("not a fault")


def test_never_when_other_nodes_show_it_too(lab):
    lab.ran("rack 1", fault("disk-full"))
    lab.ran("rack 2", fault("disk-full"), job="unit-2")
    lab.declines("also shows on rack 2")


def test_a_missing_gpu_counts_once_the_job_has_run_elsewhere(lab):
    lab.ran("rack 1", fault("gpu-unavailable"))
    lab.ran("rack 2", passed("test_b.py::test_b"), job="unit-2")
    lab.ran("rack 2", end=None)
    lab.declines("no other node")
    lab.ran("rack 3", failed("test_a.py::test_a"))
    lab.act()
    assert lab.offline == ["rack 1"]


def test_not_for_a_disk_that_has_room_again(lab):
    lab.ran("rack 1", fault("disk-full"))
    lab.ran("rack 1", passed("test_a.py::test_a"))
    lab.declines("has since run")


def test_not_on_old_results(lab):
    lab.ran("rack 1", fault("gpu-hardware"), started=time.time() - 3 * 86400)
    lab.declines("hours old")


def test_not_on_a_fork_s_word(lab, monkeypatch):
    monkeypatch.setenv("CHANGE_FORK", "stranger")
    lab.ran("rack 1", fault("gpu-hardware"))
    lab.declines("fork")


@pytest.mark.parametrize(
    ("nodes", "why"),
    [
        ({"rack 2": {"connected": False}, "rack 3": {"reason": "repairs"}}, "label mi300"),
        ({"rack 1": {"labels": ("mi300", "eight-gpus")}}, "label eight-gpus"),
        ({"rack 1": {"labels": ()}}, "no label"),
        ({"rack 1": {"reason": "a person's own words"}}, "already"),
    ],
)
def test_never_a_node_that_is_needed(lab, nodes, why):
    for name, changes in nodes.items():
        lab.jenkins.nodes[name].update(changes)
    lab.ran("rack 1", fault("gpu-hardware"))
    lab.declines(why)


@pytest.mark.parametrize("name", ["Built-In Node", "laptop"])
def test_only_agents(lab, name):
    lab.ran(name, fault("disk-full"))
    lab.declines("no agent")


@pytest.mark.parametrize("dry_run", [False, True])
def test_of_the_last_two_nodes_one_stays(lab, dry_run):
    del lab.jenkins.nodes["rack 3"]
    lab.ran("rack 1", fault("gpu-hardware"))
    lab.ran("rack 2", fault("disk-full"), job="unit-2")
    assert [decision["offline"] for decision in lab.act(dry_run)] == [True, False]
    assert lab.offline == ([] if dry_run else ["rack 1"])


def test_a_lost_answer_leaves_the_node_offline(lab):
    lab.ran("rack 1", fault("disk-full"))
    lab.jenkins.fail("computer", "drop", 503, method="POST")
    assert lab.act()[0]["offline"]
    assert lab.offline == ["rack 1"]


def test_a_request_that_had_no_effect_is_not_called_done(lab):
    lab.ran("rack 1", fault("disk-full"))
    lab.jenkins.fail("computer", Answer(302, headers={"Location": "/login"}), method="POST")
    with pytest.raises(NoAnswerError, match="still online"):
        lab.act()


@pytest.mark.parametrize("line", [0, 1])
def test_not_on_part_of_the_results(lab, line):
    with pytest.raises(InputError, match="holds no attempts"):
        lab.act()
    lab.ran("rack 1", fault("disk-full"))
    path = lab.results.path(lab.ran("rack 2", fault("disk-full")))
    lines = path.read_text().splitlines(keepends=True)
    lines[line] = "{damaged}\n"
    path.write_text("".join(lines))
    with pytest.raises(InputError, match="part of the results"):
        lab.act()
    assert lab.offline == []
