"""Finds the folders in which a local engine keeps its images."""

import argparse
import contextlib
import tomllib
from pathlib import Path
from typing import Any

import psutil

from gpulane.clients.docker.engine import EngineInfo

_DEFAULT_ROOT = "/var/lib/containerd"
_DEFAULT_ADDRESS = "/run/containerd/containerd.sock"


def containerd_roots(engine: EngineInfo) -> list[Path]:
    """Where Docker's containerd may keep its data, which Docker does not tell.

    There is one folder, unless several containerds run and Docker is too old to say which it uses.
    """
    roots = []
    for process in psutil.process_iter(["name", "cmdline"]):
        if process.info["name"] == "containerd" and process.info["cmdline"]:
            address, root = _settings(process.info["cmdline"][1:])
            if engine.containerd_address in ("", address):
                roots.append(root)
    return [Path(root) for root in dict.fromkeys(roots or [_DEFAULT_ROOT])]


def _settings(arguments: list[str]) -> tuple[str, str]:
    """The address and the root of a containerd that was started with these arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", "-config", nargs="?", default="/etc/containerd/config.toml")
    parser.add_argument("-a", "--address", "-address", nargs="?")
    parser.add_argument("--root", "-root", nargs="?")
    given, _ = parser.parse_known_args(arguments)
    config: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        config = tomllib.loads(Path(given.config).read_text())
    address = given.address or config.get("grpc", {}).get("address") or _DEFAULT_ADDRESS
    return address, given.root or config.get("root") or _DEFAULT_ROOT
