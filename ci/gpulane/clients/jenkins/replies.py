"""What several of Jenkins' JSON replies have in common."""

import msgspec

from gpulane.model.remote import Ending

# Core, Graph View, Blue Ocean and Stage View each have words of their own.
_ENDINGS: dict[str, Ending] = {
    "SUCCESS": "passed",
    "UNSTABLE": "unstable",
    "ABORTED": "cancelled",
    **dict.fromkeys(("NOT_BUILT", "NOT_EXECUTED", "SKIPPED"), "skipped"),
    **dict.fromkeys(("QUEUED", "RUNNING", "PAUSED", "IN_PROGRESS", "PAUSED_PENDING_INPUT"), "running"),
}


class Reply(msgspec.Struct, rename="camel"):
    """The base of Jenkins' replies. It omits fields that its plugins lack, so most have a default."""


class Named(Reply):
    name: str


def ending_of(word: str) -> Ending:
    """Translates a status word. One that is not known counts as a failure."""
    return _ENDINGS.get(word.upper(), "failed")


def build_ending(result: str | None, building: bool) -> Ending:
    if building or not result:
        return "running"
    # A build that a newer one supersedes ends as NOT_BUILT.
    return "cancelled" if result == "NOT_BUILT" else ending_of(result)
