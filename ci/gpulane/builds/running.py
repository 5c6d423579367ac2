"""Runs a build's commands, in its image or on this host, with a compiler cache and no GPU."""

import os
import shlex
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path

from msgspec.structs import replace

from gpulane.engines.detect import is_untrusted
from gpulane.engines.trust import secret_values, withheld_variables
from gpulane.executors.python import find_python
from gpulane.executors.sandbox import SandboxRequest, open_sandbox, recorded_image, secret_names
from gpulane.executors.workers import out_of_memory_kills
from gpulane.gpus.visibility import visibility
from gpulane.images.attempt import CommandFailedError
from gpulane.images.blame import blame_offline
from gpulane.images.log import BuildLog
from gpulane.model.findings import Finding, FindingError
from gpulane.model.images import Build, Mount
from gpulane.model.plan import Plan
from gpulane.model.project import Target
from gpulane.model.root_causes import make_finding
from gpulane.results.attempts import AttemptWriter
from gpulane.triage.failures import explain_failure
from gpulane.util.cache import cache_folder
from gpulane.util.errors import InputError
from gpulane.util.processes import run_streaming, strict_shell
from gpulane.util.retry import ServiceError

_CACHE_IN_CONTAINER = "/var/cache/gpulane"

# Routes compilers through ccache where there is one.
_WITH_CCACHE = """
if command -v ccache >/dev/null; then
  for language in C CXX CUDA HIP; do
    eval "export CMAKE_${language}_COMPILER_LAUNCHER=\\"\\${CMAKE_${language}_COMPILER_LAUNCHER-ccache}\\""
  done
  [ -d /usr/lib/ccache ] && PATH=/usr/lib/ccache:$PATH
fi
"""


def run_build(plan: Plan, build: Build, root: Path, writer: AttemptWriter) -> None:
    """Raises CommandFailedError, FindingError or ServiceError."""
    cache = cache_folder() / "compiler" / build.name
    cache.mkdir(parents=True, exist_ok=True)
    if build.image:
        _in_container(plan, build, root, cache, writer)
    else:
        _on_host(plan, build, root, cache, writer)


def _in_container(plan: Plan, build: Build, root: Path, cache: Path, writer: AttemptWriter) -> None:
    image = plan.images[build.image or ""]
    record = recorded_image(image, plan.id, writer.out)
    target = plan.targets[build.targets[0]]
    request = SandboxRequest(
        image=image,
        reference=record.reference,
        may_pull=record.in_registry,
        purpose=f"build-{build.name}",
        root=root,
        mounts=[Mount(source=str(cache), target=_CACHE_IN_CONTAINER, read_only=is_untrusted())],
        python=target.python if target.name in image.targets else None,
        installs=True,
    )
    log = BuildLog(writer, [*(os.environ[name] for name in secret_names(image)), *secret_values(os.environ)])
    repro = _repro(build, target, record.reference)
    with open_sandbox(request) as sandbox:
        env = {**_cache_variables(_CACHE_IN_CONTAINER, root), **sandbox.env, **build.spec.env}
        try:
            done = sandbox.container.run(_argv(build), env, timeout=build.spec.timeout, on_output=log.write)
        except ServiceError as error:
            if finding := sandbox.explain_kill("build"):
                raise FindingError(finding) from error
            raise

        def explain() -> Finding | None:
            return sandbox.explain_kill("build") or _offline(build, log, image.spec.container.network)

        _judge(build, done.status, log, explain, repro)


def _offline(build: Build, log: BuildLog, network: str | None) -> Finding | None:
    failure = log.failure(f"The build {build.name} failed")
    finding = explain_failure(failure, source=failure.log, stage="build")
    blamed = blame_offline(finding, network)
    return blamed if blamed != finding else None


def _on_host(plan: Plan, build: Build, root: Path, cache: Path, writer: AttemptWriter) -> None:
    target = plan.targets[build.targets[0]]
    withheld = dict.fromkeys(withheld_variables(plan.images.values()))
    inherited = {**os.environ, **withheld, **visibility([], [], in_container=False)}
    with chdir(root), suppress(InputError):  # a machine that only builds may not have it
        # So that `python` and `pip` in a command are the tests' own.
        inherited["PATH"] = os.pathsep.join(
            [os.path.dirname(find_python(target.python)), *os.get_exec_path()]
        )
    kept = {name: value for name, value in inherited.items() if value is not None}
    env = {**_cache_variables(str(cache), root), **kept, **build.spec.env}
    log, kills = BuildLog(writer, secret_values(env)), out_of_memory_kills()
    status = run_streaming(_argv(build), cwd=root, env=env, on_output=log.write, timeout=build.spec.timeout)

    def explain_kill() -> Finding | None:
        if status == 137 and out_of_memory_kills() != kills:
            return make_finding("build", "oom", "The kernel killed the build for lack of memory")
        return None

    _judge(build, status, log, explain_kill, _repro(build, target, None))


def _repro(build: Build, target: Target, image: str | None) -> str:
    if not (image and target.image):
        return shlex.join(["gpulane", "build", "--target", target.name])
    exports = shlex.join(["export", *(f"{name}={value}" for name, value in build.spec.env.items())])
    command = " && ".join([exports, *(shlex.join(["bash", "-c", step]) for step in build.spec.run)])
    where = ["--target", target.name, "--gpus", "0", "--image", image]
    return shlex.join(["gpulane", "shell", *where, "--command", command])


def _argv(build: Build) -> list[str]:
    """Each command has a shell of its own, and starts in the project's root."""
    commands = " && ".join(shlex.join(strict_shell(command)) for command in build.spec.run)
    return ["/bin/sh", "-c", _WITH_CCACHE + commands]


def _cache_variables(folder: str, root: Path) -> dict[str, str]:
    variables = {
        "CCACHE_DIR": f"{folder}/ccache",
        "SCCACHE_DIR": f"{folder}/sccache",
        # Hits across workspaces, and across rebuilds of the image, which change the compiler's mtime.
        "CCACHE_BASEDIR": str(root),
        "CCACHE_COMPILERCHECK": "content",
    }
    if is_untrusted():
        variables |= {"CCACHE_READONLY": "1", "CCACHE_NOSTATS": "1", "CCACHE_TEMPDIR": "/tmp"}
        variables["SCCACHE_LOCAL_RW_MODE"] = "READ_ONLY"
    return variables


def _judge(
    build: Build, status: int | None, log: BuildLog, explain: Callable[[], Finding | None], repro: str
) -> None:
    log.flush()
    if status == 0:
        return
    if status is None:
        summary = f"The build {build.name} ran out of its {build.spec.timeout:g} s"
        finding: Finding | None = make_finding("build", "timeout", summary)
    else:
        finding = explain()
    if finding:
        raise FindingError(replace(finding, repro=repro))
    raise CommandFailedError(log.failure(f"The build {build.name} exited with status {status}"), repro)
