"""Reads the options on a pytest command line, as far as that is possible without pytest and its plugins."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

_SHORT_WITH_VALUE = "kmrpcoWn"
_WITH_VALUE = frozenset(
    """--deselect --ignore --ignore-glob --maxfail --durations --durations-min --tb --capture --show-capture
    --junitxml --junit-xml --junitprefix --junit-prefix --lfnf --last-failed-no-failures --rootdir --basetemp
    --confcutdir --config-file --override-ini --import-mode --color --verbosity --assert --pythonwarnings
    --log-level --log-cli-level --log-file --doctest-glob --pdbcls --numprocesses --dist --reruns
    --cov-report --cov-config --cov-fail-under --cov-context --cov-precision""".split()  # noqa: SIM905
)
_MAY_HAVE_VALUE = frozenset(("--cov", "--cache-show", "--debug"))
_FLAGS = frozenset(
    """--lf --last-failed --ff --failed-first --nf --new-first --sw --stepwise --sw-skip --stepwise-skip
    --co --collect-only --collectonly --exitfirst --quiet --pdb --trace --fixtures --funcargs
    --fixtures-per-test --markers --setup-only --setup-plan --setup-show --showlocals --full-trace --runxfail
    --cache-clear --strict --strict-markers --strict-config --no-header --no-summary --disable-warnings
    --doctest-modules --continue-on-collection-errors --version --looponfail --cov-append --cov-branch
    --no-cov --no-cov-on-fail""".split()  # noqa: SIM905
)


class Option(NamedTuple):
    name: str
    value: str
    words: slice  # where it stands; the options of a group such as -xvs share their word


def is_known(word: str) -> bool:
    return not word.startswith("--") or word in _WITH_VALUE or word in _MAY_HAVE_VALUE or word in _FLAGS


def value_follows(word: str, following: str) -> bool:
    """Says whether the word after an option is its value. After an unknown option, it is taken for one."""
    if not word.startswith("--"):
        return next((at for at, c in enumerate(word, 1) if c in _SHORT_WITH_VALUE), 0) == len(word)
    return word in _WITH_VALUE or not ("=" in word or word in _FLAGS or following.startswith("-"))


def options_in(words: Sequence[str]) -> Iterator[Option]:
    at = 0
    while at < len(words):
        word, start = words[at], at
        at += 1
        if not word.startswith("-"):
            continue
        following = ""
        if at < len(words) and value_follows(word, words[at]):
            following, at = words[at], at + 1
        if word.startswith("--"):
            name, _, value = word.partition("=")
            yield Option(name, value or following, slice(start, at))
            continue
        for end, letter in enumerate(word[1:], 2):
            if letter in _SHORT_WITH_VALUE:
                yield Option(f"-{letter}", word[end:].removeprefix("=") or following, slice(start, at))
                break
            yield Option(f"-{letter}", "", slice(start, at))
