"""A real Slurm of two nodes, in a network namespace of its own. `scripts/services` unpacks it.

The tests stay outside. Each of Slurm's commands on their PATH enters the namespace, and is counted.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from support import cluster_images
from support.registry import ENDS_WITH_US
from support.services import CACHE, SYSTEM_PATH, unavailable
from support.waiting import wait_until

SLURM, APPTAINER = CACHE / "slurm/usr", CACHE / "apptainer/bin"
COMMANDS = ("sbatch", "squeue", "scancel", "sinfo", "scontrol", "srun")
NODES = ("n1", "n2")

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
SlurmdTimeout=0
ReturnToService=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16821 CPUs={cores} Gres=gpu:2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16822 CPUs={cores} Gres=gpu:2
PartitionName=gpu Nodes=n1,n2 Default=YES State=UP
PartitionName=urgent Nodes=n1,n2 PriorityTier=2 State=UP
PartitionName=closed Nodes=n1,n2 State=DOWN
"""
# Without a second address, Slurm resolves no name.
NAMESPACE = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost && echo && exec cat"


class Cluster:
    def __init__(self, cores=4):
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        self.private = self.folder / "private"  # the nodes see an empty folder here
        self.env = {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
        }
        self._cores, self._daemons = cores, {}

    def start(self):
        folder = self.folder
        for name in ("bin", "state", "private"):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, cores=self._cores))
        (folder / "gres.conf").write_text(
            "".join(f"NodeName={node} Name=gpu File={folder}/{node}-gpu[0-1]\n" for node in NODES)
        )
        for device in (f"{node}-gpu{index}" for node in NODES for index in (0, 1)):
            os.mknod(folder / device, 0o020666, os.makedev(1, 3))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", NAMESPACE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": SYSTEM_PATH},
        )
        if not self._holder.stdout.readline():
            unavailable("no network namespace can be made here")
        self.enter = [shutil.which("nsenter"), f"--target={self._holder.pid}", "--net", "--uts"]
        for name in COMMANDS:
            self.tool(
                name, f'echo {name} >>{folder}/calls\nexec {" ".join(self.enter)} {SLURM}/bin/{name} "$@"'
            )
        self.tool("apptainer", f'PATH={APPTAINER}:$PATH exec {APPTAINER}/apptainer "$@"')
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        self._spawn("munge", SLURM / "sbin/munged", "-F", "-f", f"--socket={folder}/munge.sock", *files)
        wait_until((folder / "munge.sock").exists, "munge")
        self.start_controller()
        hiding = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {self.private} && exec "$@"', "sh"]
        for node in NODES:
            self._spawn(
                node, *hiding, SLURM / "sbin/slurmd", "-D", "-N", node, "-d", SLURM / "sbin/slurmstepd"
            )
        self._wait_for_nodes()
        return self

    def tool(self, name, script):
        path = self.folder / "bin" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def start_registry(self):
        """Starts a registry that holds `cluster_images.IMAGE`. Only processes inside can reach it."""
        if "registry" not in self._daemons:
            config = cluster_images.registry_config(self.folder / "registry")
            self._spawn("registry", "docker-registry", "serve", config)
            wait_until(lambda: "listening on" in (self.folder / "registry.log").read_text(), "the registry")

    def with_pyxis(self, folder):
        """Returns a PATH on which srun takes Pyxis's options. Containers are kept in `folder`."""
        (folder / "bin").mkdir(parents=True)
        for name, more in (("enroot", ""), ("srun", f"{SLURM}/bin/srun")):
            program = f"{sys.executable} -S {cluster_images.__file__} {name} {folder}/containers {more}"
            (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {program} "$@"\n')
            (folder / "bin" / name).chmod(0o755)
        return f"{folder}/bin:{self.env['PATH']}"

    def start_controller(self):
        self._spawn("controller", SLURM / "sbin/slurmctld", "-D")

    def stop_controller(self):
        controller = self._daemons.pop("controller")
        controller.terminate()
        controller.wait(60)

    def _spawn(self, name, *argv):
        with (self.folder / f"{name}.log").open("ab") as log:
            env = {"SLURM_CONF": self.env["SLURM_CONF"], "PATH": SYSTEM_PATH}
            command = [*self.enter, *ENDS_WITH_US, *map(str, argv)]
            self._daemons[name] = subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd=self.folder)

    def command(self, name, *args):
        """Runs one of Slurm's commands, without counting it."""
        argv = [*self.enter, f"{SLURM}/bin/{name}", *args]
        env = {"SLURM_CONF": self.env["SLURM_CONF"], "PATH": SYSTEM_PATH}
        return subprocess.run(argv, env=env, capture_output=True, text=True, check=False).stdout

    def jobs(self, *args, fields="%i"):
        """The jobs in the queue."""
        return self.command("squeue", "--noheader", "--all", f"--format={fields}", *args).splitlines()

    def wait_until_empty(self):
        """Fails if a job was left to run. One that is only being cleaned up may take its time."""
        assert self.jobs("--states=PENDING,RUNNING,SUSPENDED", fields="%j %T") == []
        wait_until(lambda: not self.jobs(), "an empty queue")

    @property
    def calls(self):
        return Counter((self.folder / "calls").read_text().split())

    def reset(self):
        if "controller" not in self._daemons:
            self.start_controller()
        if left := self.jobs():
            self.command("scancel", *left)
        for node in NODES:
            self.command("scontrol", "update", f"NodeName={node}", "State=RESUME")
        self._wait_for_nodes()
        (self.folder / "calls").write_text("")

    def _wait_for_nodes(self):
        listing = ("sinfo", "--noheader", "--Node", "--partition=gpu", "--format=%T")
        wait_until(lambda: self.command(*listing).split() == ["idle"] * len(NODES), "the nodes", 120)

    def stop(self):
        if "controller" in self._daemons and (left := self.jobs()):
            self.command("scancel", *left)
            wait_until(lambda: not self.jobs(), "an empty queue")
        for daemon in reversed(self._daemons.values()):
            daemon.terminate()
            daemon.wait(60)
        self._holder.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


def why_no_cluster():
    if not ((SLURM / "sbin/slurmctld").exists() and (APPTAINER / "apptainer").exists()):
        return "Slurm or Apptainer is not installed; run scripts/services"
    return "only root can start a private cluster" if os.geteuid() else None


@pytest.fixture(scope="session")
def started_cluster():
    if reason := why_no_cluster():
        unavailable(reason)
    started = Cluster()
    yield started.start()
    started.stop()


@pytest.fixture
def cluster(started_cluster, monkeypatch):
    started_cluster.reset()
    for name, value in started_cluster.env.items():
        monkeypatch.setenv(name, value)
    return started_cluster
