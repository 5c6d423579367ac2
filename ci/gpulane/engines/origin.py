"""Which branch or pull request a CI engine is building. History trusts a run only as far as this does."""

from collections.abc import Mapping

from gpulane.engines.actions_event import PullRequest, WorkflowRun, is_actions, read_event
from gpulane.engines.change import jenkins_pull_request, read_change
from gpulane.model.history import Origin

# Other events name a branch, but may have been set off by anyone, or test other code.
_BRANCH_EVENTS = ("push", "schedule", "workflow_dispatch")
_UNNUMBERED = "?"


def ci_origin(env: Mapping[str, str]) -> Origin | None:
    """None outside CI. `commit` is the one that the engine says `branch` is at, if it says."""
    if is_actions(env):
        return _from_actions(env)
    number, base = jenkins_pull_request(env)
    if number:
        return Origin(pull_request=number, base=base)
    branch = read_change(env).branch
    return None if branch is None else Origin(commit=env.get("GIT_COMMIT", ""), branch=branch)


def _from_actions(env: Mapping[str, str]) -> Origin:
    event, name, ref = read_event(env), env.get("GITHUB_EVENT_NAME", ""), env.get("GITHUB_REF", "")
    base = env.get("GITHUB_BASE_REF", "")
    if event.pull_request or base or ref.startswith("refs/pull/") or name.startswith("pull_request"):
        return _proposal(event.pull_request, base)
    if event.merge_group:
        return _proposal(None, event.merge_group.base_ref.removeprefix("refs/heads/"))
    if name == "workflow_run" or event.workflow_run:
        # GITHUB_REF is the default branch here, whatever the run was about.
        run = event.workflow_run or WorkflowRun()
        if run.event in _BRANCH_EVENTS:
            return Origin(commit=run.head_sha, branch=run.head_branch or "")
        return _proposal(run.pull_requests[0] if run.pull_requests else None, "")
    is_branch = ref.startswith("refs/heads/") and name in ("", *_BRANCH_EVENTS)
    return Origin(
        commit=env.get("GITHUB_SHA", ""), branch=ref.removeprefix("refs/heads/") if is_branch else ""
    )


def _proposal(pull: PullRequest | None, base: str) -> Origin:
    number = str(pull.number) if pull and pull.number else _UNNUMBERED
    return Origin(pull_request=number, base=base or (pull.base.ref if pull and pull.base else ""))
