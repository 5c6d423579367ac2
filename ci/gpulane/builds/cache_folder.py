"""Finds room for the compiler caches of builds and tests. Lack of it costs only time."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from gpulane.executors.base import Executor, ExecutorRequest
from gpulane.model.findings import FindingError
from gpulane.model.images import Mount
from gpulane.util.cache import cache_folder
from gpulane.util.limits import GIBIBYTE

LEAST_FREE = GIBIBYTE
_IN_CONTAINER = "/var/cache/gpulane"

Opener = Callable[[ExecutorRequest], contextlib.AbstractContextManager[Executor]]


@contextlib.contextmanager
def compiler_folder(name: str, note: Callable[[str], None], *, writes: bool = True) -> Iterator[Path]:
    """Yields a folder in gpulane's cache, or a temporary one if a compiler could not work there."""
    try:
        folder = cache_folder() / name
        folder.mkdir(parents=True, exist_ok=True)
        problem = _problem(folder) if writes else None
    except (OSError, RuntimeError) as error:  # the latter: the user has no home
        problem = str(error)
    if problem is None:
        yield folder
        return
    note(f"What is compiled is not kept: {problem}. GPULANE_CACHE_DIR can name another folder.")
    with tempfile.TemporaryDirectory(prefix="gpulane-compiled-", ignore_cleanup_errors=True) as temporary:
        yield Path(temporary)


def _problem(folder: Path) -> str | None:
    disk = os.statvfs(folder)
    if not os.access(folder, os.W_OK):
        return f"{folder} cannot be written"
    if disk.f_flag & getattr(os, "ST_NOEXEC", 0):
        return f"{folder} is mounted with noexec"
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < LEAST_FREE:
        return f"the disk of {folder} is nearly full"
    return None


@contextlib.contextmanager
def open_with_cache(
    opener: Opener,
    request: ExecutorRequest,
    folder: Path,
    note: Callable[[str], None],
    *,
    read_only: bool = False,
) -> Iterator[tuple[Executor, str | None]]:
    """Yields an executor, and where it sees the cache: nowhere, if the container engine refuses it."""
    cache = Mount(source=str(folder), target=_IN_CONTAINER, read_only=read_only)
    with contextlib.ExitStack() as stack:
        seen = None
        try:
            mounts = [*request.mounts, cache]
            executor = stack.enter_context(opener(dataclasses.replace(request, mounts=mounts)))
            seen = executor.path_of(cache)
        except FindingError as error:
            if cache.source not in repr(error.finding):
                raise
            note(f"What is compiled is not kept: the container engine cannot mount {cache.source}.")
            executor = stack.enter_context(opener(request))
        yield executor, seen
