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
from gpulane.investigate.bisect.journal import Journal
from gpulane.investigate.bisect.spaces import SearchSpace, open_space
from gpulane.investigate.bisect.steps import STEPS, Stepper
from gpulane.investigate.options import BisectRequest
from gpulane.investigate.subject import find_subject, make_folder
from gpulane.model.findings import EXIT_CODES
from gpulane.run.cancellation import Cancellation
from gpulane.run.progress import Progress
from gpulane.run.suites.pytest_tasks import HASH_SEED, hash_seed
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
        # One seed for all steps, or the order of a set would change with the commit.
        os.environ[HASH_SEED] = hash_seed(space.range.bad)
        folder = make_folder(out)
        if not journal.runs and (folder / journals.JOURNAL).exists():
            shutil.rmtree(folder / STEPS, ignore_errors=True)
        # A branch may have moved by the time that this is resumed.
        request = replace(journal.request, good=space.range.good, bad=space.range.bad)
        stepper = Stepper(space, scratch / "step", folder, cancellation)
        journal, ending = _search(space, replace(journal, request=request), stepper, folder)
    finally:
        with cancellation.deferred():
            shutil.rmtree(scratch, ignore_errors=True)
    result = Conclusion(space, journal, out, subject.without_gpu).investigation(ending)
    return result, 128 + cancellation.signal if cancellation.signal else EXIT_CODES[result.report.verdict]


def _search(
    space: SearchSpace, journal: Journal, stepper: Stepper, out: Path
) -> tuple[Journal, Narrowed | WrongEnd | None]:
    """Runs and records steps until the bisection ends. The ending is None if it was cancelled."""
    span, progress = space.range, Progress()
    journals.write_journal(out, journal)
    try:
        while True:
            marks = journals.marks(journal.runs, journals.bisected_failure(span, journal.runs))
            decision = forks.decide(span, marks, journal.request.repeat)
            if not isinstance(decision, Next):
                return journal, decision
            progress.say(f"bisect: trying {space.describe(decision.candidate)}")
            run = stepper.run(decision.candidate)
            journal = replace(journal, runs=(*journal.runs, run))
            journals.write_journal(out, journal)
            mark = journals.mark(run, journals.bisected_failure(span, journal.runs))
            said = f"skipped: {journals.why_skipped(run)}" if mark == "skip" else mark
            progress.say(f"bisect: {said}")
    except KeyboardInterrupt:
        return journal, None
    finally:
        stepper.leave()
