"""The executor that runs commands in an image through Pyxis, Slurm's plugin for enroot."""

import contextlib
import os
import shlex
from collections.abc import Iterable, Mapping

from gpulane.clients.slurm import step_on
from gpulane.executors.daemonless import DaemonlessExecutor
from gpulane.model.images import Mount
from gpulane.util.allocation import this_node
from gpulane.util.processes import Variables
from gpulane.util.retry import ServiceError

_FOR_ENROOT = ("PATH", "HOME")  # of the host. Inside, the image's PATH wins


class PyxisExecutor(DaemonlessExecutor):
    """Every command is a step of the job, in one named container, which keeps what a command installs."""

    runtime = "pyxis"

    def entering(self, env: Mapping[str, str]) -> tuple[list[str], Variables]:
        # enroot adds NVIDIA's driver only with these. The job's control group limits "all".
        devices = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
        env = {**(devices if self.has_nvidia else {"NVIDIA_VISIBLE_DEVICES": "void"}), **env}
        home = Mount(source=str(self._home), target=str(self._home))
        own = [
            f"--export={','.join(dict.fromkeys((*_FOR_ENROOT, *env)))}",
            f"--container-env={','.join(env)}",  # or else the image's values would win
            f"--container-name={self._scratch.name}",
        ]
        return [*step_on(this_node() or ""), *own, *self._options([*self.mounts, home])], env

    def repro(self, command: str) -> str:
        mounts = [mount for mount in self.mounts if mount not in self._request.mounts]
        return shlex.join(["srun", *self._options(mounts), "/bin/sh", "-c", command])

    def close(self) -> None:
        """Removes the container. Its name has the job's id where the site's `container_scope` is "job"."""
        super().close()
        for prefix in ("pyxis", f"pyxis_{os.environ.get('SLURM_JOB_ID')}"):
            with contextlib.suppress(ServiceError):
                self.on_host(["enroot", "remove", "--force", f"{prefix}_{self._scratch.name}"], {})

    def _options(self, mounts: Iterable[Mount]) -> list[str]:
        binds = []
        for mount in mounts:
            if {",", ":"} & set(mount.source + mount.target):
                action = "CI owner: use a path without those, or Apptainer."
                raise ServiceError(
                    "workspace", f"Pyxis cannot mount {mount.source}: it has , or :", action=action
                )
            binds.append(f"{mount.source}:{mount.target}{':ro' if mount.read_only else ''}")
        return [
            f"--container-image={self._file}",
            f"--container-mounts={','.join(binds)}",
            f"--container-workdir={self._request.root}",
            *("--container-writable", "--no-container-mount-home", "--no-container-entrypoint"),
        ]


open_executor, prefetch = PyxisExecutor.opened, PyxisExecutor.prefetch
