"""The [image.NAME.container] table of gpulane.toml."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema, model_validator

from gpulane.config.tables import OneOrMore, Strings, Table, Text, VariableName
from gpulane.model.images import ContainerOptions, Mount
from gpulane.util.sizes import SIZE, to_bytes

_CI_TOKEN = r"GITHUB_TOKEN|GH_TOKEN|GH_ENTERPRISE_TOKEN|ACTIONS_\w*TOKEN|JENKINS_\w*(TOKEN|SECRET|PASSWORD)"

UlimitName = Literal[
    "core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue", "nice",
    "nofile", "nproc", "rss", "rtprio", "rttime", "sigpending", "stack",
]  # fmt: skip


def _limits(value: object) -> tuple[int, int]:
    match = re.fullmatch(r"(-1|[0-9]{1,18})(?::(-1|[0-9]{1,18}))?", str(value))
    if not match:
        raise ValueError('must be a number, or "SOFT:HARD"; -1 means no limit')
    soft, hard = int(match[1]), int(match[2] or match[1])
    if hard != -1 and not 0 <= soft <= hard:
        raise ValueError("the soft limit must not be above the hard one")
    return soft, hard


def _absolute(value: str) -> str:
    if not value.startswith("/"):
        raise ValueError(f'"{value}" must be an absolute path')
    return value


def _mount(value: str) -> Mount:
    """Parses a mount, written as SOURCE[:TARGET][:ro]."""
    parts = value.split(":")
    mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "rw"
    if len(parts) > 2 or not all(parts):
        raise ValueError(f'write "{value}" as "HOST_PATH:CONTAINER_PATH", with ":ro" to make it read-only')
    if PurePosixPath(parts[0]).name in ("docker.sock", "podman.sock", "containerd.sock"):
        raise ValueError("the engine's socket would give tests the whole machine, so it cannot be mounted")
    return Mount(source=parts[0], target=_absolute(parts[-1]), read_only=mode == "ro")


def _valid_mounts(values: list[str]) -> list[str]:
    targets = [PurePosixPath(_mount(value).target) for value in values]
    if len(set(targets)) < len(targets):
        raise ValueError("two mounts have the same path in the container; remove one")
    return values


def _no_ci_token(name: str) -> str:
    if re.fullmatch(_CI_TOKEN, name):
        raise ValueError(f"tests get no CI token; make one for them, under another name than {name}")
    return name


Size = Annotated[int, BeforeValidator(to_bytes), WithJsonSchema({"type": "string", "pattern": SIZE})]
Limits = Annotated[tuple[int, int], BeforeValidator(_limits), WithJsonSchema({"type": ["integer", "string"]})]
PassedVariable = Annotated[VariableName, AfterValidator(_no_ci_token)]


class ContainerTable(Table):
    """How containers of an image run."""

    shm_size: Size | None = None
    """The size of /dev/shm. Default: "8g"."""
    memory: Size | None = None
    """The most memory that the container may use, with no swap."""
    ulimits: dict[UlimitName, Limits] = {}
    """Resource limits, such as `{ memlock = -1, stack = "10485760:83886080" }`."""
    mounts: Annotated[Strings, AfterValidator(_valid_mounts)] = []
    """Each is `HOST:CONTAINER`, with `:ro` for read-only. The engine's socket is refused."""
    tmpfs: dict[Annotated[str, AfterValidator(_absolute)], Size] = {}
    """Folders held in memory, such as `{ "/scratch" = "4g" }`."""
    devices: Strings = []
    """Devices besides the leased GPUs, such as "/dev/infiniband"."""
    network: Text | None = None
    """The engine's network, such as "host" or "none". It is also used to build the image."""
    ipc: Literal["host", "private"] | None = None
    """With "host", the container shares the host's /dev/shm."""
    cap_add: Strings = []
    """Capabilities, such as "SYS_PTRACE"."""
    security_opt: Strings = []
    """Security options, such as "seccomp=unconfined"."""
    cdi: bool | None = None
    """Ask for NVIDIA GPUs through CDI. Default: on Podman, and where the engine lists them."""
    pass_env: OneOrMore[PassedVariable] = []
    """The host's variables that builds and tests see. No others are passed."""
    secrets: OneOrMore[PassedVariable] = []
    """Like `pass_env`, but masked, and withheld from forks. The CI engine's tokens are refused."""

    @model_validator(mode="after")
    def _shm_is_its_own(self) -> Self:
        if self.ipc == "host" and self.shm_size:
            raise ValueError('`shm_size` has no effect with ipc = "host"; remove one of them')
        return self

    def to_options(self) -> ContainerOptions:
        return ContainerOptions(
            shm_size=self.shm_size or ContainerOptions().shm_size,
            memory=self.memory,
            ulimits={str(name): limits for name, limits in self.ulimits.items()},
            mounts=tuple(map(_mount, self.mounts)),
            tmpfs=dict(self.tmpfs),
            devices=tuple(self.devices),
            network=self.network,
            ipc=self.ipc,
            cap_add=tuple(self.cap_add),
            security_opt=tuple(self.security_opt),
            cdi=self.cdi,
            pass_env=tuple(self.pass_env),
            secrets=tuple(self.secrets),
        )
