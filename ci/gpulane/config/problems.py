"""Collects every error in a config, and words each in the terms of TOML."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpulane.util.errors import InputError
from gpulane.util.spelling import closest, suggestion

Key = Sequence[str | int]
Schema = Mapping[str, Any]

_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a table",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "a table",
    "string_type": "a string",
}
_TABLE_LISTS = ("override", "quarantine", "known_failure")
# bool comes before int, which it is a kind of.
_GIVEN = {
    bool: "true or false",
    int: "a whole number",
    float: "a decimal number",
    str: "a string in quotes",
    list: "a list",
    dict: "a table",
}


class Problems:
    def __init__(self, source: str) -> None:
        self._source = source
        self._lines: list[str] = []
        self._faulty: set[Key] = set()

    def add(self, key: Key, message: str) -> None:
        self._lines.append(": ".join(filter(None, (self._source, _dotted(key), message))))

    def add_unknown(
        self, key: Key, section: str, name: str, choices: Iterable[str], otherwise: str = ""
    ) -> None:
        """Reports an unknown name, unless it may be that of a table which has an error of its own."""
        unread = [faulty[1:] for faulty in self._faulty if faulty[0] == section]
        may_be_alias = section in ("arch", "target")
        if not any(may_be_alias or rest in ((), (name,)) for rest in unread):
            choices = list(choices)
            advice = suggestion(name, choices) if choices else f"add a table [{_dotted((section, name))}]"
            if otherwise:
                advice += f"{'' if advice.endswith(('?', '.')) else '.'} {otherwise}"
            self.add(key, f"unknown {section} {_quoted(name)}; {advice}")

    def add_invalid(self, error: ValidationError, schema: Schema) -> None:
        for details in error.errors():
            self._faulty.add(details["loc"][:2])
            self.add([part for part in details["loc"] if part != "[key]"], _explain(details, schema))

    def raise_any(self) -> None:
        lines = list(dict.fromkeys(self._lines))
        if len(lines) == 1:
            raise InputError(lines[0])
        if lines:
            raise InputError("\n  ".join([f"{len(lines)} errors in the config:", *lines]))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _dotted(key: Key) -> str:
    text = ""
    for part in key:
        if isinstance(part, int):
            text += f"[{part + 1}]"
        else:
            text += "." + (part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else _quoted(part))
    return text.removeprefix(".")


def _explain(details: ErrorDetails, schema: Schema) -> str:
    """Words one of pydantic's errors. It never quotes a value, since one under `env` may be a secret."""
    kind, key, value = details["type"], details["loc"], details["input"]
    if kind == "extra_forbidden":
        return _unknown_key(key, schema)
    if kind == "missing":
        return f"is missing; {_to_add(key, schema)}"
    if kind in _EXPECTED:
        given = next((name for type_, name in _GIVEN.items() if isinstance(value, type_)), "a date or time")
        return f"must be {_EXPECTED[kind]}, not {given}{_to_convert(kind, key, value)}"
    message = details["msg"].removeprefix("Value error, ")
    message = re.sub(r"^(Input|String|List) should", "must", message)
    message = message.replace("greater than or equal to", "at least")
    message = message.replace("less than or equal to", "at most")
    if kind != "literal_error":
        return message
    match = closest(str(value), re.findall(r"'(.*?)'", message))
    return message.replace("'", '"') + (f'; did you mean "{match}"?' if match else "")


def _to_add(key: Key, schema: Schema) -> str:
    if key == ("version",):
        return "add `version = 1` as the first line"
    meaning = _schema_at(key[:-1], schema)["properties"][key[-1]].get("description", "").removesuffix(".")
    return f"add it: {meaning[:1].lower()}{meaning[1:]}" if meaning else "add it"


def _to_convert(kind: str, key: Key, value: object) -> str:
    if kind in ("string_type", "list_type") and not isinstance(value, str | list | dict):
        return "; put it in quotes" if kind == "string_type" else "; put it in quotes and brackets"
    if kind in ("bool_type", "int_type", "float_type") and isinstance(value, str):
        return "; remove the quotes"
    if kind == "list_type" and key[-1] in _TABLE_LISTS:
        return f"; start each with [[{_dotted(key)}]], in double brackets"
    if kind == "list_type" and key[-1] == "args":
        return '; give each argument its own string, as in ["-m", "not slow"]'
    if kind in ("dict_type", "model_type"):
        return f"; write its keys under [{_dotted(key)}]" if isinstance(key[-1], str) else ""
    return ""


def _unknown_key(key: Key, schema: Schema) -> str:
    name = str(key[-1])
    keys = list(_schema_at(key[:-1], schema).get("properties", {}))
    if name not in keys and len(key) > 1 and name in schema["properties"] and not closest(name, keys):
        return "unknown key here; it belongs at the top of the file, before the first [table]"
    if len(key) == 3 and key[0] in ("suite", "target") and not closest(name, keys):
        other = "target" if key[0] == "suite" else "suite"
        if name in _schema_at((other, ""), schema).get("properties", {}):
            return f"unknown key here; it belongs in a [{other}.NAME] table"
    return f"unknown key; {suggestion(name, keys)}"


def _schema_at(key: Key, root: Schema) -> Schema:
    node = root
    for part in key:
        inner = node.get("items") or node.get("additionalProperties") or {}
        node = node.get("properties", {}).get(part) or inner
        node = node.get("anyOf", [node])[0]
        if "$ref" in node:
            node = root["$defs"][node["$ref"].rpartition("/")[2]]
    return node
