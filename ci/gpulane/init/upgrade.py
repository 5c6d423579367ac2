"""`gpulane init --upgrade`: brings the generated files up to date, and keeps the user's edits."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from gpulane import __version__
from gpulane.config.project import load_project
from gpulane.init.merging import CONFLICT_START, merge
from gpulane.init.options import InitRequest, default_options, requested
from gpulane.init.pipeline_files import pipeline_files, template_values
from gpulane.init.record import encode_record, engines_in, main_file, read_record, record_path
from gpulane.init.repeated_keys import join_repeated_keys
from gpulane.init.source import WHEEL_FOLDER, InstallSource, choose_source
from gpulane.init.unrecorded import as_written, options_in
from gpulane.model.config import Project
from gpulane.model.pipelines import PipelineOptions, PipelineRecord
from gpulane.util import git
from gpulane.util.errors import InputError
from gpulane.util.files import read_text, write_bytes

# The pipeline runs without these, so one that the user has deleted stays away.
_OPTIONAL = re.compile(r".*/gpulane-(?:publish|queue|comment|requested)\.yml")


@dataclass
class _Changes:
    files: dict[Path, bytes] = field(default_factory=dict)
    wheels: set[str] = field(default_factory=set)  # that were in use
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def upgrade(request: InitRequest) -> Iterator[str]:
    """Yields what to tell the user. Bad input stops it before it writes; conflicts raise InputError after."""
    root = Path.cwd()
    top, project = git.top_folder(root), load_project(None)[0]
    engines = engines_in(top)
    if request.targets:
        raise InputError("--target is for a new gpulane.toml; add [target.NAME] to the one here")
    if request.engine not in engines:
        raise InputError("`gpulane init` wrote no such pipeline here; leave out --upgrade")
    changes, source = _Changes(), choose_source(request.source, top, renew=True)
    for engine in engines:  # all of them, since they share the wheel
        own = request if engine == request.engine else InitRequest(engine=engine, source=request.source)
        _upgrade_engine(own, project, top, source, changes)
    for path, data in changes.files.items():
        yield _write(path, data)
    yield from _remove_wheels(top, changes.wheels - {source.requirement})
    yield from changes.notes
    if changes.problems:
        raise InputError("\n  ".join(["the upgrade is written, but needs your help:", *changes.problems]))
    yield "\nRead the diff, and commit it with .gpulane/."


def _upgrade_engine(
    request: InitRequest, project: Project, top: Path, source: InstallSource, changes: _Changes
) -> None:
    record = read_record(top, request.engine)
    old, base = (record.options, _texts(record)) if record else _unrecorded(request, project, top)
    if top / old.folder != Path.cwd() and os.path.exists(top / old.folder / "gpulane.toml"):
        raise InputError(f"this pipeline is for the gpulane.toml in {top / old.folder}; run this there")
    fresh = default_options(request, top)
    old = replace(old, jenkinsfile=fresh.jenkinsfile)
    has_branch = any(
        git.resolve_commit(top, ref + old.branch) for ref in ("refs/remotes/origin/", "refs/heads/")
    )
    options = requested(
        request, replace(old, folder=fresh.folder, branch=old.branch if has_branch else fresh.branch)
    )
    # A URL that the user chose stays, as long as it names the version that writes these files.
    if not (
        record
        and record.gpulane == __version__
        and "://" in old.source
        and source.wheel
        and not request.source
    ):
        options = replace(options, source=source.requirement, sha256=source.sha256)
        changes.wheels.add(old.source)
        changes.files |= {top / source.requirement: source.wheel} if source.wheel else {}
    if options.source != old.source:
        changes.notes.append(f"The pipeline now installs {options.source}")
    new = pipeline_files(options, template_values(options, project, top))
    for name, text in new.items():
        _upgrade_file(top / name, base.get(name), text, changes)
    changes.notes += [
        f"No longer needed: {name}" for name in base.keys() - new.keys() if (top / name).exists()
    ]
    changes.files[record_path(top, options.engine)] = encode_record(options, new)


def _texts(record: PipelineRecord) -> dict[str, str]:
    return {name: "\n".join(lines) for name, lines in record.files.items()}


def _unrecorded(request: InitRequest, project: Project, top: Path) -> tuple[PipelineOptions, dict[str, str]]:
    options = default_options(request, top)
    if not options.on_github:
        options = replace(options, jenkinsfile=main_file(top, options.engine) or "")
    names = pipeline_files(options, template_values(options, project, top))
    texts = {name: read_text(top / name) for name in names if os.path.lexists(top / name)}
    options = options_in(texts, options)
    return options, as_written(texts, options, project, top)


def _upgrade_file(path: Path, base: str | None, new: str, changes: _Changes) -> None:
    name = os.path.relpath(path)
    if not os.path.lexists(path):
        if base is not None and _OPTIONAL.fullmatch(path.as_posix()):
            changes.notes.append(f"Left out   {name} (you deleted it; `gpulane init` writes it again)")
        else:
            changes.files[path] = new.encode()
        return
    if path.is_symlink():
        raise InputError(f"{name} is a link, which is not written through; put the file itself there")
    users = read_text(path)
    if CONFLICT_START in users:
        raise InputError(f"{name} still has a conflict from the last upgrade; settle that first")
    merged = _merged(base or "", users, new) if base else users if users == new else None
    if merged is None:
        raise InputError(f"{name} is not gpulane's, which now needs that name; rename the file")
    if CONFLICT_START in merged:
        line = merged.partition(CONFLICT_START)[0].count("\n") + 1
        changes.problems.append(f"{name}:{line}: you and gpulane changed the same lines; keep the right ones")
    for step in ("parameters", "pipelineTriggers"):
        if path.suffix != ".yml" and len(re.findall(rf"(?m)^(?!\s*//).*\b{step}\(", merged)) > 1:
            changes.problems.append(f"{name}: a job has one `{step}`; move yours into startingProperties()")
    changes.files[path] = merged.replace("\n", "\r\n" if b"\r\n" in path.read_bytes() else "\n").encode()


def _merged(base: str, users: str, new: str) -> str:
    is_groovy = "jobProperties" in new
    if is_groovy and "jobProperties" not in base:
        # Each `properties` step undoes the one before, so all of them now add to one list.
        base, users = (
            re.sub(r"(?m)^(\s*)properties ?\(", r"\1jobProperties.addAll(", t) for t in (base, users)
        )
    lines = merge(*(f"{text.rstrip()}\n".split("\n") for text in (base, users, new)))
    return "\n".join(lines if is_groovy or CONFLICT_START in lines else join_repeated_keys(lines))


def _write(path: Path, data: bytes) -> str:
    name, existed = os.path.relpath(path), path.exists()
    try:
        if existed and path.read_bytes() == data:
            return f"Unchanged  {name}"
        write_bytes(path, data)
    except OSError as error:
        raise InputError(f"{name}: cannot be written: {error.strerror}; mend that, and run again") from None
    return f"{'Updated' if existed else 'Wrote':11}{name}"


def _remove_wheels(top: Path, names: set[str]) -> Iterator[str]:
    for path in top.glob(f"{WHEEL_FOLDER}/gpulane-*.whl"):
        if path.relative_to(top).as_posix() in names:
            path.unlink()
            yield f"Removed    {os.path.relpath(path)}"
