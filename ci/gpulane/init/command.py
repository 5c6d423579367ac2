"""`gpulane init`: writes a config and a pipeline, and overwrites nothing."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpulane.config.loading import parse_project
from gpulane.config.project import DEFAULT_CONFIG, load_project
from gpulane.init.needs import Secrets
from gpulane.init.options import InitRequest, default_options, requested
from gpulane.init.pipeline_files import pipeline_files, template_values
from gpulane.init.record import encode_record, record_path
from gpulane.init.source import InstallSource, choose_source
from gpulane.init.survey import draft_config, survey_project
from gpulane.model.config import Project
from gpulane.util import git
from gpulane.util.errors import InputError
from gpulane.util.escape import one_line


def initialise(request: InitRequest) -> Iterator[str]:
    """Sets up the current folder, and yields what to tell the user. Bad input stops it before it writes."""
    root = Path.cwd()
    top = git.top_folder(root)
    options, source = requested(request, default_options(request, top)), choose_source(request.source, top)
    options = replace(options, source=source.requirement, sha256=source.sha256)
    project, files, steps = _config(request, root, options.branch)
    values = template_values(options, project, top)
    texts = pipeline_files(options, values)
    files |= {top / name: text.encode() for name, text in texts.items()}
    if source.wheel:
        files[top / source.requirement] = source.wheel
    # A file that is kept is not as the record would say, and an upgrade would take the difference for edits.
    if all(_holds(path, data) or not os.path.lexists(path) for path, data in files.items()):
        files[record_path(top, options.engine)] = encode_record(options, texts)
    for path, data in files.items():
        yield _write(path, data)
    steps += _commit_steps(top, source)
    secrets = values["secrets"]
    steps += _github_steps(secrets) if options.on_github else _jenkins_steps(secrets, options.jenkinsfile)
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
    if not (survey.files or survey.cmake):
        steps.insert(0, f"No test file was found: set suite.tests.paths in {DEFAULT_CONFIG}.")
    return parse_project(config.decode(), str(DEFAULT_CONFIG)), {root / DEFAULT_CONFIG: config}, steps


def _holds(path: Path, data: bytes) -> bool:
    with suppress(OSError):
        return path.read_bytes() in (data, data.replace(b"\n", b"\r\n"))
    return False


def _write(path: Path, data: bytes) -> str:
    name = os.path.relpath(path)
    if os.path.lexists(path):
        if _holds(path, data):
            return f"Unchanged  {name}"
        return f"Kept       {name} (it differs; `gpulane init --upgrade` brings it up to date)"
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
        for name in secrets.names
        if name not in secrets.logins.values()
    ]
    return [
        f"Add the credentials {', '.join(credentials)}.",
        f"Make a multibranch pipeline with the script path {script}. "
        "Besides the suggested plugins, it needs Pipeline Utility Steps.",
    ]
