"""Says how a job's files are divided among processes: which share a session, and which may be cut."""

from collections.abc import Sequence

from gpulane.model.attempts import Note
from gpulane.plan.items import split_choices
from gpulane.run.context import JobContext
from gpulane.run.helpers import Helpers
from gpulane.run.scheduler import FilePart
from gpulane.run.sessions import by_session
from gpulane.run.split_advice import split_advice


class Division:
    def __init__(self, context: JobContext, parts: Sequence[FilePart], workers: int) -> None:
        """`workers` is the most processes that may ever run at once."""
        self._context, self._parts, self._workers = context, parts, workers
        self._choices = split_choices(context.suite, (part.item.file for part in parts))
        # Each session loads its own model, so spare cores alone are no reason for another.
        stated = context.suite.workers
        self._sessions = stated if isinstance(stated, int) else len(context.devices.healthy or ()) or 1
        whole = {part.item.file for part in parts if part.item.exclusive or workers == 1}
        splittable = {file for file, choice in self._choices.items() if choice} - whole
        self.helpers = Helpers(context.recorder.logs, splittable, self._sessions)

    def by_session(self) -> tuple[list[FilePart], list[list[FilePart]]]:
        has_gpus = bool(self._context.devices.healthy)
        return by_session(self._parts, has_gpus=has_gpus, sessions=self._sessions)

    def advise(self) -> None:
        """Notes what cutting files would have saved, if that is much."""
        shares_sessions = any(part.item.isolation == "none" for part in self._parts)
        workers = self._sessions if shares_sessions else self._workers
        if text := split_advice(self._parts, self._choices, workers):
            self._context.record(Note(text=text))
