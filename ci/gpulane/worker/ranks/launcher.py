"""Says how ranks are started, and where they report. Tasks and repro commands both take it from here."""

import re
import sys
from pathlib import Path

from ..task import Task

LAUNCH = str(Path(__file__).parents[1] / "launch.py")

# How gloo, NCCL, RCCL and the rendezvous store say that some other rank has gone.
PEER_SYMPTOM = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|Socket closed|Connection was likely closed"
    r"|remote process exit|ncclRemoteError|NCCL communicator was aborted|failed to recv, got 0 bytes",
    re.IGNORECASE,
)


def torchrun(python: str, ranks: int, port: str | None = None) -> list[str]:
    """Returns the launcher's command, up to the program. Without a port, torchrun finds a free one."""
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"] if port else ["--standalone"]
    return [python, "-m", "torch.distributed.run", *address, f"--nproc-per-node={ranks}"]


def launcher(task: Task) -> list[str]:
    """Returns the command that starts this node's share of a task's ranks, up to the program."""
    port = str(task.env["MASTER_PORT"])
    if task.nodes == 1:
        return [*torchrun(sys.executable, task.ranks, port), "--no-python"]
    where = [f"--nnodes={task.nodes}", f"--node-rank={task.node}", f"--master-addr={task.master}"]
    ranks = [f"--master-port={port}", f"--nproc-per-node={task.ranks // task.nodes}"]
    return [sys.executable, "-m", "torch.distributed.run", *where, *ranks, "--no-python"]


def rank_folder(log: str) -> Path:
    """Returns the folder through which a task's ranks report. It is in the results, which nodes can share."""
    return Path(log).with_suffix("")


def rank_log(log: str, rank: int) -> str:
    return str(rank_folder(log) / f"rank-{rank}.log")
