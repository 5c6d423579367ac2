"""`gpulane init`: writes a config and a pipeline, and overwrites nothing."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpulane.config.loading import parse_project
from gpulane.config.project import DEFAULT_CONFIG, load_project
from gpulane.init.needs import (
    Secrets,
    in_image_needs,
    may_test_submodules,
    secrets_of,
    triggers_of,
    watches_queue,
)
from gpulane.init.source import InstallSource, choose_source
from gpulane.init.survey import draft_config, submodules, survey_project
from gpulane.init.templates import render
from gpulane.model.config import Project
from gpulane.model.references import parse_reference
from gpulane.util import git
from gpulane.util.errors import InputError
from gpulane.util.escape import one_line

_GITHUB_FILES = {
    ".github/actions/gpulane/action.yml": "github/action.yml",
    ".github/workflows/gpulane.yml": "github/gpulane.yml",
    ".github/workflows/gpulane-lane.yml": "github/gpulane-lane.yml",
    ".github/workflows/gpulane-publish.yml": "github/gpulane-publish.yml",
}
_OWN_MARK = b"Written by `gpulane init`"


@dataclass(frozen=True, kw_only=True)
class InitRequest:
    engine: str
    targets: Sequence[str] = ()
    runner: str | None = None
    source: str | None = None
    rerun: bool = False
    container: str | None = None

    @property
    def on_github(self) -> bool:
        return self.engine == "github"


def initialise(request: InitRequest) -> Iterator[str]:
    """Sets up the current folder, and yields what to tell the user. Bad input stops it before it writes."""
    root = Path.cwd()
    top = next((above for above in (root, *root.parents) if os.path.lexists(above / ".git")), root)
    branch = git.default_branch(top) or "main"
    source = choose_source(request.source, top)
    project, files, steps = _config(request, root, branch)
    secrets = secrets_of(project, on_github=request.on_github)
    modules = [top / path for path in submodules(top)]
    values = {
        "folder": "" if root == top else _folder(root, top),
        "container": _container(request),
        "in_image": in_image_needs(project),
        "queue_minutes": math.ceil(project.queue_timeout / 60),
        "rerun": request.rerun,
        "runner": _runner(request),
        "secrets": secrets,
        "source": source,
        "submodules": bool(modules),
        "submodules_hold_tests": may_test_submodules(project, root, modules),
        "triggers": triggers_of(project, branch),
    }
    templates = _GITHUB_FILES if request.on_github else {_jenkinsfile(top): "Jenkinsfile"}
    if request.on_github and watches_queue(project):
        templates = templates | {".github/workflows/gpulane-queue.yml": "github/gpulane-queue.yml"}
    files |= {top / name: render(template, **values) for name, template in templates.items()}
    if source.wheel:
        files[top / source.requirement] = source.wheel
    for path, data in files.items():
        yield _write(path, data)
    steps += _commit_steps(top, source)
    steps += _github_steps(secrets) if request.on_github else _jenkins_steps(secrets, next(iter(templates)))
    yield "\nNext:"
    yield from (f"  {number}. {one_line(step, 1000)}" for number, step in enumerate(steps, 1))


def _config(request: InitRequest, root: Path, branch: str) -> tuple[Project, dict[Path, bytes], list[str]]:
    """Returns the project, its config if that is yet to be written, and advice for the user."""
    if os.path.lexists(DEFAULT_CONFIG):
        if request.targets:
            raise InputError(f"--target is for a new {DEFAULT_CONFIG}; add [target.NAME] to the one here")
        return load_project(None)[0], {}, ["See the jobs with `gpulane plan`."]
    survey = survey_project(root)
    config = draft_config(survey, request.targets, branch)
    steps = [
        f"Set the targets and their runners in {DEFAULT_CONFIG}, and see the jobs with `gpulane plan`. "
        "With no `image`, pytest and the project's packages must come from the runners or a suite's `setup`."
    ]
    if not survey.files:
        steps.insert(0, f"No test file was found: set suite.tests.paths in {DEFAULT_CONFIG}.")
    return parse_project(config.decode(), str(DEFAULT_CONFIG)), {root / DEFAULT_CONFIG: config}, steps


def _folder(root: Path, top: Path) -> str:
    try:
        return os.fsencode(root.relative_to(top)).decode()
    except UnicodeDecodeError:
        raise InputError("the name of this folder is not UTF-8, so no pipeline can hold it") from None


def _runner(request: InitRequest) -> str:
    if request.runner is None:
        return "ubuntu-latest" if request.on_github else ""
    # Jenkins also takes an expression, such as "linux && docker".
    allowed = r"[\w.:/+=-]+" if request.on_github else r"[^\x00-\x1f]+"
    if not re.fullmatch(allowed, request.runner):
        raise InputError(f"--runner {request.runner!r}: give one label, such as linux-large")
    return request.runner


def _container(request: InitRequest) -> str:
    if request.container is None:
        return ""
    if not request.on_github:
        raise InputError(
            "--container is for GitHub Actions; on Jenkins, give --runner a pod template's label"
        )
    try:
        return str(parse_reference(request.container))
    except ValueError as error:
        raise InputError(f"--container {error}") from None


def _jenkinsfile(top: Path) -> str:
    """Chooses the Jenkinsfile's name, so that it lies beside any that the project has."""
    with suppress(OSError):
        if _OWN_MARK in (top / "Jenkinsfile").read_bytes():
            return "Jenkinsfile"
    return "Jenkinsfile.gpulane" if os.path.lexists(top / "Jenkinsfile") else "Jenkinsfile"


def _write(path: Path, data: bytes) -> str:
    name = os.path.relpath(path)
    if os.path.lexists(path):
        with suppress(OSError):
            if path.read_bytes() in (data, data.replace(b"\n", b"\r\n")):
                return f"Unchanged  {name}"
        return f"Kept       {name} (it differs; to have it written anew, move it away)"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            try:
                file.write(data)
                file.flush()
            except OSError:
                path.unlink()  # or the next run would keep half a file
                raise
    except OSError as error:
        raise InputError(f"{name}: cannot be written: {error.strerror}; mend that, and run again") from None
    return f"Wrote      {name}"


def _commit_steps(top: Path, source: InstallSource) -> list[str]:
    steps = [] if os.path.lexists(top / ".git") else ["Make this folder the top of a git repository."]
    if not source.wheel:
        return [*steps, f"Commit these files. The runners must be able to fetch {source.requirement}"]
    commit = "Commit these files. The pipeline installs gpulane from the wheel"
    if git.is_ignored(top, source.requirement):
        return [*steps, f"{commit}, which git ignores: add it with `git add --force`."]
    return [*steps, f"{commit}; --source would pin a URL instead."]


def _github_steps(secrets: Secrets) -> list[str]:
    steps = [f"Add the repository secrets {', '.join(secrets.stored)}."] if secrets.stored else []
    return [*steps, "Make `report` a required check. Comments start once this is on the default branch."]


def _jenkins_steps(secrets: Secrets, script: str) -> list[str]:
    credentials = [
        "gpulane-github (user name and GitHub token)",
        "gpulane-jenkins (a Jenkins user who may read this job, and an API token; history needs it)",
    ]
    credentials += [
        f"{name} ({'user name and password' if name in secrets.logins else 'secret text'})"
        for name in secrets.for_preparing
        if name not in secrets.logins.values()
    ]
    return [
        f"Add the credentials {', '.join(credentials)}.",
        f"Make a multibranch pipeline with the script path {script}. "
        "Besides the suggested plugins, it needs Pipeline Utility Steps.",
    ]
