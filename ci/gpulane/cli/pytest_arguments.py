"""Tells gpulane's own options from PATHs and pytest's arguments, so that a command needs no `--`."""

import difflib
import os
from collections.abc import Mapping, Sequence

from gpulane.util.errors import InputError
from gpulane.util.pytest_words import is_known, options_in, value_follows

_MISSPELT = 0.75  # how like one of gpulane's options an unknown one must be
_CHOOSE_JOBS = {"--suite", "--target", "--plan", "--config", "--resume"}


def sort_arguments(words: Sequence[str], options: Mapping[str, bool]) -> list[str]:
    """Reorders a command line as `OPTIONS -- PATHS PYTEST_ARGUMENTS`.

    `options` says of each of gpulane's options whether it takes a value.
    """
    own: list[str] = []
    paths: list[str] = []
    for_pytest: list[str] = []
    doubtful: list[tuple[str, str]] = []  # an option of some plugin, and what may be its value or a PATH
    left = list(words)
    while left and (word := left.pop(0)) != "--":
        name = word.partition("=")[0]
        if name in options:
            own.append(word)
            if options[name] and name == word:
                if not left:
                    return own  # the parser says that its value is missing
                own.append(left.pop(0))
        elif not word.startswith("-") or word == "-":
            paths.append(word)
        else:
            _check_spelling(name, options)
            for_pytest.append(word)
            if left and value_follows(word, left[0]):
                if not is_known(word):
                    doubtful.append((word, left[0]))
                for_pytest.append(left.pop(0))
    if not paths and _CHOOSE_JOBS.isdisjoint(word.partition("=")[0] for word in own):
        _check_no_path_is_lost(doubtful)
    return [*own, "--", *paths, *for_pytest, *left]


def asks_for_a_list(words: Sequence[str]) -> bool:
    return any(option.name in ("--collect-only", "--collectonly", "--co") for option in options_in(words))


def without_processes(words: Sequence[str]) -> tuple[tuple[str, ...], int | None]:
    """Takes out pytest-xdist's -n, and returns its number, which gpulane uses for its own workers."""
    left, count = list(words), None
    for option in reversed(list(options_in(words))):
        is_alone = words[option.words.start].startswith(option.name)
        if option.name in ("-n", "--numprocesses") and is_alone:
            if option.value.isdecimal():
                count = count or max(1, int(option.value))
            elif option.value not in ("auto", "logical"):
                raise InputError(f"{option.name} takes a number of workers, or auto")
            del left[option.words]
    return tuple(left), count


def _check_spelling(name: str, options: Mapping[str, bool]) -> None:
    names, bare = [option[2:] for option in options if option.startswith("--")], name.lstrip("-").lower()
    if not name.startswith("--"):
        meant = [bare] if bare in names else []
    elif is_known(name):
        meant = []
    else:
        begun = [own for own in names if own.startswith(bare)]
        meant = begun or difflib.get_close_matches(bare, names, 1, _MISSPELT)
    if meant:
        raise InputError(
            f"No such option: {name}. Did you mean --{meant[0]}? If it is pytest's, put it after `--`"
        )


def _check_no_path_is_lost(doubtful: Sequence[tuple[str, str]]) -> None:
    for option, word in doubtful:
        if os.path.exists(word.partition("::")[0]):
            raise InputError(
                f"{word} may be a PATH, or the value of {option}; put PATHs first, or write {option}={word}"
            )
