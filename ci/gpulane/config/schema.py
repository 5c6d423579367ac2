"""The top level of gpulane.toml, and its JSON Schema."""

from typing import Annotated, Any

from pydantic import WithJsonSchema
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gpulane.config.architectures import ArchTable
from gpulane.config.history import HistoryTable
from gpulane.config.images import BuildTable, ImageTable
from gpulane.config.rules import RuleTable
from gpulane.config.suites import SuiteTable
from gpulane.config.tables import Duration, Name, Patterns, PositiveCount, Strings, Table
from gpulane.config.targets import TargetTable

CONFIG_VERSION = 1


class RootTable(Table):
    """The settings of the whole project."""

    version: Annotated[int, WithJsonSchema({"type": "integer", "const": CONFIG_VERSION})]
    """The version of this format."""
    timings: Strings = []
    """Files of test times, newest first, which balance the shards."""
    ignore_orphans: Patterns = []
    """Patterns of test files that no suite needs to run."""
    ignore_paths: Patterns = []
    """Patterns. No suite runs for a change that touches only these files."""
    max_failures: PositiveCount | None = None
    """After this many real failures, the generated pipelines start no more test jobs."""
    queue_timeout: Duration | None = None
    """How long a job may wait for a runner or for Slurm before it is `infra`. Default: 12 hours."""
    target: dict[Name, TargetTable] = {}
    suite: dict[Name, SuiteTable] = {}
    image: dict[Name, ImageTable] = {}
    build: dict[Name, BuildTable] = {}
    arch: dict[Name, ArchTable] = {}
    history: HistoryTable = HistoryTable()
    rule: dict[Name, RuleTable] = {}


class _ForToml(GenerateJsonSchema):
    """Generates a schema without null, which TOML lacks: an optional key is just left out."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        names = self.generate_inner(schema["keys_schema"])
        values = self.generate_inner(schema["values_schema"])
        return {"type": "object", "propertyNames": names, "additionalProperties": values}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    schema = RootTable.model_json_schema(schema_generator=_ForToml)
    return {"$schema": _ForToml.schema_dialect, **schema, "title": "gpulane.toml"}
