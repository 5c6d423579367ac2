"""Checks the options of `gpulane init`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpulane.init.record import JENKINSFILES, main_file
from gpulane.model.pipelines import PipelineOptions
from gpulane.model.references import parse_reference
from gpulane.util import git
from gpulane.util.errors import InputError


@dataclass(frozen=True, kw_only=True)
class InitRequest:
    """The command line. None keeps the default or, in an upgrade, the earlier choice."""

    engine: str
    targets: Sequence[str] = ()
    runner: str | None = None
    source: str | None = None
    rerun: bool | None = None
    container: str | None = None


def default_options(request: InitRequest, top: Path) -> PipelineOptions:
    """Returns the options for the current folder, as yet with no source."""
    on_github = request.engine == "github"
    return PipelineOptions(
        engine=request.engine,
        folder="" if Path.cwd() == top else _folder(Path.cwd(), top),
        branch=git.default_branch(top) or "main",
        runner="ubuntu-latest" if on_github else "",
        jenkinsfile="" if on_github else _jenkinsfile(top),
    )


def requested(request: InitRequest, options: PipelineOptions) -> PipelineOptions:
    """Puts what the command line gives over `options`."""
    if request.runner is not None:
        # Jenkins also takes an expression, such as "linux && docker".
        if not re.fullmatch(r"[\w.:/+=-]+" if options.on_github else r"[^\x00-\x1f]+", request.runner):
            raise InputError(f"--runner {request.runner!r}: give one label, such as linux-large")
        options = replace(options, runner=request.runner)
    if request.container is not None:
        options = replace(options, container=request.container and _image(request.container, options))
    return options if request.rerun is None else replace(options, rerun=request.rerun)


def _folder(root: Path, top: Path) -> str:
    try:
        return os.fsencode(root.relative_to(top)).decode()
    except UnicodeDecodeError:
        raise InputError("the name of this folder is not UTF-8, so no pipeline can hold it") from None


def _image(name: str, options: PipelineOptions) -> str:
    if not options.on_github:
        raise InputError("--container is for GitHub Actions; on Jenkins, give --runner a pod's label")
    try:
        return str(parse_reference(name))
    except ValueError as error:
        raise InputError(f"--container {error}") from None


def _jenkinsfile(top: Path) -> str:
    """Chooses the Jenkinsfile's name, so that it lies beside any that the project has."""
    return main_file(top, "jenkins") or JENKINSFILES[os.path.lexists(top / JENKINSFILES[0])]
