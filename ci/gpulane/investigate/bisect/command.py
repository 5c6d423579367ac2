"""`gpulane bisect`: finds the first commit, version or image at which a test fails."""

import os
import shutil
import tempfile
from pathlib import Path

from msgspec.structs import replace

from gpulane.investigate.answers import Investigation
from gpulane.investigate.bisect import forks
from gpulane.investigate.bisect import journal as journals
from gpulane.investigate.bisect.bisection import Narrowed, Next, WrongEnd
from gpulane.investigate.bisect.conclusion import Conclusion
from gpulane.investigate.bisect.journal import BisectStep, Journal
from gpulane.investigate.bisect.spaces import SearchSpace, open_space
from gpulane.investigate.bisect.steps import STEPS, Stepper
from gpulane.investigate.options import BisectRequest
from gpulane.investigate.subject import find_subject, make_folder
from gpulane.model.findings import EXIT_CODES
from gpulane.run.cancellation import Cancellation
from gpulane.run.progress import Progress
from gpulane.util.worktree import REPOSITORY_VARIABLES


def bisect(request: BisectRequest, out: Path) -> tuple[Investigation, int]:
    """Runs a bisection, and returns its result and the exit code."""
    return _bisect(Journal(request=request), out)


def resume(out: Path, repeat: int | None) -> tuple[Investigation, int]:
    journal = journals.read_journal(out)
    request = replace(journal.request, repeat=repeat or journal.request.repeat)
    return _bisect(replace(journal, request=request), out)


def _bisect(journal: Journal, out: Path) -> tuple[Investigation, int]:
    cancellation = Cancellation()
    cancellation.listen()
    for name in REPOSITORY_VARIABLES:  # builds and tests run git too
        os.environ.pop(name, None)
    subject = find_subject(journal.request.sought)
    # Outside the checkout, or pytest would find the user's conftest.py and settings above the commit's.
    scratch = Path(tempfile.mkdtemp(prefix="gpulane-bisect-")).resolve()
    try:
        space = open_space(journal.request, subject, scratch / "checkout")
        folder = make_folder(out)
        search = _Search(space, journal, folder)
        ending = search.run(Stepper(space, scratch / "step", folder, cancellation))
    finally:
        with cancellation.deferred():
            shutil.rmtree(scratch, ignore_errors=True)
    result = Conclusion(space, search.journal, out, subject.without_gpu).investigation(ending)
    return result, 128 + cancellation.signal if cancellation.signal else EXIT_CODES[result.report.verdict]


class _Search:
    def __init__(self, space: SearchSpace, journal: Journal, out: Path) -> None:
        self._space, self._out, self._progress = space, out, Progress()
        if not journal.runs and (out / journals.JOURNAL).exists():
            shutil.rmtree(out / STEPS, ignore_errors=True)
        # A branch may have moved by the time that this is resumed.
        request = replace(journal.request, good=space.range.good, bad=space.range.bad)
        self.journal = replace(journal, request=request)
        journals.write_journal(out, self.journal)

    def run(self, stepper: Stepper) -> Narrowed | WrongEnd | None:
        """Runs steps until the bisection ends. Returns None if it was cancelled."""
        try:
            while isinstance(decision := self._decide(), Next):
                self._progress.say(f"bisect: trying {self._space.describe(decision.candidate)}")
                self._record(stepper.run(decision.candidate))
        except KeyboardInterrupt:
            return None
        finally:
            stepper.leave()
        return decision

    def _decide(self) -> Next | Narrowed | WrongEnd:
        span, runs = self._space.range, self.journal.runs
        marks = journals.marks(runs, journals.bisected_failure(span, runs))
        return forks.decide(span, marks, self.journal.request.repeat)

    def _record(self, run: BisectStep) -> None:
        self.journal = replace(self.journal, runs=(*self.journal.runs, run))
        journals.write_journal(self._out, self.journal)
        mark = journals.mark(run, journals.bisected_failure(self._space.range, self.journal.runs))
        said = f"skipped: {journals.why_skipped(run)}" if mark == "skip" else mark
        self._progress.say(f"bisect: {said}")
