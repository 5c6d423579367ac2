"""Creates a container, runs commands in it and removes it. Raises ServiceError."""

import contextlib
import json
import os
import re
import selectors
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import docker.errors

from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.docker.errors import CHECK_SETTINGS, engine_errors
from gpulane.clients.docker.ownership import owner_labels
from gpulane.clients.docker.settings import ContainerRequest, gpu_variables, host_config
from gpulane.clients.docker.streams import ExecChannel, hang_up
from gpulane.model.images import ContainerOptions
from gpulane.util.processes import Completed, OnOutput
from gpulane.util.retry import ServiceError

# Waits for the end of its input, which comes when gpulane ends, however that happens.
_KEEP_ALIVE = ["/bin/sh", "-c", "while read -r _; do :; done"]
# Holds a command back until we listen: the docker package loses output that comes with the HTTP headers.
_GATE = ["/bin/sh", "-c", 'read -r _ && exec "$@"', "sh"]
_OOM_COUNTERS = "cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"
_OUTPUT_TAIL = 64 << 10
_REMOVAL_SECONDS = 1.5


@dataclass(frozen=True)
class ContainerState:
    running: bool
    stopped_from_outside: bool  # through the engine, as by `docker kill`
    oom_kills: int


class Container:
    def __init__(self, engine: DockerEngine, request: ContainerRequest) -> None:
        self.engine = engine
        self.name = f"gpulane-{re.sub(r'[^A-Za-z0-9_.-]', '_', request.purpose)[:80]}-{os.urandom(4).hex()}"
        self.user = "0:0" if engine.info.rootless else f"{os.getuid()}:{os.getgid()}"
        self.host_config = host_config(request, engine.info)
        self._request = request
        self._lifeline: Any = None
        self._channels: list[ExecChannel] = []
        self._created = time.time()

    def start(self) -> None:
        request, api = self._request, self.engine.api
        variables = gpu_variables(request, self.engine.info)
        config = {
            "Image": request.image,
            "Entrypoint": _KEEP_ALIVE,
            "Cmd": [],
            "User": "0:0",
            "WorkingDir": str(request.root or "/"),
            "Env": [f"{name}={value}" for name, value in variables.items()],
            "Labels": owner_labels(),
            "OpenStdin": True,
            "StdinOnce": True,
            "AttachStdin": True,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": self.host_config,
        }
        with engine_errors("start a container"):
            api.create_container_from_config(config, self.name)  # type: ignore[no-untyped-call]
            self._lifeline = api.attach_socket(self.name, {"stdin": 1, "stdout": 1, "stream": 1})
            api.start(self.name)

    def remove(self) -> None:
        """Removes the container, and never raises. The engine finishes a slow removal by itself."""
        for channel in self._channels:
            channel.release()
        api = self.engine.api
        usual, api.timeout = api.timeout, _REMOVAL_SECONDS  # type: ignore[assignment]
        with contextlib.suppress(ServiceError), engine_errors("remove a container"):
            api.remove_container(self.name, force=True, v=True)
        api.timeout = usual
        if self._lifeline:
            hang_up(self._lifeline)

    def execute(
        self, argv: Sequence[str], env: Mapping[str, str], *, user: str | None = None, tty: bool = False
    ) -> ExecChannel:
        """Starts a command. Variables go with each command, which keeps them out of `docker inspect`."""
        api = self.engine.api
        with engine_errors("start a process in the container"):
            exec_id = api.exec_create(
                self.name, [*_GATE, *argv], stdin=True, tty=tty, environment=dict(env), user=user or self.user
            )["Id"]
            channel = ExecChannel(exec_id, api.exec_start(exec_id, socket=True, tty=tty), framed=not tty)
            self._channels.append(channel)
            channel.send(b"\n")
        return channel

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        timeout: float | None = 60,
        user: str | None = None,
        on_output: OnOutput | None = None,
    ) -> Completed:
        """Runs a command, and keeps the tail of its output. One out of time ends with the container."""
        merged = ["/bin/sh", "-c", 'exec "$@" 2>&1 </dev/null', "sh", *argv]
        channel = self.execute(merged, env or {}, user=user)
        deadline = None if timeout is None else time.monotonic() + timeout
        tail, finished = b"", False
        with selectors.DefaultSelector() as selector:
            selector.register(channel, selectors.EVENT_READ)
            while not finished and (deadline is None or time.monotonic() < deadline):
                if not selector.select(None if deadline is None else min(deadline - time.monotonic(), 3600)):
                    continue
                data = channel.receive()
                finished = data is None
                if data and on_output:
                    on_output(data)
                tail = (tail + (data or b""))[-_OUTPUT_TAIL:]
        channel.release()
        return Completed(self.exit_status(channel) if finished else None, tail, channel.take_errors())

    def exit_status(self, channel: ExecChannel) -> int:
        """The exit status of a process whose output has ended."""
        with engine_errors("tell how a process ended"):
            for _ in range(100):
                process = self.engine.api.exec_inspect(channel.exec_id)
                if not process["Running"] and process["ExitCode"] is not None:
                    return int(process["ExitCode"])
                time.sleep(0.05)
        raise ServiceError("container-runtime", "the connection to a process in the container broke")

    def state(self) -> ContainerState:
        # Running something is the surest sign of life: the engine learns of a death a little late.
        with contextlib.suppress(ServiceError):
            counters = self.run(
                ["/bin/sh", "-c", f"{_OOM_COUNTERS}; echo alive"], timeout=10, user="0:0"
            ).output
            if counters.endswith("alive\n"):
                kills = re.search(r"^oom_kill (\d+)", counters, re.MULTILINE)
                return ContainerState(True, False, int(kills[1]) if kills else self._events().count("oom"))
        state = self._settled_state()
        events = self._events()
        oom_kills = max(events.count("oom"), int(state.get("OOMKilled", False)))
        return ContainerState(state["Running"], "kill" in events, oom_kills)

    def _settled_state(self) -> dict[str, Any]:
        with engine_errors("describe the container"):
            for _ in range(20):
                try:
                    state: dict[str, Any] = self.engine.api.inspect_container(self.name)["State"]
                except docker.errors.NotFound:  # the engine removes it once it has ended
                    return {"Running": False}
                if not state["Running"]:
                    break
                time.sleep(0.1)
        return state

    def _events(self) -> list[str]:
        since, until = int(self._created) - 1, f"{time.time():.6f}"
        with engine_errors("list the container's events"):
            if self.engine.info.podman:
                return self._podman_events()
            events = self.engine.api.events(since, until, {"container": self.name}, decode=True)  # type: ignore[call-overload]
            return [event.get("Action", "") for event in events]

    def _podman_events(self) -> list[str]:
        """Asks for no stream, since Podman cuts off one whose end lies in the past."""
        api = self.engine.api
        query = {"stream": "false", "filters": json.dumps({"container": [self.name]})}
        response = api.get(f"{api.base_url}/v{api.api_version}/events", params=query)
        response.raise_for_status()
        return [json.loads(line).get("Action", "") for line in response.text.splitlines() if line]


@contextlib.contextmanager
def running(engine: DockerEngine, request: ContainerRequest) -> Iterator[Container]:
    container = Container(engine, request)
    try:
        try:
            container.start()
        except ServiceError as error:
            if _caused_by_settings(error, engine, request):
                raise ServiceError(None, error.summary, detail=error.detail, action=CHECK_SETTINGS) from None
            raise
        yield container
    finally:
        container.remove()


def _caused_by_settings(error: ServiceError, engine: DockerEngine, request: ContainerRequest) -> bool:
    """Whether the container's settings, which a change may break, caused what the engine calls its fault."""
    if error.cause == "workspace":
        return request.root is not None and _lacks_own_source(request)
    plain = ContainerOptions(cdi=request.options.cdi)
    if error.cause != "container-runtime" or request.options == plain:
        return False
    control = Container(engine, replace(request, options=plain))
    try:
        control.start()
    except ServiceError:
        return False
    finally:
        control.remove()
    return True


def _lacks_own_source(request: ContainerRequest) -> bool:
    """Whether a mount names a part of the project that is not there."""
    root = request.root or Path()
    sources = (root / os.path.expanduser(mount.source) for mount in request.options.mounts)
    return any(source.is_relative_to(root) and not source.exists() for source in sources)
