"""Says whether this process runs inside a Slurm job."""

import os


def this_node() -> str | None:
    """Returns Slurm's name for this machine, inside a job. A shell that `salloc` opened is on no node."""
    return os.environ.get("SLURMD_NODENAME") or None
