"""Stores what `gpulane init` wrote, and tells from that whether a pipeline is stale."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from gpulane import __version__
from gpulane.config.project import load_project
from gpulane.init.merging import CONFLICT_START
from gpulane.model.config import Project
from gpulane.model.github import MAIN_WORKFLOW
from gpulane.model.pipelines import WORKFLOWS, PipelineOptions, PipelineRecord
from gpulane.util import git
from gpulane.util.errors import InputError
from gpulane.util.files import read_text

JENKINSFILES = ("Jenkinsfile", "Jenkinsfile.gpulane")

_OWN_MARK = "Written by `gpulane init`"
_MAIN_FILES = {"github": (f"{WORKFLOWS}/{MAIN_WORKFLOW}",), "jenkins": JENKINSFILES}
_UPGRADE = "run `gpulane init --upgrade`"


def record_path(top: Path, engine: str) -> Path:
    return top / ".gpulane" / f"{engine}.json"


def encode_record(options: PipelineOptions, files: Mapping[str, str]) -> bytes:
    record = PipelineRecord(gpulane=__version__, options=options, files=_lines(files))
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def read_record(top: Path, engine: str) -> PipelineRecord | None:
    """Returns None if there is none, or if it is damaged, as by a merge."""
    with suppress(InputError, msgspec.DecodeError):
        return msgspec.json.decode(read_text(record_path(top, engine)), type=PipelineRecord)
    return None


def main_file(top: Path, engine: str) -> str | None:
    """Names the pipeline's first file, if `gpulane init` wrote one for this engine."""
    if record := read_record(top, engine):
        name = record.options.jenkinsfile or _MAIN_FILES[engine][0]
        if name in _MAIN_FILES[engine] and os.path.lexists(top / name):
            return name
    return next((name for name in _MAIN_FILES[engine] if _OWN_MARK in text_of(top / name)), None)


def engines_in(top: Path) -> list[str]:
    return [engine for engine in _MAIN_FILES if main_file(top, engine)]


def stale_warnings(config: Path | None) -> list[str]:
    """Says which of the repository's generated pipelines no longer fit this config, or this gpulane."""
    root = config.parent.resolve() if config else Path.cwd()
    top = git.top_folder(root)
    if config and config.name != "gpulane.toml":
        return []  # the pipelines do not read it
    found = (_staleness(top, engine, root, load_project(config)[0]) for engine in engines_in(top))
    return list(filter(None, found))


def _staleness(top: Path, engine: str, root: Path, project: Project) -> str:
    # Imported late, so that a project with no pipeline does not load Jinja.
    from gpulane.init.pipeline_files import pipeline_files, template_values

    record = read_record(top, engine)
    if record is None:
        missing = record_path(top, engine).relative_to(top)
        return f"the pipeline is stale: an earlier gpulane wrote it, or {missing} is lost; {_UPGRADE}"
    if top / record.options.folder != root:
        return ""
    if torn := [name for name in record.files if CONFLICT_START in text_of(top / name)]:
        return f"{torn[0]} still has a conflict from an upgrade; keep the right lines between its marks"
    if record.gpulane != __version__:
        return (
            f"the pipeline is stale: it runs gpulane {record.gpulane}, and this is {__version__}; {_UPGRADE}"
        )
    try:
        now = _lines(pipeline_files(record.options, template_values(record.options, project, top)))
    except InputError as error:
        return f"no pipeline can be written for this config: {error}"
    stale = [name for name in now if now[name] != record.files.get(name)]
    return (
        f"the pipeline is stale: the config or gpulane changes {', '.join(stale)}; {_UPGRADE}"
        if stale
        else ""
    )


def text_of(path: Path) -> str:
    """Returns a file's text, or nothing if it cannot be read."""
    with suppress(InputError):
        return read_text(path) if path.is_file() else ""
    return ""


def _lines(files: Mapping[str, str]) -> dict[str, list[str]]:
    return {name: text.split("\n") for name, text in files.items()}
