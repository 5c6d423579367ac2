"""Reads the variables of Jenkins: a multibranch project's, the git plugin's and Pull Request Builder's."""

import re

from msgspec.structs import replace

from gpulane.engines.base import BuildContext, Engine, Fork, present
from gpulane.model.history import Origin
from gpulane.model.planning import Change

_PULL_URL = re.compile(r"https?://[^/]+/([^/]+/[^/]+)/pull/\d+/?")
_GIT_URL = re.compile(r"(?:\w+://)?(?:[^/]*@)?([^/:]+)(?::\d+)?[:/]([^/]+/[^/]+?)(?:\.git)?/?")
_PULL_BRANCH = re.compile(
    r"[PM]R-\d+(-head|-merge)?|(refs/)?(pr|pull|merge-requests)/\d+"
    r"|(.+/)?(pr|pull|pull-requests|merge-requests)/\d+/(head|merge|from)"  # of a remote of any name
)
_QUEUE_BRANCH = re.compile(r"gh-readonly-queue/(.+)/pr-\d+-([0-9a-f]+)")  # with the base and its commit


class Jenkins(Engine):
    markers = (
        *("BUILD_URL", "BUILD_TAG", "BRANCH_NAME", "TAG_NAME", "GIT_BRANCH"),
        *("CHANGE_ID", "CHANGE_FORK", "ghprbPullId", "ghprbPullLink", "ghprbTargetBranch"),
    )
    weak_markers = ("BRANCH_NAME", "TAG_NAME", "GIT_BRANCH")
    variables = (
        *("JOB_NAME", "BUILD_NUMBER", "CHANGE_TARGET", "CHANGE_URL"),
        *("GIT_URL", "GIT_COMMIT", "GIT_PREVIOUS_SUCCESSFUL_COMMIT"),
        *("GPULANE_SUITES", "GPULANE_TARGETS"),  # the Jenkinsfile's parameters
        "GPULANE_TIMER",  # set by the Jenkinsfile: when a timer started the build, in Unix milliseconds
        "JENKINS_URL",  # no marker, since users set it elsewhere to reach Jenkins
    )

    def context(self) -> BuildContext:
        env, build = self.env, self.env["BUILD_URL"].rstrip("/")
        root = env["JENKINS_URL"] or build.partition("/job/")[0]
        change, origin = self._revision()
        # Other tools set GIT_COMMIT too, and it does not name what to publish to unless this is Jenkins.
        is_build = bool(root or (origin and origin.pull_request))
        repo, repo_url = self._repository() if is_build else (None, "")
        return BuildContext(
            change=self._with_event(change, origin),
            origin=origin,
            fork=self._fork(change.branch or ""),
            repo=repo,
            repo_url=repo_url,
            pull=self._number("CHANGE_ID") or self._number("ghprbPullId") or None,
            commit=env["GIT_COMMIT"] if is_build else "",
            multibranch=bool(env["BRANCH_NAME"]),
            pipeline=env["JOB_NAME"] or build.rpartition("/")[0],
            number=self._number("BUILD_NUMBER"),
            controller=root and f"{root.rstrip('/')}/",
            name=env["BUILD_TAG"],
            url=build and f"{build}/",
            log_url=build and f"{build}/console",
            files_url=build and f"{build}/artifact/",
            url_prefixes=present(root and f"{root.rstrip('/')}/") if is_build else None,
        )

    def _revision(self) -> tuple[Change, Origin | None]:
        env = self.env
        if number := env["CHANGE_ID"] or env["ghprbPullId"]:
            base = env["CHANGE_TARGET"] or env["ghprbTargetBranch"]
            # Jenkins has no variable for a pull request's labels.
            return Change(branch="", labels=None, bases=present(base)), Origin(pull_request=number, base=base)
        if env["TAG_NAME"]:
            return Change(branch="", tag=env["TAG_NAME"]), Origin(commit=env["GIT_COMMIT"])
        # Jobs that are not multibranch have only the git plugin's name, with the remote in front.
        plugin_branch = env["GIT_BRANCH"].removeprefix("refs/remotes/").removeprefix("origin/")
        branch = env["BRANCH_NAME"] or plugin_branch.removeprefix("refs/heads/")
        change = Change(branch=branch or None, bases=present(env["GIT_PREVIOUS_SUCCESSFUL_COMMIT"]))
        return change, Origin(commit=env["GIT_COMMIT"], branch=branch) if branch else None

    def _with_event(self, change: Change, origin: Origin | None) -> Change:
        branch = change.branch or ""
        if origin and origin.pull_request:
            return replace(change, event="pull_request", draft=None, base_branch=origin.base or None)
        if _PULL_BRANCH.fullmatch(branch):
            return replace(change, event="pull_request", draft=None, base_branch=None)
        if timer := self._number("GPULANE_TIMER"):
            return replace(change, event="schedule", timer=timer / 1000)
        if queued := _QUEUE_BRANCH.fullmatch(branch):
            return replace(change, event="merge_group", base_branch=queued[1], bases=(queued[2],))
        by_hand = bool(self.env["GPULANE_SUITES"] or self.env["GPULANE_TARGETS"])
        return replace(change, event="push" if self.is_certain and origin else None, by_hand=by_hand)

    def _fork(self, branch: str) -> Fork:
        """Tells whether the code is a fork's. Only a multibranch project says so."""
        if self.env["CHANGE_FORK"]:
            return "yes"
        from_builder = any(value for name, value in self.env.items() if name.startswith("ghprb"))
        return "unknown" if from_builder or _PULL_BRANCH.fullmatch(branch) else "no"

    def _repository(self) -> tuple[str | None, str]:
        """Returns the repository's name, and an address on its site."""
        if pull := _PULL_URL.fullmatch(self.env["CHANGE_URL"] or self.env["ghprbPullLink"]):
            return pull[1], pull[0]
        if not self.env["CHANGE_ID"] and (remote := _GIT_URL.fullmatch(self.env["GIT_URL"])):
            return remote[2], f"https://{remote[1]}"
        return None, ""
