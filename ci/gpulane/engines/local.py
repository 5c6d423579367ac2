"""A developer's machine, or a CI engine of which gpulane reads only whether it builds a pull request."""

from gpulane.engines.base import BuildContext, Engine

# The variable that marks each engine, and the one that it sets for a pull request.
_OTHER_ENGINES = {
    "GITLAB_CI": "CI_MERGE_REQUEST_IID",
    "BUILDKITE": "BUILDKITE_PULL_REQUEST",
    "CIRCLECI": "CIRCLE_PULL_REQUEST",
    "TRAVIS": "TRAVIS_PULL_REQUEST",
    "TF_BUILD": "SYSTEM_PULLREQUEST_PULLREQUESTID",
    "BITBUCKET_BUILD_NUMBER": "BITBUCKET_PR_ID",
    "DRONE": "DRONE_PULL_REQUEST",
}


class Local(Engine):
    markers = (
        *_OTHER_ENGINES.values(),
        *("CI_EXTERNAL_PULL_REQUEST_IID", "CIRCLE_PR_NUMBER", "SYSTEM_PULLREQUEST_PULLREQUESTNUMBER"),
        *("gitlabMergeRequestIid", "GERRIT_CHANGE_NUMBER"),  # set by plugins of Jenkins
    )
    variables = tuple(_OTHER_ENGINES)

    def context(self) -> BuildContext:
        is_pull = any(self.env[name] not in ("", "false") for name in self.markers)
        is_unknown_engine = self.in_ci and not any(self.env[name] for name in _OTHER_ENGINES)
        return BuildContext(fork="unknown" if is_pull or is_unknown_engine else "no")
