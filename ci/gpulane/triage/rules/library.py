"""Loads the built-in rules."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from gpulane.model.rules import Rule

# The first rule that matches a line decides it, so the order matters, here and within each file.
_FILES = ("noise", "claims", "scheduler", "machine", "lint", "build", "services", "tests", "last_resort")


def tables(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def _load(name: str) -> tuple[Rule, ...]:
    return tuple(_rule(key, table) for key, table in tables(name).items())


def _rule(name: str, table: dict[str, Any]) -> Rule:
    pattern = table.get("pattern", "")
    joined = pattern if isinstance(pattern, str) else "|".join(pattern)
    return msgspec.convert({**table, "name": name, "pattern": joined}, Rule)


@cache
def built_in_rules() -> tuple[Rule, ...]:
    return tuple(rule for name in _FILES for rule in _load(name))


def markers() -> tuple[Rule, ...]:
    """The rules for lines that give a log its structure. A format has a handler for each."""
    return _load("markers")


@cache
def tagged(tag: str) -> Rule:
    """The one rule with this tag."""
    (rule,) = (rule for rule in (*built_in_rules(), *_load("inferred")) if tag in rule.tags)
    return rule


def rank(rule: Rule) -> int:
    """A rule's position in the files, which list the more informative ones first."""
    return _positions().get(rule.name, 0)


@cache
def _positions() -> dict[str, int]:
    return {rule.name: index for index, rule in enumerate(built_in_rules())}
