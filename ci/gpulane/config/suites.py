"""The `[suite.NAME]` tables of gpulane.toml, and their overrides."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from gpulane.config.container import PassedVariable
from gpulane.config.problems import Problems
from gpulane.config.tables import (
    Count,
    Duration,
    ExpandedEnv,
    OneOrMore,
    Patterns,
    PositiveCount,
    Strings,
    Table,
    Text,
    Workers,
)
from gpulane.config.targets import Labels
from gpulane.config.triggers import Triggers
from gpulane.model.plan import MAX_SHARDS
from gpulane.model.project import Isolation, Suite, SuiteKind, Target, matching_targets
from gpulane.util.expansion import has_expansion
from gpulane.util.patterns import is_pattern

_KIND_BY_KEY: dict[str, SuiteKind] = {
    "paths": "pytest",
    "script": "script",
    "ctest": "ctest",
    "gtest": "gtest",
    "command": "command",
}
_SCHEDULED: tuple[SuiteKind, ...] = ("pytest", "scripts", "ctest", "gtest")
KINDS_THAT_TAKE: dict[str, tuple[SuiteKind, ...]] = {
    **dict.fromkeys(("isolation", "preload", "graph_breaks", "gpus_marker"), ("pytest",)),
    **dict.fromkeys(("shard_duration", "startup"), ("pytest", "scripts")),
    **dict.fromkeys(("workers", "exclusive", "override"), _SCHEDULED),
    "exclude": ("pytest", "scripts", "gtest"),
    "split": ("pytest", "gtest"),
    **dict.fromkeys(("ranks", "nodes"), ("pytest", "script", "scripts")),
    **dict.fromkeys(("junit", "metrics", "regression_percent", "remeasure"), ("command",)),
    "shards": (*_SCHEDULED, "command"),
    **dict.fromkeys(("args", "timeout", "retries", "retry_budget"), (*_SCHEDULED, "script")),
}
_EVERY_TARGET = "*"


def _by_target(value: object) -> object:
    return value if isinstance(value, dict) else {_EVERY_TARGET: value}


def _inside_project(folder: str) -> str:
    if folder.startswith("/") or ".." in folder.split("/") or "\\" in folder:
        raise ValueError(f'"{folder}" must be a path inside the project, with forward slashes')
    return folder


def _marker(entry: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w*(=[1-9][0-9]{0,3})?", entry):
        raise ValueError(
            f'"{entry}" must be a name, as in "world_size", or a name and a number: "multi_gpu=2"'
        )
    return entry


_LABELS = [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]
Runners = Annotated[
    dict[str, Labels],
    BeforeValidator(_by_target),
    WithJsonSchema({"anyOf": [*_LABELS, {"type": "object", "additionalProperties": {"anyOf": _LABELS}}]}),
]


class OverrideTable(Table):
    """Settings for some of a suite's files. Where several match a file, the last wins, key by key."""

    paths: Patterns
    """Patterns of the files."""
    gpus: Count | None = None
    """How many GPUs each of them needs."""
    exclusive: bool | None = None
    """Each of them runs alone in its job."""
    isolation: Isolation | None = None
    """As in the suite."""
    split: bool | None = None
    """Whether they may be cut into pieces."""
    timeout: Duration | None = None
    """The time limit for each of their tests."""
    env: ExpandedEnv | None = None
    """Variables, over the suite's. Each of these files gets a fresh interpreter."""
    ranks: PositiveCount | None = None
    """How many processes run each of them, under torchrun."""
    args: list[str] | None = None
    """In a suite of many scripts: their arguments, in place of the suite's."""


