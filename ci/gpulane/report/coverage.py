"""Checks that the pieces of a file, on whichever shards they ran, hold each of its tests once."""

from collections import Counter
from dataclasses import dataclass, field

from gpulane.model.attempts import Collection
from gpulane.model.findings import Finding
from gpulane.report import problems
from gpulane.results.agreement import collections_agree, reordered_functions


@dataclass
class FileCoverage:
    """What the jobs of one target and suite saw of one file."""

    file: str
    pieces: int
    jobs: list[str] = field(default_factory=list)
    collections: list[Collection] = field(default_factory=list)
    ended: set[int] = field(default_factory=set)
    failed: bool = False  # as a whole, as on import, which is reason enough for tests to be missing

    def problem(self) -> Finding | None:
        if not self.collections:
            return None
        if difference := self._disagreement():
            return problems.collections_differ(self.file, difference)
        if difference := self._gap_or_overlap():
            return problems.pieces_do_not_add_up(self.file, difference)
        return None

    def _disagreement(self) -> str | None:
        # Agreement is not transitive, so each distinct collection meets every other.
        distinct: list[Collection] = []
        for collection in self.collections:
            if any((collection.digest, collection.parameters) == (o.digest, o.parameters) for o in distinct):
                continue
            for other in distinct:
                if not collections_agree(other, collection):
                    return _difference(other, collection)
            distinct.append(collection)
        return None

    def _gap_or_overlap(self) -> str | None:
        by_piece = {collection.piece: collection for collection in self.collections}
        tests = [test for collection in by_piece.values() for test in collection.tests]
        if len(set(tests)) < len(tests):
            return f"{Counter(tests).most_common(1)[0][0]} was dealt more than once"
        total = self.collections[0].total
        all_known = len(by_piece) == self.pieces or (len(self.ended) == self.pieces and not self.failed)
        if all_known and len(tests) != total:
            return f"the file has {total} tests, and its pieces hold {len(tests)}"
        return None


def _difference(a: Collection, b: Collection) -> str:
    if a.total != b.total:
        return f"one process found {a.total} tests, and another {b.total}"
    if a.digest != b.digest:
        return f"two processes found {a.total} tests each, under different ids"
    return f"the parameters of {', '.join(reordered_functions(a, b))} came in another order"
