"""Runs a build's commands, in its image or on this host, with a compiler cache and no GPU."""

import re
import shlex
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpulane.builds.cache_folder import compiler_folder, open_with_cache
from gpulane.engines.detect import is_untrusted
from gpulane.engines.trust import withheld_variables
from gpulane.executors.base import ExecutorRequest
from gpulane.executors.opening import open_executor, recorded_image
from gpulane.gpus.visibility import visibility
from gpulane.images.attempt import CommandFailedError, note
from gpulane.images.blame import blame_offline
from gpulane.images.log import BuildLog
from gpulane.model.findings import Evidence, Finding, FindingError
from gpulane.model.images import Build, Image
from gpulane.model.plan import Plan
from gpulane.model.project import Target
from gpulane.model.root_causes import make_finding
from gpulane.results.attempts import AttemptWriter
from gpulane.triage.failures import explain_failure
from gpulane.util.processes import strict_shell
from gpulane.util.secrets import learn_secrets

_SPECIFIC_INSTRUCTION = re.compile(
    r"Instruction '(?:(?:wgmma|setmaxnreg)[^']*' not supported on \.target '(?P<hopper>sm_90)"
    r"|(?:tcgen05|setmaxnreg)[^']*' not supported on \.target '(?P<blackwell>sm_1[01][0-9]))'"
)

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
    """Runs the build's commands. Raises CommandFailedError or FindingError if they fail."""
    target, image = plan.targets[build.targets[0]], plan.images[build.image] if build.image else None
    request = ExecutorRequest(
        purpose=f"build-{build.name}",
        root=root,
        image=recorded_image(image, plan.id, writer.out, target) if image else None,
        python=target.python if image is None or target.name in image.targets else None,
        python_first=True,
        installs=True,
        withheld=withheld_variables(plan),
        oom_verdict="build",
    )
    tell, read_only = partial(note, writer), is_untrusted()
    with (
        compiler_folder(f"compiler/{build.name}", tell, writes=not read_only) as folder,
        open_with_cache(open_executor, request, folder, tell, read_only=read_only) as (executor, cache),
    ):
        own = {**(_cache_variables(cache, root) if cache else {}), **executor.env}
        env = {**own, **visibility([], [], in_container=bool(image)), **build.spec.env}
        learn_secrets(own | build.spec.env)
        log = BuildLog(writer)
        status = executor.run(_argv(build), env, timeout=build.spec.timeout, on_output=log.write).status
        log.flush()
        if status == 0:
            return
        if status is None:
            summary = f"The build {build.name} ran out of its {build.spec.timeout:g} s"
            finding: Finding | None = make_finding("build", "timeout", summary)
        else:
            finding = (
                executor.explain_kill(status) or _offline(build, log, image) or _needs_suffix(build, log)
            )
    repro = _repro(build, target, executor.image)
    if finding:
        raise FindingError(replace(finding, repro=repro))
    raise CommandFailedError(log.failure(f"The build {build.name} exited with status {status}"), repro)


def _offline(build: Build, log: BuildLog, image: Image | None) -> Finding | None:
    """Blames the project for a network failure in a container that it gave no network."""
    if image is None:
        return None
    failure = log.failure(f"The build {build.name} failed")
    finding = explain_failure(failure, source=failure.log, stage="build")
    blamed = blame_offline(finding, image.spec.container.network)
    return blamed if blamed != finding else None


def _needs_suffix(build: Build, log: BuildLog) -> Finding | None:
    """Explains an instruction that the GPU has, but that ptxas takes only for a target such as 10.0a."""
    failure = log.failure(f"The build {build.name} failed")
    if not (refused := _SPECIFIC_INSTRUCTION.search(failure.output)):
        return None
    target = refused["hopper"] or refused["blackwell"]
    return make_finding(
        "build",
        "compile",
        f"The build {build.name} needs the target {target}a: {refused[0]}",
        evidence=[Evidence(failure.log or "build", 0, refused[0])],
        action=f'Author: set arch = "{target}a" on the target, and in the `archs` of its image and build.',
    )


def _repro(build: Build, target: Target, image: str | None) -> str:
    if not (image and target.image):
        return shlex.join(["gpulane", "build", "--target", target.name])
    exports = shlex.join(["export", *(f"{name}={value}" for name, value in build.spec.env.items())])
    command = " && ".join([exports, *(shlex.join(["bash", "-c", step]) for step in build.spec.run)])
    where = ["--target", target.name, "--gpus", "0", "--image", image]
    return shlex.join(["gpulane", "shell", *where, "--command", command])


def _argv(build: Build) -> list[str]:
    """One command line for the build. Each of its commands has its own shell, and starts in the root."""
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
