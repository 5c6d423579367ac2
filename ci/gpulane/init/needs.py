"""Works out what a config asks of its pipeline: events to run on, secrets and submodules."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpulane.model.conditions import all_conditions, asks_for, conditions, schedules
from gpulane.model.config import Project
from gpulane.model.github import GITHUB_QUEUE_SECONDS
from gpulane.model.labels import is_expression
from gpulane.util.errors import InputError
from gpulane.util.patterns import fixed_folder


@dataclass(frozen=True, kw_only=True)
class Triggers:
    """The events that start the pipeline, in the terms of GitHub's filters."""

    branches: list[str]
    tags: list[str]
    labels: bool
    removed_labels: bool
    drafts: bool
    schedules: list[str]
    default_branch: str

    @property
    def jenkins_cron(self) -> str:
        from gpulane.util.schedules import for_jenkins

        return "\n".join(["TZ=UTC", *(line for cron in self.schedules for line in for_jenkins(cron))])


@dataclass(frozen=True, kw_only=True)
class Secrets:
    """The names of the secret variables that the pipeline must pass."""

    for_preparing: list[str]
    for_testing: list[str]
    logins: dict[str, str]  # a password's -> its user name's

    @property
    def names(self) -> list[str]:
        return sorted({*self.for_preparing, *self.for_testing})

    @property
    def github_token(self) -> bool:
        return "GITHUB_TOKEN" in self.for_preparing

    @property
    def stored(self) -> list[str]:
        """Lists the secrets that someone has to store in the CI engine."""
        return [name for name in self.names if name != "GITHUB_TOKEN"]


@dataclass(frozen=True, kw_only=True)
class InImage:
    """Which jobs the engine must start inside their image."""

    tests: bool
    builds: bool


def in_image_needs(project: Project) -> InImage:
    targets = [target for target in project.targets.values() if target.in_image]
    return InImage(tests=bool(targets), builds=any(target.build for target in targets))


def watches_queue(project: Project) -> bool:
    """Tells whether a job on Actions could wait for a runner longer than the config allows."""
    has_labels = any(t.runner for t in project.targets.values()) or any(
        s.runner for s in project.suites.values()
    )
    return has_labels and project.queue_timeout < GITHUB_QUEUE_SECONDS


def check_labels(project: Project, *, on_github: bool) -> None:
    """Refuses a label expression where it would be taken for a name, which no runner has."""
    for suite in project.suites.values():
        for target in (project.targets[name] for name in suite.targets or project.targets):
            label = next(filter(is_expression, suite.runner_on(target)), None)
            if label and (on_github or target.in_image):
                engine = "GitHub Actions" if on_github else "a pod template"
                raise InputError(f'runner "{label}": {engine} takes no expression; list plain labels')


def triggers_of(project: Project, default_branch: str) -> Triggers:
    suites = project.suites.values()
    branches, tags = [default_branch], []
    for entry in (conditions(entry) for suite in suites for entry in suite.on):
        wanted = [condition for condition in entry if not condition.negated]
        kinds = {condition.kind for condition in wanted}
        if kinds.isdisjoint(("pull_request", "merge_group", "schedule")):
            branches += [value for kind, value, _ in wanted if kind == "branch"]
            tags += [value for kind, value, _ in wanted if kind == "tag"]
            branches += ["*"] if "push" in kinds and kinds.isdisjoint(("branch", "tag")) else []
    filters = _filters(branches)
    return Triggers(
        # A merge queue's branches have their own event.
        branches=[*filters, "!gh-readonly-queue/**"] if "**" in filters else filters,
        tags=_filters(tags),
        labels=asks_for("label", suites),
        removed_labels=any(one.kind == "label" and one.negated for one in all_conditions(suites)),
        drafts=asks_for("draft", suites),
        schedules=schedules(suites),
        default_branch=default_branch,
    )


def _filters(patterns: Iterable[str]) -> list[str]:
    """Translates patterns to GitHub's, whose `*`, `?`, `+` and `!` are not a shell's. Too wide is safe."""
    widened = (re.sub(r"(?:[*?]|\[[^]]*\])+", "**", pattern) for pattern in patterns)
    return list(dict.fromkeys(re.sub(r"\+|^!", r"\\\g<0>", pattern) for pattern in widened))


def may_test_submodules(project: Project, root: Path, submodules: Sequence[Path]) -> bool:
    """Tells whether planning needs the submodules, which are slow to fetch with their history."""
    paths = (path.partition("::")[0] for suite in project.suites.values() for path in suite.paths)
    starts = [Path(os.path.normpath(root / fixed_folder(path))) for path in paths]
    return any(a.is_relative_to(b) or b.is_relative_to(a) for a in starts for b in submodules)


def secrets_of(project: Project, *, on_github: bool) -> Secrets:
    preparing, testing, logins = [], [], {}
    for image in project.images.values():
        user, password = (image.login.username_env, image.login.password_env) if image.login else (None, None)
        if user and password:
            logins[password] = user
        always = [*filter(None, (user, password)), *image.container.secrets]
        preparing += [*always, *image.secrets]
        # With no repository, a test job builds the image itself.
        testing += always if image.repository else [*always, *image.secrets]
    testing += [name for suite in project.suites.values() for name in suite.secrets or ()]
    for name in preparing:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise InputError(f"gpulane.toml: {name!r} cannot be the name of a pipeline's secret; rename it")

    def given(names: list[str]) -> list[str]:
        # The runner sets GITHUB_ACTOR and its like, and no secret may have such a name.
        own = (n for n in names if not (on_github and n.startswith("GITHUB_") and n != "GITHUB_TOKEN"))
        return sorted(set(own))

    return Secrets(for_preparing=given(preparing), for_testing=given(testing), logins=logins)
