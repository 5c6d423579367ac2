"""Expands `${NAME}` and `${NAME:-default}` in tables of variables. `$${` stands for a literal `${`."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

_PART = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^{}]*))?\})?", re.ASCII)

Table = Mapping[str, str]


class ExpansionError(Exception):
    def __init__(self, variable: str, wanted: str, *, circular: bool = False) -> None:
        problem = "which refers back to it" if circular else "which is not set"
        super().__init__(f"{variable} in `env` uses ${{{wanted}}}, {problem}")
        self.wanted, self.circular = wanted, circular


def check_syntax(text: str) -> str:
    if any(part[0] == "${" for part in _PART.finditer(text)):
        raise ValueError('write a variable as "${NAME}" or "${NAME:-default}", and a literal "${" as "$${"')
    return text


def has_expansion(tables: Iterable[Table]) -> bool:
    return any("${" in text for table in tables for text in table.values())


def names_in(tables: Iterable[Table]) -> set[str]:
    parts = (part for table in tables for text in table.values() for part in _PART.finditer(text))
    return {part[1] for part in parts if part[1]}


def literal(table: Table) -> dict[str, str]:
    """Returns the table that expands to this one."""
    return {name: text.replace("${", "$${") for name, text in table.items()}


def without_variables(text: str) -> str:
    """Returns what a text spells out itself."""
    return _PART.sub(lambda part: part[2] or "" if part[1] else "${", text)


def expand(
    tables: Sequence[Table], outer: Table, may_wait: Callable[[str], bool] = lambda name: False
) -> dict[str, str]:
    """Merges tables, of which later ones win, and expands their values. Raises ExpansionError.

    A name stands for its final value, or for that in `outer`. In its own value, it stands for the one that it
    replaces. A variable is left out if it needs an unset one that `may_wait`.
    """
    expanded = {}
    for name in {name: None for table in tables for name in table}:
        try:
            expanded[name] = _value(name, len(tables), tables, outer, ()) or ""
        except ExpansionError as error:
            if not may_wait(error.wanted):
                raise
    return expanded


def _value(
    name: str, below: int, tables: Sequence[Table], outer: Table, users: tuple[tuple[str, int], ...]
) -> str | None:
    level = next((level for level in reversed(range(below)) if name in tables[level]), None)
    if level is None:
        return outer.get(name)
    if (name, level) in users:
        raise ExpansionError(users[-1][0], name, circular=True)

    def substitute(part: re.Match[str]) -> str:
        wanted, default = part.groups()
        if wanted is None:
            return "${"
        start = level if wanted == name else len(tables)
        value = _value(wanted, start, tables, outer, (*users, (name, level)))
        if value is None and default is None:
            raise ExpansionError(name, wanted)
        return value or default or ""

    return _PART.sub(substitute, tables[level][name])
