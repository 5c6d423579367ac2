"""Applies a suite's `exclude` and overrides to its files."""

from collections.abc import Iterable, Sequence

from msgspec import UNSET
from msgspec.structs import asdict, replace

from gpulane.model.plan import Item
from gpulane.model.planning import FoundFile
from gpulane.model.project import Suite
from gpulane.util.errors import InputError
from gpulane.util.patterns import matching


class SuiteFiles:
    """The files that a pytest suite runs, on any target."""

    def __init__(self, suite: Suite, found: Sequence[FoundFile]) -> None:
        self.warnings: list[str] = []
        self._suite = suite
        self._paths = [file.path for file in found]
        excluded = self._matching("exclude", suite.exclude)
        self.files = [file for file in found if file.path not in excluded]
        if found and not self.files:
            raise InputError(
                f"suite.{suite.name}.exclude leaves none of the suite's {len(found)} files; narrow it"
            )
        self.items = {file.path: _plain_item(file, suite) for file in self.files}
        self.may_split = {path: split is True for path, split in split_choices(suite, self.items).items()}
        for number, override in enumerate(suite.overrides, 1):
            changes = {key: value for key, value in asdict(override).items() if value not in (None, UNSET)}
            patterns, _ = changes.pop("paths"), changes.pop("split", None)
            # These may hold secrets, so they stay in the suite.
            changes = {key: value for key, value in changes.items() if key not in ("env", "args")}
            for path in self._matching(f"override[{number}].paths", patterns) - excluded:
                self.items[path] = replace(self.items[path], **changes)
        own_env = override_envs(suite, self._paths)
        for path, item in self.items.items():
            # It starts programs of its own, or has variables that libraries read when they load.
            if item.ranks or suite.traits.is_one_test or own_env[path]:
                self.items[path] = replace(item, isolation="fresh")
            self.may_split[path] &= not suite.traits.is_one_test

    def _matching(self, key: str, patterns: Sequence[str]) -> set[str]:
        matches: set[str] = set()
        for pattern in patterns:
            paths = matching([pattern], self._paths)
            if not paths:
                self.warnings.append(f'suite.{self._suite.name}.{key}: "{pattern}" matches none of its files')
            matches |= paths
        return matches


def split_choices(suite: Suite, files: Iterable[str]) -> dict[str, bool | None]:
    """Says whether the user lets each file be cut. None: nothing that they asked for allows or forbids it."""
    has_workers = isinstance(suite.workers, int) and suite.workers > 1
    is_asked = has_workers or (suite.shards or 1) > 1 or suite.shard_duration or suite.split_stated is True
    choices: dict[str, bool | None] = dict.fromkeys(files, suite.split and (bool(is_asked) or None))
    for override in suite.overrides:
        if override.split is not None:
            choices |= dict.fromkeys(matching(override.paths, list(choices)), override.split)
    return choices


def override_envs(suite: Suite, files: Sequence[str]) -> dict[str, list[dict[str, str]]]:
    """Returns the `env` of each override that matches a file, in order."""
    tables: dict[str, list[dict[str, str]]] = {file: [] for file in files}
    for override in suite.overrides:
        if override.env:
            for file in matching(override.paths, files):
                tables[file].append(override.env)
    return tables


def args_of(suite: Suite, file: str) -> tuple[str, ...]:
    """Returns a script's arguments: those of the last override that gives it any, or else the suite's."""
    own = (one.args for one in suite.overrides if one.args is not UNSET and matching(one.paths, [file]))
    return [suite.args, *own][-1]


def whole_item(suite: Suite, file: str) -> Item:
    """Makes the item for a file that the plan lacks."""
    return SuiteFiles(replace(suite, exclude=()), [FoundFile(path=file)]).items[file]


def _plain_item(file: FoundFile, suite: Suite) -> Item:
    return Item(
        file=file.path,
        named=file.named,
        select=file.select,
        gpus=suite.gpus,
        exclusive=suite.exclusive,
        isolation=suite.isolation,
        timeout=suite.timeout,
        ranks=suite.ranks if suite.torchrun else UNSET,
    )
