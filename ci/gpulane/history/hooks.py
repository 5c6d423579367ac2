"""Puts together what a report passes through: history, if it is given, and the quarantine file."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpulane.config.project import quarantine_path
from gpulane.model.rules import Rule
from gpulane.report.builder import ReportHook
from gpulane.util.errors import InputError


def make_hooks(
    config: Path | None,
    rules: Sequence[Rule],
    *,
    history: str | None,
    base: str | None,
    target: str | None = None,
) -> Sequence[ReportHook]:
    """Makes the hooks. Mistakes in the call or files show here, before any test; history is read later."""
    if history is not None and not history.strip():
        raise InputError("--history is empty; name a folder or a URL")
    if history is None and not os.path.lexists(quarantine_path(config)):
        return ()
    # Imported late, so that a run with neither does not pay for them.
    from gpulane.history.action_notes import ActionNotes
    from gpulane.history.comparison import BaseComparison
    from gpulane.history.context import load_checkout
    from gpulane.history.observing import Observer
    from gpulane.history.quarantine import QuarantineReview
    from gpulane.history.review import HistoryReview

    observer, action_notes = Observer(rules, target), ActionNotes()
    quarantine = QuarantineReview(config, observer, action_notes)
    if history is None:
        return (observer, quarantine, action_notes)
    checkout = load_checkout(config)
    review = HistoryReview(
        lambda: BaseComparison(history, base, checkout, observer), observer, quarantine, action_notes
    )
    return (observer, quarantine, review, action_notes)
