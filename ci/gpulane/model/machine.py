"""What gpulane measured on a machine when a failure happened there. It is stored with the failure."""

from typing import Literal

from gpulane.util.data import Data

# "absent": the machine has no GPU at all. "withheld": the config gives this process none.
GpuState = Literal["unmeasured", "works", "fails", "absent", "withheld"]


class Disk(Data, frozen=True, kw_only=True):
    """A file system that was short of bytes or inodes."""

    path: str  # its mount point
    short_before: bool  # already when the process began, and not through an earlier one of its worker


class MachineState(Data, frozen=True, kw_only=True, omit_defaults=True):
    """The machine as the failed process saw it. worker/machine.py measures all but the GPUs."""

    short_disks: tuple[Disk, ...] = ()
    small_shm: bool = False  # /dev/shm is too small for usual workloads, as Docker's default is
    addresses: tuple[str, ...] = ()  # this machine's names and addresses
    packages: tuple[str, ...] = ()  # the project's own, which may be installed among the libraries
    peers: tuple[str, ...] = ()  # the hosts that the failed call was talking to
    # Where the project's code raised the exception: the errors from elsewhere that led to it, if any.
    outside_errors: str | None = None
    gpu: GpuState = "unmeasured"  # by a tiny kernel in a new process
    gpu_faults: tuple[str, ...] = ()  # what the driver or the kernel's log says against the GPUs
    kernel_log: tuple[str, ...] = ()  # its lines on the process's GPUs during the test, whoever is at fault
