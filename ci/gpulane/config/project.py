"""Finds and loads gpulane.toml."""

import logging
import os
from pathlib import Path

from gpulane.model.config import Project
from gpulane.model.quarantine import QUARANTINE_FILE
from gpulane.model.rules import Rule
from gpulane.util import limits
from gpulane.util.errors import InputError
from gpulane.util.files import read_text

DEFAULT_CONFIG = Path("gpulane.toml")


def has_config(config: Path | None) -> bool:
    return config is not None or os.path.lexists(DEFAULT_CONFIG)


def quarantine_path(config: Path | None) -> Path:
    return (config.parent if config else Path()) / QUARANTINE_FILE


def load_project(config: Path | None) -> tuple[Project, Path]:
    """Loads the project, and returns it with its root, which is the config's folder."""
    if not has_config(config):
        raise InputError(_no_config())
    path = config or DEFAULT_CONFIG
    logging.getLogger(__name__).debug("reading the config %s", path.absolute())
    text = read_text(path, limit=limits.CONFIG)
    # Imported late, since pydantic takes longer to load than most commands without a config take to run.
    from gpulane.config.loading import parse_project

    return parse_project(text, str(path)), path.parent.resolve()


def find_project(config: Path | None) -> Project | None:
    return load_project(config)[0] if has_config(config) else None


def load_rules(config: Path | None) -> tuple[Rule, ...]:
    """The project's own triage rules; none where there is no config."""
    if not has_config(config):
        return ()
    return load_project(config)[0].rules


def _no_config() -> str:
    above = (folder / DEFAULT_CONFIG for folder in Path.cwd().parents)
    if found := next(filter(os.path.isfile, above), None):
        return f"there is no {DEFAULT_CONFIG} here; did you mean --config {os.path.relpath(found)}?"
    for found in Path().glob("*"):
        if found.name.lower() in ("gpulane.toml", "gpulane.toml.txt", ".gpulane.toml"):
            return f"there is no {DEFAULT_CONFIG} here; rename {found}, or name it with --config"
    return (
        f"there is no {DEFAULT_CONFIG} here; name one with --config, or write one with `gpulane init` "
        "(`gpulane run PATH` needs none)"
    )
