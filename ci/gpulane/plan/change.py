"""Gathers the facts that triggers look at: from the command line, then the CI engine, then git and GitHub."""

import logging
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpulane.engines.base import BuildContext
from gpulane.engines.detect import detect_engine
from gpulane.model.conditions import EVENTS, asks_for, conditions, schedules
from gpulane.model.github import MAIN_WORKFLOW
from gpulane.model.planning import Change, PlanRequest
from gpulane.model.project import Suite
from gpulane.util import git
from gpulane.util.errors import InputError
from gpulane.util.retry import ServiceError

logger = logging.getLogger(__name__)


def find_change(request: PlanRequest, suites: Collection[Suite], root: Path) -> Change:
    """Describes the change. Slow questions are asked only if one of `suites` needs the answer."""
    build = detect_engine().context()
    change = build.change if request.event is None else _of_event(request.event, build.change, suites)
    if request.branch is not None:
        change = replace(change, branch=request.branch.removeprefix("refs/heads/"))
    elif change.branch is None and asks_for("branch", suites):
        change = replace(change, branch=git.current_branch(root))
    if request.labels is not None:
        change = replace(change, labels=tuple(request.labels))
    if request.base:
        change = replace(change, bases=(request.base,))
        if change.event in (None, "pull_request", "merge_group") and not change.base_branch:
            change = replace(change, base_branch=request.base.removeprefix("origin/"))
    if change.timer is not None:
        from gpulane.util.schedules import latest_due

        change = replace(change, schedules=latest_due(schedules(suites), change.timer))
    if request.event is None and asks_for("draft", suites):
        change = replace(change, draft=_is_draft(build, root))
    logger.debug("triggers see %r", change)
    return _with_paths(change, suites, root)


def _of_event(event: str, change: Change, suites: Collection[Suite]) -> Change:
    (kind, cron, negated), *others = conditions(event)
    if negated or others or kind not in (*EVENTS, "draft", "schedule") or bool(cron) != (kind == "schedule"):
        raise InputError(f"--event takes {', '.join(EVENTS)}, draft or schedule:CRON")
    if cron and suites and cron not in schedules(suites):
        raise InputError(f"--event: no suite has that schedule; they have: {'; '.join(schedules(suites))}")
    change = replace(change, event=kind, schedules=(cron,) if cron else (), timer=None, draft=kind == "draft")
    if kind in ("push", "schedule"):
        return replace(change, base_branch="")
    event = "pull_request" if kind == "draft" else kind
    return replace(change, event=event, branch="", base_branch=change.base_branch or None)


def _with_paths(change: Change, suites: Collection[Suite], root: Path) -> Change:
    if set(change.schedules or ()) & set(schedules(suites)):
        return replace(change, paths=())  # the config's own schedule, which brings no change
    ignores = any(suite.ignore_paths for suite in suites) and change.event != "schedule"
    if not (ignores or asks_for("path", suites)):
        return change
    paths, top = git.changed_paths(root, change.bases), git.top_folder(root)
    everywhere = git.changed_paths(top, change.bases) if ignores and paths and top != root else paths
    return replace(change, paths=paths, reaches_outside=len(everywhere or ()) != len(paths or ()))


def _is_draft(build: BuildContext, root: Path) -> bool | None:
    if build.change.draft is None:
        return _ask_github(build)
    with suppress(OSError):
        workflow = (git.top_folder(root) / ".github/workflows" / MAIN_WORKFLOW).read_bytes()
        if build.change.draft and b"ready_for_review" not in workflow:
            return False  # a stale workflow, which would not run again once the draft is ready
    return build.change.draft


def _ask_github(build: BuildContext) -> bool | None:
    """Asks whether the pull request is a draft, which Jenkins does not say."""
    if not (build.repo and build.pull and os.environ.get("GITHUB_TOKEN")):
        return None
    from gpulane.clients.github.client import Client, require_same_host
    from gpulane.clients.github.pulls import get_pull

    try:
        if build.repo_url and not os.environ.get("GITHUB_API_URL"):
            require_same_host(os.environ, build.repo_url)
        pull = get_pull(Client.from_env(os.environ, build.repo), build.pull)
    except (InputError, ServiceError) as error:
        logger.debug("GitHub did not say whether this is a draft: %s", error)
        return None
    return pull.draft if pull else None
