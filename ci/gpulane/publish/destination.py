"""Finds where a report belongs, from the flags and the CI engine, and never from the report."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from gpulane.clients.github.client import require_same_host
from gpulane.engines.detect import detect_engine
from gpulane.model.github import WorkflowRun
from gpulane.model.publishing import Stamp
from gpulane.results.folder import PAGE_FILE
from gpulane.util.data import Data
from gpulane.util.errors import InputError

COMMIT = re.compile(r"[0-9a-f]{7,64}")


class Destination(Data, frozen=True, kw_only=True):
    repo: str | None = None
    pull: int | None = None
    commit: str | None = None  # certain, whatever the report says
    built: str | None = None  # what this build checked out, which may be a merge
    head: str | None = None  # the pull request's commit in that merge
    run: WorkflowRun | None = None  # the completed run, under `workflow_run`
    run_url: str = ""  # empty outside CI
    log_url: str = ""
    files_url: str = ""
    page_url: str = ""
    stamp: Stamp = Stamp()
    linkable: tuple[str, ...] | None = None


def find_destination(
    env: Mapping[str, str], repo: str | None, pull: int | None, commit: str | None
) -> Destination:
    if commit is not None and not COMMIT.fullmatch(commit.lower()):
        raise InputError(f"--commit takes a commit's hash, not {commit!r}")
    destination = _from_engine(env, repo)
    other_repo = repo and destination.repo and repo.lower() != destination.repo.lower()
    if other_repo or (pull and destination.pull and pull != destination.pull):
        # This build only carries another build's report.
        destination = Destination(repo=destination.repo, linkable=destination.linkable)
    elif pull and not destination.pull:
        destination = replace(destination, built=None)  # which may be the default branch
    return replace(
        destination,
        repo=repo or destination.repo or env.get("GITHUB_REPOSITORY"),
        pull=pull or destination.pull,
        commit=commit.lower() if commit else destination.commit,
    )


def with_results(destination: Destination, path: Path) -> Destination:
    """Adds the address of the results' page. `path` is their folder, or a file in it.

    Jenkins archives a folder of the workspace under its path there. gpulane's Jenkinsfile keeps the results
    outside the workspace, and archives their content.
    """
    if not destination.files_url:
        return destination
    folder, here = Path(os.path.abspath(path.parent if path.is_file() else path)), Path.cwd()
    parts = folder.relative_to(here).parts if folder.is_relative_to(here) else ()
    files_url = destination.files_url + "".join(f"{quote(part, errors='replace')}/" for part in parts)
    page_url = files_url + PAGE_FILE if (folder / PAGE_FILE).is_file() else ""
    return replace(destination, files_url=files_url, page_url=page_url)


def of_run(destination: Destination, run: WorkflowRun) -> Destination:
    stamp = Stamp(series=_series(str(run.workflow_id)), run=run.run_number, attempt=run.run_attempt)
    return replace(destination, commit=run.head_sha, run=run, run_url=run.html_url, stamp=stamp)


def _from_engine(env: Mapping[str, str], named_repo: str | None) -> Destination:
    build = detect_engine(env).context()
    if build.error:
        raise InputError(build.error)
    # Jenkins sets no GITHUB_API_URL, so an Enterprise token would go to github.com.
    is_meant = build.pull or named_repo is None or named_repo.lower() == (build.repo or "").lower()
    if build.repo_url and is_meant and not env.get("GITHUB_API_URL") and env.get("GITHUB_TOKEN"):
        require_same_host(env, build.repo_url)
    destination = Destination(repo=build.repo, linkable=build.url_prefixes)
    if build.completed_run:
        return of_run(destination, build.completed_run)
    return replace(
        destination,
        pull=build.pull,
        built=build.commit if COMMIT.fullmatch(build.commit) else None,
        head=build.head,
        run_url=build.url,
        log_url=build.log_url,
        files_url=build.files_url,
        stamp=Stamp(series=_series(build.pipeline), run=build.number, attempt=build.attempt),
    )


def _series(name: str) -> str:
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8] if name else ""
