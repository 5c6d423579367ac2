"""A container that is ready for the project's commands: its user, its home and its variables."""

import os
import pwd
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpulane.clients.docker.container import Container, running
from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.docker.ownership import reap
from gpulane.clients.docker.settings import ContainerRequest
from gpulane.engines.detect import is_untrusted
from gpulane.images.access import service_finding
from gpulane.images.stage import obtain
from gpulane.model.findings import Evidence, Finding, Verdict
from gpulane.model.gpus import Gpu
from gpulane.model.images import Image, Mount, ResolvedImage
from gpulane.model.root_causes import make_finding
from gpulane.results.handoffs import read_handoff
from gpulane.util.console import say
from gpulane.util.retry import ServiceError

_HOME = "/tmp/gpulane-home"

# Run as root. Arguments: uid, gid, user name, home, Python (or nothing), and the mount points.
# Owning the folders is enough for pip to add and replace packages, and copies no file out of the image.
_PREPARE = r"""
uid=$1 gid=$2 name=$3 home=$4 python=$5; shift 5
mkdir -p "$home" && chown "$uid:$gid" "$home" || exit
grep -q "^[^:]*:[^:]*:$uid:" /etc/passwd || echo "$name:x:$uid:$gid::$home:/bin/sh" >>/etc/passwd
grep -q "^[^:]*:[^:]*:$gid:" /etc/group || echo "$name:x:$gid:" >>/etc/group
command -v "$python" >/dev/null || exit 0
"$python" -I - "$uid" "$gid" "$@" <<'END'
import os, sys, sysconfig
uid, gid, *mounts = sys.argv[1:]
def mounted(path):
    return any((os.path.realpath(path) + "/").startswith(mount.rstrip("/") + "/") for mount in mounts)
paths = sysconfig.get_paths()
tops = {paths["purelib"], paths["platlib"], paths["scripts"]}
tops |= {paths["data"] + "/share", paths["data"] + "/include"}
for top in (top for top in tops if not mounted(top)):
    os.makedirs(top, exist_ok=True)
    for folder, folders, _ in os.walk(top):
        folders[:] = [name for name in folders if not mounted(os.path.join(folder, name))]
        os.chown(folder, int(uid), int(gid))
if not mounted(paths["data"]):
    os.chown(paths["data"], int(uid), int(gid))
END
"""


@dataclass(frozen=True, kw_only=True)
class SandboxRequest:
    image: Image
    reference: str  # name@digest
    may_pull: bool
    purpose: str
    root: Path
    mounts: Sequence[Mount] = ()
    gpus: Sequence[Gpu] = ()
    python: str | None = None
    installs: bool = False  # whether its commands may install packages


class Sandbox:
    def __init__(self, container: Container, env: Mapping[str, str], python: str) -> None:
        self.container = container
        self.env = env
        self.python = python
        self._memory_kills_told = 0

    def explain_kill(self, verdict: Verdict) -> Finding | None:
        """`verdict` is whose fault it is to run out of memory: "test" or "build"."""
        try:
            state = self.container.state()
        except ServiceError as error:
            return service_finding(error)
        evidence = [Evidence("gpulane", 0, f"container {self.container.name}: {state}")]
        if state.stopped_from_outside:
            summary = "The container was stopped from outside while it was in use"
            return make_finding("infra", "container-runtime", summary, evidence=evidence)
        # Each kill explains one death, unless it took the whole container.
        if state.oom_kills > (self._memory_kills_told if state.running else 0):
            self._memory_kills_told += 1
            limit = self.container.host_config.get("Memory")
            limited = f" (its limit is {limit >> 20} MiB)" if limit else ""
            summary = f"The kernel killed a process in the container for lack of memory{limited}"
            return make_finding(verdict, "oom", summary, evidence=evidence)
        if not state.running:
            # A test can do this, by signalling every process.
            return make_finding(
                "unknown", None, "The container ended, and nothing says why", evidence=evidence
            )
        return None


def recorded_image(image: Image, plan: str, out: Path) -> ResolvedImage:
    record = read_handoff(out, ResolvedImage, image.name, plan)
    if record is None:
        raise ServiceError(
            "image-missing",
            f"the results folder does not say which image {image.name} is",
            action="CI owner: run `gpulane image` first, and hand its results folder on to this job.",
        )
    return record


@contextmanager
def open_sandbox(request: SandboxRequest) -> Iterator[Sandbox]:
    """Raises ServiceError."""
    engine = DockerEngine()
    for name in reap(engine):
        say(f"removed the container {name}, which a killed run left behind")
    local = obtain(
        request.image, request.reference, may_pull=request.may_pull, root=request.root, engine=engine
    )
    wanted = ContainerRequest(
        image=local.id,
        purpose=request.purpose,
        options=request.image.spec.container,
        root=request.root,
        mounts=request.mounts,
        gpus=request.gpus,
    )
    with running(engine, wanted) as container:
        _check_shell(container, request.image)
        python = request.python or "python3"
        env = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore"}
        if "/" in python:
            # So that `python` and `pip` in a command are the tests' own.
            env["PATH"] = f"{(request.root / python).parent}:{local.env.get('PATH', os.defpath)}"
        if not container.user.startswith("0:"):
            env |= _prepare_user(container, python if request.installs else "")
        yield Sandbox(container, env | passed_variables(request.image), python)


def _check_shell(container: Container, image: Image) -> None:
    """A container without a working /bin/sh ends at once, which would look like the engine's failure."""
    failure = None
    try:
        if container.run(["/bin/sh", "-c", ":"]).status == 0:
            return
    except ServiceError as error:
        failure = error
    state = container.state()
    if not (state.running or state.stopped_from_outside):
        action = "Author: use an image that has /bin/sh, and is made for this machine's processor."
        raise ServiceError(None, f"/bin/sh does not run in the image {image.name}", action=action)
    if failure:
        raise failure


def secret_names(image: Image) -> list[str]:
    return [] if is_untrusted() else [name for name in image.spec.container.secrets if name in os.environ]


def passed_variables(image: Image) -> dict[str, str]:
    names = (*image.spec.container.pass_env, *secret_names(image))
    # The container holds only the leased GPUs, and numbers them anew.
    return {
        name: os.environ[name]
        for name in names
        if name in os.environ and not name.endswith("_VISIBLE_DEVICES")
    }


def _prepare_user(container: Container, python: str) -> dict[str, str]:
    name = "gpulane"
    with suppress(KeyError):
        name = pwd.getpwuid(os.getuid()).pw_name
    mounts = [mount["Target"] for mount in container.host_config["Mounts"]]
    arguments = [*container.user.split(":"), name, _HOME, python, *mounts]
    done = container.run(["/bin/sh", "-c", _PREPARE, "sh", *arguments], user="0:0", timeout=300)
    if done.status != 0:
        cause = "disk-full" if "No space left on device" in done.output else None
        raise ServiceError(cause, f"the container cannot be prepared for the user {name}", detail=done.output)
    return {"HOME": _HOME, "USER": name, "LOGNAME": name}
