"""Works out which test files a shell command runs, and which ones pytest's arguments leave out."""

import posixpath
import re
import shlex
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from gpulane.plan.orphans.shell_words import named_by

_BETWEEN_COMMANDS = re.compile(r"&&|\|\||[;|\n]")
_RUNNERS = {"pytest", "py.test", "unittest", "torchrun"}
_INTERPRETER = re.compile(r"python[\d.]*|(ba)?sh")


def run_by(command: str, files: Collection[str]) -> set[str]:
    """Finds the test files that a command runs. A linter or `cp` may name tests too, but runs none."""
    run: set[str] = set()
    folder = "."
    for part in _BETWEEN_COMMANDS.split(command.replace("\\\n", " ")):
        words = _words(part)
        if len(words) == 2 and words[0] == "cd":
            folder = posixpath.normpath(posixpath.join(folder, words[1]))
        elif _runs_tests(words):
            prefix = "" if folder == "." else f"{folder}/"
            here = [file.removeprefix(prefix) for file in files if file.startswith(prefix)]
            is_all = any(pair in (("pytest", "."), ("pytest", "./")) for pair in pairwise(words))
            named = set(here) if is_all else named_by(part, here)
            run.update(prefix + file for file in named - left_out(words, named))
    return run


def left_out(arguments: Sequence[str], files: Collection[str], named: Collection[str] = ()) -> set[str]:
    """Finds the files left out by --ignore, --ignore-glob or --deselect. A `named` file is never ignored."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    found: set[str] = set()
    for option, value in pairwise(words):
        path = posixpath.normpath(value)
        among = (file for file in files if option == "--deselect" or file not in named)
        if option in ("--ignore", "--deselect"):
            found.update(file for file in among if f"{file}/".startswith(f"{path}/"))
        elif option == "--ignore-glob":
            found.update(file for file in among if fnmatchcase(file, path) or fnmatchcase(file, f"{path}/*"))
    return found


def _words(part: str) -> list[str]:
    try:
        return shlex.split(part.strip("() \t"), comments=True)
    except ValueError:  # a quote that spans commands
        return part.split()


def _runs_tests(words: Sequence[str]) -> bool:
    """Whether a command runs tests, through a test runner or a script."""
    names = [posixpath.basename(word) for word in words if "=" not in word and not word.startswith("-")]
    scripts = (
        name
        for before, name in pairwise(["sh", *names])
        if _INTERPRETER.fullmatch(before) and name.endswith((".py", ".sh"))
    )
    return not _RUNNERS.isdisjoint(names) or any(scripts)
