"""Decides when the parts that a process has a share in are finished."""

from collections.abc import Iterator, Sequence

from gpulane.model.attempts import BodyRecord, Note, PieceEnd
from gpulane.run.scheduler import FilePart

# A fixture that kills every process would otherwise cost one process per test.
MOST_CRASHES_IN_A_ROW = 25


class HeldPart:
    """The part that a process last worked on. It stays unfinished, since the process may yet fail at exit."""

    def __init__(self, parts: Sequence[FilePart], *, first_tries: bool) -> None:
        self._first_tries = first_tries
        self.part = next((part for part in parts if not part.finished), parts[0])
        self.part.holders += first_tries

    def move_to(self, part: FilePart) -> Iterator[BodyRecord]:
        earlier, self.part = self.part, part
        if self._first_tries and part is not earlier:
            part.holders += 1
            earlier.holders -= 1
            yield from finish_if_done(earlier)

    def release(self) -> None:
        self.part.holders -= self._first_tries


def finish_if_done(part: FilePart) -> Iterator[BodyRecord]:
    if part.finished or part.holders:
        return
    item, gave_up = part.item, part.crashes_in_a_row >= MOST_CRASHES_IN_A_ROW
    if part.remaining and gave_up:
        text = f"{item.file}: gave up after {MOST_CRASHES_IN_A_ROW} tests in a row ended their process."
        yield Note(text=text)
    if part.broken or gave_up or (part.collection and not part.remaining):
        part.finished = True
        yield PieceEnd(file=item.file, piece=item.piece, seconds=round(part.seconds, 3))
