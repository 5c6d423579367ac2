"""`gpulane shell`: opens a job's container for a person."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpulane.builds.install import Installation, restore_build
from gpulane.config.project import load_project
from gpulane.engines.trust import granted_secrets
from gpulane.executors.base import WORKER_MOUNT, ExecutorRequest, Interactive
from gpulane.executors.opening import open_executor
from gpulane.gpus.leasing import lease
from gpulane.images.docker_build import LOCAL_REPOSITORY
from gpulane.images.refusals import as_findings
from gpulane.images.stage import resolve_unrecorded
from gpulane.model.config import Project
from gpulane.model.findings import EXIT_CODES, FindingError
from gpulane.model.images import Build, FinishedBuild, Image, Mount, PinnedImage
from gpulane.model.plan import Job
from gpulane.model.project import Suite, Target
from gpulane.model.references import parse_reference
from gpulane.model.report import Report
from gpulane.plan.images import build_of, image_of, plan_images
from gpulane.plan.selection import choose_targets
from gpulane.report.printing import print_report
from gpulane.results.handoffs import read_handoff
from gpulane.run.cancellation import Cancellation
from gpulane.run.variables import HANDOVER, JobVariables, command_variables
from gpulane.util.console import say
from gpulane.util.errors import InputError
from gpulane.util.processes import strict_shell
from gpulane.util.secrets import reading_references
from gpulane.util.spelling import suggestion

_LEASE_WAIT_SECONDS = 3600
_SHELL = '"$(command -v bash || echo /bin/sh)"'
_TAKE_HANDOVER = (
    f'while IFS= read -r line || [ -n "$line" ]; do [ -z "$line" ] || export "$line"; done <"${HANDOVER}"'
)


@dataclass(frozen=True, kw_only=True)
class ShellRequest:
    target: str | None
    suite: str | None
    image: str | None
    gpus: int | None
    command: str | None
    config: Path | None
    out: Path


def open_shell(request: ShellRequest) -> int:
    """Runs the shell or the command, and returns its exit code."""
    cancellation = Cancellation()
    cancellation.listen()
    project, root = load_project(request.config)
    try:
        with as_findings():
            return _open(request, project, root)
    except FindingError as error:
        print_report(Report(verdict=error.finding.verdict, findings=(error.finding,)), "text")
        return EXIT_CODES[error.finding.verdict]
    except KeyboardInterrupt:
        if cancellation.signal is None:
            raise
        return 128 + cancellation.signal


def _open(request: ShellRequest, project: Project, root: Path) -> int:
    target, suite = _target(project, request.target), _suite(project, request.suite)
    images, builds = plan_images([target], project.images, project.builds)
    image, out = image_of(images, target.name), Path(os.path.abspath(request.out))
    assert image
    pinned = _pin(request, image, root, out)
    install = _install(build_of(builds, target.name), root, out)
    least, most = (0, 1) if request.gpus is None else (request.gpus, request.gpus)
    with lease(target.arch, least=least, most=most, wait=_LEASE_WAIT_SECONDS) as leased:
        wanted = ExecutorRequest(
            image=pinned,
            purpose=f"shell-{target.name}",
            root=root,
            mounts=[WORKER_MOUNT, Mount(source=str(out), target=str(out))] if out.is_dir() else [],
            gpus=leased,
            python=target.python,
            installs=True,
            secrets=granted_secrets(suite, images.values()),
        )
        with open_executor(wanted) as executor:
            assert isinstance(executor, Interactive)
            steps = [*install.steps(executor.interpreter, executor.path_of(WORKER_MOUNT)), *suite.setup]
            variables = JobVariables(executor, target, suite, _given(suite, target))
            argv = ["/bin/sh", "-c", _script(steps, variables.awaiting_setup(), request.command)]
            return executor.interact(argv, variables.env)


def _given(suite: Suite, target: Target) -> dict[str, str]:
    """Returns what `env` may use of a job's own variables, as the only shard would have them."""
    return command_variables(suite, Job(id="shell", target=target.name, suite=suite.name))


def _target(project: Project, name: str | None) -> Target:
    named = choose_targets(project, [name] if name else [])
    contained = [target for target in named if target.image]
    if not contained:
        subject = f"target {name} has no" if name else "no target has an"
        raise InputError(f"{subject} `image`, so there is no container to open; tests run on this host")
    if len(contained) > 1:
        raise InputError(f"name one target with --target: {', '.join(target.name for target in contained)}")
    return contained[0]


def _suite(project: Project, name: str | None) -> Suite:
    if name is None:
        return Suite(name="")
    if name not in project.suites:
        raise InputError(f'--suite: the config has no suite "{name}"; {suggestion(name, project.suites)}')
    return project.suites[name]


def _pin(request: ShellRequest, image: Image, root: Path, out: Path) -> PinnedImage:
    if request.image is None:
        resolved = resolve_unrecorded(image, root=root, out=out)
        return PinnedImage(image, resolved.reference, resolved.in_registry)
    try:
        may_pull = parse_reference(request.image).repository != LOCAL_REPOSITORY
    except ValueError as error:
        raise InputError(f"--image {error}") from None
    return PinnedImage(image, request.image, may_pull)


def _install(build: Build | None, root: Path, out: Path) -> Installation:
    if build is None:
        return Installation()
    record = read_handoff(out, FinishedBuild, build.name, None)
    if record is None:
        say(f"{out} does not hold the build {build.name}, so it is not installed; `gpulane build` makes it")
        return Installation()
    return restore_build(build, record, root, out)


def _script(steps: Sequence[str], awaited: Mapping[str, str], command: str | None) -> str:
    """Writes the script that runs the steps and then the shell. A prompt opens even if a step fails."""
    on_failure = "echo 'gpulane: that step failed' >&2" if command is None else "exit"
    lines = [f'export {HANDOVER}="$(mktemp)"'] if steps else []
    for step in steps:
        lines += [f"{shlex.join(strict_shell(step))} </dev/null >&2 || {on_failure}", _TAKE_HANDOVER]
    lines += [reading_references(f"export {name}={shlex.quote(value)}") for name, value in awaited.items()]
    last = _SHELL if command is None else f"{_SHELL} -c {shlex.quote(command)}"
    return "\n".join([*lines, f"exec {last}"])
