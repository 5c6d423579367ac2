"""The strict base of every table in gpulane.toml, and the value types that tables share."""

import re
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from gpulane.util.durations import DURATION, to_seconds
from gpulane.util.expansion import check_syntax

_VARIABLE = r"^[A-Za-z_][A-Za-z0-9_]*$"
_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"


class Table(BaseModel):
    """A config table, which rejects unknown keys and converts nothing. TOML arrays arrive as `list`.

    A docstring under a field becomes its description in the manual and the JSON Schema. A validator's
    ValueError is shown to the user after the file and key.
    """

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True)


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _text(value: str) -> str:
    if not value.strip():
        raise ValueError("must not be empty; give it a value, or remove it")
    if "\0" in value:
        raise ValueError("must not hold a NUL character")
    return value


def _quoted_version(value: object) -> object:
    if isinstance(value, int | float):
        raise ValueError('put the version in quotes, as in "3.10", or TOML reads it as a number')
    return value


def _name(value: str) -> str:
    if not re.fullmatch(_NAME, value):
        raise ValueError('a name has up to 64 letters, digits, ".", "_" or "-", the first a letter or digit')
    return value


def _variable(value: str) -> str:
    if not re.fullmatch(_VARIABLE, value):
        raise ValueError('the name of a variable has letters, digits and "_", and starts with no digit')
    return value


def _variable_value(value: object) -> object:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("must not hold a NUL character")
    return str(value) if type(value) is int else value


def _workers(value: object) -> object:
    if value != "auto" and not (type(value) is int and value >= 1):
        raise ValueError('must be "auto", or a whole number of at least 1')
    if type(value) is int and value > 10_000:
        raise ValueError("must be at most 10000")
    return value


Duration = Annotated[
    float,
    BeforeValidator(to_seconds),
    WithJsonSchema(
        {"anyOf": [{"type": "number", "exclusiveMinimum": 0}, {"type": "string", "pattern": DURATION}]}
    ),
]
# Of GPUs, ranks, workers or tries.
Count = Annotated[int, Field(ge=0, le=10_000)]
PositiveCount = Annotated[int, Field(ge=1, le=10_000)]
Workers = Annotated[
    object,
    AfterValidator(_workers),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1, "maximum": 10_000}, {"const": "auto"}]}),
]
Text = Annotated[str, AfterValidator(_text), WithJsonSchema({"type": "string", "minLength": 1})]
# Names end up in job ids, file names and image tags.
Name = Annotated[str, AfterValidator(_name), WithJsonSchema({"type": "string", "pattern": _NAME})]
Version = Annotated[Text, BeforeValidator(_quoted_version), WithJsonSchema({"type": "string"})]
Item = TypeVar("Item")
# One string, or a list of them.
OneOrMore = Annotated[
    list[Item],
    BeforeValidator(_as_list),
    WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}),
]
Strings = OneOrMore[Text]
VariableName = Annotated[
    str, AfterValidator(_variable), WithJsonSchema({"type": "string", "pattern": _VARIABLE})
]
VariableValue = Annotated[
    str, BeforeValidator(_variable_value), WithJsonSchema({"type": ["string", "integer"]})
]
Env = dict[VariableName, VariableValue]
ExpandedEnv = dict[VariableName, Annotated[VariableValue, AfterValidator(check_syntax)]]


def check_patterns(patterns: list[str]) -> list[str]:
    for pattern in patterns:
        if "::" in pattern:
            raise ValueError(f'"{pattern}" names a test, not files; to leave one out, put --deselect in args')
        if "\\" in pattern or pattern.startswith(("!", "#", "../")):
            raise ValueError(
                f'"{pattern}" must be a path or pattern inside the project, with forward slashes'
            )
    return patterns


Patterns = Annotated[Strings, AfterValidator(check_patterns)]
