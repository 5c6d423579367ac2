"""Finds the test files that no suite of the config runs."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpulane.model.config import Project
from gpulane.model.phrases import listing, plural
from gpulane.model.project import Suite
from gpulane.plan.discovery import Finder, matches_pattern
from gpulane.plan.orphans.arguments import left_out, run_by
from gpulane.plan.pytest_settings import PytestSettings, read_settings
from gpulane.plan.suite_files import files_of
from gpulane.util.errors import InputError
from gpulane.util.patterns import matching
from gpulane.util.worktree import visible_files


@dataclass(frozen=True)
class FileInventory:
    files: set[str]  # every test file, but for those that `ignore_orphans` lists
    orphans: dict[str, str]  # each with the suite that excludes it, if any does
    opaque: list[str]  # `command` suites that name no test file, and so may run any
    held: dict[str, set[str]]  # by suite, the files that it should run


def take_inventory(project: Project, root: Path) -> FileInventory:
    files = _test_files(project, root)
    files -= matching(project.ignore_orphans, files)
    held: dict[str, set[str]] = {}
    excluded_by: dict[str, str] = {}
    opaque = []
    for suite in project.suites.values():
        own, excluded = files_of(suite, root)
        named = run_by(suite.command, files) if suite.command else set()
        ignored = _left_out_of(suite, own, root) if suite.traits.needs_pytest else set()
        held[suite.name] = (set(own) - ignored) | named
        excluded_by |= dict.fromkeys(excluded | ignored, suite.name)
        if suite.command and not named and not suite.metrics:
            opaque.append(suite.name)
    orphans = {file: excluded_by.get(file, "") for file in sorted(files.difference(*held.values()))}
    return FileInventory(files, orphans, opaque, held)


def orphan_warnings(project: Project, root: Path) -> list[str]:
    """Warns of files that no suite runs, unless a command may run them. It never fails the plan."""
    try:
        inventory = take_inventory(project, root)
    except InputError:
        return []
    if not inventory.orphans or inventory.opaque:
        return []
    names = list(inventory.orphans)
    return [f"no suite runs {plural(len(names), 'test file')}: {listing(names, 3)}; see `gpulane orphans`"]


def _left_out_of(suite: Suite, files: list[str], root: Path) -> set[str]:
    arguments = [*_settings_of(suite, root).addopts, *suite.args]
    named = {os.path.normpath(path.partition("::")[0]) for path in suite.paths}
    return left_out(arguments, files, named)


def _settings_of(suite: Suite, root: Path) -> PytestSettings:
    places = [root / path for path in suite.paths if os.path.exists(root / path)]
    return read_settings(root, places or [root], suite.args)


def _test_files(project: Project, root: Path) -> set[str]:
    """Lists the test files, through git if it can: git is quick, and knows what is generated or vendored."""
    visible = visible_files(root)
    if visible is None:
        return {file.path for file in Finder(root, ["."]).find(".") if file.path.endswith(".py")}
    rules = [read_settings(root, [root], ())]
    rules += [_settings_of(suite, root) for suite in project.suites.values() if suite.traits.needs_pytest]
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in visible if name.endswith("/pyvenv.cfg"))
    sources = [name for name in visible if name.endswith(".py") and not name.startswith(environments)]
    distinct = [rule for index, rule in enumerate(rules) if rule not in rules[:index]]
    return {
        os.fsencode(name).decode(errors="replace")  # as discovery spells it, under every locale
        for name in sources
        if any(_is_collected(name, rule) for rule in distinct) and (root / name).is_file()
    }


def _is_collected(name: str, settings: PytestSettings) -> bool:
    return matches_pattern(f"/{name}", settings.python_files) and not any(
        matches_pattern(f"/{folder}", settings.norecursedirs) for folder in PurePosixPath(name).parents[:-1]
    )
