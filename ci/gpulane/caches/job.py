"""The compile cache of one job: restores it, keeps track of what may be trusted, and saves that."""

import contextlib
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Self

from gpulane.builds.cache_folder import Opener, compiler_folder, open_with_cache
from gpulane.caches.container import prepare_container
from gpulane.caches.copies import WorkingCopy, held_copy, trim_copies
from gpulane.caches.entries import FOLDERS, Entry
from gpulane.caches.exchange import Exchange
from gpulane.caches.keys import Input, ask_toolchain, digest, keys_of, read_checkout
from gpulane.caches.leftovers import remove_leftovers
from gpulane.caches.settings import read_settings
from gpulane.caches.stores import Folder, PackStore, open_store
from gpulane.engines.detect import is_untrusted
from gpulane.executors.base import Executor, ExecutorRequest
from gpulane.model.findings import FindingError
from gpulane.model.images import FinishedBuild
from gpulane.model.plan import Job, Plan
from gpulane.plan.images import build_of
from gpulane.results.handoffs import read_handoff
from gpulane.util.buckets import reason_of
from gpulane.util.git import origin_url

Interruptible = contextlib.AbstractContextManager[None]

# The user's variables that already decide where a cache goes. Inductor puts Triton's inside its own.
_DECIDED_BY = {"TRITON_CACHE_DIR": ("TRITON_HOME", "TRITON_CACHE_MANAGER", "TORCHINDUCTOR_CACHE_DIR")}


def own_variables(given: Collection[str]) -> list[str]:
    """Names the variables that gpulane may set, beside those that the user has."""
    return [name for name in FOLDERS if not any(n in given for n in (name, *_DECIDED_BY.get(name, ())))]


