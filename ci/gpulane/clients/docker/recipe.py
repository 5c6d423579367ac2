"""Describes all that goes into building an image, and hashes it."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from docker.utils.build import Pattern, PatternMatcher
from docker.utils.fnmatch import fnmatchcase

from gpulane.clients.docker.dockerfile import Dockerfile

_PACKAGE = Path(__file__).parents[2]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    path: Path
    text: str
    parsed: Dockerfile
    context: Path
    args: Mapping[str, str]  # only those that the Dockerfile declares
    secrets: tuple[str, ...] = ()
    network: str | None = None


class _ExactPattern(Pattern):
    """Matches with letter case. The library's would hide BUILD or kernel.S behind `build` or `*.s`."""

    def match(self, filepath: str) -> bool:
        return bool(fnmatchcase(filepath, self.cleaned_pattern))


def bundled_dockerfile(name: str) -> Path:
    """The path of a bundled Dockerfile: inside the installed package, or beside a checkout's source root."""
    installed = _PACKAGE / "dockerfiles"
    return (installed if installed.is_dir() else _PACKAGE.parents[1] / "dockerfiles") / f"{name}.Dockerfile"


def recipe_hash(recipe: Recipe, facts: Mapping[str, str], results: Path) -> str:
    """Hashes the recipe by contents alone, so that every checkout agrees. Leaves out the `results` folder."""
    files = [(name, _describe(recipe.context / name)) for name in sorted(_copied_files(recipe, results))]
    inputs = [recipe.text, sorted(recipe.args.items()), sorted(facts.items()), files]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def _copied_files(recipe: Recipe, results: Path) -> Iterator[str]:
    if not recipe.parsed.sources:
        return
    sources = [os.path.normpath(source).lstrip("/") or "." for source in recipe.parsed.sources]
    # The library does not match the context itself, or see a character class as Docker does.
    everything = any(source == "." or "[" in source for source in sources)
    copied = PatternMatcher(sources)
    ignored = PatternMatcher([])
    patterns = [*_ignore_patterns(recipe), ".git", os.path.relpath(results, recipe.context)]
    ignored.patterns[:0] = [pattern for pattern in map(_ExactPattern, patterns) if pattern.dirs]
    # A source may be a link, or lie behind one, and Docker follows it.
    for source in sources:
        real = os.path.relpath(os.path.realpath(recipe.context / source), os.path.realpath(recipe.context))
        everything = everything or real != source
    for name in ignored.walk(str(recipe.context)):
        if everything or _is_within(copied, name):
            yield name


def _is_within(patterns: PatternMatcher, name: str) -> bool:
    paths = (Path(name), *Path(name).parents[:-1])
    return any(patterns.matches(str(path)) for path in paths)  # type: ignore[arg-type]


def _ignore_patterns(recipe: Recipe) -> list[str]:
    # As BuildKit does, prefer a list that is made for this Dockerfile.
    own = Path(f"{recipe.path}.dockerignore")
    path = own if own.is_file() else recipe.context / ".dockerignore"
    lines = path.read_text("utf-8-sig", errors="surrogateescape").splitlines() if path.is_file() else []
    return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


def _describe(path: Path) -> str:
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    if not path.is_file():
        return "folder"
    with path.open("rb") as file:
        # Of the mode, only what git keeps: the rest follows each machine's umask.
        return f"{path.stat().st_mode & 0o100:o} {hashlib.file_digest(file, 'sha256').hexdigest()}"
