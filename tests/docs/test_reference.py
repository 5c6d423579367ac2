"""The generated parts of the manual agree with the code."""

import re
import runpy

import msgspec
import pytest

from gpulane.config.schema import json_schema
from gpulane.config.suites import SuiteTable
from gpulane.model.project import Suite
from support.manual import ROOT
from support.surface import offered


@pytest.fixture(scope="module")
def generated():
    files = runpy.run_path(str(ROOT / "scripts/reference"))["generated_files"]()
    return {file.name: text for file, text in files.items()}


def test_the_reference_is_current(generated):
    stale = [name for name, text in generated.items() if (ROOT / "docs" / name).read_text("utf-8") != text]
    assert stale == [], "run scripts/reference"


def test_each_command_lists_all_its_options(generated):
    sections = re.findall(
        r"^### \[?`([a-z -]*?)(?: --| [A-Z\[]|`)(.*?)(?=^#)", generated["commands.md"], re.M | re.S
    )
    listed = {(path, name) for path, text in sections for name in re.findall(r"--[a-z-]+", text)}
    options = {
        found.groups() for fact in offered() if (found := re.match(r"gpulane ([a-z -]+?) (--\S+)", fact))
    }
    missing = {(path, name) for path, name in options - listed if name != "--verbose" and "needs" not in path}
    assert options
    assert missing == set()


def test_every_key_is_listed(generated):
    schema = json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    page = generated["config.md"]
    assert [
        key for key in keys if not re.search(rf"^- `{key}` \(\S|^### .*[.\[]{key}[.\]]", page, re.M)
    ] == []


@pytest.mark.parametrize(
    "key", ["timeout", "retries", "retry_budget", "remeasure", "regression_percent", "isolation"]
)
def test_a_suite_has_the_default_that_its_key_states(key):
    default = next(field.default for field in msgspec.structs.fields(Suite) if field.name == key)
    stated = re.search(r'Default:\s+"?(\w+)(\s+minutes)?', SuiteTable.model_fields[key].description)
    assert default == (int(stated[1]) * (60 if stated[2] else 1) if stated[1].isdecimal() else stated[1])
