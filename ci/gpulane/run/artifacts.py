"""Copies a suite's `artifacts` into the results folder, with secrets masked."""

import hashlib
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from gpulane.builds.artifacts import matching_files, stamps
from gpulane.model.attempts import KeptFile, Note
from gpulane.model.phrases import listing
from gpulane.results.kept_files import FOLDER, plain_name
from gpulane.util import limits
from gpulane.util.files import WIDE_MARKS, decode, replacing
from gpulane.util.secrets import redactor, stream_redactor

_MOST_NAMED = 3


class _LeftOutError(Exception):
    pass


class Artifacts:
    """Keeps the matching files that are written from now on. Older ones may be another job's."""

    def __init__(self, root: Path, patterns: Sequence[str], out: Path, logs: Path) -> None:
        self._root, self._patterns, self._out = root.resolve(), patterns, out
        self._folder = logs / FOLDER
        self._before = self._stamps()
        self._room, self._count = limits.KEPT_BYTES, 0

    def keep(self) -> Iterator[KeptFile | Note]:
        """Copies the files, smallest first, so that one checkpoint does not crowd out every log."""
        written = {name: stamp for name, stamp in self._stamps().items() if stamp != self._before.get(name)}
        left_out = defaultdict(list)
        for name in sorted(written, key=lambda name: (written[name][0], name)):
            try:
                yield self._keep(name)
            except _LeftOutError as error:
                left_out[str(error)].append(name)
            except OSError as error:
                left_out[f"it cannot be copied ({error.strerror})"].append(name)
        for why, names in left_out.items():
            shown = [f"`{os.fsencode(name).decode(errors='replace')}`" for name in names]
            yield Note(text=f"Not kept in `artifacts`, since {why}: {listing(shown, _MOST_NAMED)}.")

    def _stamps(self) -> dict[str, list[int]]:
        out = self._out.resolve()
        names = (name for pattern in self._patterns for name in matching_files(self._root, pattern, out))
        return stamps(self._root, names)

    def _keep(self, name: str) -> KeptFile:
        source = Path(os.path.realpath(self._root / name))
        if not source.is_relative_to(self._root) or ".git" in source.relative_to(self._root).parts:
            raise _LeftOutError("it lies outside the project, or in .git")
        if not source.is_file():
            raise _LeftOutError("it is a link to no plain file")
        if self._count >= limits.KEPT_FILES or source.stat().st_size > self._room:
            raise _too_much()
        copy, size = self._free_path(name), 0
        with source.open("rb") as file, replacing(copy) as target:
            for block in _masked(iter(partial(file.read, limits.MEBIBYTE), b"")):
                if (size := size + len(block)) > self._room:  # something may still be writing it
                    raise _too_much()
                target.write(block)
        self._room, self._count = self._room - size, self._count + 1
        return KeptFile(file=copy.relative_to(self._out).as_posix())

    def _free_path(self, name: str) -> Path:
        path = self._folder.joinpath(*map(plain_name, redactor().text(name).split("/")))
        numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
        return next(free for free in itertools.chain([path], numbered) if not free.exists())


def _too_much() -> _LeftOutError:
    return _LeftOutError(
        f"a job keeps at most {limits.shown(limits.KEPT_BYTES)} in {limits.KEPT_FILES:,} files"
    )


def _masked(blocks: Iterator[bytes]) -> Iterable[bytes]:
    """Masks a file's blocks. Masking would break a binary file, so one that holds a secret is refused."""
    first = next(blocks, b"")
    blocks = itertools.chain([first], blocks)
    if first.startswith(WIDE_MARKS) and b"\0\0" not in first:
        blocks = (text.encode() for text in decode(blocks)[0])
    masker, is_binary = stream_redactor(for_display=False), False
    before, after = hashlib.sha256(), hashlib.sha256()
    for block in itertools.chain(filter(None, blocks), [b""]):
        masked = masker.feed(block) if block else masker.flush()
        is_binary |= b"\0" in block
        before.update(block)
        after.update(masked)
        yield masked
    if is_binary and before.digest() != after.digest():
        raise _LeftOutError("it is no text, and holds a secret")