class CompileCache:
    """Open it around the job's lease, so that it saves once the GPUs are free. It never fails the job."""

    def __init__(self, plan: Plan, job: Job, root: Path, out: Path, note: Callable[[str], None]) -> None:
        self._plan, self._job, self._root, self._out, self._tell = plan, job, root, out, note
        self._notes: list[str] = []
        self._note = self._notes.append
        self._suite, self._target = plan.suites[job.suite], plan.targets[job.target]
        self._env: Mapping[str, str] = {}  # the tests', once the cache is in use
        self._settings, self._read_only = read_settings(), is_untrusted()
        self._held = contextlib.ExitStack()
        self._copy: WorkingCopy | None = None
        self._seen: str | None = None  # where tests find the copy
        self._variables: list[str] = []  # none unless the cache is in use
        self._distrusted: list[tuple[int, float]] = []  # the times at which failing tests ran
        self._saving: Callable[[], None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        with self._held, self._best_effort("written"):
            if self._saving and kind is not KeyboardInterrupt:
                self._saving()
        for text in dict.fromkeys(self._notes):
            self._tell(text)

    @contextlib.contextmanager
    def open_executor(self, opener: Opener, request: ExecutorRequest) -> Iterator[Executor]:
        """Opens the job's executor, with a working copy mounted."""
        self._gpus = sorted({(gpu.compiler_target, gpu.name, gpu.driver or "") for gpu in request.gpus})
        if self._settings.enabled:
            with self._best_effort("used"):
                self._hold_copy()
        if self._copy is None:
            with opener(request) as executor:
                yield executor
            return
        with open_with_cache(opener, request, self._copy.files, self._note) as (executor, self._seen):
            yield executor

    def _hold_copy(self) -> None:
        self._folder = self._held.enter_context(compiler_folder("compiled", self._note))
        origin = origin_url(self._root) if (self._root / ".git").exists() else None
        project = re.split("[/:]", (origin or str(self._root)).rstrip("/"))[-1]
        self._scope = digest(project.removesuffix(".git"), self._target.name, self._suite.name)[:16]
        self._held.callback(self._trim)
        name = self._scope + "-fork" * self._read_only
        self._copy = self._held.enter_context(held_copy(self._folder / "copies", name))

    @contextlib.contextmanager
    def in_use(
        self, executor: Executor, env: Mapping[str, str], interruptible: Callable[[], Interruptible]
    ) -> Iterator[None]:
        """Goes around the tests alone, since set-up may install a compiler, and tear-down remove it."""
        self._env = env
        with interruptible():
            self._restore(executor)
        cancelled = False
        try:
            yield
        except KeyboardInterrupt:
            cancelled = True
            raise
        finally:
            if not cancelled:  # a job that ran out of time saves, or it might never get any further
                with interruptible():
                    self._choose_what_to_save(executor)

    def _restore(self, executor: Executor) -> None:
        copy, seen = self._copy, self._seen
        if copy is None or seen is None:
            return
        with self._best_effort("read"):
            stores: dict[str, PackStore] = {"local": Folder(self._folder / "packs")}
            if self._settings.shared:
                stores["shared"] = open_store(self._settings.shared)
            self._exchange = Exchange(
                stores, self._scope, self._settings.size, self._note, read_only=self._read_only
            )
            self._began = copy.now()
            # A suite that has never compiled anything does not pay for keys.
            keys = self._keys(executor).values() if self._exchange.packs else ()
            self._exchange.restore(copy, {key.digest for key in keys}, seen)
            given = prepare_container(executor, seen, self._env) if executor.image else executor.env
            self._variables = own_variables({*given, *self._env})

    def variables(self, view: str | None = None) -> dict[str, str]:
        """Returns the variables for tests: by default for the working copy, or else for a view of it."""
        folder = f"{self._seen}/{view}" if view else self._seen
        return {name: f"{folder}/{FOLDERS[name]}" for name in self._variables}

    def now(self) -> int:
        with contextlib.suppress(OSError):
            return self._copy.now() if self._copy else 0
        return 0

    def view(self, moment: int) -> str | None:
        """Makes a view of the cache as it was at a moment. None means that it still is so."""
        assert self._copy
        try:
            return self._copy.as_at(moment)
        except OSError:  # an empty cache hides nothing either
            return f"tries/empty-{self.now()}"

    def drop(self, view: str) -> None:
        assert self._copy
        self._copy.drop(view)

    def distrust(self, since: int, *, still_running: bool = False) -> None:
        """Keeps what was compiled since then from later jobs."""
        self._distrusted.append((since, math.inf if still_running else self.now() or math.inf))

    def clean_up(self, since: int, *, alone: bool) -> None:
        """Removes what a process that was killed may have left."""
        assert self._copy
        with contextlib.suppress(OSError):
            remove_leftovers(self._copy.files, since, alone=alone)

    def _choose_what_to_save(self, executor: Executor) -> None:
        copy = self._copy
        if copy is None or not self._variables:
            return
        with self._best_effort("written"):
            old, written = copy.entries()
            if not (old or written):
                self._notes.clear()  # they would mean nothing to a suite that compiles nothing
            copy.write_size(sum(entry.size for entry in (old | written).values()))
            new = {name: entry for name, entry in written.items() if self._is_trusted(entry)}
            if new and not self._read_only:
                keys = self._keys(executor)
                self._saving = partial(self._save, copy, keys, new, old)

    def _save(
        self, copy: WorkingCopy, keys: Mapping[str, Input], new: dict[str, Entry], old: dict[str, Entry]
    ) -> None:
        for kind, key in keys.items():
            fresh, packed = ({n: e for n, e in entries.items() if e.kind == kind} for entries in (new, old))
            # If an input changed meanwhile, nobody knows which version of it was compiled.
            if fresh and key.changed <= self._began:
                self._exchange.save(copy, key.digest, fresh, packed)
        copy.write_index()

    def _is_trusted(self, entry: Entry) -> bool:
        return not any(start <= time <= end for start, end in self._distrusted for time in entry.written)

    def _keys(self, executor: Executor) -> dict[str, Input]:
        build = build_of(self._plan.builds, self._job.target)
        built = build and read_handoff(self._out, FinishedBuild, build.name, self._plan.id)
        job = digest(
            self._target.arch and self._target.arch.name,
            self._gpus,
            (executor.image or "").rpartition("@")[2],
            build and build.spec,
            built and built.artifacts,
            # As written, since what set-up hands over, such as a port, differs from job to job.
            sorted({**self._target.env, **self._suite.env}.items()),
            [(override.paths, override.env) for override in self._suite.overrides if override.env],
        )
        checkout = read_checkout(self._root, [self._out, self._folder])
        toolchain = ask_toolchain(executor, self._env)
        return keys_of(Input(job), toolchain, checkout, any_python=not self._suite.traits.uses_target_python)

    def _trim(self) -> None:
        with contextlib.suppress(OSError):
            trim_copies(self._folder / "copies", self._settings.size)

    @contextlib.contextmanager
    def _best_effort(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, FindingError) as error:
            self._note(f"The compile cache cannot be {verb}: {reason_of(error)}.")
