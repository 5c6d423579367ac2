"""Keeps secrets out of a stored plan, and puts them back on the host that runs it.

`${secret:NAME}` stands for a variable's value. A secret that no variable holds is stored as its place in the
config, such as `${secret:suite.unit.env.API_KEY}`.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from gpulane.model.config import Project
from gpulane.model.plan import Job, Plan
from gpulane.util.errors import InputError
from gpulane.util.expansion import without_variables
from gpulane.util.secrets import (
    NAMED_SECRETS,
    REFERENCE,
    Redactor,
    learn_secret_options,
    learn_secrets,
    redactor,
    reference,
    resolved,
)

# Given a text's place and the text, returns the new text.
_Change = Callable[[str, str], str]

_USERS_TEXT = ("env", "args", "command", "setup", "teardown", "run", "install")


def without_secrets(plan: Plan) -> Plan:
    _learn_secrets_of(plan)
    known = redactor()
    plan = _selections_changed(_changed(plan, partial(_hidden, known)), known.test_id)
    return replace(plan, warnings=tuple(map(known.text, plan.warnings)))


def with_secrets(plan: Plan, project: Callable[[], Project | None], args: Sequence[str] = ()) -> Plan:
    """Puts back the secrets that the config, pytest's arguments or this host's variables hold."""
    written: dict[str, str] = {}
    if any(map(REFERENCE.search, _texts_of(plan).values())):
        written = {f"suite.{name}.args.{at}": arg for name in plan.suites for at, arg in enumerate(args)}
        written |= _texts_of(found) if (found := project()) else {}

    def restore(place: str, text: str) -> str:
        if not REFERENCE.search(text):
            return text
        # The config's own text wins: a weak password may have matched a word of it by chance.
        pattern = ".+".join(map(re.escape, REFERENCE.split(text)[::2]))
        if re.fullmatch(pattern, written.get(place, ""), re.DOTALL):
            return written[place]
        return _from_variables(text)

    plan = _selections_changed(_changed(plan, restore), _from_variables)
    _learn_secrets_of(plan)
    return plan


def args_without_secrets(args: Sequence[str]) -> tuple[str, ...]:
    """Returns the form in which pytest's arguments are stored beside a plan."""
    learn_secret_options(args)
    return tuple(_hidden(redactor(), f"pytest.args.{at}", arg) for at, arg in enumerate(args))


def args_with_secrets(args: Sequence[str]) -> tuple[str, ...]:
    restored = tuple(map(_from_variables, args))
    _check_given(restored, "pytest")
    return restored


def check_secrets_given(plan: Plan, jobs: Iterable[Job]) -> None:
    """Refuses to run a job with a reference in place of its secret."""
    texts = _texts_of(plan)
    for job in jobs:
        own = (f"suite.{job.suite}.", f"target.{job.target}.")
        _check_given((text for place, text in texts.items() if place.startswith(own)), f"job {job.id}")


def _check_given(texts: Iterable[str], user: str) -> None:
    if missing := next(filter(None, map(REFERENCE.search, texts)), None):
        remedy = "set that variable here"
        if "." in missing[1]:
            remedy = "run this beside the plan's gpulane.toml, or give pytest's arguments again"
        raise InputError(f"{user} needs the secret {missing[1]}, which is never stored; {remedy}")


def _hidden(known: Redactor, place: str, text: str) -> str:
    named = known.with_references(text)
    if REFERENCE.search(text):
        return named
    rest = REFERENCE.sub("${NAME}", named)
    is_whole = resolved(named, os.environ) == text and known.text(rest) == rest
    return named if is_whole else reference(place)


def _from_variables(text: str) -> str:
    if names := [name for name in REFERENCE.findall(text) if name in os.environ]:
        learn_secrets({NAMED_SECRETS: ",".join(names)})
    return resolved(text, os.environ)


def _learn_secrets_of(plan: Plan) -> None:
    """Hides from now on the secrets that a plan names, or holds in its variables and arguments."""
    for _, table in _tables(plan):
        options = getattr(table, "container", None)
        login = getattr(table, "login", None)
        if options:
            named = (*table.secrets, *options.secrets, login and login.password_env)
            learn_secrets({NAMED_SECRETS: ",".join(filter(None, named))})
        if listed := getattr(table, "all_secrets", ()):
            learn_secrets({NAMED_SECRETS: ",".join(listed)})
        args, overrides = getattr(table, "args", ()), getattr(table, "overrides", ())
        # `API_KEY = "${HF_TOKEN}"` holds no secret yet.
        spelt = without_variables if getattr(table, "expands_env", False) else str
        for variables in (getattr(table, "env", None), args, *(override.env for override in overrides)):
            if variables and isinstance(variables, dict):
                learn_secrets({n: spelt(text) for n, text in variables.items() if not REFERENCE.search(text)})
        if isinstance(args, tuple):
            for own in (args, *(override.args or () for override in overrides)):
                learn_secret_options(own)


def _tables(source: Plan | Project) -> list[tuple[str, Any]]:
    kinds: Mapping[str, Mapping[str, Any]] = {
        "suite": source.suites,
        "target": source.targets,
        "image": source.images,
        "build": source.builds,
    }
    return [(kind, getattr(table, "spec", table)) for kind in kinds for table in kinds[kind].values()]


def _texts_of(source: Plan | Project) -> dict[str, str]:
    texts: dict[str, str] = {}
    for kind, table in _tables(source):
        _table_changed(kind, table, texts.setdefault)
    return texts


def _changed(plan: Plan, change: _Change) -> Plan:
    def specs(kind: str, tables: Mapping[str, Any]) -> dict[str, Any]:
        return {name: replace(it, spec=_table_changed(kind, it.spec, change)) for name, it in tables.items()}

    return replace(
        plan,
        suites={name: _table_changed("suite", suite, change) for name, suite in plan.suites.items()},
        targets={name: _table_changed("target", target, change) for name, target in plan.targets.items()},
        images=specs("image", plan.images),
        builds=specs("build", plan.builds),
    )


def _table_changed(kind: str, table: Any, change: _Change, name: str | None = None) -> Any:
    changes: dict[str, object] = {}
    name = name or table.name
    if overrides := getattr(table, "overrides", None):
        changes["overrides"] = tuple(
            _table_changed(kind, override, change, f"{name}.override.{at}")
            for at, override in enumerate(overrides)
        )
    for key in _USERS_TEXT:
        place, value = f"{kind}.{name}.{key}", getattr(table, key, None)
        if isinstance(value, dict):
            changes[key] = {entry: change(f"{place}.{entry}", text) for entry, text in value.items()}
        elif isinstance(value, tuple):
            changes[key] = tuple(change(f"{place}.{at}", text) for at, text in enumerate(value))
        elif value:
            changes[key] = change(place, value)
    return replace(table, **changes)


def _selections_changed(plan: Plan, change: Callable[[str], str]) -> Plan:
    def changed(job: Job) -> Job:
        if not any(item.select for item in job.items):
            return job
        items = (replace(item, select=tuple(map(change, item.select))) for item in job.items)
        return replace(job, items=tuple(items))

    return replace(plan, jobs=tuple(map(changed, plan.jobs)))
