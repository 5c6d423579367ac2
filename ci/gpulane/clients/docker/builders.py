"""Builds an image: with BuildKit where buildx is installed, and otherwise with the engine's own builder."""

import base64
import contextlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import docker.auth
import docker.errors

from gpulane.clients.docker.engine import DockerEngine
from gpulane.clients.docker.errors import api_message, engine_errors
from gpulane.clients.docker.recipe import Recipe
from gpulane.clients.registry.credentials import Credential, docker_config_folder, docker_config_key
from gpulane.util.processes import OnOutput, run_process


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    recipe: Recipe
    tag: str
    credentials: Mapping[str, Credential | None]  # by registry
    cache_from: str | None = None  # an image whose layers may be reused
    fresh: bool = False  # reuse no layer
    isolated: bool = False  # share no RUN step's layer with ordinary builds


@cache
def find_buildx() -> tuple[str, ...] | None:
    for command in (("docker", "buildx"), ("docker-buildx",)):
        with contextlib.suppress(OSError):
            answer = run_process([*command, "version"], timeout=30)
            # Podman's `docker` answers too, with a builder of its own.
            if answer.status == 0 and "buildx" in answer.text:
                return command
    return None


def uses_buildkit(engine: DockerEngine) -> bool:
    return not engine.info.podman and os.environ.get("DOCKER_BUILDKIT") != "0" and find_buildx() is not None


def build_image(engine: DockerEngine, request: BuildRequest, on_output: OnOutput) -> bool:
    """Builds, and returns whether it succeeded. Raises ServiceError if the engine is lost."""
    if uses_buildkit(engine):
        return _with_buildx(request, on_output)
    with engine_errors("build an image"):
        try:
            return _with_engine(engine, request, on_output)
        except docker.errors.APIError as error:
            on_output(f"ERROR: {api_message(error)}\n".encode())
            return False
        except OSError as error:
            if "file in context" not in str(error):
                raise
            on_output(f"ERROR: {error}\n".encode(errors="replace"))
            return False


def failed_step(output: str) -> str:
    """The output of the step that failed. Errors that other steps got over explain nothing."""
    if starts := list(re.finditer(r"^Step \d+/\d+ : ", output, re.MULTILINE)):
        return output[starts[-1].start() :]
    failed = set(re.findall(r"^#(\d+) ERROR\b", output, re.MULTILINE))
    # BuildKit also prints "ERROR" for a layer cache that it cannot fetch, and goes on regardless.
    failed -= set(re.findall(r"^#(\d+) importing cache manifest", output, re.MULTILINE))
    lines = [(line, re.match(r"#(\d+) ", line)) for line in output.split("\n")]
    return "\n".join(line for line, step in lines if step is None or step[1] in failed)


def _with_engine(engine: DockerEngine, request: BuildRequest, on_output: OnOutput) -> bool:
    recipe = request.recipe
    # The docker package has no argument for these, and would ask every helper about every registry.
    auths = {
        docker_config_key(name): found.for_engine() if found else {}
        for name, found in request.credentials.items()
    }
    vars(engine.api)["_auth_configs"] = docker.auth.AuthConfig({"auths": auths})
    events = engine.api.build(
        path=str(recipe.context),
        dockerfile=str(recipe.path),
        tag=request.tag,
        buildargs=dict(recipe.args),
        network_mode=recipe.network,
        nocache=request.fresh,
        rm=True,
        forcerm=True,
        decode=True,
    )
    for event in events:
        if error := event.get("error") or (event.get("errorDetail") or {}).get("message"):
            on_output(f"ERROR: {error}\n".encode())
            return False
        on_output(event.get("stream", "").encode(errors="replace"))
    return True


def _with_buildx(request: BuildRequest, on_output: OnOutput) -> bool:
    recipe = request.recipe
    argv = [*(find_buildx() or ()), "build", "--load", "--progress=plain"]
    argv += [f"--tag={request.tag}", f"--file={recipe.path}"]
    # The image then carries what lets another machine reuse its layers.
    argv += [
        f"--build-arg={name}={value}" for name, value in {"BUILDKIT_INLINE_CACHE": 1, **recipe.args}.items()
    ]
    argv += [f"--secret=id={name},env={name}" for name in recipe.secrets]
    if recipe.network in ("host", "none"):
        argv.append(f"--network={recipe.network}")
    if request.isolated:
        # The key of a layer holds the names of hosts, but not whether a secret was given.
        argv.append("--add-host=untrusted.gpulane.invalid:127.0.0.1")
    if request.fresh:
        argv.append("--no-cache")
    elif request.cache_from:
        argv.append(f"--cache-from={request.cache_from}")
    with _docker_config(request.credentials) as folder:
        env = {
            "BUILDX_CONFIG": str(docker_config_folder() / "buildx"),
            **os.environ,
            "DOCKER_CONFIG": folder,
            "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",
        }
        return run_process([*argv, "."], env, cwd=recipe.context, on_output=on_output).status == 0


@contextlib.contextmanager
def _docker_config(credentials: Mapping[str, Credential | None]) -> Iterator[str]:
    """Makes a private copy of Docker's config, so that a login is never written into the user's own."""
    own = docker_config_folder().absolute()
    config = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        config = dict(json.loads((own / "config.json").read_bytes()))
    for registry, credential in credentials.items():
        if credential and not credential.is_identity_token:
            pair = f"{credential.username}:{credential.password}".encode(errors="surrogateescape")
            key = docker_config_key(registry)
            config["auths"] = {**(config.get("auths") or {}), key: {"auth": base64.b64encode(pair).decode()}}
            # An empty name means no helper, and outranks credsStore.
            config["credHelpers"] = {**(config.get("credHelpers") or {}), key: ""}
    with tempfile.TemporaryDirectory(prefix="gpulane-docker-") as folder:
        for name in ("cli-plugins", "contexts"):
            if (own / name).exists():
                Path(folder, name).symlink_to(own / name)
        with _in_memory_file(Path(folder, "config.json"), json.dumps(config).encode()):
            yield folder


@contextlib.contextmanager
def _in_memory_file(path: Path, content: bytes) -> Iterator[None]:
    """Makes `path` hold `content`. On Linux it links to memory, so no kill leaves it behind."""
    if sys.platform != "linux":
        path.write_bytes(content)
        yield
        return
    with open(os.memfd_create(path.name), "wb", buffering=0) as file:
        file.write(content)
        path.symlink_to(Path("/proc/self/fd").resolve() / str(file.fileno()))
        yield
