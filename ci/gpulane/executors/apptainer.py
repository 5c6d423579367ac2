"""The executor that runs commands in an image through Apptainer."""

import contextlib
import os
import shlex
from collections.abc import Mapping

from gpulane.executors.daemonless import DaemonlessExecutor
from gpulane.model.images import Mount
from gpulane.util.processes import Variables
from gpulane.util.retry import ServiceError

_PASSED = ("APPTAINERENV_", "SINGULARITYENV_")
_STRICT = ("--cleanenv", "--no-eval", "--no-privs")


class ApptainerExecutor(DaemonlessExecutor):
    runtime = "apptainer"
    _instance: str | None = None

    def entering(self, env: Mapping[str, str]) -> tuple[list[str], Variables]:
        own = [*self._options(), "--writable-tmpfs", str(self._file)]
        where = [f"instance://{self._instance}"] if self._instance else own
        outer = dict.fromkeys(name for name in os.environ if name.startswith(_PASSED))
        carried = {f"APPTAINERENV_{name}": value for name, value in env.items()}
        command = ["apptainer", "--silent", "exec", *_STRICT, "--pwd", str(self._request.root), *where]
        return command, {**outer, **carried}

    def start(self) -> None:
        if self._request.installs:
            self._keep_changes()
        super().start()

    def _keep_changes(self) -> None:
        """Starts an instance with an overlay, so that what one command installs is there for the next."""
        overlay, name = self._scratch / "overlay", self._scratch.name
        overlay.mkdir()
        # Installed with setuid, Apptainer lets only root use a folder as an overlay.
        as_user = ["--userns"] if os.getuid() else []
        options = [*_STRICT, *as_user, *self._options(), "--overlay", str(overlay)]
        self._instance = name
        self.on_host(["apptainer", "instance", "start", *options, str(self._file), name], {})

    def repro(self, command: str) -> str:
        binds = (f"--mount={_mount(mount)}" for mount in self.mounts if mount not in self._request.mounts)
        gpus = ["--nv"] if self.has_nvidia else []
        options = [*_STRICT, *gpus, *binds, "--writable-tmpfs"]
        return shlex.join(["apptainer", "exec", *options, str(self._file), "/bin/sh", "-c", command])

    def close(self) -> None:
        if self._instance:
            with contextlib.suppress(ServiceError):
                self.on_host(["apptainer", "instance", "stop", "--force", self._instance], {})
        super().close()

    def _options(self) -> list[str]:
        # AMD's GPUs need only /dev. --rocm would put the host's ROCm over the image's.
        gpus = ["--nv"] if self.has_nvidia else []
        return [*gpus, "--home", str(self._home), *(f"--mount={_mount(mount)}" for mount in self.mounts)]


def _mount(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}"]
    quoted = ('"' + field.replace('"', '""') + '"' if {",", '"'} & set(field) else field for field in fields)
    return ",".join([*quoted, *(["ro"] if mount.read_only else [])])


open_executor, prefetch = ApptainerExecutor.opened, ApptainerExecutor.prefetch
