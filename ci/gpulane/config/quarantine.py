"""Reads the quarantine file, and writes entries for it."""

import json
import re
from datetime import date, datetime
from typing import Annotated, Literal

import msgspec
from pydantic import AfterValidator, BeforeValidator, ValidationError

from gpulane.config.problems import Problems
from gpulane.config.syntax import parse_toml
from gpulane.config.tables import Strings, Table, Text
from gpulane.model.quarantine import Entry, Quarantine

HEADER = "version = 1\n"


def _test(value: str) -> str:
    value = value.strip().removeprefix("./")
    if not re.sub(r"test_?|Test|\.py|\W", "", value) and "*" in value:
        raise ValueError("matches every test; name a file, class or function, or make the suite `advisory`")
    return value


def _fingerprint(value: str) -> str:
    value = value.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{16}", value):
        raise ValueError("must be the 16 characters of a finding's `fingerprint` in report.json")
    return value


def _link(value: str) -> str:
    if not re.fullmatch(r"https?://\S+", value):
        raise ValueError("must be a URL that starts with https:// or http://")
    return value


def _date(value: object) -> date:
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    try:
        return date.fromisoformat(value if isinstance(value, str) else "")
    except ValueError:
        raise ValueError("must be a date, such as 2030-01-31") from None


Fingerprint = Annotated[str, AfterValidator(_fingerprint)]
Link = Annotated[str, AfterValidator(_link)]


class EntryTable(Table):
    test: Annotated[Text, AfterValidator(_test)]
    """A node id, or the function, class, file or folder that holds it."""
    any_dtype: bool = False
    targets: Strings = []
    reason: Text
    """Why its failures do not block."""
    link: Link | None = None
    expires: Annotated[date, BeforeValidator(_date)]
    """The last day on which the entry holds, such as 2030-01-31."""
    fingerprint: Fingerprint | None = None


class KnownTable(Table):
    fingerprint: Fingerprint
    """The finding's, from report.json."""
    link: Link
    """The URL of the upstream issue."""
    reason: Text | None = None


class _File(Table):
    version: Literal[1]
    quarantine: list[EntryTable] = []
    known_failure: list[KnownTable] = []


def parse_quarantine(text: str, source: str) -> Quarantine:
    document = parse_toml(text, source)
    problems = Problems(source)
    try:
        file = _File.model_validate(document or {"version": 1})
    except ValidationError as error:
        problems.add_invalid(error, _File.model_json_schema())
    problems.raise_any()
    tables = file.model_dump(exclude_none=True)
    return msgspec.convert({"entries": tables["quarantine"], "known": tables["known_failure"]}, Quarantine)


def to_toml(entry: Entry) -> str:
    lines = ["[[quarantine]]", f"test = {_string(entry.test)}"]
    if entry.any_dtype:
        lines.append("any_dtype = true")
    if entry.targets:
        lines.append(f"targets = [{', '.join(map(_string, entry.targets))}]")
    lines.append(f"reason = {_string(entry.reason)}")
    if entry.link:
        lines.append(f"link = {_string(entry.link)}")
    if entry.fingerprint:
        lines.append(f"fingerprint = {_string(entry.fingerprint)}")
    return "\n".join([*lines, f"expires = {entry.expires.isoformat()}", ""])


def _string(text: str) -> str:
    """Quotes a TOML string. JSON's escapes serve, except for lone surrogates and DEL."""
    whole = text.encode(errors="replace").decode()
    return json.dumps(whole, ensure_ascii=False).replace("\x7f", "\\u007f")
