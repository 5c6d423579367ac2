"""Reads and writes plan.json."""

from pathlib import Path

import msgspec

from gpulane.model.plan import PIECE_RULE, Plan
from gpulane.results.plan_secrets import without_secrets
from gpulane.util.data import SCHEMA_VERSION
from gpulane.util.documents import json_text
from gpulane.util.errors import InputError
from gpulane.util.files import read_text, write_bytes


class _Versions(msgspec.Struct):
    schema_version: int
    piece_rule: int = PIECE_RULE


def write_plan(path: Path, plan: Plan) -> None:
    write_output(path, json_text(without_secrets(plan)), "plan", "--out")


def write_output(path: Path, text: str, noun: str, option: str) -> None:
    """Writes a file whose path the user gave with `option`."""
    try:
        write_bytes(path, text.encode())
    except (IsADirectoryError, NotADirectoryError, FileExistsError, PermissionError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it names no file"
        problem = f"the {noun} cannot be written there: {reason}"
        raise InputError(f"{path}: {problem}; choose another {option}") from None


def read_plan(path: Path) -> Plan:
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name the file, such as {path / 'plan.json'}")
    text = read_text(path)
    try:
        # The versions come first, since the rest of a newer plan may have another shape.
        versions = msgspec.json.decode(text, type=_Versions)
        if versions.schema_version > SCHEMA_VERSION or versions.piece_rule > PIECE_RULE:
            raise InputError(
                f"{path}: made by a newer gpulane (format {versions.schema_version}, piece rule "
                f"{versions.piece_rule}; this one knows {SCHEMA_VERSION} and {PIECE_RULE}); upgrade to use it"
            )
        plan = msgspec.json.decode(text, type=Plan)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a plan ({error}); make one with `gpulane plan --out DIR`") from None
    if fault := _fault(plan):
        raise InputError(f"{path}: the plan is damaged: {fault}; make it again with `gpulane plan --out DIR`")
    return plan


def _fault(plan: Plan) -> str | None:
    for job in plan.jobs:
        if job.target not in plan.targets or job.suite not in plan.suites:
            return f"job {job.id!r} names a target or suite that it does not hold"
        if "/" in job.id or not job.id.strip("."):
            return f"{job.id!r} is no job id"
        if any(not 1 <= item.piece <= item.pieces for item in job.items):
            return f"job {job.id!r} holds a piece that does not exist"
    return None
