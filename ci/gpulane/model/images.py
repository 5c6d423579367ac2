"""Images and builds: first as gpulane.toml describes them, then as a plan makes them concrete."""

from typing import Literal

from gpulane.model.cluster import ContainerRuntime
from gpulane.model.project import Architecture
from gpulane.util.data import SCHEMA_VERSION, Data

Refresh = Literal["daily", "weekly", "monthly"]

BUNDLED_DOCKERFILES = ("rocm", "cuda", "cpu")

# The keys that an image's table and a target's variants share, and the build arguments that they set.
NAMED_ARGUMENTS = {
    "base": "BASE_IMAGE",
    "toolkit": "TOOLKIT_VERSION",
    "python": "PYTHON_VERSION",
    "torch": "TORCH_VERSION",
}


class Login(Data, frozen=True, kw_only=True, omit_defaults=True):
    """Says where a registry's credential is found. Never holds the password."""

    username: str | None = None
    username_env: str | None = None
    password_env: str | None = None
    password_command: str | None = None  # prints a fresh password


class Mount(Data, frozen=True, kw_only=True):
    source: str  # on the host; may start with "~" or be relative to the project's root
    target: str
    read_only: bool = False


class ContainerOptions(Data, frozen=True, kw_only=True, omit_defaults=True):
    """An image's `container` table. Sizes are in bytes."""

    shm_size: int = 8 << 30
    memory: int | None = None
    ulimits: dict[str, tuple[int, int]] = {}  # soft and hard
    mounts: tuple[Mount, ...] = ()
    tmpfs: dict[str, int] = {}
    devices: tuple[str, ...] = ()
    network: str | None = None
    ipc: str | None = None
    cap_add: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()
    cdi: bool | None = None  # None: where the engine needs or offers it
    pass_env: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()


class ImageSpec(Data, frozen=True, kw_only=True, omit_defaults=True):
    """An [image.NAME] table. It has either `ref` or `dockerfile`."""

    name: str
    archs: tuple[Architecture, ...] = ()  # empty: one image for each architecture
    ref: str | None = None
    dockerfile: str | None = None
    context: str | None = None  # None: the Dockerfile's folder
    repository: str | None = None  # None: the image stays on the machine that built it
    args: dict[str, str] = {}
    secrets: tuple[str, ...] = ()  # variables offered to `RUN --mount=type=secret`
    refresh: Refresh | None = None
    timeout: float | None = None
    login: Login | None = None
    container: ContainerOptions = ContainerOptions()


class BuildSpec(Data, frozen=True, kw_only=True, omit_defaults=True):
    """A [build.NAME] table."""

    name: str
    archs: tuple[Architecture, ...] = ()  # empty: one build for each architecture
    image: str | None = None  # None: the target's own, or the host if that has none
    run: tuple[str, ...]
    artifacts: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    env: dict[str, str] = {}
    timeout: float | None = None
    rewrites: tuple[str, ...] = ()  # patterns of the sources that the build itself changes
    allow_no_gpu_code: bool = False


class Image(Data, frozen=True, kw_only=True):
    """One image to find or build."""

    name: str  # unique in the plan, and safe in a tag or file name
    spec: ImageSpec  # with `archs`, `args` and `ref` filled in for this one image
    targets: tuple[str, ...] = ()  # those whose tests run in it


class Build(Data, frozen=True, kw_only=True):
    """One run of the project's build."""

    name: str  # unique in the plan, and safe in a file name
    spec: BuildSpec  # with `archs` and `env` filled in for this one build
    image: str | None  # an Image's name; None: on the host
    targets: tuple[str, ...]  # those that install it


class ResolvedImage(Data, frozen=True, kw_only=True):
    """An image's digest, which the image stage hands on so that every job of a plan runs the same bytes."""

    schema_version: int = SCHEMA_VERSION
    plan: str
    name: str
    reference: str  # repository:tag@digest
    in_registry: bool  # if not, the digest is the image's id on the machine that has it
    created: float


class PinnedImage(Data, frozen=True):
    image: Image
    reference: str  # name@digest
    may_pull: bool
    runtime: ContainerRuntime | None = None  # None: Docker, or Podman


class Artifact(Data, frozen=True, kw_only=True, omit_defaults=True):
    path: str  # relative to the project's root
    sha256: str = ""
    executable: bool = False
    link: str | None = None  # what a symbolic link points to


class FinishedBuild(Data, frozen=True, kw_only=True):
    """A build's artifacts, which the build stage hands on to the jobs."""

    schema_version: int = SCHEMA_VERSION
    plan: str
    name: str
    artifacts: tuple[Artifact, ...]
    inputs: str  # a hash of the checkout as the build left it, and of the image
    created: float
