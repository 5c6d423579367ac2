"""Connects to the container engine, and looks up the images that it holds. Raises ServiceError."""

import os
from dataclasses import dataclass
from typing import Any

import docker
import docker.errors
import requests

from gpulane.clients.docker.errors import engine_errors
from gpulane.model.references import Reference, parse_reference
from gpulane.util.retry import ServiceError

_REQUEST_SECONDS = 120
_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class EngineInfo:
    version: str
    machine: str  # "amd64", "arm64"
    data_folder: str  # where images take up disk space
    podman: bool
    rootless: bool  # root in a container is the caller outside it
    cdi_devices: tuple[str, ...]
    insecure_registries: tuple[str, ...]
    containerd_store: bool = False  # containerd keeps the images, and not `data_folder`
    containerd_address: str = ""  # Docker tells it from version 27 on

    @property
    def digests_every_image(self) -> bool:
        """Whether even an image that no registry has seen gets a repository digest."""
        return self.podman or self.containerd_store


@dataclass(frozen=True)
class LocalImage:
    id: str
    digests: tuple[str, ...]  # repository@digest; see EngineInfo.digests_every_image
    env: dict[str, str]

    def digest_in(self, repository: Reference) -> str | None:
        """The image's digest in `repository`; None if it neither came from there nor went there."""
        for origin in map(parse_reference, self.digests):
            if (origin.registry, origin.path) == (repository.registry, repository.path):
                return origin.digest
        return None


class DockerEngine:
    def __init__(self, timeout: float = 30) -> None:
        """Connects as the docker command would. `timeout` is for each of the first few requests."""
        try:
            with engine_errors("describe itself"):
                self.api = docker.from_env(timeout=timeout).api  # type: ignore[arg-type]
                self.info = _read_info(self.api.info(), self.api.version())
        except (ServiceError, ValueError) as error:
            raise _unreachable(error.detail if isinstance(error, ServiceError) else str(error)) from None
        self.api.timeout = _REQUEST_SECONDS
        _limit_every_wait(self.api)

    def find_image(self, name: str) -> LocalImage | None:
        """Finds a local image. A digest in `name` decides: a registry's, or an unpushed image's id."""
        reference = parse_reference(name)
        names = (
            [f"{reference.repository}@{reference.digest}", reference.digest] if reference.digest else [name]
        )
        for candidate in names:
            with engine_errors(f"look for {name}"):
                try:
                    found = self.api.inspect_image(candidate)  # type: ignore[no-untyped-call]
                except docker.errors.NotFound:
                    continue
            config = found.get("Config") or {}
            return LocalImage(
                id=found["Id"],
                digests=tuple(found.get("RepoDigests") or ()),
                env=dict(entry.partition("=")[::2] for entry in config.get("Env") or ()),
            )
        return None

    def tag(self, image: str, repository: str, tag: str) -> None:
        with engine_errors(f"tag {image}"):
            self.api.tag(image, repository, tag, force=True)


def _limit_every_wait(api: docker.APIClient) -> None:
    """Gives attaching and listing events the time limit that they lack. Builds and pulls may be silent."""
    send = api.send

    def send_with_limit(request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if request.path_url.partition("?")[0].endswith(("/attach", "/events")):
            options["timeout"] = api.timeout
        return send(request, **options)

    vars(api)["send"] = send_with_limit


def _read_info(info: dict[str, Any], version: dict[str, Any]) -> EngineInfo:
    registries = (info.get("RegistryConfig") or {}).get("IndexConfigs") or {}
    machine = info.get("Architecture", "")
    return EngineInfo(
        version=version.get("Version", ""),
        machine=_MACHINES.get(machine, machine),
        data_folder=info.get("DockerRootDir", ""),
        podman=any("Podman" in part.get("Name", "") for part in version.get("Components") or ()),
        rootless=any("rootless" in option for option in info.get("SecurityOptions") or ()),
        cdi_devices=tuple(device.get("ID", "") for device in info.get("DiscoveredDevices") or ()),
        containerd_store=["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or ()),
        containerd_address=(info.get("Containerd") or {}).get("Address", ""),
        insecure_registries=tuple(
            name for name, index in registries.items() if not index.get("Secure", True)
        ),
    )


def _unreachable(detail: str) -> ServiceError:
    address = os.environ.get("DOCKER_HOST") or "its usual socket"
    if "Permission denied" in detail:
        summary = f"this user may not use the container engine at {address}"
        action = "Machine owner: add the user to the group that owns the engine's socket."
    else:
        summary = f"no container engine answers at {address}"
        action = "Machine owner: start Docker or Podman, or point DOCKER_HOST at it."
    return ServiceError("container-runtime", summary, detail=detail, action=action)
