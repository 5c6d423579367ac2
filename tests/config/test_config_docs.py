import json
import re
import textwrap
import tomllib
from pathlib import Path

import jsonschema
import pytest

from gpulane.config.loading import parse_project
from gpulane.config.quarantine import EntryTable, KnownTable, parse_quarantine
from gpulane.plan.images import plan_images

DOCS = Path(__file__).parents[2] / "docs"
PUBLISHED = json.loads((DOCS / "gpulane.schema.json").read_text(encoding="utf-8"))
EXAMPLES = [
    pytest.param(textwrap.dedent(example), id=f"{page.name}-{number}")
    for page in [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]
    for number, example in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_example_in_the_manual_loads(example):
    written = tomllib.loads(example)
    if "quarantine" in written or "known_failure" in written:
        loaded = parse_quarantine(example, "example")
        assert len(loaded.entries + loaded.known) == example.count("[[") > 0
        return
    example = example if "version" in written else f"version = 1\n{example}"
    project = parse_project(example, "example")
    images, builds = plan_images(project.targets.values(), project.images, project.builds)
    assert list(project.suites) == list(written.get("suite", {}))
    assert bool(images) == any(target.image for target in project.targets.values())
    assert bool(builds) == any(target.build for target in project.targets.values())
    jsonschema.validate(tomllib.loads(example), PUBLISHED)


@pytest.mark.parametrize("suite", [{"shard": 2}, {"shards": 0}, {"timeout": "soon"}, {"env": {"A": []}}])
def test_the_schema_refuses_what_gpulane_refuses(suite):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"version": 1, "suite": {"a": {"paths": "t", **suite}}}, PUBLISHED)


def test_every_key_of_the_quarantine_file_is_documented():
    text = (DOCS / "quarantine.md").read_text(encoding="utf-8")
    assert [
        key for key in (*EntryTable.model_fields, *KnownTable.model_fields) if f"`{key}`" not in text
    ] == []
