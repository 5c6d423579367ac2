"""Where a report belongs, from the flags and from what the CI engine says. Never from the report."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpulane.clients.github.client import require_same_host
from gpulane.clients.github.records import Pull, WorkflowRun
from gpulane.model.publishing import Stamp
from gpulane.util.data import Data
from gpulane.util.errors import InputError

COMMIT = re.compile(r"[0-9a-f]{7,64}")
_CHANGE_URL = re.compile(r"https?://[^/]+/([^/]+/[^/]+)/pull/\d+/?")
_GIT_URL = re.compile(r"(?:\w+://)?(?:[^/]*@)?([^/:]+)(?::\d+)?[:/]([^/]+/[^/]+?)(?:\.git)?/?")


class Destination(Data, frozen=True, kw_only=True):
    repo: str | None = None
    pull: int | None = None
    commit: str | None = None  # certain, whatever the report says
    built: str | None = None  # what this build checked out, which may be a merge
    head: str | None = None  # the pull request's commit in that merge
    run: WorkflowRun | None = None  # the completed run, under `workflow_run`
    run_url: str = ""  # empty outside CI
    log_url: str = ""
    stamp: Stamp = Stamp()
    linkable: tuple[str, ...] | None = None


class _Event(Data, frozen=True):
    workflow_run: WorkflowRun | None = None
    pull_request: Pull | None = None


def find_origin(
    env: Mapping[str, str], repo: str | None, pull: int | None, commit: str | None
) -> Destination:
    if commit is not None and not COMMIT.fullmatch(commit.lower()):
        raise InputError(f"--commit takes a commit's hash, not {commit!r}")
    on_actions = env.get("GITHUB_EVENT_PATH") or env.get("GITHUB_RUN_ID")
    origin = _from_actions(env) if on_actions else _from_jenkins(env, repo)
    other_repo = repo and origin.repo and repo.lower() != origin.repo.lower()
    if other_repo or (pull and origin.pull and pull != origin.pull):
        origin = Destination(
            repo=origin.repo, linkable=origin.linkable
        )  # it only carries another build's report
    elif pull and not origin.pull:
        origin = replace(origin, built=None)  # which may be the default branch
    return replace(
        origin,
        repo=repo or origin.repo or env.get("GITHUB_REPOSITORY"),
        pull=pull or origin.pull,
        commit=commit.lower() if commit else origin.commit,
    )


def of_run(origin: Destination, run: WorkflowRun) -> Destination:
    stamp = Stamp(series=_series(str(run.workflow_id)), run=run.run_number, attempt=run.run_attempt)
    return replace(origin, commit=run.head_sha, run=run, run_url=run.html_url, stamp=stamp)


def _from_actions(env: Mapping[str, str]) -> Destination:
    event, repo = _read_event(env), env.get("GITHUB_REPOSITORY")
    site = f"{env.get('GITHUB_SERVER_URL', 'https://github.com')}/{repo}/actions/runs/"
    origin = Destination(repo=repo, linkable=(site, *_jenkins_root(env)))
    if event.workflow_run:
        return of_run(origin, event.workflow_run)
    pull = event.pull_request
    stamp = Stamp(
        series=_series(env.get("GITHUB_WORKFLOW", "")),
        run=_number(env, "GITHUB_RUN_NUMBER"),
        attempt=_number(env, "GITHUB_RUN_ATTEMPT"),
    )
    return replace(
        origin,
        pull=pull.number if pull else None,
        built=_commit(env, "GITHUB_SHA"),
        head=pull.head.sha if pull else None,
        run_url=site + env["GITHUB_RUN_ID"] if env.get("GITHUB_RUN_ID") else "",
        stamp=stamp,
    )


def _read_event(env: Mapping[str, str]) -> _Event:
    path, name = env.get("GITHUB_EVENT_PATH", ""), env.get("GITHUB_EVENT_NAME")
    try:
        event = msgspec.json.decode(Path(path).read_bytes(), type=_Event)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        if name == "workflow_run":
            raise InputError(f"GITHUB_EVENT_PATH: the workflow_run event cannot be read: {error}") from None
        return _Event()
    if name == "workflow_run" and event.workflow_run is None:
        raise InputError(f"GITHUB_EVENT_PATH: {path} holds no workflow_run event")
    return event


def _from_jenkins(env: Mapping[str, str], named_repo: str | None) -> Destination:
    build = env.get("BUILD_URL", "").rstrip("/")
    if not (build or env.get("CHANGE_ID") or env.get("JENKINS_URL")):
        return Destination()
    repo, site = None, ""
    if change := _CHANGE_URL.fullmatch(env.get("CHANGE_URL", "")):
        repo, site = change[1], change[0]
    elif not env.get("CHANGE_ID") and (remote := _GIT_URL.fullmatch(env.get("GIT_URL", ""))):
        repo, site = remote[2], f"https://{remote[1]}"
    # Jenkins sets no GITHUB_API_URL, so an Enterprise token would go to github.com.
    is_meant = change or named_repo is None or named_repo.lower() == (repo or "").lower()
    if site and is_meant and not env.get("GITHUB_API_URL") and env.get("GITHUB_TOKEN"):
        require_same_host(env, site)
    job = env.get("JOB_NAME") or build.rpartition("/")[0]
    return Destination(
        repo=repo,
        pull=_number(env, "CHANGE_ID") or None,
        built=_commit(env, "GIT_COMMIT"),
        run_url=f"{build}/" if build else "",
        log_url=f"{build}/console" if build else "",
        stamp=Stamp(series=_series(job), run=_number(env, "BUILD_NUMBER")),
        linkable=_jenkins_root(env),
    )


def _jenkins_root(env: Mapping[str, str]) -> tuple[str, ...]:
    root = env.get("JENKINS_URL") or env.get("BUILD_URL", "").partition("/job/")[0]
    return (f"{root.rstrip('/')}/",) if root else ()


def _series(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8] if name else ""


def _number(env: Mapping[str, str], name: str) -> int:
    text = env.get(name, "")
    return int(text) if text.isascii() and text.isdigit() else 0


def _commit(env: Mapping[str, str], name: str) -> str | None:
    return env[name] if COMMIT.fullmatch(env.get(name, "")) else None
