"""A host's GPUs, as its driver and the vendor's tools describe them. Memory is in bytes."""

from gpulane.model.project import Vendor
from gpulane.util.data import Data

CROWDED_SHARE = 0.1


class Health(Data, frozen=True, kw_only=True):
    """A GPU's state when it was discovered. None: the driver does not say."""

    faults: tuple[str, ...] = ()  # each makes the GPU unfit for tests
    concerns: tuple[str, ...] = ()  # worth a warning
    ecc_enabled: bool | None = None
    uncorrected_errors: int | None = None  # since the driver was loaded
    memory_used: int | None = None
    processes: tuple[str, ...] = ()  # who holds memory, for messages


class Gpu(Data, frozen=True, kw_only=True):
    """A whole GPU, or a partition of one that a process sees as a device of its own."""

    id: str  # stable and unique on the host: "GPU-<uuid>", "MIG-<uuid>", or else made from the PCI address
    vendor: Vendor
    compiler_target: str  # as in Architecture: "gfx942", "9.0"; empty where the driver does not say
    name: str = ""
    index: int  # among the vendor's GPUs that can be opened here, before any visibility variable applies
    uuid: str | None = None  # what the visibility variables accept; many Radeon cards have none
    parent: str | None = None  # the id of the GPU that a MIG instance is part of; they share its index
    by_uuid: bool = False  # the runtime may number it otherwise than `index`, so only `uuid` is safe
    pci: str | None = None  # "0000:c1:00.0"
    render_node: str | None = None  # AMD only: "/dev/dri/renderD128"
    memory: int | None = None
    driver: str | None = None  # its version
    firmware: int | None = None  # AMD only: the version of its compute engine's
    health: Health = Health()

    @property
    def label(self) -> str:
        return f"GPU {self.index} ({self.id})"

    @property
    def crowded(self) -> bool:
        """Whether more of its memory is in use than a driver or a desktop takes."""
        return bool(self.memory) and (self.health.memory_used or 0) > CROWDED_SHARE * (self.memory or 0)


class BlocklistEntry(Data, frozen=True, kw_only=True):
    """A record that keeps a GPU from every job on the host for a while."""

    gpu: str  # its id
    reason: str
    until: float  # Unix time
