"""Fixtures for a private Docker engine and registry. `scripts/services` installs what they need.

Each pytest process starts its own, once. Neither can reach a public registry.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from http import HTTPStatus
from pathlib import Path

import docker
import pytest

from support.registry import ENDS_WITH_US, PrivateRegistry
from support.waiting import wait_until

CACHE = Path(os.environ.get("TEST_SERVICES_DIR", "/var/tmp/gpulane-test-services"))
BASE_IMAGE = "localhost/gpulane-test-base:1"  # Debian with python3 and venv, but no pip or pytest
SYSTEM_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"

# With these mounts, `sys.executable` runs in a container, with pytest and torch.
HOST_PYTHON_MOUNTS = [f"{prefix}:ro" for prefix in sorted({sys.prefix, sys.base_prefix} - {"/usr"})]


def unavailable(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and CI must not skip this test", pytrace=False)
    pytest.skip(reason)


def _require(*programs):
    for program in programs:
        if not shutil.which(program, path=SYSTEM_PATH):
            unavailable(f"{program} is not installed; run scripts/services")


class PrivateEngine:
    path = SYSTEM_PATH  # where its programs are

    def __init__(self):
        # Short, since the path of a socket has at most 107 characters.
        self.folder = Path(tempfile.mkdtemp(prefix="engine-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.host = f"unix://{self.folder}/sock"
        self.api = None
        self._processes = []
        # A proxy that refuses every connection. Only loopback addresses bypass it.
        self._dead_end = socket.socket()
        self._dead_end.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{self._dead_end.getsockname()[1]}"
        proxies = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,localhost"}
        self.env = {
            "DOCKER_HOST": self.host,
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
        }

    def start(self, with_base=True):
        self.launch()
        self.api = wait_until(self._connect, "the engine")
        if with_base:
            repository, _, tag = BASE_IMAGE.partition(":")
            self.api.import_image_from_file(str(CACHE / "base.tar"), repository, tag)

    def launch(self):
        folder = self.folder
        (folder / "containerd.toml").write_text(
            'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
        )
        self._spawn(
            "containerd",
            *("--config", folder / "containerd.toml", "--address", folder / "containerd.sock"),
            *("--root", folder / "containerd", "--state", folder / "state"),
        )
        wait_until((folder / "containerd.sock").exists, "containerd")
        (folder / "daemon.json").write_text(json.dumps(self.settings()))
        self._spawn("dockerd", "--config-file", folder / "daemon.json")

    def settings(self):
        return {
            "hosts": [self.host],
            "containerd": str(self.folder / "containerd.sock"),
            "data-root": str(self.folder / "root"),
            "exec-root": str(self.folder / "exec"),
            "pidfile": str(self.folder / "pid"),
            "bridge": "none",
            "shutdown-timeout": 1,
            **dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False),
        }

    def _spawn(self, *argv):
        with (self.folder / "log").open("ab") as log:
            env = {**self.env, "PATH": self.path}
            self._processes.append(subprocess.Popen([*ENDS_WITH_US, *argv], stdout=log, stderr=log, env=env))

    def _connect(self):
        if self._processes[-1].poll() is not None:
            unavailable(f"the engine does not start here: {(self.folder / 'log').read_text()[-500:]}")
        try:
            return docker.APIClient(self.host, timeout=120)
        except docker.errors.DockerException:
            return None

    def containers(self):
        return self.api.containers(all=True)

    def remove_containers(self):
        for container in self.containers():
            try:
                self.api.remove_container(container["Id"], force=True)
            except docker.errors.APIError as error:
                # The engine may be removing it too.
                if error.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    raise
        self.wait_until_empty()

    def wait_until_empty(self):
        """Fails if a container stays. gpulane does not wait long for a busy engine to finish a removal."""
        wait_until(lambda: not self.containers(), "the last container's removal", 20)

    def shut_down(self):
        """Stops dockerd alone, as an upgrade of it would."""
        self._processes[-1].terminate()

    def stop(self):
        for process in reversed(self._processes):
            process.terminate()
            process.wait(60)
        self._dead_end.close()
        mounts = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
        for mount in reversed(mounts):
            if Path(mount).is_relative_to(self.folder):
                subprocess.run(["umount", mount], check=False)
        shutil.rmtree(self.folder, ignore_errors=True)


# Kept on the session's config, since each module that imports a fixture gets a copy of it.
_ENGINE = pytest.StashKey()
_REGISTRY = pytest.StashKey()


def why_no_engine():
    for program in ("dockerd", "containerd", "setpriv"):
        if not shutil.which(program, path=SYSTEM_PATH):
            return f"{program} is not installed; run scripts/services"
    if not (CACHE / "base.tar").exists():
        return "there is no base image; run scripts/services"
    if os.geteuid() != 0:
        return "only root can start a private engine"
    if Path("/sys/class/net/docker0").exists():
        return "a second engine would remove this machine's docker0 bridge; stop Docker and delete it"
    return None


def _start_engine(config):
    if reason := why_no_engine():
        unavailable(reason)
    started = PrivateEngine()
    config.add_cleanup(started.stop)
    started.start()
    return started


@pytest.fixture
def engine(request, monkeypatch):
    """An engine that holds BASE_IMAGE, and that DOCKER_HOST names during the test."""
    stash = request.config.stash
    if _ENGINE not in stash:
        stash[_ENGINE] = _start_engine(request.config)
    private = stash[_ENGINE]
    for name, value in private.env.items():
        monkeypatch.setenv(name, value)
    yield private
    private.remove_containers()


def shared_registry(config):
    stash = config.stash
    if _REGISTRY not in stash:
        _require("docker-registry", "openssl", "setpriv")
        folder = Path(tempfile.mkdtemp(prefix="registry-"))
        stash[_REGISTRY] = PrivateRegistry(folder)
        config.add_cleanup(lambda: shutil.rmtree(folder))
        config.add_cleanup(stash[_REGISTRY].stop)
    return stash[_REGISTRY]


@pytest.fixture
def registry(request):
    private = shared_registry(request.config)
    private.issuer.refusals.clear()
    private.start()
    return private


@pytest.fixture
def buildx(monkeypatch, tmp_path):
    """Puts buildx on the PATH."""
    if not (CACHE / "docker-buildx").exists():
        pytest.skip("docker-buildx is not installed; scripts/services takes it from conda-forge")
    folder = tmp_path / "buildx-bin"
    folder.mkdir()
    (folder / "docker-buildx").symlink_to(CACHE / "docker-buildx")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.fixture(params=["own", "oldest", "newest"])
def any_python(request, monkeypatch):
    """Also under Python 3.10 with pytest 7.3, and under the newest of both."""
    prefix = sys.prefix if request.param == "own" else CACHE / f"python-{request.param}"
    if not Path(prefix, "bin/pytest").exists():
        unavailable(f"the {request.param} Python is not installed; run scripts/services")
    monkeypatch.setenv("VIRTUAL_ENV", str(prefix))
    return subprocess.check_output([f"{prefix}/bin/python", "-V"], text=True).split()[1]
