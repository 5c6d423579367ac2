"""Matches paths against patterns, with the rules of .gitignore."""

import itertools
import re
from collections.abc import Iterable

from gpulane.util.errors import InputError


def matching(patterns: Iterable[str], paths: Iterable[str]) -> set[str]:
    """The paths that match. A folder matches all it holds; a pattern with no slash matches at any depth."""
    lines = [pattern.removeprefix(".") if pattern.startswith("./") else pattern for pattern in patterns]
    if not lines:
        return set()
    # Imported late, so that a run without config does not pay for it.
    from pathspec import GitIgnoreSpec

    lines = ["**" if line in (".", "/") else line for line in lines]
    try:
        spec = GitIgnoreSpec.from_lines(lines, backend="simple")
    except (ValueError, re.error) as error:
        raise InputError(f"{', '.join(lines)} is not a valid pattern: {error}") from None
    return {path for path in paths if spec.match_file(path)}


def is_pattern(path: str) -> bool:
    return bool(re.search(r"[*?\[]", path.partition("::")[0]))


def fixed_folder(pattern: str) -> str:
    """The folder that holds all that `pattern` can match."""
    return "/".join(itertools.takewhile(lambda part: not is_pattern(part), pattern.split("/"))) or "."
