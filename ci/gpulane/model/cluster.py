"""What a target asks of Slurm, and what Slurm says of its jobs."""

from typing import Literal

from gpulane.util.data import Data

ContainerRuntime = Literal["apptainer", "pyxis"]


class SlurmOptions(Data, frozen=True, kw_only=True, omit_defaults=True):
    """A [target.NAME.slurm] table."""

    partition: str
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    args: tuple[str, ...] = ()  # for sbatch
    container: ContainerRuntime = "apptainer"
    queue_timeout: float


class NodeKind(Data, frozen=True, kw_only=True):
    """Some nodes of a partition, all alike."""

    cores: int
    gpus: int = 0
    most_minutes: int | None = None  # the partition's limit on a job


class QueueEntry(Data, frozen=True, kw_only=True):
    """A job as the controller has it. The controller forgets one `MinJobAge` after its end."""

    id: str
    name: str
    state: str
    reason: str = ""
    nodes: str = ""  # such as "gpu[1-4]"
    status: int = 0  # of the batch script
    signal: int = 0
    preempted: bool = False
