"""Moves entries between a working copy and the stores of packs."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping

from gpulane.caches.copies import WorkingCopy
from gpulane.caches.entries import Entry
from gpulane.caches.packs import DamagedPackError, Pack, new_name, parse_name, write_pack
from gpulane.caches.stores import PackStore, surplus
from gpulane.util.buckets import reason_of

MOST_PACKS = 32  # of one key, after which they are merged


class Exchange:
    """A store that fails is named in a note, and left alone for the rest of the job."""

    def __init__(
        self,
        stores: Mapping[str, PackStore],
        scope: str,
        limit: int,
        note: Callable[[str], None],
        *,
        read_only: bool,
    ) -> None:
        self._stores, self._scope, self._limit = dict(stores), scope, limit
        self._note, self._read_only = note, read_only
        self.packs: dict[Pack, str] = {}  # those of the scope, and the first store that has each
        for label, store in stores.items():
            with self._using(label, "read"):
                for pack in filter(None, map(parse_name, store.sizes())):
                    if pack.scope == scope:
                        self.packs.setdefault(pack, label)

    def restore(self, copy: WorkingCopy, keys: Collection[str], seen: str) -> None:
        wanted = sorted((pack for pack in self.packs if pack.key in keys), reverse=True)
        copy.reset({pack.name for pack in wanted}, seen)
        for pack in wanted:
            label = self.packs[pack]
            if not copy.holds(pack.name) and label in self._stores:
                with self._using(label, "read"):
                    self._fetch(copy, pack, self._stores[label])
        copy.seal()

    def _fetch(self, copy: WorkingCopy, pack: Pack, store: PackStore) -> None:
        try:
            with store.open(pack.name) as source:
                copy.add(pack.name, source, self._limit)
        except FileNotFoundError:  # another job has made room
            pass
        except DamagedPackError as error:
            self._note(f"The compile cache's file {pack.name} is damaged, and was not used: {error}.")
            if not self._read_only:
                store.remove(pack.name)

    def save(self, copy: WorkingCopy, key: str, new: dict[str, Entry], old: dict[str, Entry]) -> None:
        """Adds a pack of the new entries. Where packs are many, it takes the old ones too, in their place."""
        held = [pack.name for pack in self.packs if pack.key == key and copy.holds(pack.name)]
        replaced, entries = (held, old | new) if len(held) >= MOST_PACKS else ([], new)
        if sum(entry.size for entry in entries.values()) > self._limit:
            self._note("The tests compiled more than GPULANE_COMPILE_CACHE_SIZE, so some of it is not kept.")
            return
        name = new_name(self._scope, key)
        with (copy.scratch / name).open("wb") as file:
            write_pack(file, copy.files, (path for entry in entries.values() for path in entry.files))
        for label, store in list(self._stores.items()):
            with self._using(label, "written"):
                store.put(name, copy.scratch / name)
                for merged in replaced:
                    store.remove(merged)
                for oldest in surplus(store.sizes(), self._limit):
                    store.remove(oldest)
        (copy.scratch / name).unlink()
        copy.packed(name, entries)

    @contextlib.contextmanager
    def _using(self, label: str, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each of fsspec's back ends has its own
            del self._stores[label]
            self._note(f"The {label} compile cache cannot be {verb}: {reason_of(error)}.")
