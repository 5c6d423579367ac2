"""Reads the variables of GitHub Actions, and the event that started the run."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpulane.engines.base import BuildContext, Engine, Fork, present
from gpulane.model.github import Comment, Event, EventPull, Repository
from gpulane.model.history import Origin
from gpulane.model.planning import Change

# Other events name a branch, but may have been set off by anyone, or test other code.
_BRANCH_EVENTS = ("push", "schedule", "workflow_dispatch")
# GitHub gives these, and pull requests, a fork's rights if Dependabot set them off, even on a rerun.
_DEPENDABOT_EVENTS = ("push", "create", "deployment", "deployment_status")


class Actions(Engine):
    markers = (
        *("GITHUB_ACTIONS", "GITHUB_REF", "GITHUB_BASE_REF", "GITHUB_RUN_ID"),
        *("GITHUB_EVENT_NAME", "GITHUB_EVENT_PATH", "GITHUB_STEP_SUMMARY"),
    )
    variables = (
        *("GITHUB_SHA", "GITHUB_HEAD_REF", "GITHUB_REPOSITORY", "GITHUB_SERVER_URL", "GITHUB_WORKSPACE"),
        *("GITHUB_WORKFLOW", "GITHUB_RUN_NUMBER", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "JENKINS_URL"),
        "GITHUB_ACTOR",
    )

    def context(self) -> BuildContext:
        env, (event, error) = self.env, self._read_event()
        pull, run = event.pull_request, env["GITHUB_RUN_ID"]
        runs = f"{env['GITHUB_SERVER_URL'] or 'https://github.com'}/{env['GITHUB_REPOSITORY']}/actions/runs/"
        is_pull = (
            bool(pull or env["GITHUB_BASE_REF"])
            or env["GITHUB_REF"].startswith("refs/pull/")
            or env["GITHUB_EVENT_NAME"].startswith("pull_request")
        )
        return BuildContext(
            change=self._with_event(self._change(event, is_pull), event, is_pull),
            comment=_pull_comment(event),
            origin=self._origin(event, is_pull),
            fork=self._fork(event, is_pull, error),
            repo=env["GITHUB_REPOSITORY"] or None,
            pull=(pull.number or None) if pull else None,
            commit=env["GITHUB_SHA"],
            head=(pull.head.sha or None) if pull else None,
            head_branch=env["GITHUB_HEAD_REF"] or None,
            pipeline=env["GITHUB_WORKFLOW"],
            number=self._number("GITHUB_RUN_NUMBER"),
            run_id=self._number("GITHUB_RUN_ID"),
            attempt=self._number("GITHUB_RUN_ATTEMPT"),
            name=run and f"{env['GITHUB_JOB'] or 'a job'} of run {run}",
            url=run and runs + run,
            # A workflow may publish the report of a Jenkins build.
            url_prefixes=present(runs, env["JENKINS_URL"] and f"{env['JENKINS_URL'].rstrip('/')}/"),
            completed_run=event.workflow_run,
            error=error if env["GITHUB_EVENT_NAME"] == "workflow_run" else "",
            summary_file=env["GITHUB_STEP_SUMMARY"],
            workspace=env["GITHUB_WORKSPACE"] or ".",
        )

    def fold(self, title: str | None) -> str:
        return "::endgroup::" if title is None else f"::group::{title}"

    def _read_event(self) -> tuple[Event, str]:
        """Returns the event, or an empty one and what is wrong with it."""
        path, name = self.env["GITHUB_EVENT_PATH"], self.env["GITHUB_EVENT_NAME"]
        try:
            event = msgspec.json.decode(Path(path).read_bytes(), type=Event) if path or name else Event()
        except (OSError, ValueError, msgspec.DecodeError) as error:
            return Event(), f"GITHUB_EVENT_PATH: the {name} event cannot be read: {error}"
        if name == "workflow_run" and event.workflow_run is None:
            return event, f"GITHUB_EVENT_PATH: {path} holds no workflow_run event"
        return event, ""

    def _change(self, event: Event, is_pull: bool) -> Change:
        ref, pull = self.env["GITHUB_REF"], event.pull_request
        if is_pull:  # it has no branch here: its own may be a fork's "main", and GITHUB_REF may be its base
            labels = tuple(label.name for label in pull.labels) if pull else None
            bases = present(self.env["GITHUB_BASE_REF"], pull.base.sha if pull else "")
            return Change(branch="", labels=labels, bases=bases)
        if ref.startswith("refs/tags/"):
            return Change(branch="", tag=ref.removeprefix("refs/tags/"))
        before = event.merge_group.base_sha if event.merge_group else event.before
        return Change(branch=ref.removeprefix("refs/heads/") or None, bases=present(before))

    def _with_event(self, change: Change, event: Event, is_pull: bool) -> Change:
        name, pull = self.env["GITHUB_EVENT_NAME"], event.pull_request
        if is_pull:
            base = self.env["GITHUB_BASE_REF"] or (pull.base.ref if pull else "")
            draft = pull.draft if pull else None
            return replace(change, event="pull_request", draft=draft, base_branch=base or None)
        if name == "merge_group":
            base = event.merge_group.base_ref.removeprefix("refs/heads/") if event.merge_group else ""
            return replace(change, event=name, base_branch=base or None)
        if name == "schedule":
            cron = " ".join(event.schedule.split())
            return replace(change, event=name, schedules=(cron,) if cron else None)
        by_hand = name == "workflow_dispatch"
        return replace(change, event="push" if by_hand else name or None, by_hand=by_hand)

    def _origin(self, event: Event, is_pull: bool) -> Origin:
        name, ref, run = self.env["GITHUB_EVENT_NAME"], self.env["GITHUB_REF"], event.workflow_run
        if is_pull:
            return _pull_origin(event.pull_request, self.env["GITHUB_BASE_REF"])
        if event.merge_group:
            return _pull_origin(None, event.merge_group.base_ref.removeprefix("refs/heads/"))
        if run and run.event in _BRANCH_EVENTS:  # GITHUB_REF is the default branch, whatever the run tested
            return Origin(commit=run.head_sha, branch=run.head_branch or "")
        if run or name == "workflow_run":
            return _pull_origin(run.pull_requests[0] if run and run.pull_requests else None, "")
        is_branch = ref.startswith("refs/heads/") and name in ("", *_BRANCH_EVENTS)
        branch = ref.removeprefix("refs/heads/") if is_branch else ""
        return Origin(commit=self.env["GITHUB_SHA"], branch=branch)

    def _fork(self, event: Event, is_pull: bool, error: str) -> Fork:
        name = self.env["GITHUB_EVENT_NAME"]
        if self.env["GITHUB_ACTOR"] == "dependabot[bot]" and (is_pull or name in _DEPENDABOT_EVENTS):
            return "yes"
        if pull := event.pull_request:
            return _compare(pull.head.repo, pull.base.repo)
        if run := event.workflow_run:
            return _compare(run.head_repository, run.repository)
        is_comment_on_pull = event.issue and event.issue.get("pull_request")
        may_be_pull = error and name not in _BRANCH_EVENTS
        return "unknown" if is_pull or is_comment_on_pull or may_be_pull else "no"


def _pull_comment(event: Event) -> tuple[int, Comment] | None:
    number = event.issue.get("number") if event.issue and event.issue.get("pull_request") else None
    return (number, event.comment) if isinstance(number, int) and event.comment else None


def _compare(head: Repository | None, base: Repository | None) -> Fork:
    """Tells whether `head` is a fork of `base`. A fork that has been deleted is None."""
    return "unknown" if base is None else "no" if head == base else "yes"


def _pull_origin(pull: EventPull | None, base: str) -> Origin:
    pull = pull or EventPull()
    return Origin(pull_request=str(pull.number or "?"), base=base or pull.base.ref)
