"""Hides the secrets that this process knows. The worker defines them, since it can import nothing else."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import fields, replace

from gpulane.worker.credential_forms import ALL_FORMS, MASK, SURE_FORMS, Forms
from gpulane.worker.redaction import REFERENCE, Redactor, reading_references, reference, resolved
from gpulane.worker.secret_variables import NAMED_SECRETS, TOLD_SECRET, is_secret

__all__ = ["MASK", "NAMED_SECRETS", "REFERENCE", "Redactor", "reading_references", "reference", "resolved"]

_Record = TypeVar("_Record", bound=Struct)
_Variables = tuple[tuple[str, str], ...]

_learned: dict[_Variables, None] = {}


class RecordRedactor(Redactor):
    """Also hides secrets in every text of a struct, so that a new field needs no thought."""

    def record(self, record: _Record) -> _Record:
        changes = {}
        for name in _open_fields(type(record)):
            if (value := getattr(record, name)) and (hidden := self.field(name, value)) != value:
                changes[name] = hidden
        return replace(record, **changes) if changes else record

    def field(self, name: str, value: Any) -> Any:
        return self.record(value) if isinstance(value, Struct) else super().field(name, value)


@cache
def _open_fields(kind: type[Struct]) -> list[str]:
    """Names the fields that may hold any text, unlike numbers and words from a fixed list."""
    return [field.name for field in fields(kind) if re.search(r"\bstr\b|gpulane\.", repr(field.type))]


def learn_secrets(variables: Mapping[str, str]) -> None:
    """Hides the secrets among `variables` from now on, beside those of this process's environment."""
    named = f"{variables.get(NAMED_SECRETS, '')},{os.environ.get(NAMED_SECRETS, '')}"
    inherited = {name: os.environ[name] for name in re.split(r"[, ]+", named) if name in os.environ}
    _learned[tuple({**inherited, **variables, NAMED_SECRETS: named}.items())] = None


def learn_secret_options(args: Iterable[str]) -> None:
    """Hides the value of `--api-key=VALUE` or `--api-key VALUE` from now on, as that of `API_KEY`."""
    for option, following in pairwise([*args, ""]):
        name, equals, value = option.partition("=")
        value = value if equals else following
        is_literal = re.match(r"(?![-$]).*\d", value)  # unlike the word in `--opt-pass inline_all`
        if name.startswith("--") and is_literal and is_secret(name, value) and redactor().text(value) != MASK:
            variable = re.sub(r"\W", "_", name.strip("-")).upper()
            learn_secrets({variable: value, NAMED_SECRETS: variable})


def forget_secrets() -> None:
    _learned.clear()


def redactor(*, for_display: bool = False) -> RecordRedactor:
    """Returns the redactor for text that enters, or the stricter one for text that is shown."""
    # Decoding every variable takes far longer than masking a line, so the key has them as they are stored.
    stored = tuple(getattr(os.environ, "_data", os.environ).items())
    return _redactor(stored, tuple(_learned), ALL_FORMS if for_display else SURE_FORMS)


@lru_cache(maxsize=4)
def _redactor(_environment: object, learned: tuple[_Variables, ...], forms: Forms) -> RecordRedactor:
    return RecordRedactor(dict(os.environ), *map(dict, learned), forms=forms)


def stream_redactor(*, for_display: bool = True) -> Redactor:
    """Returns a redactor of its own for one stream, since that holds text back."""
    return Redactor(os.environ, *map(dict, _learned), forms=ALL_FORMS if for_display else SURE_FORMS)


def mask(text: str) -> str:
    """Hides the known secrets, and whatever looks like a credential."""
    return redactor(for_display=True).text(text)


def mask_id(test: str) -> str:
    """Hides secrets in a test's parameters. Different ids stay different."""
    return redactor().test_id(test)


def told_secrets(texts: Iterable[str]) -> dict[str, str]:
    """Returns the variables that tell a worker the secrets in `texts`, which its environment may lack."""
    joined, told = "\0".join(texts), {}
    for value, name in redactor().variables.items():
        if value in joined:
            told[TOLD_SECRET + name] = value
    return told
