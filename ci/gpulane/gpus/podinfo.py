"""Reads the files in which ROCm's Kubernetes runners say which of the node's GPUs are this job's."""

import re

from gpulane.gpus.discovery import read_optional, system_path

RENDER_DEVICES = "/etc/podinfo/gha-render-devices"
ISOLATION_SETTINGS = "/etc/podinfo/gha-gpu-isolation-settings"


def render_nodes() -> frozenset[str] | None:
    """The render nodes in the file of Docker flags. None where it is missing or names no single device."""
    flags = read_optional(system_path(RENDER_DEVICES)) or ""
    return frozenset(re.findall(r"/dev/dri/renderD\d+", flags)) or None


def variables() -> dict[str, str]:
    settings = read_optional(system_path(ISOLATION_SETTINGS)) or ""
    pairs = re.findall(r"^[ \t]*(?:export +)?(\w+_VISIBLE_DEVICES)=([^#\n]*)", settings, re.MULTILINE)
    return {name: value.strip().strip("\"'") for name, value in pairs}
