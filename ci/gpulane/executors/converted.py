"""Converts an image to the one file that Apptainer or enroot runs, once for all jobs that share a cache."""

import contextlib
import fcntl
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gpulane.clients.registry.client import is_loopback
from gpulane.clients.registry.credentials import Credentials, credentials_for
from gpulane.engines.detect import is_untrusted
from gpulane.model.cluster import ContainerRuntime
from gpulane.model.images import PinnedImage
from gpulane.model.references import DOCKER_HUB, Reference, parse_reference
from gpulane.util.cache import cache_folder
from gpulane.util.console import say
from gpulane.util.processes import run_process
from gpulane.util.retry import ServiceError, retrying

_SUFFIXES: dict[ContainerRuntime, str] = {"apptainer": "sif", "pyxis": "sqsh"}
_KEPT_SECONDS = 14 * 24 * 3600  # since its last use
_CAUSES = {
    "disk-full": r"no space left|quota exceeded",
    "rate-limit": r"toomanyrequests|error code: 429",
    "registry-auth": r"unauthorized|denied: |error code: 40[13]",
    "image-missing": r"(manifest|name).unknown|error code: 404|no child with platform",
    "network": r"connection re|timeout|timed out|no such host|resolve host|unexpected EOF|code:? 5\d\d\b",
}


def _folder() -> Path:
    # A fork's job must not leave a file that a trusted job would take for the image.
    return cache_folder() / ("images-of-forks" if is_untrusted() else "images")


def _name(reference: str, runtime: ContainerRuntime, machine: str) -> str:
    return f"{reference.rpartition(':')[2]}-{machine}.{_SUFFIXES[runtime]}"


def is_converted(reference: str, runtime: ContainerRuntime) -> bool:
    """Says whether the cache has the image for any kind of processor, since the nodes' may differ."""
    return any(_folder().glob(_name(reference, runtime, "*")))


def converted(pinned: PinnedImage, runtime: ContainerRuntime, root: Path) -> Path:
    """Returns the image's file. A file under that name is always whole. Raises ServiceError."""
    if not pinned.may_pull:
        raise ServiceError(
            "image-missing",
            f"the image {pinned.image.name} is in no registry, so no node can run it",
            action="CI owner: a fork pushes no image. Run this change from a branch of the repository.",
        )
    path = _folder() / _name(pinned.reference, runtime, platform.machine())
    try:
        if not path.exists():
            with _turn(path):
                if path.name not in os.listdir(path.parent):  # which makes NFS look again
                    _convert(pinned, runtime, root, path)
                    _remove_unused(path)
    except OSError as error:
        action = "CI owner: let GPULANE_CACHE_DIR name a folder that has room, and that all nodes share."
        summary = f"the image cannot be kept in {path.parent}: {error.strerror}"
        raise ServiceError("workspace", summary, action=action) from None
    with contextlib.suppress(OSError):
        path.touch()
    return path


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[None]:
    """Waits for any job that converts the same image. Without locks, both do it, and one file wins."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("ab") as lock:
        with contextlib.suppress(OSError):
            fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def _convert(pinned: PinnedImage, runtime: ContainerRuntime, root: Path, path: Path) -> None:
    reference = parse_reference(pinned.reference)
    credentials = credentials_for(reference.registry, pinned.image.spec.login, root)
    say(f"converting {reference} to {path}")
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=path.parent) as folder:
        new = Path(folder, path.name)
        retrying(partial(_pull, reference, credentials, runtime, new), renew=credentials.renew)
        new.replace(path)


def _pull(reference: Reference, credentials: Credentials, runtime: ContainerRuntime, to: Path) -> None:
    to.unlink(missing_ok=True)
    login, env = credentials.current(), {}
    if is_loopback(reference.registry):  # as Docker does
        env = {"APPTAINER_NOHTTPS": "1", "ENROOT_ALLOW_HTTP": "y"}
    if runtime == "apptainer":
        source = f"docker://{reference.registry}/{reference.path}@{reference.digest}"
        argv = ["apptainer", "pull", "--disable-cache", str(to), source]
        if login:
            env |= {"APPTAINER_DOCKER_USERNAME": login.username, "APPTAINER_DOCKER_PASSWORD": login.password}
    else:
        host = "registry-1.docker.io" if reference.registry == DOCKER_HUB else reference.registry
        # Releases before 4 take a digest only in the place of the tag.
        argv = [
            "enroot",
            "import",
            "--output",
            str(to),
            f"docker://{host}#{reference.path}:{reference.digest}",
        ]
        if login:  # enroot expands the variable, so the file holds no password
            entry = f"login {login.username} password $REGISTRY_PASSWORD\n"
            (to.parent / ".credentials").write_text(
                f"machine {host.partition(':')[0]} {entry}default {entry}"
            )
            env |= {"ENROOT_CONFIG_PATH": str(to.parent), "REGISTRY_PASSWORD": login.password}
    try:
        done = run_process(argv, env)
    except OSError as error:
        raise missing_program(argv[0], error) from None
    if done.status != 0:
        raise ServiceError(
            _cause(done.output), f"{argv[0]} could not convert {reference}", detail=done.output
        )


def _cause(output: str) -> str:
    last = "\n".join(output.strip().splitlines()[-3:])
    causes = (cause for cause, words in _CAUSES.items() if re.search(words, last, re.IGNORECASE))
    return next(causes, "container-runtime")


def missing_program(name: str, error: OSError) -> ServiceError:
    action = "CI owner: put it on the jobs' PATH, or correct `container` in the target's `slurm` table."
    summary = f"{name} cannot be run on this node: {error.strerror}"
    return ServiceError("container-runtime", summary, action=action, lasting=True)


def _remove_unused(newest: Path) -> None:
    """Deletes the images that no job has used for long, and what killed conversions left."""
    for path in newest.parent.iterdir():
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < newest.stat().st_mtime - _KEPT_SECONDS:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
