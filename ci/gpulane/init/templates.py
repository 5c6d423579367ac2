"""Fills in the files of pipelines/."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

from gpulane.util.errors import InputError

PACKAGE = Path(__file__).parents[1]


def bundled_folder(name: str) -> Path:
    """Finds a bundled folder: beside the source root in a checkout, or in the installed package."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parents[1] / name


def render(template: str, values: Mapping[str, object], release: str = "") -> str:
    # Actions and shells use Jinja's own delimiters.
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(bundled_folder("pipelines") / release),
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<%=",
        variable_end_string="%>",
        comment_start_string="<#",
        comment_end_string="#>",
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(toml=_toml, key=_key, yaml=_yaml, groovy=_groovy)
    return environment.get_template(template).render(values)


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _yaml(value: object) -> str:
    text = _toml(value)
    if "${{" in text:
        raise InputError(f"{text} cannot stand in a workflow, which would evaluate its ${{{{; rename it")
    return text


def _groovy(text: str) -> str:
    escaped = re.sub(r"['\\]", r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r")
    return f"'{escaped}'"
