"""Turns the text of gpulane.toml into a project, or into one error that lists all that is wrong."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace
from pydantic import ValidationError

from gpulane.config.architectures import require_architecture, to_architectures
from gpulane.config.problems import Problems
from gpulane.config.rules import to_rules
from gpulane.config.schema import CONFIG_VERSION, RootTable, json_schema
from gpulane.config.slurm import check_nodes
from gpulane.config.suites import check_gpus, resolve_targets, to_suite
from gpulane.config.syntax import parse_toml
from gpulane.config.targets import check_pulled_images, to_targets
from gpulane.model.config import QUEUE_TIMEOUT, Project
from gpulane.model.project import LOCAL_TARGET
from gpulane.util.errors import InputError

_SECTIONS = ("arch", "image", "build", "target", "suite", "rule")


def parse_project(text: str, source: str) -> Project:
    document = parse_toml(text, source)
    version = document.get("version")
    if type(version) is int and version != CONFIG_VERSION:
        advice = "upgrade gpulane" if version > CONFIG_VERSION else f"write version = {CONFIG_VERSION}"
        raise InputError(
            f"{source}: version: this gpulane reads version {CONFIG_VERSION}, not {version}; {advice}"
        )

    problems = Problems(source)
    try:
        root = RootTable.model_validate(document)
    except ValidationError as error:
        problems.add_invalid(error, json_schema())
        root = _valid_tables(document, error)
    project = _to_project(root, problems)
    problems.raise_any()
    return project


def _valid_tables(document: Mapping[str, Any], error: ValidationError) -> RootTable:
    """The tables with no fault of their own, so that faults between them are found in the same pass."""
    faulty = {details["loc"][:2] for details in error.errors()}
    sections = {
        section: {name: table for name, table in document[section].items() if (section, name) not in faulty}
        for section in _SECTIONS
        if isinstance(document.get(section), dict)
    }
    return RootTable.model_validate({"version": CONFIG_VERSION, **sections})


def _to_project(root: RootTable, problems: Problems) -> Project:
    architectures = to_architectures(root.arch, problems)
    queue_timeout = root.queue_timeout or QUEUE_TIMEOUT
    targets = to_targets(root.target, architectures, problems, queue_timeout) or {
        LOCAL_TARGET.name: LOCAL_TARGET
    }
    _check_references(root, problems)
    check_pulled_images(targets, root.image, root.build, problems)
    suites = {}
    secrets = {name for table in root.suite.values() for name in table.secrets or ()}
    for name, table in root.suite.items():
        suites[name] = resolve_targets(to_suite(name, table, problems), targets, problems)
        if root.ignore_paths and table.ignore_paths is None:
            suites[name] = replace(suites[name], ignore_paths=tuple(root.ignore_paths))
        if others := secrets.difference(table.secrets or ()):
            suites[name] = replace(suites[name], others_secrets=tuple(sorted(others)))
        if suites[name].targets or not table.targets:
            check_gpus(suites[name], targets, problems)
            check_nodes(suites[name], targets, problems)

    find = partial(require_architecture, architectures, problems)
    return Project(
        targets=targets,
        suites=suites,
        architectures=architectures,
        images={n: table.to_spec(n, partial(find, ("image", n, "archs"))) for n, table in root.image.items()},
        builds={n: table.to_spec(n, partial(find, ("build", n, "archs"))) for n, table in root.build.items()},
        rules=to_rules(root.rule),
        timings=tuple(root.timings),
        history=root.history.to_policy(),
        ignore_orphans=tuple(root.ignore_orphans),
        max_failures=root.max_failures,
        queue_timeout=queue_timeout,
    )


def _check_references(root: RootTable, problems: Problems) -> None:
    for name, target in root.target.items():
        variants = [(("variant", label), table) for label, table in target.variant.items()]
        for key, table in [((), target), *variants]:
            if table.image and table.image not in root.image:
                problems.add_unknown(("target", name, *key, "image"), "image", table.image, root.image)
            if table.build and table.build not in root.build:
                problems.add_unknown(("target", name, *key, "build"), "build", table.build, root.build)
    for name, build in root.build.items():
        if build.image and build.image not in root.image:
            problems.add_unknown(("build", name, "image"), "image", build.image, root.image)
