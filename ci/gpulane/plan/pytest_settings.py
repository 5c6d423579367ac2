"""Reads the settings by which pytest finds test files, from where pytest would read them."""

import codecs
import configparser
import os
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpulane.util import limits
from gpulane.util.errors import InputError
from gpulane.util.files import as_text, decode, read_bytes

_OWN_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
SETTINGS_FILES = (*_OWN_FILES, "pyproject.toml", "tox.ini", "setup.cfg")
_PYTHON_FILES = "test_*.py *_test.py"
_NORECURSEDIRS = "*.egg .* _darcs build CVS dist node_modules venv {arch}"


class PytestSettings(NamedTuple):
    python_files: list[str]
    norecursedirs: list[str]
    doctest_globs: list[str]
    enter_virtualenvs: bool
    testpaths: list[str]
    addopts: list[str]


def read_settings(root: Path, paths: Sequence[Path], args: Sequence[str]) -> PytestSettings:
    """Reads the settings that `pytest ARGS PATHS` would use in `root`."""
    chosen = _values(args, "--config-file", "-c")
    values = dict((_section(root / chosen[-1]) if chosen else _locate(paths)) or {})
    addopts = _words((values | _overrides(args)).get("addopts", ""))
    args = [*addopts, *args]
    values |= _overrides(args)
    doctest_globs = _values(args, "--doctest-glob") or ["test*.txt"]
    if "--doctest-modules" in args:
        doctest_globs.append("*.py")
    return PytestSettings(
        python_files=_words(values.get("python_files", _PYTHON_FILES)),
        norecursedirs=_words(values.get("norecursedirs", _NORECURSEDIRS)),
        doctest_globs=[] if "no:doctest" in _values(args, "-p", "-p") else doctest_globs,
        enter_virtualenvs="--collect-in-virtualenv" in args,
        testpaths=_words(values.get("testpaths", "")),
        addopts=addopts,
    )


def _locate(paths: Sequence[Path]) -> Mapping[str, Any] | None:
    folders = [path if path.is_dir() else path.parent for path in paths]
    for start in (Path(os.path.commonpath(folders)), *folders):
        upwards = (start, *start.parents)
        files = [
            folder / name for folder in upwards for name in SETTINGS_FILES if os.path.isfile(folder / name)
        ]
        for file in files:
            if (section := _section(file)) is not None:
                return section
        # With either of these pytest has found its root, and looks no further.
        if any(
            os.path.isfile(folder / name) for folder in upwards for name in ("pyproject.toml", "setup.py")
        ):
            break
    return None


def _section(path: Path) -> Mapping[str, Any] | None:
    data = read_bytes(path, limits.CONFIG)
    # pytest would fail on these in every job, without saying why.
    if decode([data])[1] != "utf-8" or (path.suffix == ".toml" and data.startswith(codecs.BOM_UTF8)):
        raise InputError(f"{path}: pytest cannot read it; save it as UTF-8 without a byte order mark")
    text = as_text(data, path)
    try:
        section = _toml_section(path, text) if path.suffix == ".toml" else _ini_section(path, text)
    except (tomllib.TOMLDecodeError, configparser.Error, AttributeError, RecursionError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path}: pytest's settings cannot be read: {reason}") from None
    return {} if section is None and path.name in _OWN_FILES else section


def _toml_section(path: Path, text: str) -> Mapping[str, Any] | None:
    document = tomllib.loads(text)
    if path.name != "pyproject.toml" and "pytest" in document:
        return dict(document["pytest"].items())
    tool = document.get("tool", {}).get("pytest", {})
    section: Mapping[str, Any] | None = tool.get("ini_options", tool or None)
    return section


def _ini_section(path: Path, text: str) -> Mapping[str, Any] | None:
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, allow_no_value=True, default_section=""
    )
    parser.optionxform = str  # type: ignore[assignment, method-assign]  # pytest minds letter case
    parser.read_string(text, source=path.name)
    name = "tool:pytest" if path.suffix == ".cfg" else "pytest"
    return dict(parser[name]) if name in parser else None


def _words(value: object) -> list[str]:
    if isinstance(value, list):
        return [str(word) for word in value]
    try:
        return shlex.split(str(value or ""))
    except ValueError as error:
        raise InputError(f"pytest's setting {value!r} cannot be read: {error}") from None


def _overrides(args: Sequence[str]) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in _values(args, "--override-ini", "-o"))
    return {key: value for key, _, value in pairs}


def _values(args: Sequence[str], long: str, short: str | None = None) -> list[str]:
    values = []
    for previous, arg in zip(["", *args], args, strict=False):
        if previous in (long, short):
            values.append(arg)
        elif arg.startswith(f"{long}="):
            values.append(arg.partition("=")[2])
        elif short and arg.startswith(short) and arg != short:
            values.append(arg.removeprefix(short).removeprefix("="))
    return values