class SuiteTable(Table):
    """A set of tests and how to run them.

    It has exactly one of `paths`, `script`, `ctest`, `gtest` and `command`, which sets its kind: pytest,
    script (one script), scripts (a list or glob), ctest, gtest or command.
    """

    paths: Strings | None = None
    """Folders, files, node ids or patterns for pytest. Each must yield a test file."""
    script: Strings | None = None
    """One Python script to run under torchrun, or globs of scripts that are one test each."""
    ctest: Strings | None = None
    """CMake build folders."""
    gtest: Strings | None = None
    """GoogleTest binaries, or globs of them."""
    command: Text | None = None
    """A shell command that shards and retries by itself."""

    targets: Strings | None = None
    """The targets, variants or architectures that it runs on. Default: every target."""
    on: Triggers | None = None
    """The triggers that it runs for, such as events and branches. Default: always."""
    ignore_paths: Patterns | None = None
    """Patterns that replace the top level's `ignore_paths`."""
    runner: Runners | None = None
    """Labels that replace the target's, or a table by target: `{ gfx942 = "mi300-8gpu" }`."""
    advisory: bool | None = None
    """Its failures are shown but do not block."""
    allow_all_skipped: bool | None = None
    """It passes on a target even if every one of its tests is skipped there."""

    exclude: Patterns | None = None
    """Patterns of files to leave out."""
    ranks: PositiveCount | None = None
    """How many processes run each test file or script, under torchrun."""
    nodes: PositiveCount | None = None
    """How many Slurm nodes its ranks are spread over. Default: 1."""
    junit: Strings | None = None
    """Globs of the JUnit files that the command writes."""
    args: list[str] | None = None
    """Arguments for the tests' program, one string each."""
    env: ExpandedEnv | None = None
    """Variables, over the target's."""
    secrets: OneOrMore[PassedVariable] | None = None
    """Variables that only this suite gets, and never for a fork. Their values are masked."""
    artifacts: OneOrMore[Annotated[Text, AfterValidator(_inside_project)]] | None = None
    """Globs of the files that its jobs write, to keep and link from the report."""
    workdir: Annotated[Text, AfterValidator(_inside_project)] | None = None
    """The folder in which tests start and `args` are read. Other paths, `setup` and `teardown` still use
    the root."""
    setup: Strings | None = None
    """Shell commands to run before each job."""
    teardown: Strings | None = None
    """Shell commands to run after each job."""

    shards: int | None = Field(None, ge=1, le=MAX_SHARDS)
    """How many jobs share it on each target, up to 1,000. Default: 1."""
    shard_duration: Duration | None = None
    """How long a shard should take, in place of `shards`."""
    split: bool | None = None
    """Whether a long file may be cut into pieces. Default: only with `shards` or `workers`."""
    startup: Duration | None = None
    """The time that starting a piece takes. Default: 1 s forked, 5 s fresh."""
    workers: Workers | None = None
    """How many files run at once in a job. Default: "auto", which is as many as fit for pytest, and
    otherwise one per GPU."""
    gpus: Count | None = None
    """How many GPUs a file, script or command gets. A cpu target ignores it. Default: one per rank, and
    more for tests that skip without them."""
    gpus_marker: OneOrMore[Annotated[Text, AfterValidator(_marker)]] | None = None
    """The markers that say how many GPUs a test needs. Write "NAME=2" for one with no number."""
    exclusive: bool | None = None
    """Each file runs alone in its job."""
    isolation: Isolation | None = None
    """Each file gets a forked process, a fresh interpreter, or a shared session. Default: "fork"."""
    preload: Strings | None = None
    """Modules to import once, before forking. Default: the installed ones that the files import."""
    override: list[OverrideTable] = []
    """Settings for some of its files."""

    timeout: Duration | None = None
    """The time limit for each test or script. Default: 15 minutes."""
    job_timeout: Duration | None = None
    """The time limit for each job."""
    silence_timeout: Duration | None = None
    """The longest time without output."""
    retries: Count | None = None
    """How often a failed test is tried again. Default: 1."""
    retry_budget: Count | None = None
    """The most retries and replays in one job. Default: 10."""
    flaky_blocks: bool | None = None
    """A test that passes only on a retry fails the run."""

    graph_breaks: bool | None = None
    """Record each test's graph breaks and recompiles, so that an increase is a finding."""
    metrics: Text | None = None
    """The file of benchmark results that the command writes."""
    regression_percent: float | None = Field(None, ge=0, allow_inf_nan=False)
    """By how many percent a metric may be worse than on the base branch. Default: 5."""
    remeasure: Count | None = None
    """How often the command runs again while a metric looks worse. Default: 2."""


