"""Refuses the options that need a terminal or one session, and gives the pytest command to use instead."""

import shlex
from collections.abc import Sequence

from gpulane.model.pytest_options import Given
from gpulane.util.pytest_words import options_in

# By the name that pytest stores each under.
_STORED = {
    "usepdb": ("--pdb",),
    "trace": ("--trace",),
    "stepwise": ("--sw", "--stepwise"),
    "stepwise_skip": ("--sw-skip", "--stepwise-skip"),
    "stepwise_reset": ("--sw-reset", "--stepwise-reset"),
    "setuponly": ("--setup-only", "--setuponly"),
    "setupplan": ("--setup-plan", "--setupplan"),
    "showfixtures": ("--fixtures", "--funcargs"),
    "show_fixtures_per_test": ("--fixtures-per-test",),
    "markers": ("--markers",),
    "looponfail": ("--looponfail", "-f"),
}
_TYPED = {name for names in _STORED.values() for name in names}
_TYPED |= {"--cache-show", "--help", "-h", "--version", "-V"}


def unsupported_word(words: Sequence[str]) -> str | None:
    return next((option.name for option in options_in(words) if option.name in _TYPED), None)


def unsupported_option(given: Given) -> str | None:
    return next((names[0] for stored, names in _STORED.items() if getattr(given, stored)), None)


def refusal(option: str) -> str:
    return f"{option} needs pytest's own session, and gpulane runs tests in several processes"


def plain_command(python: str | None, paths: Sequence[str], args: Sequence[str]) -> str:
    return shlex.join([python or "python", "-m", "pytest", *paths, *args])
