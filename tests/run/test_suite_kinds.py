"""A kind of suite is known in few places, so that adding one is a new module and a line in each table."""

import ast
from pathlib import Path
from typing import get_args

import pytest

import gpulane
from gpulane.model.project import Suite, SuiteKind, SuiteTraits
from gpulane.run.suites.runners import RUNNERS

KINDS = set(get_args(SuiteKind))
PACKAGE = Path(gpulane.__file__).parent
MAY_COMPARE = ("run/suites/", "config/", "worker/")


def compares_a_kind(node):
    if isinstance(node, ast.Compare):
        inside = list(ast.walk(node))
    elif isinstance(node, ast.Match):
        inside = [*ast.walk(node.subject), *(each for case in node.cases for each in ast.walk(case.pattern))]
    else:
        return False
    names = {getattr(each, "attr", None) or getattr(each, "id", None) for each in inside}
    names_a_kind = any(isinstance(each, ast.Constant) and each.value in KINDS for each in inside)
    return "kind" in names and (names_a_kind or "suite.kind" in ast.unparse(node))


def comparisons(source):
    return [node.lineno for node in ast.walk(ast.parse(source)) if compares_a_kind(node)]


def test_other_packages_ask_the_traits_and_never_compare_the_kind():
    sources = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}
    found = {name: lines for name, text in sources.items() if "kind" in text and (lines := comparisons(text))}
    assert "worker/server.py" in found
    assert {name: lines for name, lines in found.items() if not name.startswith(MAY_COMPARE)} == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('account.suite.kind == "pytest"', [1]),
        ('"script" != plan.suites[name].kind', [1]),
        ('kind in ("script", "command")', [1]),
        ("suite.kind in OPAQUE", [1]),
        ('match each.kind:\n    case "command": pass', [1]),
        ('failure.kind == "exit"', []),
        ('step == "command"', []),
    ],
)
def test_each_way_to_compare_a_kind_is_seen(source, expected):
    assert comparisons(source) == expected


@pytest.mark.parametrize("kind", sorted(KINDS))
def test_every_kind_has_a_runner_and_traits(kind):
    assert kind in RUNNERS
    assert isinstance(Suite(name="", kind=kind).traits, SuiteTraits)
