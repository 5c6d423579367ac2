"""Parses TOML, and explains common syntax errors."""

import re
import tomllib
from typing import Any

from gpulane.util.errors import InputError

# Tried in turn on the line that TOML refuses, which is not shown, since it may hold a secret.
_ADVICE = (
    (r"[\u2018\u2019\u201c\u201d]", "replace its curly quotes with straight ones"),
    (r"[\xa0\u200b\ufeff]", "it has an invisible character, such as a no-break space; type the line again"),
    (r'"[^"]*\\', "write paths with forward slashes, and put other backslashes in 'single quotes'"),
    (r"=\s*(True|False|TRUE|FALSE)\b", "write true and false in lower case"),
    (r"^\s*[\w-]+\s*:", 'write key = "value"'),
    (r"=\s*\[?\s*(?!true|false)[0-9.]*[A-Za-z/]", "put text and times in quotes"),
)


def parse_toml(text: str, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: not valid TOML: {error}{_advice(text, str(error))}") from None


def _advice(text: str, error: str) -> str:
    if re.match(r"Cannot (declare|overwrite)|Duplicate", error):
        return "; give each table and key once"
    place = re.search(r"\(at (?:line (\d+)|end of document)", error)
    line = text.split("\n")[int(place[1] or 0) - 1][:1000] if place else ""
    return next((f"; {advice}" for pattern, advice in _ADVICE if re.search(pattern, line)), "")
