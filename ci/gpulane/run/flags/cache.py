"""Reads and writes pytest's cache of failed and known tests, which plain pytest shares."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpulane.model.report import Case
from gpulane.results.folder import make_results_folder
from gpulane.util.files import write_bytes


@dataclass(frozen=True)
class PytestCache:
    folder: Path
    rootdir: Path  # pytest's, which its node ids start from
    root: Path  # the project's, which gpulane's start from

    def node_id(self, test: str) -> str:
        file, separator, rest = test.partition("::")
        return os.path.relpath(self.root / file, self.rootdir) + separator + rest

    def last_failed(self) -> list[str]:
        return self._read("lastfailed")

    def failures_in(self, file: str, failed: Iterable[str]) -> tuple[str, ...]:
        """Picks the failures that lie in a file, and those of the folders that hold it."""
        node = self.node_id(file)
        inside, above = f"{node}::", {node, *map(str, Path(node).parents)}
        return tuple(entry for entry in failed if entry.startswith(inside) or entry in above)

    def clear(self) -> None:
        for name in ("v", "d"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def update(self, cases: Sequence[Case]) -> None:
        """Enters a run's results. A failure on any target counts, and unrun tests stay as they were."""
        ran = [case for case in cases if not (case.failure and case.failure.kind == "not-run")]
        tests = [self.node_id(case.test) for case in ran]
        make_results_folder(self.folder)
        with self._locked():
            seen = {node for test in tests for node in _with_parents(test)}
            failed = [entry for entry in self.last_failed() if entry not in seen]
            failed += [test for test, case in zip(tests, ran, strict=True) if case.failed]
            self._write("lastfailed", dict.fromkeys(failed, True))
            self._write(
                "nodeids", sorted({*self._read("nodeids"), *(test for test in tests if "::" in test)})
            )

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # not every file system locks folders
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _read(self, name: str) -> list[str]:
        try:
            return [str(entry) for entry in json.loads((self.folder / "v/cache" / name).read_bytes())]
        except (OSError, ValueError, TypeError):  # pytest too takes a damaged cache for an empty one
            return []

    def _write(self, name: str, value: object) -> None:
        write_bytes(self.folder / "v/cache" / name, json.dumps(value, indent=2).encode())


def _with_parents(test: str) -> Iterator[str]:
    """Yields a node id, and those of the classes, the file and the folders that hold it."""
    yield test
    names = test.partition("[")[0].split("::")
    yield from ("::".join(names[:count]) for count in range(1, len(names)))
    folders = names[0].split("/")
    yield from ("/".join(folders[:count]) or "." for count in range(len(folders)))
