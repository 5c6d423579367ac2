"""The pytest plugin that collects only some files of `pytest PATHS`.

pytest is given all of the suite's paths, so its root, config and conftests are the same for every file.
It then finds the files as it always would: a file that is named to it is collected by other rules.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import pytest


def path_of(argument: str) -> Path:
    return Path(os.path.abspath(argument.partition("::")[0]))


def as_argument(path: str) -> str:
    """Guards a path that pytest would take for an option, or for a file of arguments."""
    return f"./{path}" if path.startswith(("-", "@")) else path


def collects_a_file(collector: pytest.Collector) -> bool:
    # Before pytest 8, a package has the path of its __init__.py.
    return not isinstance(collector, pytest.Package) and os.path.isfile(collector.path)


def empty_report(collector: pytest.Collector) -> pytest.CollectReport:
    return pytest.CollectReport(collector.nodeid, "passed", None, [])


def _in_order(arguments: list[str], given: Sequence[str]) -> list[str]:
    """Sorts arguments into the order in which pytest was given them, or a folder that holds them."""
    exact = {argument: at for at, argument in reversed(list(enumerate(given)))}
    by_path = {path_of(argument): at for at, argument in reversed(list(enumerate(given)))}

    def position(argument: str) -> tuple[int, Path]:
        path = path_of(argument)
        around = (by_path[folder] for folder in (path, *path.parents) if folder in by_path)
        return exact.get(argument, next(around, len(given))), path

    return sorted(arguments, key=position)


class Narrowing:
    def __init__(self, roots: Sequence[str], found: Sequence[str], named: Sequence[str]) -> None:
        """Collects the files in `found` if pytest finds them, and the files and node ids in `named`."""
        self._roots, self._found, self._named = set(roots), list(map(path_of, found)), named
        self._wanted = {*self._found, *map(path_of, named)}
        self._folders = {folder for path in self._wanted for folder in path.parents}
        self._insides = tuple(os.path.join(path, "") for path in self._wanted)  # quicker than `parents`

    def pytest_collection(self, session: pytest.Session) -> bool:
        """Leaves `config.args` as it is, since conftests read it."""
        picked = {path_of(name) for name in self._named if "::" in name}
        arguments = [
            argument
            for argument in session.config.args
            if self._leads_to_found(argument, session.config)
            or (argument not in self._roots and path_of(argument) in picked)  # addopts picks more tests
        ]
        # pytest says what is wrong with a file that has gone.
        lost = [str(path) for path in self._found if not (arguments and os.path.lexists(path))]
        session.perform_collect([*_in_order([*self._named, *arguments], session.config.args), *lost])
        return True

    def _leads_to_found(self, argument: str, config: pytest.Config) -> bool:
        path = path_of(argument)
        if config.option.pyargs and not os.path.exists(path):
            return bool(self._found)  # only pytest knows where this package is
        return any(path.is_relative_to(found) or found.is_relative_to(path) for found in self._found)

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        if collection_path in self._wanted or collection_path in self._folders:
            return None
        is_package = collection_path.name == "__init__.py" and collection_path.parent in self._folders
        return None if is_package or str(collection_path).startswith(self._insides) else True

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        """Keeps other files from being imported. A hook or a folder's collector may insist on them."""
        is_wanted = any(
            node.path in self._wanted and os.path.isfile(node.path) for node in collector.listchain()
        )
        return empty_report(collector) if collects_a_file(collector) and not is_wanted else None
