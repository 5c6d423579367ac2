"""Works out which test files a shell command names, since a plan cannot see what it runs."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import pairwise

_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'";&|()<>=]+)""")
_LEAVE_OUT = ("--ignore", "--ignore-glob", "--deselect", "--exclude", "--rootdir", "--cov", "cd", "-e")


def named_by(command: str, files: Iterable[str]) -> set[str]:
    """Finds the files that a command names by their own path, their folder's, or a pattern."""
    words = ["".join(parts) for parts in _WORD.findall(command)]
    paths = {
        posixpath.normpath(word.partition("::")[0])
        for before, word in pairwise(["", *words])
        if before not in _LEAVE_OUT and word.strip("*")
    }
    return {file for file in files if any(fnmatchcase(file, p) or file.startswith(f"{p}/") for p in paths)}


def module_names(file: str) -> list[str]:
    """Lists what JUnit may call a file's module, depending on the folder that it was run from."""
    parts = file.removesuffix(".py").split("/")
    return [".".join(parts[start:]) for start in range(len(parts))]
