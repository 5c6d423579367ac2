"""Learns which installed modules a suite's files import, and says what to load before each file's fork."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

import msgspec
from msgspec.structs import replace

from gpulane.model.project import traits_of
from gpulane.run.protocol import Ended, Task
from gpulane.util.cache import FileCache
from gpulane.util.data import Data

IMPORT_LINE = re.compile(r"^(?:from +([\w.]+) +)?import +([\w., ]*)", re.MULTILINE | re.ASCII)
# torch imports these by itself, in the middle of a test, so every file may have them.
COMPILER = re.compile(
    r"torch$|torch\.(?!.*test)"
    r"(_dynamo|_inductor|_functorch|_subclasses|_higher_order_ops|_decomp|_refs|_prims|_?export|fx|utils\._\w+)\b"
)
COMPILES = re.compile(r"\btorch\.compile\b")
FIRST_GUESS = ("torch", "torch._dynamo", "torch._inductor")
# What the first call of a compiled function imports, with any backend. A worker skips those that torch lacks.
COMPILING_GUESS = (
    *("torch._dynamo.backends.common", "torch._dynamo.repro.after_dynamo"),
    *("torch._inductor.debug", "torch.export._trace"),
)
WORTH_SECONDS = 0.03  # a cheaper module is no reason for another fork server
WARM_UP_SECONDS = 0.3  # what files must have lost before a worker stops to load more of torch
MOST_SETS = 4
_CACHE = FileCache("imports", kept=200)


class Imports(Data, frozen=True):
    files: dict[str, tuple[str, ...]] = {}  # in the order of import; "" is pytest's own start
    seconds: dict[str, float] = {}
    warm_ups: list[str] = []


class ImportPlanner:
    """What one job knows. It only guesses: a worker starts a file again if the guess was wrong."""

    def __init__(self, root: Path, known: Imports) -> None:
        self._root, self.known = root, known
        self._lost: dict[str, float] = {}  # seconds that files spent on parts of torch that are not loaded
        self._unshared: set[str] = set()
        self._conflicts: Counter[str] = Counter()
        self._files_run = 0
        self._used: set[str] = set()
        self._sets: list[tuple[str, ...]] = []  # those that have a fork server; the latest used comes last
        self._savings: dict[tuple[str, ...], float] = {}  # what other sets would have saved so far

    def applied(self, task: Task) -> Task:
        if not traits_of(task.kind).needs_pytest or task.preload is not None or task.isolation != "fork":
            return task
        source = self._source(task.file)
        named = _named(source)
        if "torch" in named and not self.known.warm_ups:
            self.known.warm_ups.extend(FIRST_GUESS)
            self.known.warm_ups.extend(COMPILING_GUESS if COMPILES.search(source) else ())
        expected = (
            () if task.paths or task.parts[1:] else self._expected("" if task.listing else task.file, named)
        )
        return replace(
            task,
            learning=True,
            warm_ups=tuple(self.known.warm_ups),
            imports=self._set_within(expected),
            unshared=tuple(self._unshared),
        )

    def learn(self, task: Task, ended: Ended) -> None:
        self._unshared.update(ended.unshared)
        self._files_run += not (task.listing or task.warming)
        if module := ended.conflict:
            self._conflicts[module] += 1
            if self._conflicts[module] > max(1, self._files_run // 3):
                self._unshared.update([module, *(name for name in task.imports if _related(name, module))])
        if ended.imported is None:
            return
        self._learn_warm_ups([*ended.imported, *ended.imported_later])
        imported = {name: seconds for name, seconds in ended.imported if not COMPILER.match(name)}
        for name, seconds in imported.items():
            if name not in task.imports or name not in self.known.seconds:
                self.known.seconds[name] = seconds
        if not (task.paths or task.parts[1:]):
            self.known.files["" if task.listing else task.file] = tuple(imported)

    def kept(self) -> Imports:
        """Returns what the next run should know. It forgets files that are gone, and torch if unused."""
        files = {file: names for file, names in self.known.files.items() if (self._root / file).exists()}
        used = {name for names in files.values() for name in names}
        return Imports(
            files=files,
            seconds={name: cost for name, cost in self.known.seconds.items() if name in used},
            warm_ups=[name for name in self.known.warm_ups if name in self._used or not self._files_run],
        )

    def _learn_warm_ups(self, imported: list[tuple[str, float]]) -> None:
        warm_ups = self.known.warm_ups
        for name, seconds in imported:
            if COMPILER.match(name):
                self._used.add(name)
                if name not in warm_ups:
                    self._lost[name] = self._lost.get(name, 0) + seconds
        if sum(self._lost.values()) >= WARM_UP_SECONDS:
            warm_ups += [] if warm_ups else ["torch"]
            warm_ups += [name for name in self._lost if name not in warm_ups]
            self._lost.clear()

    def _source(self, file: str) -> str:
        try:
            return (self._root / file).read_text("latin-1")
        except OSError:
            return ""

    def _expected(self, file: str, named: set[str]) -> tuple[str, ...]:
        """Returns the modules that this file will probably import, and that others import too."""
        files = self.known.files
        start = files.get("", ())
        others = {other: names for other, names in files.items() if other not in ("", file)}
        if file in files:
            likely = list(files[file])
        elif file:
            folder = PurePath(file).parent
            near = [names for other, names in others.items() if PurePath(other).parent == folder]
            alike = near if len(near) > 1 else list(others.values()) if len(others) > 1 else [()]
            common = set(alike[0]).intersection(*alike)
            likely = [*start, *(name for name in alike[0] if name in common)]
            likely += (name for name in self.known.seconds if name in named)
        else:
            return ()
        return tuple(
            name
            for name in dict.fromkeys(likely)
            if name not in self._unshared
            and self._cost([name]) >= WORTH_SECONDS
            and (name in start or any(name in names for names in others.values()))
        )

    def _set_within(self, expected: tuple[str, ...]) -> tuple[str, ...]:
        """Picks a set that has a fork server, or adds this one once it would have saved half its cost."""
        usable = (names for names in self._sets if _is_in_order_within(names, expected))
        best = max(usable, key=self._cost, default=())
        self._savings[expected] = self._savings.get(expected, 0) + self._cost(set(expected).difference(best))
        if self._savings[expected] >= max(self._cost(expected) / 2, WORTH_SECONDS / 3):
            best, self._savings[expected] = expected, 0
        if best:
            self._sets = [*(names for names in self._sets if names != best), best][-MOST_SETS:]
        return best

    def _cost(self, names: Iterable[str]) -> float:
        return sum(self.known.seconds.get(name, 0) for name in names)


def _named(source: str) -> set[str]:
    """Returns the modules that a file's own import statements may name."""
    paths = (
        f"{package}.{name.split()[0]}".strip(".").split(".")
        for package, names in IMPORT_LINE.findall(source)
        for name in (names.split(",") if names.strip() else ["*"])
        if name.strip()
    )
    return {".".join(parts[:length]) for parts in paths for length in range(1, len(parts) + 1)}


def _is_in_order_within(names: Iterable[str], whole: Iterable[str]) -> bool:
    rest = iter(whole)
    return all(name in rest for name in names)


def _related(one: str, other: str) -> bool:
    return one.partition(".")[0] == other.partition(".")[0]


@contextmanager
def remembered(root: Path, suite: object) -> Iterator[ImportPlanner]:
    """Starts from what the suite's last run in this folder left in the local cache, and updates that."""
    key = repr((root, suite)).encode(errors="replace")
    try:
        known = msgspec.msgpack.decode(_CACHE.get(key) or b"", type=Imports)
    except msgspec.DecodeError:
        known = Imports()
    preloading = ImportPlanner(root, known)
    yield preloading
    if known.files:
        _CACHE.put(key, msgspec.msgpack.encode(preloading.kept()))
