"""Docker with the containerd store, and Podman, each on a private socket in its own network namespace."""

import contextlib
import ctypes
import fcntl
import json
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.services import CACHE, SYSTEM_PATH, PrivateEngine, shared_registry, unavailable, why_no_engine

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1


class IsolatedEngine(PrivateEngine):
    """An engine that can reach only `registry`, whose ports are forwarded to it."""

    def __init__(self, registry):
        super().__init__()
        # A namespace belongs to a thread, and to the processes that this thread starts.
        self._inside = ThreadPoolExecutor(1)
        self._inside.submit(_enter_new_namespace).result()
        self._registry = registry
        self._servers = []
        for port in (int(registry.host.partition(":")[2]), registry.issuer.server_port):
            self._servers.append(self._inside.submit(socket.create_server, ("127.0.0.1", port)).result())
            threading.Thread(target=_relay, args=(self._servers[-1], port), daemon=True).start()

    def _spawn(self, *argv):
        self._inside.submit(super()._spawn, *argv).result()

    def stop(self):
        super().stop()
        for server in self._servers:
            server.shutdown(socket.SHUT_RDWR)
            server.close()
        self._inside.shutdown()


class ContainerdStore(IsolatedEngine):
    program = CACHE / "docker/usr/sbin/dockerd"
    path = f"{CACHE}/docker/usr/sbin:{CACHE}/docker/usr/bin:{SYSTEM_PATH}"

    def settings(self):
        extra = {"features": {"containerd-snapshotter": True}, "init-path": "/usr/bin/docker-init"}
        return super().settings() | extra


class Podman(IsolatedEngine):
    program = CACHE / "podman/bin/podman"
    path = f"{CACHE}/podman/bin:{SYSTEM_PATH}"

    def launch(self):
        folder = self.folder
        files = {
            "containers.conf": f"""
                [containers]
                netns = "host"
                init_path = "/usr/bin/docker-init"
                default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
                log_driver = "k8s-file"
                [engine]
                cgroup_manager = "cgroupfs"
                events_logger = "file"
                lock_type = "file"
                runtime = "runc"
                helper_binaries_dir = ["{CACHE}/docker/usr/lib/podman"]
                tmp_dir = "{folder}/tmp"
                conmon_path = ["{CACHE}/podman/bin/conmon"]
                [network]
                network_backend = "netavark"
                network_config_dir = "{folder}/networks"
            """,
            "storage.conf": f"""
                [storage]
                driver = "overlay"
                graphroot = "{folder}/root"
                runroot = "{folder}/run"
            """,
            ".config/containers/registries.conf": f"""
                [[registry]]
                location = "{self._registry.host}"
                insecure = true
            """,
            ".config/containers/policy.json": json.dumps({"default": [{"type": "insecureAcceptAnything"}]}),
        }
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        variables = [
            f"CONTAINERS_CONF={folder}/containers.conf",
            f"CONTAINERS_STORAGE_CONF={folder}/storage.conf",
            f"HOME={folder}",
        ]
        self._spawn("env", *variables, "podman", "system", "service", "--time=0", self.host)

    def stop(self):
        # Each command leaves a conmon for five minutes, which would then make the folder anew.
        for process in psutil.process_iter(["name", "cmdline"]):
            if process.info["name"] == "conmon" and f"{self.folder}/root" in (process.info["cmdline"] or ()):
                with contextlib.suppress(psutil.Error):
                    process.kill()
        super().stop()


def _enter_new_namespace():
    if ctypes.CDLL(None).unshare(CLONE_NEWNET):
        unavailable("no network namespace can be made here")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _relay(server, port):
    with contextlib.suppress(OSError):
        while True:
            threading.Thread(target=_connect, args=(server.accept()[0], port), daemon=True).start()


def _connect(inner, port):
    with inner, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as outer:
        back = threading.Thread(target=_copy, args=(outer, inner), daemon=True)
        back.start()
        _copy(inner, outer)
        back.join()


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


@pytest.fixture(scope="module", params=[ContainerdStore, Podman], ids=["containerd-store", "podman"])
def started_newer_engine(request):
    if reason := why_no_engine():
        unavailable(reason)
    if not request.param.program.exists():
        unavailable(f"{request.param.program} is not installed; run scripts/services")
    started = request.param(shared_registry(request.config))
    try:
        started.start()
        yield started
    finally:
        started.stop()


@pytest.fixture
def newer_engine(started_newer_engine, registry, monkeypatch):
    """As `engine`, once for each of the two. It can reach `registry`."""
    for name, value in started_newer_engine.env.items():
        monkeypatch.setenv(name, value)
    yield started_newer_engine
    started_newer_engine.remove_containers()
