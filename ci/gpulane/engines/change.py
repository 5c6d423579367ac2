"""What GitHub Actions and Jenkins say about the change that they are building."""

from collections.abc import Mapping

from gpulane.engines.actions_event import is_actions, read_event
from gpulane.model.planning import Change


def read_change(env: Mapping[str, str]) -> Change:
    """Outside CI, a change of which nothing is known."""
    if is_actions(env):
        return _from_actions(env)
    return _from_jenkins(env)


def _from_actions(env: Mapping[str, str]) -> Change:
    event = read_event(env)
    ref, base = env.get("GITHUB_REF", ""), env.get("GITHUB_BASE_REF", "")
    pull = event.pull_request
    # A pull request has no branch here: its own may be a fork's "main", and GITHUB_REF may be its base.
    if pull:
        labels = tuple(label.name for label in pull.labels)
        return Change(branch="", labels=labels, bases=_present(base, pull.base.sha if pull.base else ""))
    if base or ref.startswith("refs/pull/"):
        return Change(branch="", labels=None, bases=_present(base))
    if ref.startswith("refs/tags/"):
        return Change(branch="", tag=ref.removeprefix("refs/tags/"))
    before = event.merge_group.base_sha if event.merge_group else event.before
    return Change(branch=ref.removeprefix("refs/heads/") or None, bases=_present(before))


def jenkins_pull_request(env: Mapping[str, str]) -> tuple[str, str]:
    """Its number and base branch, from a multibranch project or the Pull Request Builder; else empty."""
    if number := env.get("CHANGE_ID"):
        return number, env.get("CHANGE_TARGET", "")
    return env.get("ghprbPullId", ""), env.get("ghprbTargetBranch", "")


def _from_jenkins(env: Mapping[str, str]) -> Change:
    number, base = jenkins_pull_request(env)
    if number:
        # Jenkins has no variable for a pull request's labels.
        return Change(branch="", labels=None, bases=_present(base))
    if tag := env.get("TAG_NAME"):
        return Change(branch="", tag=tag)
    # Jobs that are not multibranch have only the git plugin's name, with the remote in front.
    plugin_branch = env.get("GIT_BRANCH", "").removeprefix("refs/remotes/").removeprefix("origin/")
    branch = env.get("BRANCH_NAME") or plugin_branch.removeprefix("refs/heads/")
    return Change(branch=branch or None, bases=_present(env.get("GIT_PREVIOUS_SUCCESSFUL_COMMIT", "")))


def _present(*revisions: str) -> tuple[str, ...]:
    return tuple(revision for revision in revisions if revision)
