"""A real S3 server on loopback ports. `scripts/services.d/history` installs it."""

import contextlib
import importlib.util
import json
import random
import socket
import subprocess
from pathlib import Path

from support.services import CACHE, unavailable
from support.waiting import wait_until

WEED = CACHE / "seaweedfs" / "bin" / "weed"
KEY, SECRET = "test-key", "test-secret"


def free_ports(count):
    """Picks ports below those that the kernel hands out, since the server takes seconds to bind them all."""
    lowest = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    candidates = random.SystemRandom().sample(range(1024, lowest), 10 * count)
    return [port for port in candidates if not is_listening(port)][:count]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def s3_server(folder):
    """Yields the variables with which a client reaches this server, and nothing else."""
    if not WEED.exists() or not importlib.util.find_spec("s3fs"):
        unavailable("SeaweedFS or s3fs is not installed; run scripts/services.d/history and scripts/setup")
    folder.mkdir()
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = {
        **ports,
        "dir": folder,
        "ip": "127.0.0.1",
        "master.peers": "none",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 16,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = [WEED, f"-logdir={folder}", "server", *(f"-{name}={value}" for name, value in options.items())]
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env={"HOME": str(folder)})
    try:
        wait_until(lambda: server.poll() is not None or is_listening(ports["s3.port"]), "SeaweedFS", 180)
        assert server.poll() is None, (folder / "log").read_text()[-2000:]
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "FSSPEC_S3_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
            "no_proxy": "127.0.0.1",
        }
    finally:
        server.kill()
        server.wait()