def to_suite(name: str, table: SuiteTable, problems: Problems) -> Suite:
    """Makes a suite, with `Suite`'s defaults for unset keys. Its `targets` are not yet resolved."""
    values = table.model_dump(exclude_unset=True)
    kinds = [kind for key, kind in _KIND_BY_KEY.items() if key in values]
    if table.script and len(table.script) == 1 and not is_pattern(table.script[0]):
        values["script"] = table.script[0]
    elif kinds == ["script"]:
        kinds = ["scripts"]
    if len(kinds) == 1:
        _check_keys(name, kinds[0], values, problems)
    else:
        problems.add(
            ("suite", name), "needs exactly one of paths (for pytest), script, ctest, gtest and command"
        )
    if (table.paths or table.gtest) and 1 in (table.gpus, table.ranks):
        values["gpus_stated"] = True
    if values.get("split"):
        values["split_stated"] = True
    if table.workers == "auto":
        del values["workers"]
    for key in ("script", "ctest", "gtest"):
        if isinstance(values.get(key), list):
            values["paths"] = values.pop(key)
    values = _with_nodes(values)
    if "ranks" in values and "paths" in values:
        values["torchrun"] = True
    for own in (own for own in (values, *values.get("override", ())) if own.get("ranks")):
        own.setdefault("gpus", max(own["ranks"] // (table.nodes or 1), 1))
    if has_expansion([table.env or {}, *(override.env or {} for override in table.override)]):
        values["expands_env"] = True
    values |= {"name": name, "kind": next(iter(kinds), "pytest"), "overrides": values.pop("override", [])}
    return msgspec.convert(values, Suite)


def _with_nodes(values: dict[str, Any]) -> dict[str, Any]:
    """Adds what follows from `nodes`. One node is the default, and is left out of the plan."""
    if (nodes := values.pop("nodes", 1)) == 1:
        return values
    return {"nodes": nodes, "ranks": nodes, "workers": 1, **values, "gpus_stated": True}


def _named(kinds: tuple[SuiteKind, ...]) -> str:
    *others, last = ("many-script" if kind == "scripts" else kind for kind in kinds)
    return f"{', '.join(others)} and {last}" if others else last


def _check_keys(name: str, kind: SuiteKind, values: Mapping[str, Any], problems: Problems) -> None:
    for key, value in values.items():
        kinds = KINDS_THAT_TAKE.get(key, (kind,))
        if kind not in kinds:
            hint = "use job_timeout" if key == "timeout" else "remove it"
            problems.add(("suite", name, key), f"applies only to {_named(kinds)} suites; {hint}")
        elif value == [] and key in (*_KIND_BY_KEY, "targets", "on"):
            problems.add(("suite", name, key), "must not be empty; give it a value, or remove it")
    for key in ("isolation", "preload"):
        if key in values and ("ranks" in values or values.get("nodes", 1) > 1):
            problems.add(
                ("suite", name, key),
                "does nothing with `ranks`, since each file gets new processes; remove it",
            )
    for key in {key for override in values.get("override", ()) for key in override}:
        if kind not in (kinds := ("scripts",) if key == "args" else KINDS_THAT_TAKE.get(key, (kind,))):
            problems.add(
                ("suite", name, "override"), f"{key} applies only to {_named(kinds)} suites; remove it"
            )
    for key in ("regression_percent", "remeasure"):
        if key in values and "metrics" not in values:
            problems.add(("suite", name, key), "needs `metrics`; set that too, or remove it")
    if "shards" in values and "shard_duration" in values:
        problems.add(("suite", name), "set either shards or shard_duration, not both")


def resolve_targets(suite: Suite, targets: Mapping[str, Target], problems: Problems) -> Suite:
    """Replaces the aliases and variants in a suite's `targets` with the targets' names."""
    chosen: list[Target] = []
    for wanted in suite.targets:
        matches = matching_targets(wanted, targets.values())
        if not matches:
            problems.add_unknown(("suite", suite.name, "targets"), "target", wanted, targets)
        chosen += matches
    suite = _resolve_runners(suite, targets, problems)
    return msgspec.structs.replace(suite, targets=tuple(name for name in targets if targets[name] in chosen))


def _resolve_runners(suite: Suite, targets: Mapping[str, Target], problems: Problems) -> Suite:
    runners: dict[str, tuple[str, ...]] = {}
    for wanted, labels in (suite.runner or {}).items():
        matches = targets.values() if wanted == _EVERY_TARGET else matching_targets(wanted, targets.values())
        if not matches:
            problems.add_unknown(("suite", suite.name, "runner"), "target", wanted, targets)
        runners |= {target.name: labels for target in matches}
    return msgspec.structs.replace(suite, runner=runners or msgspec.UNSET)


def check_gpus(suite: Suite, targets: Mapping[str, Target], problems: Problems) -> None:
    needed = max([suite.gpus, *(override.gpus or 0 for override in suite.overrides)])
    for target in (targets[name] for name in suite.targets or targets):
        if target.gpus and target.gpus < needed and target.arch and target.arch.vendor != "cpu":
            problems.add(
                ("suite", suite.name),
                f"needs {needed} GPUs, but target {target.name} gives a job {target.gpus}; "
                "raise the target's gpus, or list the suite's targets",
            )
