import json
import re
import textwrap
import tomllib
from pathlib import Path

import jsonschema
import pytest

from gpulane.config.architectures import ArchTable
from gpulane.config.container import ContainerTable
from gpulane.config.history import HistoryTable
from gpulane.config.images import BuildTable, ImageTable, LoginTable
from gpulane.config.loading import parse_project
from gpulane.config.quarantine import EntryTable, KnownTable, parse_quarantine
from gpulane.config.rules import RuleTable
from gpulane.config.schema import RootTable, json_schema
from gpulane.config.suites import OverrideTable, SuiteTable
from gpulane.config.targets import TargetTable
from gpulane.plan.images import plan_images

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "config.md").read_text(encoding="utf-8")
PUBLISHED = json.loads((DOCS / "gpulane.schema.json").read_text(encoding="utf-8"))
EXAMPLES = [
    pytest.param(textwrap.dedent(example), id=f"{page.name}-{number}")
    for page in [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]
    for number, example in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
]


def test_the_published_schema_is_current():
    assert json_schema() == PUBLISHED, "run: python -m gpulane.config.schema > docs/gpulane.schema.json"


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


@pytest.mark.parametrize(
    ("page", "tables"),
    [
        ("config.md", [RootTable, TargetTable, SuiteTable, OverrideTable, ArchTable]),
        ("config.md", [ImageTable, LoginTable, ContainerTable, BuildTable]),
        ("history.md", [HistoryTable]),
        ("verdicts.md", [RuleTable]),
        ("quarantine.md", [EntryTable, KnownTable]),
    ],
)
def test_every_key_is_documented(page, tables):
    text = (DOCS / page).read_text(encoding="utf-8")
    assert [key for table in tables for key in table.model_fields if f"`{key}`" not in text] == []


def test_every_built_in_architecture_is_documented():
    architectures = parse_project("version = 1", "gpulane.toml").architectures.values()
    assert [name for arch in architectures for name in arch.names if f"`{name}`" not in PAGE] == []
