"""All that a user's script can rely on, a fact a line. `python -m support.surface` adds the new ones."""

import typing
from enum import EnumType
from pathlib import Path

import typer.main
from msgspec import inspect

from gpulane.cli.app import make_app
from gpulane.config.schema import json_schema
from gpulane.investigate.compare.results import OutcomeChange, VersionChange
from gpulane.model.attempts import AnyRecord
from gpulane.model.findings import CAUSES, EXIT_CODES
from gpulane.model.history import Attribution, Overview
from gpulane.model.matrix import Matrix
from gpulane.model.not_run import NotRun
from gpulane.model.plan import Plan
from gpulane.model.report import Counts, JobSummary
from gpulane.model.timings import Sharding
from gpulane.publish.outcome import PublishResult
from gpulane.remote.jenkins.offline import OfflineDecision
from gpulane.report.passes import ComparedFinding

SNAPSHOT = Path(__file__).parents[1] / "compat/surface.txt"
DOCUMENTS = {
    "report.findings[]": ComparedFinding,
    "report.counts": Counts,
    "report.not_run": NotRun,
    "report.jobs[]": JobSummary,
    "report.history": Attribution,
    "plan": Plan,
    "matrix": Matrix,
    "shard": Sharding,
    "history": Overview,
    "publish": PublishResult,
    "compare.outcomes[]": OutcomeChange,
    "compare.versions[]": VersionChange,
    "offline.nodes[]": OfflineDecision,
    "attempt": AnyRecord,
}


def choices_of(hint):
    return [value for one in (hint, *typing.get_args(hint)) if isinstance(one, EnumType) for value in one]


def command_facts(command, path):
    yield path
    required = [parameter.opts[0] for parameter in command.params if parameter.required]
    yield f"{path} needs {' '.join(required) or 'nothing'}"
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for place, argument in enumerate(arguments, 1):
        yield f"{path} argument {place}{' repeated' if argument.nargs == -1 else ''}"
    hints = typing.get_type_hints(command.callback) if command.callback else {}
    for option in command.params:
        if option not in arguments:
            choices = choices_of(hints.get(option.name))
            values = [""] if option.is_flag else [f" {value}" for value in choices or ["VALUE"]]
            repeated = " repeated" if option.multiple else ""
            yield from (f"{path} {name}{value}{repeated}" for name in option.opts for value in values)
    for name, below in getattr(command, "commands", {}).items():
        yield from command_facts(below, f"{path} {name}")


def key_facts(schema, path, definitions):
    if "$ref" in schema:
        yield from key_facts(definitions[schema["$ref"].rpartition("/")[2]], path, definitions)
    for form in schema.get("anyOf", ()):
        yield from key_facts(form, path, definitions)
    kinds = schema.get("enum") or schema.get("type", [])
    yield from (
        f"{path} = {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds) if kind != "null"
    )
    for name, below in schema.get("properties", {}).items():
        yield from key_facts(below, f"{path}.{name}", definitions)
    named = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
    for suffix, below in [("[]", schema.get("items")), *((".*", one) for one in named)]:
        if isinstance(below, dict):
            yield from key_facts(below, path + suffix, definitions)


def field_facts(shape, path):
    match shape:
        case inspect.StructType() | inspect.DataclassType():
            tag = f"({shape.tag})" if getattr(shape, "tag", None) else ""
            for field in shape.fields:
                yield from field_facts(field.type, f"{path}{tag}.{field.encode_name}")
        case inspect.UnionType():
            for one in shape.types:
                yield from field_facts(one, path)
        case inspect.DictType():
            yield from field_facts(shape.value_type, f"{path}.*")
        case inspect.CollectionType():
            yield from field_facts(shape.item_type, f"{path}[]")
        case inspect.LiteralType():
            yield from (f"{path} = {value}" for value in shape.values)
        case inspect.NoneType():
            pass
        case _:
            yield f"{path}: {type(shape).__name__.removesuffix('Type').lower()}"


def offered():
    schema = json_schema()
    return {
        *command_facts(typer.main.get_command(make_app()), "gpulane"),
        *key_facts(schema, "config", schema["$defs"]),
        *(
            f"json {fact}"
            for path, shape in DOCUMENTS.items()
            for fact in field_facts(inspect.type_info(shape), path)
        ),
        *(f"exit {verdict} {code}" for verdict, code in EXIT_CODES.items()),
        *(f"cause {verdict}/{cause}" for verdict, causes in CAUSES.items() for cause in causes),
    }


def promised():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{fact}\n" for fact in sorted(promised() | offered())))
